"""Reading the config of anyone's checkpoint. No weights are fetched, and no code of its own is run."""

from contextlib import suppress
from pathlib import Path

from ropewalk.contracts.document import read_json
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import user_path
from ropewalk.engine.source import CONFIG, fetch_config, local_folder
from ropewalk.rope.reconstruction import Spelled


def read_checkpoint(model: str) -> tuple[Spelled, float | None]:
    """A folder, a config file or a hub name → its config, and its tokenizer's limit if that is at hand."""
    import transformers

    path = user_path(model)
    if not path.is_file():
        path = (local_folder(model) or fetch_config(model, "main")) / CONFIG
    raw = read_json(path)
    if not isinstance(raw, dict):
        raise Refusal(f"{path} is not a model's config.")
    stored = {key: raw[key] for key in ("dtype", "torch_dtype") if key in raw}
    raw, defaults = stored | (raw.get("text_config") or raw), {}
    with suppress(Exception):  # a type that transformers lacks, or whose class needs arguments
        kind = transformers.CONFIG_MAPPING[raw["model_type"]]
        # Sizes that the class derives from others are left to be derived from this config's.
        declared = {
            key: getattr(kind, key, None) for key in ("head_dim", "num_key_value_heads", "layer_types")
        }
        defaults = kind().to_dict() | {
            key: None if isinstance(each, property) else each for key, each in declared.items()
        }
    return Spelled(raw, defaults), _tokenizer_limit(path.with_name("tokenizer_config.json"))


def _tokenizer_limit(path: Path) -> float | None:
    settings = read_json(path) if path.exists() else None
    limit = settings.get("model_max_length") if isinstance(settings, dict) else None
    return limit if isinstance(limit, int | float) else None
