"""Finding a recipe, reading its YAML and applying `--set`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from ropewalk.contracts.criteria import is_task_file
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import read_text, user_path
from ropewalk.contracts.recipe import Recipe
from ropewalk.contracts.settings import Method, as_list
from ropewalk.contracts.sources import STDLIB

DEFAULT_RECIPE = "ropewalk.yaml"
MAX_CHARACTERS, MAX_DEPTH, MAX_VALUES = 64 * 1024, 16, 100_000


def shipped(name: str) -> Path:
    """The Snakefile, recipes and their kind: inside an installed wheel, or at a checkout's root."""
    package = Path(__file__).parents[1]
    wheel = package / "shipped" / name
    return wheel if wheel.exists() else package.parents[1] / name


def find_recipe(name: str | None, project: Path) -> Path:
    built_in = {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}
    places = [user_path(name), project / name] if name else [project / DEFAULT_RECIPE]
    for path in places:
        if path.is_file():
            return path
    if name in built_in:
        return built_in[name]
    raise Refusal(
        f"There is no recipe at {places[0]}. `ropewalk init` writes one. "
        f"Or name a YAML file, or one of: {', '.join(built_in)}."
    )


def load_recipe(path: Path, overrides: Sequence[str] = ()) -> Recipe:
    """Paths in the file resolve from its folder, and paths in `overrides` from the working directory."""
    data = parse_yaml(read_text(path, limit=MAX_CHARACTERS), path)
    if not isinstance(data, dict):
        raise Refusal(f"{path} must hold keys and values, such as 'target: 32k'.")
    data = resolve_paths(data, path.absolute().parent)
    data = resolve_paths(overridden(data, overrides), Path.cwd())
    return Recipe.parse(data, f"{path} with --set" if overrides else path)


def overridden(data: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise Refusal(f"--set takes KEY=VALUE, such as train.learning_rate=1e-5, not '{override}'.")
        data = _with(data, key.strip().split("."), parse_yaml(value, f"--set {key}"), key)
    return data


def parse_yaml(text: str, source: object) -> Any:
    try:
        _require_small(text, source)
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, LookupError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        unseen = ". It holds a no-break space, which YAML takes for text." if "\xa0" in text else ""
        raise Refusal(
            f"{source} is not valid YAML{where}: {getattr(error, 'problem', error)}{unseen}"
        ) from None


def _require_small(text: str, source: object) -> None:
    """Aliases can make a few lines stand for billions of values."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    count = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        count += sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        if len(opened) > MAX_DEPTH or count > MAX_VALUES:
            raise Refusal(f"{source} is past the limits of {MAX_DEPTH} levels and {MAX_VALUES:,} values.")


def _with(node: Any, keys: list[str], value: Any, name: str) -> Any:
    """A copy of `node` with one value changed. Copying keeps the change out of YAML aliases."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(node, list):
        if not key.isdecimal() or int(key) >= len(node):
            raise Refusal(f"--set {name}: '{key}' must be an index below {len(node)}.")
        return [_with(item, rest, value, name) if i == int(key) else item for i, item in enumerate(node)]
    section = node if isinstance(node, dict) else {}
    if isinstance(node, str) and name.startswith("search."):
        section = {"strategy": node}
    return {**section, key: _with(section.get(key), rest, value, name)}


def resolve_paths(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    def resolve(name: Any) -> Any:
        is_path = isinstance(name, str) and name not in ("", STDLIB)
        return str(folder / user_path(name)) if is_path else name

    def resolve_suite(suite: Any) -> Any:
        if isinstance(suite, dict) and "task" in suite:
            return suite | {"task": resolve_suite(suite["task"])}
        return resolve(suite) if is_task_file(suite) else suite

    base, corpus = data.get("base"), data.get("corpus")
    # A model that is not written as a path, and is not a folder, is a hub name.
    model = base.get("model") if isinstance(base, dict) else None
    if isinstance(model, str) and (model.startswith((".", "~")) or Path(resolve(model)).is_dir()):
        data = _with(data, ["base", "model"], resolve(model), "")
    mixture = corpus.get("mixture") if isinstance(corpus, dict) else None
    sources = {
        ("mixture", str(n)): each for n, each in enumerate(mixture if isinstance(mixture, list) else ())
    }
    for keys, source in [((), corpus), *sources.items()]:
        if isinstance(source, dict) and isinstance(paths := as_list(source.get("paths")), list):
            data = _with(data, ["corpus", *keys, "paths"], [resolve(path) for path in paths], "")
    measuring = data.get("evaluation")
    for key, value in measuring.items() if isinstance(measuring, dict) else ():
        names = value if isinstance(value, list) else [value]
        if key == "questions":
            data = _with(data, ["evaluation", key], resolve(value), "")
        elif key in ("other_corpus", "attachments"):
            data = _with(data, ["evaluation", key], list(map(resolve, names)), "")
        elif key == "suites":
            data = _with(data, ["evaluation", key], list(map(resolve_suite, names)), "")
    ladder = data.get("ladder")
    for place, rung in enumerate(ladder if isinstance(ladder, list) else ()):
        pin = rung.get("pin") if isinstance(rung, dict) else None
        for key, name in pin.items() if isinstance(pin, dict) else ():
            if key == "model" or (key == "map" and name not in get_args(Method)):
                data = _with(data, ["ladder", str(place), "pin", key], resolve(name), "")
    return data
