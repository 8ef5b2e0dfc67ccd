"""`push` and `pull`. Bundles go first and history last, so a ledger never names what has not arrived."""

import re
from typing import NamedTuple

from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import write_bytes
from ropewalk.contracts.project import Project
from ropewalk.release.archive import archive, is_complete, pointer, store
from ropewalk.release.bundle import Bundle, verify
from ropewalk.release.ledger import Ledger, entry_name
from ropewalk.release.lifecycle import locked
from ropewalk.release.registry import mirror
from ropewalk.release.remote import Remote, open_remote
from ropewalk.release.shelf import from_remote, install, intact, stocking
from ropewalk.release.signatures import require_trusted

_ATTESTATION = re.compile(r"[\w-]+\.(sig|json)")
_DIVERGED = (
    "This project's history and the remote's have diverged, and neither was changed. "
    "To see the remote's, pull into an empty directory."
)


class Moved(NamedTuple):
    releases: list[str]
    entries: int
    live: str | None


def _remote_length(remote: Remote, ledger: Ledger) -> int:
    """How many entries the remote has. Each hashes the one before, so the last that both have decides."""
    count = len(remote.names("ledger"))
    if (common := min(count, len(ledger.stored))) and remote.read(
        f"ledger/{entry_name(common - 1)}"
    ) != ledger.stored[common - 1]:
        raise Refusal(_DIVERGED)
    return count


def push(project: Project, name: str | None) -> Moved:
    """It takes no lock, so that a long upload holds up no rollback."""
    ledger, sent = Ledger(project), []
    needed = ledger.needed
    with open_remote(project, name, create=True) as remote:
        if (theirs := _remote_length(remote, ledger)) > len(ledger.entries):
            raise Refusal("The remote has history that this project lacks. Pull first.")
        there = remote.names("releases")
        for digest in ledger.releases:
            folder = project.releases / digest
            lacking = f"{digest}.dvc" not in there
            if digest in needed and not lacking:
                lacking = not is_complete(remote.objects, remote.read(f"releases/{digest}.dvc"))
            if lacking and (digest in needed or folder.exists()):
                remote.create(f"releases/{digest}.dvc", store(remote.objects, verify(folder, digest).folder))
                sent.append(digest)
            if paths := sorted((project.attestations / digest).glob("[!.]*")):
                known = remote.names(f"attestations/{digest}")
                for path in (path for path in paths if path.name not in known):
                    remote.create(f"attestations/{digest}/{path.name}", path.read_bytes())
        for number in range(theirs, len(ledger.entries)):
            if not remote.create(f"ledger/{entry_name(number)}", ledger.stored[number]):
                raise Refusal(_DIVERGED)
    return Moved(sent, len(ledger.entries) - theirs, ledger.live)


def pull(project: Project, name: str | None) -> Moved:
    """Takes the releases that are new, and any that is needed and is missing or damaged here."""
    received = []
    with open_remote(project, name) as remote, stocking(project):
        ledger = Ledger(project)
        head, known, ours = ledger.head, set(ledger.releases), len(ledger.entries)
        if not (theirs := _remote_length(remote, ledger)):
            raise Refusal("The remote holds no releases.")
        for file in map(entry_name, range(ours, theirs)):
            ledger.follow(remote.read(f"ledger/{file}"), f"the remote's entry {file}", file)
        there, needed = remote.names("releases"), ledger.needed
        for digest in ledger.releases:
            if (digest in needed or (digest not in known and f"{digest}.dvc" in there)) and _fetch(
                remote, ledger, digest
            ):
                received.append(digest)
        with locked(project) as now:
            if now.head != head:
                raise Refusal("The ledger changed during the pull, which changed nothing in it. Pull again.")
            if theirs > ours:
                for number in range(ours, theirs):
                    now.follow(ledger.stored[number], "the remote", entry_name(number))
                now.commit_followed(ours)
    mirror(ledger)
    return Moved(received, max(theirs - ours, 0), ledger.live)


def _fetch(remote: Remote, ledger: Ledger, digest: str) -> bool:
    """Returns whether the bundle had to be downloaded."""
    project, attestations = ledger.project, ledger.project.attestations / digest
    for name in filter(_ATTESTATION.fullmatch, remote.names(f"attestations/{digest}")):
        if not (attestations / name).exists():
            write_bytes(attestations / name, remote.read(f"attestations/{digest}/{name}"))

    def accept(bundle: Bundle) -> None:
        require_trusted(project, bundle)
        if bundle.registration != ledger.releases[digest]:
            raise Refusal(f"The remote's ledger does not describe release {digest[:SHORT]} as it is.")

    if present := intact(project, digest):
        accept(present)
    else:
        try:
            install(project, digest, from_remote(remote, digest), accept)
        except FileNotFoundError:
            raise Refusal(f"The remote lacks part of release {digest[:SHORT]}.") from None
    if not present or not pointer(project, digest).exists():
        archive(project, project.releases / digest)
    return not present
