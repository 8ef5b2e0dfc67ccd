"""DVC's independent copy of each release, in its cache and on remotes.

`releases/` is a DVC repository of its own, with no git. DVC stores the objects, each once however many
releases hold it. The pointer files are written here, because DVC's own writes are not atomic.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import staged, write_bytes
from ropewalk.contracts.manifest import BundlePath
from ropewalk.contracts.project import Project

# With links, an edit to a release would reach the cache, and from there every remote.
_CONFIG = """\
[core]
    no_scm = true
    analytics = false
    check_update = false
[cache]
    type = "reflink,copy"
"""
_TREE = re.compile(r"md5: ([0-9a-f]{32}\.dir)")


class _Member(BaseModel):
    relpath: BundlePath
    md5: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


def pointer(project: Project, release: str) -> Path:
    return project.releases / f"{release}.dvc"


def repository(project: Project) -> Path:
    os.environ["DVC_NO_ANALYTICS"] = "1"
    if not (home := project.releases / ".dvc").exists():
        with staged(home) as draft:
            draft.mkdir()
            (draft / "config").write_text(_CONFIG)
    return home


@contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """DVC uses a store's path as a format string, so braces in it would break it."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as outer:
        (link := Path(outer, "store")).symlink_to(folder)
        yield link


@contextmanager
def cache(project: Project) -> Iterator[Any]:
    from dvc_data.hashfile.db.local import LocalHashFileDB
    from dvc_objects.fs.local import localfs

    with plain_path(repository(project) / "cache") as path:
        yield LocalHashFileDB(localfs, str(path / "files" / "md5"), hash_name="md5", type=["reflink", "copy"])


def store(objects: Any, folder: Path) -> bytes:
    """Copy a verified release's files to a store that lacks them, and return the text of its pointer."""
    from dvc_data.hashfile.build import build
    from dvc_data.hashfile.transfer import transfer
    from dvc_objects.fs.local import localfs

    staging, meta, tree = build(objects, str(folder), localfs, "md5")
    if transfer(staging, objects, {tree.hash_info}, shallow=False, hardlink=False).failed:
        raise Refusal(f"DVC could not store every file of {folder}. Is there room?")
    values = {"size": meta.size, "nfiles": meta.nfiles, "hash": "md5", "path": f"'{folder.name}'"}
    return "".join(
        [f"outs:\n- md5: {tree.oid}\n", *(f"  {key}: {value}\n" for key, value in values.items())]
    ).encode()


def archive(project: Project, folder: Path) -> None:
    """The caller is stocking the shelf, and has verified the release."""
    with cache(project) as objects:
        text = store(objects, folder)
        # DVC trusts an object that it already has, however it has been damaged since.
        for _ in range(2):  # the list of files first, if that is damaged, and then the files
            if damaged := [path for path in _paths(objects, text) if not _holds_its_digest(Path(path))]:
                for path in damaged:
                    Path(path).unlink(missing_ok=True)
                store(objects, folder)
            else:
                break
        write_bytes(pointer(project, folder.name), text)


def _holds_its_digest(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return (path.parent.name + path.name).startswith(hashlib.file_digest(file, "md5").hexdigest())
    return False


def _paths(objects: Any, pointer_text: bytes) -> list[str]:
    """Of a release's objects, as far as they can be known."""
    oids = _TREE.findall(pointer_text.decode(errors="replace"))
    with suppress(Refusal, FileNotFoundError):
        oids += [member.md5 for member in _members(objects, pointer_text)]
    return list(map(objects.oid_to_path, oids))


def is_complete(objects: Any, pointer_text: bytes) -> bool:
    paths = _paths(objects, pointer_text)
    return len(paths) > 1 and all(map(objects.fs.exists, paths))


def _members(objects: Any, pointer_text: bytes) -> list[_Member]:
    if not (tree := _TREE.search(pointer_text.decode(errors="replace"))):
        raise Refusal("A release's DVC pointer is damaged.")
    try:
        return TypeAdapter(list[_Member]).validate_json(objects.fs.cat_file(objects.oid_to_path(tree[1])))
    except ValidationError as error:
        raise Refusal(
            f"DVC's list of a release's files is damaged, or names one outside it: "
            f"{error.errors()[0]['input']}"
        ) from None


def copy_out(objects: Any, pointer_text: bytes, folder: Path) -> None:
    """The caller verifies what arrives."""
    for member in _members(objects, pointer_text):
        (folder / member.relpath).parent.mkdir(parents=True, exist_ok=True)
        objects.fs.get_file(objects.oid_to_path(member.md5), str(folder / member.relpath))


def is_archived(project: Project, release: str) -> bool:
    with cache(project) as objects:
        return (path := pointer(project, release)).exists() and is_complete(objects, path.read_bytes())


def sweep(project: Project) -> None:
    """Remove from the cache what no pointer needs. The caller is stocking the shelf."""
    with cache(project) as objects:
        used = {
            path for each in project.releases.glob("?*.dvc") for path in _paths(objects, each.read_bytes())
        }
        for path in Path(objects.path).glob("*/*"):
            if str(path) not in used:
                path.unlink()
