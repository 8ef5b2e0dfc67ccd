"""From paths to documents: one per text file, or one per line of a JSONL file."""

import glob
import json
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import read_text
from ropewalk.contracts.recipe import STDLIB

_STDLIB_MIN_BYTES = 16 * 1024
# Tests, generated tables, third-party code, and the packages that distributions ship separately.
_STDLIB_SKIPPED = {
    *("test", "tests", "encodings", "pydoc_data", "site-packages", "dist-packages"),
    *("distutils", "ensurepip", "idlelib", "lib2to3", "tkinter", "turtledemo", "venv"),
}


class Text(NamedTuple):
    name: str
    text: str


def find_files(paths: Iterable[str]) -> list[Path]:
    """Every file that `paths` name, once. Hidden files in a folder are not part of a corpus."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = _stdlib_files() if path == STDLIB else _expand(Path(path))
        if not files:
            raise Refusal(f"The corpus path {path} matches no file.")
        found |= {file.resolve(): file for file in files}
    return sorted(found.values())


def _expand(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    # The part that exists is literal, even if it holds brackets.
    root = next(part for part in [path, *path.parents] if part.is_dir())
    matches = ["."] if root == path else glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    files = []
    for match in (root / name for name in matches):
        below = glob.glob("**", root_dir=match, recursive=True) if match.is_dir() else ["."]  # noqa: PTH207
        files += [match / name for name in below if (match / name).is_file()]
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


def is_jsonl(file: Path) -> bool:
    return file.suffix.lower() in (".jsonl", ".ndjson")


def read_texts(files: Iterable[Path], field: str = "text") -> Iterator[Text]:
    for file in files:
        content = read_text(file)
        if not is_jsonl(file):
            yield Text(file.name, content)
            continue
        for number, line in enumerate(content.split("\n"), 1):
            if line.strip():
                yield Text(f"{file.name}:{number}", _field_of(line, field, f"{file}, line {number},"))


def _field_of(line: str, field: str, where: str) -> str:
    try:
        record = json.loads(line)
        text = record.get(field) if isinstance(record, dict) else None
        if not isinstance(text, str):
            raise Refusal(f"{where} has no text under the key '{field}'.")
        text.encode()  # a lone surrogate escape is valid JSON, but not text
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{where} is not a valid JSON record: {error}") from None
    return text
