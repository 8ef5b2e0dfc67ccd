"""The identity of a recipe's base, corpus and pinned rung: their content, never their paths or times."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from ropewalk.contracts.criteria import is_task_file
from ropewalk.contracts.digests import DigestCache, digest_of
from ropewalk.contracts.document import Document
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import read_text, write_bytes
from ropewalk.contracts.jobs import VERSIONS, Local, PinSpec
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.position import Architecture
from ropewalk.contracts.project import Project
from ropewalk.contracts.recipe import Base
from ropewalk.contracts.settings import Method, Pin
from ropewalk.contracts.sources import STDLIB, Corpus, Source
from ropewalk.corpus.finding import find_files
from ropewalk.corpus.hub import dataset_commit
from ropewalk.corpus.reading import Format
from ropewalk.engine.families import describe
from ropewalk.engine.source import CONFIG, WEIGHTS, fetch_config, files_in, local_folder, require_weights
from ropewalk.workflow.folder import MODEL, stage_folders
from ropewalk.workflow.work.context import TRAINING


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
        KnownBase(
            commit=None if folder else source.name, architecture=describe(source, name=base.model)
        ).write(path)
    known = KnownBase.read(path)
    paths = {str(folder / name): digest for name, digest in files.items()} if folder else {}
    return Identity(known.commit or digest_of(files), paths), known.architecture


def identify_corpus(corpus: Corpus, project: Project, digest: DigestCache) -> tuple[Identity, list[Source]]:
    """Also gives the sources as the stage must read them."""
    contents, sources = [], []
    files: dict[str, str] = {}
    for source in corpus.sources:
        if source.dataset:
            sources.append(source.model_copy(update={"revision": _known_commit(source, project)}))
            contents.append(digest_of(sources[-1]))
        else:
            own = identify_files(source.paths, digest)
            _require_usable(source, list(map(Path, own.files)), project)
            sources.append(
                source.model_copy(update={"paths": tuple(sorted(own.files, key=own.files.__getitem__))})
            )
            contents.append(own.content)
            files |= own.files
    mixed = digest_of([contents, [source.field for source in sources]])
    return Identity(mixed if corpus.mixture else contents[0], files), sources


def identify_files(paths: Sequence[str], digest: DigestCache) -> Identity:
    def spelled(file: Path) -> object:
        found = Format.of(file)  # stored keys have the two plain formats as booleans
        return {Format("text", None): False, Format("jsonl", None): True}.get(found, found)

    files = {path: digest(path) for path in find_files(paths)}
    content = digest_of(sorted(((found, spelled(path)) for path, found in files.items()), key=str))
    return Identity(content, {str(path): found for path, found in files.items()})


def _require_usable(source: Source, files: Sequence[Path], project: Project) -> None:
    for path in source.paths:
        if path != STDLIB and project.root.is_relative_to(Path(path).resolve()):
            raise Refusal(
                f"The corpus folder {path} holds the project itself, whose files would become text. "
                "Name the text with a glob, such as '*.txt', or keep the project elsewhere with -C."
            )
    if source.field != Source.model_fields["field"].default and all(
        Format.of(file).kind == "text" for file in files
    ):
        raise Refusal(
            f"The field '{source.field}' is set, and {files[0].name} would be read as plain text. "
            "Records come from .jsonl and .parquet files: rename or convert it."
        )


def _known_commit(source: Source, project: Project) -> str:
    path = project.work / "datasets" / digest_of([source.dataset, source.revision])[:16]
    if not path.exists():
        write_bytes(path, dataset_commit(source).encode())
    return path.read_text()


def identify_pin(pin: Pin, length: int, project: Project, digest: DigestCache) -> tuple[PinSpec, Local]:
    formula: Any = pin.map if pin.map in get_args(Method) else None
    if pin.key:
        name = f"finetune-{format_length(length)}"
        finished = {stage.relative.name: stage for stage in stage_folders(project, name) if stage.record()}
        if pin.key not in finished:
            raise Refusal(
                f"{name} has no finished result {pin.key}. It has: {', '.join(finished) or 'none'}."
            )
        folder, map_file = finished[pin.key].out / MODEL, finished[pin.key].out / TRAINING
    else:
        folder, map_file = Path(str(pin.model)), Path(str(pin.map))
    if not folder.is_dir():
        raise Refusal(f"There is no model folder at {folder}.")
    if not formula and not map_file.is_file():
        raise Refusal(f"{map_file} is neither a map file nor one of: {', '.join(get_args(Method))}.")
    require_weights(folder, folder)
    paths = [*(folder / name for name in files_in(folder, WEIGHTS)), *([] if formula else [map_file])]
    files = {str(path): digest(path) for path in paths}
    origin: Any = "earlier" if pin.key else "outside"
    spec = PinSpec(length=length, origin=origin, content=digest_of(list(files.values())), formula=formula)
    return spec, Local(model=str(folder), map=str(map_file), files=files)


def identify_file(name: str, setting: str, digest: DigestCache) -> Identity:
    if not Path(name).is_file():
        raise Refusal(f"{setting}: there is no file at {name}.")
    return Identity(digest(Path(name)), {name: digest(Path(name))})


def identify_task(name: str, digest: DigestCache) -> Identity:
    """A task file of lm-evaluation-harness, with the data, includes and Python modules that it names."""
    files, waiting = identify_file(name, "evaluation.suites", digest).files, [Path(name)]
    while waiting:
        path = waiting.pop()
        for word in map(
            "".join, re.findall(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'",\[\]{}]+)""", read_text(path))
        ):
            for found in (path.parent / word, path.parent / f"{word.rpartition('.')[0]}.py"):
                if os.path.isfile(found) and str(found) not in files:  # noqa: PTH113  (any text may be here)
                    files[str(found)] = digest(found)
                    waiting += [found] if is_task_file(found.name) else []
    return Identity(digest_of(sorted(files.values())), files)
