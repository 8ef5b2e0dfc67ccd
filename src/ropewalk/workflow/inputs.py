"""The identity of a recipe's base and corpus: their content, never their paths or times."""

from dataclasses import dataclass

from ropewalk.contracts.digests import DigestCache, digest_of
from ropewalk.contracts.document import Document
from ropewalk.contracts.jobs import VERSIONS
from ropewalk.contracts.position import Architecture
from ropewalk.contracts.project import Project
from ropewalk.contracts.recipe import Base, Corpus
from ropewalk.corpus.reading import find_files, is_jsonl
from ropewalk.engine.source import CONFIG, describe, fetch_config, files_in, local_folder


class KnownBase(Document):
    """Kept in the project, because reading a config takes seconds and a hub's `main` can move."""

    commit: str | None
    architecture: Architecture


@dataclass(frozen=True)
class Identity:
    content: str
    files: dict[str, str]


def identify_base(base: Base, project: Project, digest: DigestCache) -> tuple[Identity, Architecture]:
    """Needs the config, and no weights."""
    folder = local_folder(base.model)
    files = {name: digest(folder / name) for name in files_in(folder)} if folder else {}
    name = digest_of([VERSIONS["base"], files.get(CONFIG)] if folder else [base.model, base.revision])
    path = project.work / "bases" / f"{name[:16]}.json"
    if not path.exists():
        source = folder or fetch_config(base.model, base.revision)
        KnownBase(commit=None if folder else source.name, architecture=describe(source)).write(path)
    known = KnownBase.read(path)
    paths = {str(folder / name): digest for name, digest in files.items()} if folder else {}
    return Identity(known.commit or digest_of(files), paths), known.architecture


def identify_corpus(corpus: Corpus, digest: DigestCache) -> Identity:
    files = {path: digest(path) for path in find_files(corpus.paths)}
    content = digest_of(sorted((found, is_jsonl(path)) for path, found in files.items()))
    return Identity(content, {str(path): found for path, found in files.items()})
