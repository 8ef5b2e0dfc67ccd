"""Writes that a crash leaves either undone or whole."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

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


def read_text(path: Path, *, max_bytes: int | None = None) -> str:
    """A user's UTF-8 file, without its byte-order mark and with LF line ends."""
    try:
        if max_bytes is not None and path.stat().st_size > max_bytes:
            raise Refusal(f"{path} is larger than the limit of {max_bytes:,} bytes.")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in text:
        raise Refusal(f"{path} is not UTF-8 text (it holds NUL bytes). Save it as UTF-8.")
    return text
