"""Model folders: which files belong to one, where one comes from, and what its config says."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from ropewalk.contracts.digests import canonical, digest_of, file_digest
from ropewalk.contracts.document import read_json
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import copy_files, user_path
from ropewalk.contracts.position import Architecture, Geometry, Regime
from ropewalk.contracts.settings import Precision
from ropewalk.rope.hf import read_geometry, write_geometry

CONFIG = "config.json"
WEIGHTS = ("model.safetensors", "model*-of-*.safetensors", "model.safetensors.index.json")
TOKENIZER = (
    *("tokenizer*.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "chat_template.*"),
)
COMPANIONS = (*TOKENIZER, "generation_config.json", "LICENSE*")
MODEL_FILES = (CONFIG, *WEIGHTS, *COMPANIONS)
"""No code and no pickle."""

FAMILIES = ("gpt_neox", "llama", "mistral", "qwen2", "qwen3")
"""Those with one rotary module and a plain linear head, each with a test against stock logits."""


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


@contextmanager
def _hub(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's errors share no class with its HTTP client's
        cause = str(error).strip().partition("\n")[0]
        raise Refusal(
            f"'{model}' is not a folder, and Hugging Face did not serve it ({cause}). "
            "Check the name and the network. A gated model needs `hf auth login`."
        ) from None


def fetch_config(model: str, revision: str) -> Path:
    """The hub snapshot that holds the model's config. The folder's name is the commit."""
    from huggingface_hub import hf_hub_download

    with _hub(model):
        return Path(hf_hub_download(model, CONFIG, revision=revision)).parent


def fetch(model: str, revision: str = "main") -> Path:
    from huggingface_hub import snapshot_download

    if not (folder := local_folder(model)):
        with _hub(model):
            folder = Path(snapshot_download(model, revision=revision, allow_patterns=list(MODEL_FILES)))
    require_weights(folder, model)
    return folder


def describe(folder: Path, window: int | None = None) -> Architecture:
    """Read a config as transformers does, with each family's own defaults."""
    from transformers import AutoConfig

    raw = read_json(folder / CONFIG)
    family = raw.get("model_type") if isinstance(raw, dict) else None
    if family not in FAMILIES:
        raise Refusal(f"{folder} holds a '{family}' model. Ropewalk extends: {', '.join(FAMILIES)}.")
    if raw.get("quantization_config"):
        raise Refusal(f"{folder} holds a quantised model. Start from its full-precision weights.")
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:  # validation errors come in several unrelated classes
        raise Refusal(f"transformers rejects {folder / CONFIG}: {error}") from None
    config.standardize_rope_params()  # as the model's own rotary module does
    if family != "gpt_neox" and config.rope_parameters.get("partial_rotary_factor", 1) != 1:
        raise Refusal(f"{folder / CONFIG} sets partial_rotary_factor, which {family} does not implement.")
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    geometry = read_geometry(config.rope_parameters, head_dim, config.max_position_embeddings)
    slides = family == "mistral" or "sliding_attention" in (getattr(config, "layer_types", None) or ())
    return Architecture(
        model_type=family,
        layers=config.num_hidden_layers,
        hidden_size=config.hidden_size,
        intermediate_size=config.intermediate_size,
        heads=config.num_attention_heads,
        kv_heads=getattr(config, "num_key_value_heads", None) or config.num_attention_heads,
        vocab_size=config.vocab_size,
        sliding_window=config.sliding_window if slides else None,
        tied=config.tie_word_embeddings,
        geometry=geometry.model_copy(update={"window": window or geometry.window}),
    )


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
