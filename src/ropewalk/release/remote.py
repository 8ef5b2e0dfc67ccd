"""A DVC remote: its objects, and the plain files that travel beside them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import user_path, write_bytes
from ropewalk.contracts.project import Project
from ropewalk.contracts.site import FILE, read_site, site_path, without_password
from ropewalk.release.archive import plain_path, repository

_OURS = "ropewalk"


class Remote:
    """Names are relative to the folder `ropewalk` on the remote."""

    def __init__(self, remote: Any) -> None:
        self.objects, self._fs = remote.odb, remote.fs
        self._root = remote.fs.join(remote.path, _OURS)

    def _path(self, name: str) -> str:
        return str(self._fs.join(self._root, *name.split("/")))

    def names(self, folder: str) -> list[str]:
        try:
            paths = self._fs.fs.ls(self._path(folder), detail=False)
        except FileNotFoundError:
            return []
        return sorted(name for path in paths if not (name := self._fs.name(path)).startswith("."))

    def read(self, name: str) -> bytes:
        return bytes(self._fs.cat_file(self._path(name)))

    def create(self, name: str, content: bytes) -> bool:
        """Never overwrites. Returns whether the remote now holds this content under this name."""
        try:
            if self._fs.protocol == "local":
                write_bytes(Path(self._path(name)), content, exclusive=True)
            else:
                self._fs.makedirs(self._fs.parent(self._path(name)), exist_ok=True)
                self._fs.fs.pipe_file(self._path(name), content, mode="create")
        except FileExistsError:
            pass
        return self.read(name) == content


@contextmanager
def open_remote(project: Project, name: str | None, *, create: bool = False) -> Iterator[Remote]:
    """`name` is a folder, a URL or a DVC remote's name. By default, the project's."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    repository(project)
    with ExitStack() as stack:
        repo = stack.enter_context(
            Repo(str(project.releases), config={"core": {"site_cache_dir": str(project.work / "dvc")}})
        )
        chosen = name or read_site(project).remote or repo.config["core"].get("remote")
        if not chosen:
            raise Refusal(f"Name a remote, or set `remote` in {FILE}.")
        options = dict(repo.config["remote"].get(chosen.lower(), {"url": chosen}))
        try:
            if "://" not in without_password(options["url"]):
                folder = user_path(options["url"]).absolute() if name else site_path(project, options["url"])
                if not create and not folder.is_dir():
                    raise Refusal(f"There is no remote at {folder}.")
                options["url"] = str(stack.enter_context(plain_path(folder)))
            repo.config["remote"][_OURS] = options
            yield Remote(repo.cloud.get_remote(_OURS))
        except (Refusal, OSError):
            raise
        except Exception as error:  # each kind of storage has errors of its own
            cause = error.__cause__ if isinstance(error, DvcException) and error.__cause__ else error
            raise Refusal(f"The remote failed: {cause}") from None
