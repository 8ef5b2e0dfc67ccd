"""Model folders: which files belong to one, and where one comes from."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from ropewalk.contracts.digests import canonical, digest_of, file_digest
from ropewalk.contracts.document import read_json
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import copy_files, user_path
from ropewalk.contracts.position import Geometry, Regime
from ropewalk.contracts.settings import Precision
from ropewalk.corpus.hub import asking_hub
from ropewalk.rope.hf import write_geometry

CONFIG = "config.json"
WEIGHTS = ("model.safetensors", "model*-of-*.safetensors", "model.safetensors.index.json")
TOKENIZER = (
    *("tokenizer*.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "chat_template.*"),
)
COMPANIONS = (*TOKENIZER, "generation_config.json", "LICENSE*")
MODEL_FILES = (CONFIG, *WEIGHTS, *COMPANIONS)
"""No code and no pickle."""


def matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return sorted(name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns))


def files_in(folder: Path, patterns: Iterable[str] = MODEL_FILES) -> list[str]:
    return matching((path.name for path in folder.iterdir() if path.is_file()), patterns)


def part_digest(digests: dict[str, str], patterns: Iterable[str]) -> str:
    return digest_of({name: digests[name] for name in matching(digests, patterns)})


def weights_digest(folder: Path) -> str:
    return digest_of({name: file_digest(folder / name) for name in files_in(folder, WEIGHTS)})


def require_weights(folder: Path, model: object) -> None:
    if not files_in(folder, WEIGHTS):
        raise Refusal(f"{model} has no safetensors weights. Ropewalk loads no pickle: convert them first.")


def local_folder(model: str) -> Path | None:
    """The folder that `model` names, or None if it is a hub name."""
    path = user_path(model)
    if path.is_dir():
        return path
    if path.exists() or model.startswith((".", "/", "~")):
        raise Refusal(f"There is no model folder at {model}.")
    return None


def fetch_config(model: str, revision: str) -> Path:
    """The hub snapshot that holds the model's config. The folder's name is the commit."""
    from huggingface_hub import hf_hub_download

    with asking_hub(model, "a folder"):
        return Path(hf_hub_download(model, CONFIG, revision=revision)).parent


def fetch(model: str, revision: str = "main", *, weights: bool = True) -> Path:
    from huggingface_hub import snapshot_download

    if not (folder := local_folder(model)):
        with asking_hub(model, "a folder"):
            patterns = list(MODEL_FILES if weights else (CONFIG, *COMPANIONS))
            folder = Path(snapshot_download(model, revision=revision, allow_patterns=patterns))
    if weights:
        require_weights(folder, model)
    return folder


def dress(folder: Path, base: Path, geometry: Geometry, regime: Regime, precision: Precision) -> None:
    """Give the weights in `folder` the base's tokenizer, and a config that carries `regime`'s map."""
    copy_files(base, files_in(base, COMPANIONS), folder)
    config = write_geometry(read_json(base / CONFIG), geometry, regime, precision)
    (folder / CONFIG).write_bytes(canonical(config))
    tokenizer_config = folder / "tokenizer_config.json"
    if tokenizer_config.exists():  # with the base's limit, `truncation=True` would cut long prompts
        tokenizer_config.write_bytes(
            canonical(read_json(tokenizer_config) | {"model_max_length": regime.limit})
        )
