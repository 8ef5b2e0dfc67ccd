"""Removing releases that nothing can go back to. The ledger keeps their history, and a remote its copies."""

from collections.abc import Collection

from ropewalk.contracts.files import discard
from ropewalk.contracts.project import Project
from ropewalk.release.archive import pointer, sweep
from ropewalk.release.ledger import Ledger
from ropewalk.release.lifecycle import locked


def unneeded_releases(ledger: Ledger) -> list[str]:
    """Those that are here and are not live, on trial, reachable by a rollback, the latest, or its base."""
    if not ledger.entries:
        return []
    kept, project = ledger.needed | {ledger.resolve("latest"), ledger.resolve("base")}, ledger.project
    return [
        each
        for each in ledger.releases
        if each not in kept and ((project.releases / each).exists() or pointer(project, each).exists())
    ]


def remove_releases(project: Project, agreed: Collection[str]) -> list[str]:
    """Of those that the user agreed to, the ones that are still unneeded now that the lock is held."""
    with locked(project) as ledger:
        removed = [digest for digest in unneeded_releases(ledger) if digest in agreed]
        for digest in removed:
            discard(project.releases / digest)
            pointer(project, digest).unlink(missing_ok=True)
        if ledger.entries:
            sweep(project)
    return removed
