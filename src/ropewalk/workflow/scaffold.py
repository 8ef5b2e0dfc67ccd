"""`init`: from a model, some text and a target to a project's first files."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from ropewalk.contracts.digests import DigestCache, canonical
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import user_path, write_bytes
from ropewalk.contracts.jobs import Pipeline
from ropewalk.contracts.project import WORK, Project
from ropewalk.contracts.recipe import Base, Recipe
from ropewalk.contracts.recipe_file import DEFAULT_RECIPE, resolve_paths, shipped
from ropewalk.contracts.resources import Resources
from ropewalk.contracts.sources import DATASET_NAME, STDLIB, Corpus
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.reading import read_sources
from ropewalk.corpus.survey import what_lacks
from ropewalk.engine.source import fetch, local_folder
from ropewalk.workflow.hardware import Hardware
from ropewalk.workflow.inputs import identify_base, identify_corpus
from ropewalk.workflow.proposal import Draft, fitted, propose, written
from ropewalk.workflow.stages import build_pipeline, require_longer

_SCHEMA = WORK / "recipe.schema.json"
_DATASET_RECORDS, _RECORD_BYTES = 20_000, 4000
"""How many are read unless the user says, and a guess at their size."""
_COMMENTS = {
    "base": "The model to extend.",
    "corpus": "It is split by document into train, search, dev and test.",
    "target": "The window to reach, in tokens. k is 1024.",
    "ladder": "Each rung searches a map for its length, and fine-tunes under it. Skipped positions let a\n"
    "shorter sequence cover the rung's window. If a gate fails, more steps are the first thing to try.",
    "recovery": "Requests this short get a map of their own.",
    "search": "Each search has 24 passes over its documents. Set `passes` for more.",
    "train": "Short text under the base's own map keeps short context, and planted keys teach retrieval.",
    "evaluation": "While you tune, add `split: dev`, so that the test split stays unseen.",
    "gates": "These are the defaults. A release that fails one cannot be promoted.",
    "precision": "float32 would not fit.",
    "resources": "Nothing here makes a finished stage stale.",
}
_SHOWN_GATES = {"short_perplexity", "long_perplexity", "passkey_accuracy", "exported_short_perplexity"}


class Wishes(NamedTuple):
    model: str
    corpus: list[str]
    target: int
    revision: str = "main"
    window: int | None = None
    field: str = "text"
    join: bool = False
    dataset: Draft = {}  # noqa: RUF012
    """Its subset, split and limit, as far as they are given."""


def scaffold(project: Project, wishes: Wishes, replace: bool) -> tuple[Recipe, Pipeline]:
    """Writes the recipe only if the model can be extended and the text is long enough."""
    path = project.root / DEFAULT_RECIPE
    if path.exists() and not replace:
        raise Refusal(f"{path} exists already. Edit it, or add --force to replace it.")
    folder = local_folder(wishes.model)
    given: Draft = {
        "base": {"model": _from(project, folder, "./") if folder else wishes.model},
        "corpus": _corpus(project, wishes),
    }
    given["base"] |= {"window": written(wishes.window)} if wishes.window else {}
    resolved = resolve_paths(given, project.root)
    base = Base.parse(resolved["base"] | {"revision": wishes.revision}, "--model")
    corpus = Corpus.parse(resolved["corpus"], "--corpus")
    with DigestCache(project.digest_cache) as digest:
        model, architecture = identify_base(base, project, digest)
        require_longer(wishes.target, window := wishes.window or architecture.geometry.window)
        codec = Codec(fetch(base.model, model.content, weights=bool(folder)))
        text, sources = identify_corpus(corpus, project, digest)
    if lack := what_lacks(
        read_sources(sources), codec, wishes.target, corpus.splits if wishes.join else None
    ):
        raise Refusal(
            lack + (f" To read past record {corpus.limit:,}, raise --limit." if corpus.limit else "")
        )
    given["base"] |= {} if folder else {"revision": model.content}
    given["corpus"] |= {"revision": sources[0].revision} if corpus.dataset else {}

    def parsed(draft: Draft) -> Recipe:
        return Recipe.parse(resolve_paths(draft, project.root), path)

    def plan(draft: Draft) -> Pipeline:
        return build_pipeline(parsed(draft), path.stem, project)

    hardware = Hardware.here(Resources())
    size = sum(Path(name).stat().st_size for name in text.files) or _RECORD_BYTES * (corpus.limit or 0)
    draft = fitted(given | propose(window, wishes.target, int(hardware.gpus), size), plan, hardware)
    recipe = parsed(draft)
    write_bytes(project.root / _SCHEMA, canonical(Recipe.model_json_schema()))
    write_bytes(path, _commented(draft | {"gates": recipe.gates.model_dump(include=_SHOWN_GATES)}).encode())
    if not (dvc := project.root / "dvc.yaml").exists():
        write_bytes(dvc, _dvc_stage().encode())
    return recipe, plan(draft)


def _from(project: Project, path: Path, prefix: str = "") -> str:
    """As the recipe names it: relative if it is in the project, so that the two can move together."""
    whole = user_path(path)  # a link to a file keeps its name, which says its format
    whole = whole.resolve() if whole.is_dir() else whole.parent.resolve() / whole.name
    if not whole.is_relative_to(project.root):
        return str(whole)
    name = whole.relative_to(project.root).as_posix()
    return ("./" if name == STDLIB or name.startswith("~") else prefix) + name


def _corpus(project: Project, wishes: Wishes) -> Draft:
    first, *others = wishes.corpus
    section: Draft
    if not others and re.match(DATASET_NAME, first) and not Path(first).parent.exists():
        section = {"dataset": first, "limit": _DATASET_RECORDS}
    else:
        names = [name if name == STDLIB else _from(project, Path(name)) for name in wishes.corpus]
        section = {"paths": names if others else names[0]}
    section |= wishes.dataset
    section |= {} if wishes.field == Corpus.model_fields["field"].default else {"field": wishes.field}
    return section | ({"join": written(wishes.target)} if wishes.join else {})


def _commented(draft: Draft) -> str:
    def styled(value: Any, depth: int) -> Any:
        if not isinstance(value, dict | list):
            return value
        node: Any = (
            CommentedMap({key: styled(each, depth + 1) for key, each in value.items()})
            if isinstance(value, dict)
            else CommentedSeq(styled(each, depth + 1) for each in value)
        )
        if depth or (isinstance(value, list) and not isinstance(value[0], dict)):
            node.fa.set_flow_style()
        return node

    yaml, text = YAML(), io.StringIO()
    yaml.width = 2**16
    yaml.indent(sequence=4, offset=2)
    text.write(f"# yaml-language-server: $schema={_SCHEMA}\n")
    text.write("# `ropewalk plan` shows what this will take, and `ropewalk run` runs it.\n")
    for key in (key for key in _COMMENTS if key in draft):
        text.write("".join(["\n", *(f"# {line}\n" for line in _COMMENTS[key].splitlines())]))
        yaml.dump({key: styled(draft[key], 0)}, text)
    return text.getvalue()


def _dvc_stage() -> str:
    """The checkout's own, for this recipe."""
    changes = {"recipes/quickstart.yaml": DEFAULT_RECIPE, "run quickstart": "run", "quickstart:": "ropewalk:"}
    return re.sub("|".join(changes), lambda found: changes[found[0]], shipped("dvc.yaml").read_text())
