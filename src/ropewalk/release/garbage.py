"""Removing releases that nothing can go back to. The ledger keeps their history, and a remote its copies."""

from collections.abc import Collection

from ropewalk.contracts.files import discard
from ropewalk.contracts.project import Project
from ropewalk.release.archive import archive, is_archived, pointer, sweep
from ropewalk.release.bundle import verify
from ropewalk.release.ledger import Ledger
from ropewalk.release.lifecycle import locked
from ropewalk.release.shelf import stocking


def unneeded_releases(ledger: Ledger) -> list[str]:
    """Those that are here and are not live, on trial, reachable by a rollback, the latest, or a base of
    those."""
    if not ledger.entries:
        return []
    kept, project = ledger.needed | {ledger.resolve("latest")}, ledger.project
    kept |= {ledger.releases[each].base or each for each in kept}
    return [
        each
        for each in ledger.releases
        if each not in kept and ((project.releases / each).exists() or pointer(project, each).exists())
    ]


def remove_releases(project: Project, agreed: Collection[str]) -> list[str]:
    """Of those that the user agreed to, the ones that are still unneeded now that the lock is held."""
    with stocking(project):
        with locked(project) as ledger:
            removed = [digest for digest in unneeded_releases(ledger) if digest in agreed]
            for digest in removed:
                discard(project.releases / digest)
                pointer(project, digest).unlink(missing_ok=True)
        for digest in ledger.releases:  # a lost pointer must not cost a release its copy
            if (project.releases / digest).exists() and not is_archived(project, digest):
                archive(project, verify(project.releases / digest, digest).folder)
        if ledger.entries:
            sweep(project)
    return removed
