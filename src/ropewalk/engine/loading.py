"""Loading a model folder into transformers, with Ropewalk's rotary module in place of its own."""

from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ropewalk.contracts.document import read_json
from ropewalk.contracts.errors import Refusal
from ropewalk.engine.rotary import MappedRotary
from ropewalk.engine.source import CONFIG
from ropewalk.rope.hf import LAYERED, LOCAL, START_TOKENS_TYPE, full_attention, global_section, read_geometry

UNGROUPED = "ungrouped_sdpa"


def attention_backend(device: torch.device, dtype: torch.dtype) -> str:
    """For the model's own `forward`. On CUDA, flash-attn and SDPA's grouped kernel need half precision."""
    if device.type != "cuda":
        return "sdpa"
    if dtype == torch.float32:
        return UNGROUPED
    return "flash_attention_2" if find_spec("flash_attn") else "sdpa"


def _ungrouped(module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Give every query head its own keys, or SDPA would fall back to tokens × tokens scores."""
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    plain: Any = SimpleNamespace(is_causal=module.is_causal)
    return sdpa_attention_forward(plain, query, key, value, *args, **kwargs)


transformers.AttentionInterface.register(UNGROUPED, _ungrouped)
transformers.AttentionMaskInterface.register(UNGROUPED, sdpa_mask)


def load_model(
    folder: Path, rotary: MappedRotary, widen: bool, dtype: torch.dtype, device: torch.device
) -> Any:
    """The model, still on the CPU, ready for `device`. `widen` removes a sliding attention window."""
    raw = read_json(folder / CONFIG)
    config = transformers.CONFIG_MAPPING[raw["model_type"]].from_dict(full_attention(raw) if widen else raw)
    # The stock rotary module is built only to be replaced, and it rejects a map with start tokens.
    stored = deepcopy(config.rope_parameters)
    if (rope := global_section(config.rope_parameters))["rope_type"] == START_TOKENS_TYPE:
        rope["rope_type"] = "default"
    if config.model_type == LAYERED:
        rotary.local = read_geometry(stored[LOCAL], config.head_dim, config.max_position_embeddings)
    if config.model_type == "olmo2":  # as its own module does
        rotary.dtype = torch.float32
    try:
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            use_safetensors=True,
            local_files_only=True,
            output_loading_info=True,
            dtype=dtype,
            attn_implementation=attention_backend(device, dtype),
        )
    except (OSError, RuntimeError, SafetensorError) as error:
        raise Refusal(f"Cannot load the weights in {folder}: {error}") from None
    model, report = loaded
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
        raise Refusal(f"The weights in {folder} lack {len(missing)} tensor(s), such as {missing[0]}.")
    model.config.rope_parameters = stored
    model.base_model.rotary_emb = rotary
    return model
