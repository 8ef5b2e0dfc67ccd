"""Putting bundles in `releases/`, whole or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import discard, list_files, remove_drafts, staged
from ropewalk.contracts.project import Project
from ropewalk.release.archive import cache, copy_out, pointer
from ropewalk.release.bundle import Bundle, verify
from ropewalk.release.remote import Remote, open_remote


@contextmanager
def stocking(project: Project) -> Iterator[None]:
    """The lock for slow work on `releases/`. It comes before the ledger's, and no switch waits for it."""
    with project.lock("shelf"):
        remove_drafts(project.releases)
        yield


def install(
    project: Project,
    digest: str,
    fill: Callable[[Path], None],
    accept: Callable[[Bundle], object] = bool,
    beside: Path | None = None,
) -> Bundle:
    """`fill` writes the files into a folder.

    They take the release's place once they verify and are accepted.
    """
    folder = project.releases / digest
    with staged(folder, beside=beside) as draft:
        draft.mkdir()
        fill(draft)
        accept(bundle := verify(draft, digest))
        for name in list_files(draft):
            (draft / name).chmod(0o444)
        discard(folder, beside)  # a damaged copy, if any
    return Bundle(folder, digest, bundle.manifest)


def intact(project: Project, digest: str) -> Bundle | None:
    with suppress(Refusal, OSError):
        return verify(project.releases / digest, digest)
    return None


def from_remote(remote: Remote, digest: str) -> Callable[[Path], None]:
    return lambda folder: copy_out(remote.objects, remote.read(f"releases/{digest}.dvc"), folder)


def restored(project: Project, digest: str) -> Bundle:
    """The release, put back first from DVC's cache or the project's remote if it is missing or damaged.

    The caller holds the ledger's lock.
    """
    try:
        return verify(project.releases / digest, digest)
    except (Refusal, OSError) as error:
        fault = error
    put_back = partial(install, project, digest, beside=project.ledger)
    with suppress(Refusal, OSError), cache(project) as objects:
        return put_back(partial(copy_out, objects, pointer(project, digest).read_bytes()))
    with suppress(Refusal, OSError), open_remote(project, None) as remote:
        return put_back(from_remote(remote, digest))
    raise Refusal(f"{fault} No good copy of {digest[:SHORT]} could be put back from DVC's cache or a remote.")
