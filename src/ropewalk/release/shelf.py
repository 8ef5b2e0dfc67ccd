"""Putting bundles in `releases/`, whole or not at all. Every caller holds the ledger's lock."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import discard, list_files, staged
from ropewalk.contracts.project import Project
from ropewalk.release.archive import cache, copy_out, pointer
from ropewalk.release.bundle import Bundle, verify
from ropewalk.release.remote import Remote, open_remote


def install(
    project: Project, digest: str, fill: Callable[[Path], None], accept: Callable[[Bundle], object] = bool
) -> Bundle:
    """`fill` writes the files into a folder.

    They take the release's place once they verify and are accepted.
    """
    folder = project.releases / digest
    with staged(folder) as draft:
        draft.mkdir()
        fill(draft)
        accept(bundle := verify(draft, digest))
        for name in list_files(draft):
            (draft / name).chmod(0o444)
        discard(folder)  # a damaged copy, if any
    return Bundle(folder, digest, bundle.manifest)


def intact(project: Project, digest: str) -> Bundle | None:
    with suppress(Refusal):
        return verify(project.releases / digest, digest)
    return None


def from_remote(remote: Remote, digest: str) -> Callable[[Path], None]:
    return lambda folder: copy_out(remote.objects, remote.read(f"releases/{digest}.dvc"), folder)


def restored(project: Project, digest: str) -> Bundle:
    """The release, put back first from DVC's cache or the project's remote if it is missing or damaged."""
    try:
        return verify(project.releases / digest, digest)
    except Refusal as error:
        fault = error
    with suppress(Refusal, FileNotFoundError), cache(project) as objects:
        return install(
            project, digest, lambda folder: copy_out(objects, pointer(project, digest).read_bytes(), folder)
        )
    with suppress(Refusal, FileNotFoundError), open_remote(project, None) as remote:
        return install(project, digest, from_remote(remote, digest))
    raise Refusal(f"{fault} Neither DVC's cache nor a remote has a good copy of {digest[:SHORT]}.")
