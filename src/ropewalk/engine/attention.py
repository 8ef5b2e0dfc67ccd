"""Which fused attention a model is loaded with."""

from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ropewalk.contracts.settings import Precision

UNGROUPED = "ungrouped_sdpa"


def attention_backend(device: torch.device, precision: Precision) -> str:
    """On CUDA, flash-attn and SDPA's grouped-query kernel exist only in half precision."""
    if device.type != "cuda":
        return "sdpa"
    if precision == "float32":
        return UNGROUPED
    return "flash_attention_2" if find_spec("flash_attn") else "sdpa"


def _ungrouped(module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Give every query head its own keys, or SDPA would fall back to tokens × tokens scores."""
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    plain: Any = SimpleNamespace(is_causal=module.is_causal)
    return sdpa_attention_forward(plain, query, key, value, *args, **kwargs)


AttentionInterface.register(UNGROUPED, _ungrouped)
AttentionMaskInterface.register(UNGROUPED, sdpa_mask)
