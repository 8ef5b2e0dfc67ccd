"""A project's own settings, in `ropewalk-project.yaml`. No release holds them, and no pull writes them."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveFloat

from ropewalk.contracts.document import Document
from ropewalk.contracts.files import read_text, user_path
from ropewalk.contracts.project import Project
from ropewalk.contracts.settings import Name, Names

FILE = "ropewalk-project.yaml"


def without_password(url: str) -> str:
    """A URL ends up in logs and in evidence."""
    parts = urlsplit(url)
    if parts.password or (parts.username and parts.scheme in ("http", "https")):
        raise ValueError("a URL must hold no password; give credentials in the environment")
    return url


class Site(Document):
    deploy: Names = ()
    """A program and its first arguments, to call when what should be served changes."""
    deploy_seconds: PositiveFloat = 600
    signing_key: Name | None = None
    """A private elliptic-curve key in PEM. Releases are signed with it when they are registered."""
    trusted_key: Name | None = None
    """Its public key. What it did not sign is refused."""
    remote: Name | None = None
    """For `push` and `pull`: a folder, a URL that DVC takes, or the name of a remote in `releases/`."""
    mlflow: Annotated[str, Field(pattern=r"^https?://"), AfterValidator(without_password)] | None = None
    """A tracking server. By default, a SQLite file in the project."""
    name: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "ropewalk"
    """Of the experiment and the registered model. Projects that share a server each need their own."""


def read_site(project: Project) -> Site:
    if not (path := project.root / FILE).exists():
        return Site()
    from ropewalk.contracts.recipe_file import MAX_CHARACTERS, parse_yaml

    return Site.parse(parse_yaml(read_text(path, limit=MAX_CHARACTERS), path) or {}, path)


def site_path(project: Project, name: str) -> Path:
    return project.root / user_path(name)
