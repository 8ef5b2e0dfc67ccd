"""From what a user names to a verified bundle."""

from pathlib import Path

from ropewalk.contracts.files import user_path
from ropewalk.contracts.project import Project
from ropewalk.release.bundle import MANIFEST, Bundle, verify
from ropewalk.release.ledger import Ledger


def open_release(project: Project, ref: str | Path) -> Bundle:
    """`latest`, `live` and `base` are the ledger's. Otherwise a bundle's folder comes before a digest."""
    path = user_path(ref)
    is_folder = ref not in ("latest", "live", "base") and (path / MANIFEST).exists()
    if isinstance(ref, Path) or "/" in ref or is_folder:
        return verify(path)
    digest = Ledger(project).resolve(ref)
    return verify(project.releases / digest, digest)
