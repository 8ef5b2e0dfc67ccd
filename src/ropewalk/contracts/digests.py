"""SHA-256 of values, files and folders."""

import hashlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import StringConstraints, TypeAdapter, ValidationError
from pydantic_core import to_json

from ropewalk.contracts.files import list_files, write_bytes

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
SHORT = 12
"""How much of a digest people are shown."""


def canonical(value: Any) -> bytes:
    """The one spelling of a value: JSON with sorted keys, two-space indents and a final newline."""
    plain = json.loads(to_json(value, inf_nan_mode="strings"))
    return (json.dumps(plain, sort_keys=True, indent=2, allow_nan=False) + "\n").encode()


def digest_of(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digests(folder: Path, digest: Callable[[Path], str] = file_digest) -> dict[str, str]:
    return {name: digest(folder / name) for name in list_files(folder)}


_Known = dict[str, tuple[str, Digest]]


class DigestCache:
    """File digests for planning, reread only when the file's inode has changed.

    The stamp includes ctime, which no edit can keep. Verification never uses this cache.
    """

    _SETTLED_NS = 2 * 10**9  # a newer file could change again within its timestamp's resolution

    def __init__(self, path: Path) -> None:
        self._path = path
        self._changed = False
        try:
            self._known = TypeAdapter(_Known).validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            self._known = {}

    def __call__(self, path: Path) -> str:
        status = path.stat()
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        inode = f"{status.st_dev} {status.st_ino}"
        if (known := self._known.get(inode)) and known[0] == stamp:
            return known[1]
        settled = time.time_ns() - status.st_ctime_ns > self._SETTLED_NS
        digest = file_digest(path)
        if settled:
            self._known[inode] = (stamp, digest)
            self._changed = True
        return digest

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._changed:
            write_bytes(self._path, to_json(self._known))
