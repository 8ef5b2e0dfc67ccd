"""Writes that a crash leaves either undone or whole."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import TextIO

from ropewalk.contracts.errors import Refusal


def user_path(name: str | Path) -> Path:
    """With `~` expanded. Unlike Path.expanduser, it takes `~data` for a plain name."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _draft_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}.draft"


def discard(path: Path, beside: Path | None = None) -> None:
    """Remove a folder, if it is there, so that a crash cannot leave a part of it under its name."""
    if path.exists():
        remove(path.rename(_draft_in(beside or path.parent)))


@contextmanager
def staged(path: Path, *, exclusive: bool = False, beside: Path | None = None) -> Iterator[Path]:
    """Yield a free name beside `path`. The file, link or folder made there then takes its place.

    With `exclusive`, a file that already exists raises FileExistsError and is left as it is. `beside` is
    another folder for the draft, on the same file system.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_in(beside or path.parent)
    try:
        yield draft
        if not draft.is_symlink():
            for written in [*draft.rglob("*"), draft]:
                sync(written)
        if exclusive:
            os.link(draft, path)
        else:
            draft.replace(path)
        sync(path.parent)
    finally:
        remove(draft)


def remove_drafts(folder: Path) -> None:
    """Remove what killed writers left. The caller holds the folder's lock."""
    for draft in folder.glob(".*.draft"):
        remove(draft)


def write_bytes(path: Path, content: bytes, *, exclusive: bool = False) -> None:
    with staged(path, exclusive=exclusive) as draft:
        draft.write_bytes(content)


def copy_files(source: Path, names: Iterable[str], destination: Path) -> None:
    """Copy bytes and never link them, so that an edit to one copy cannot reach the other."""
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, destination / name)


def list_files(folder: Path) -> list[str]:
    """Everything below `folder` but real folders, as sorted relative names."""
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


@contextmanager
def reading_text(path: Path, stream: BufferedReader | None = None) -> Iterator[TextIO]:
    """A user's file, or a `stream` of it, with LF line ends. It is UTF-8 unless a byte-order mark says."""
    try:
        with stream or path.open("rb") as raw:
            yield TextIOWrapper(raw, json.detect_encoding(raw.peek(3)[:3]))  # from four bytes it would guess
    except UnicodeError:
        raise not_text(path) from None
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror or error}.") from None


def not_text(path: Path) -> Refusal:
    return Refusal(
        f"{path} is not UTF-8 text: it is binary, or in an encoding that it does not name, such as "
        "Windows-1252. Save it as UTF-8, or leave it out."
    )


def read_text(path: Path, *, limit: int | None = None, stream: BufferedReader | None = None) -> str:
    """`limit` is in characters."""
    with reading_text(path, stream) as file:
        text = file.read(limit + 1 if limit else -1)
    if "\0" in text:
        raise not_text(path)
    if limit and len(text) > limit:
        raise Refusal(f"{path} is larger than the limit of {limit:,} characters.")
    return text
