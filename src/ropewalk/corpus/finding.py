"""From the paths that a user gives to files."""

import glob
import sysconfig
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.sources import STDLIB

_STDLIB_MIN_BYTES = 16 * 1024
# Tests, generated tables, third-party code, and the packages that distributions ship separately.
_STDLIB_SKIPPED = {
    *("test", "tests", "encodings", "pydoc_data", "site-packages", "dist-packages"),
    *("distutils", "ensurepip", "idlelib", "lib2to3", "tkinter", "turtledemo", "venv"),
}


def find_files(paths: Iterable[str], *, ordered: bool = True) -> list[Path]:
    """Every file that `paths` name, once, by name or as given. Hidden files are not part of a corpus."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = _stdlib_files() if path == STDLIB else _expand(Path(path))
        if not files:
            raise Refusal(f"The corpus path {path} matches no file.")
        found |= {file.resolve(): file for file in files}
    return sorted(found.values()) if ordered else list(found.values())


def count_hidden(paths: Iterable[str]) -> int:
    """The files that `find_files` passes over."""
    named = [Path(path) for path in paths if path != STDLIB]
    return sum(len(_expand(path, hidden=True)) - len(_expand(path)) for path in named)


def _expand(path: Path, hidden: bool = False) -> list[Path]:
    if path.is_file():
        return [path]
    search = partial(glob.glob, recursive=True, include_hidden=hidden)
    # The part that exists is literal, even if it holds brackets.
    root = next(part for part in [path, *path.parents] if part.is_dir())
    matches = ["."] if root == path else search(str(path.relative_to(root)), root_dir=root)
    files = []
    for match in (root / name for name in matches):
        below = search("**", root_dir=match) if match.is_dir() else ["."]
        # A broken link is kept, so that reading it fails and names it.
        files += [file for name in below if (file := match / name).is_file() or not file.exists()]
    return files


def _stdlib_files() -> list[Path]:
    root = Path(sysconfig.get_path("stdlib"))
    kept = [entry for entry in root.iterdir() if entry.name not in _STDLIB_SKIPPED]
    return [
        file
        for file in [*root.glob("*.py"), *(file for entry in kept for file in entry.rglob("*.py"))]
        if _STDLIB_SKIPPED.isdisjoint(file.relative_to(root).parts)
        and not file.name.startswith("_sysconfigdata")
        and file.stat().st_size >= _STDLIB_MIN_BYTES
    ]
