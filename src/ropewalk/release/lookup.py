"""From what a user names to a verified bundle."""

from pathlib import Path

from ropewalk.contracts.files import user_path
from ropewalk.contracts.project import Project
from ropewalk.release.bundle import MANIFEST, Bundle, verify
from ropewalk.release.ledger import Ledger
from ropewalk.release.signatures import require_trusted


def open_release(project: Project, ref: str | Path, *, signed: bool = True) -> Bundle:
    """`latest`, `live` and `base` are the ledger's. Otherwise a bundle's folder comes before a digest.

    A folder must satisfy the trusted key of this project, and of the project that it lies in.
    """
    path = user_path(ref)
    is_folder = ref not in ("latest", "live", "base") and (path / MANIFEST).exists()
    if isinstance(ref, Path) or "/" in ref or is_folder:
        bundle = verify(path)
    else:
        digest = Ledger(project).resolve(ref)
        bundle = verify(project.releases / digest, digest)
    owner = Project(bundle.folder.parent.parent)
    owner = owner if owner.releases == bundle.folder.parent else project
    for each in {project, owner} if signed else ():
        require_trusted(each, bundle, owner.attestations / bundle.digest)
    return bundle
