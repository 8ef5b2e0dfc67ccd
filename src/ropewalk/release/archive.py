"""DVC's independent copy of each release. `releases/` is a DVC repository of its own, with no git."""

import os
import tempfile
from pathlib import Path

from ropewalk.contracts.files import staged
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


def archive(project: Project, release: Path) -> None:
    """The caller holds the ledger's lock, and has verified the release."""
    os.environ["DVC_NO_ANALYTICS"] = "1"
    from dvc.repo import Repo

    if not (home := project.releases / ".dvc").exists():
        with staged(home) as draft:
            draft.mkdir()
            (draft / "config").write_text(_CONFIG)
    (home / "cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        # DVC uses its cache's path as a format string, so braces in the project's path would break it.
        (cache := Path(folder, "cache")).symlink_to(home / "cache")
        config = {"cache": {"dir": str(cache)}, "core": {"site_cache_dir": str(project.work / "dvc")}}
        with Repo(str(project.releases), config=config) as repo:
            repo.add(str(release), relink=False)
