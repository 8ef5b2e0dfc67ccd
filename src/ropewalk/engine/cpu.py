"""Faster exact float32 arithmetic on CPUs.

torch multiplies with MKL, which does not use AVX-512 on AMD processors. oneDNN does, and is then
twice as fast. torch reaches it only through the operator that its own compiler emits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_SHORTEST = 1024
"""Below this many tokens, SDPA is as fast."""
_BLOCK_SCORES = 2**22


@cache
def prefers_onednn() -> bool:
    """Decided by the processor and never by timing, so that one machine always gives the same bits."""
    found = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and "AMD" in found["cpu_name"] and bool(found.get("avx512_f"))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·weightᵀ + bias, with no gradient."""
    if x.is_cpu and x.dtype == torch.float32 and prefers_onednn():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")  # type: ignore[no-any-return]
    return functional.linear(x, weight, bias)


def blocked_attention(query: Tensor, key: Tensor, value: Tensor, scale: float, rows: Tensor) -> Tensor:
    """Causal attention for the sorted positions `rows`, a block of them at a time. Other rows are zero.

    query [heads, T, d], key and value [kv_heads, T, d] → [heads, T, d].
    """
    output = torch.zeros_like(query)
    size = max(16, min(4 * query.shape[2], _BLOCK_SCORES // query.shape[1]))
    blocks = [(block, int(block[0]), int(block[-1]) + 1) for block in rows.split(size)]
    group = len(query) // len(key)
    for head in range(len(query)):
        keys, values = key[head // group].contiguous(), value[head // group].contiguous()
        for block, first, end in blocks:
            scores = linear(query[head, block] * scale, keys[:end])  # [size, end]
            scores[:, first:].masked_fill_(torch.arange(first, end) > block[:, None], -torch.inf)
            output[head, block] = linear(torch.softmax(scores, 1, out=scores), values[:end].T)
    return output


class CpuScoring(TorchFunctionMode):
    """For one forward pass of one sequence, with no gradient, of which only `rows` will be read.

    Nothing attends to the last layer's output, so that layer's attention is computed for `rows` alone.
    """

    def __init__(self, layers: int, rows: Tensor) -> None:
        super().__init__()
        self._layers_left, self._rows = layers, rows.unique()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.linear:
            return linear(*args, **kwargs)
        if func is functional.scaled_dot_product_attention:
            self._layers_left -= 1
            query, key, value = args
            length = query.shape[2]
            rows = torch.arange(length) if self._layers_left else self._rows
            plain = kwargs["is_causal"] and kwargs["attn_mask"] is None and not kwargs["dropout_p"]
            if plain and length >= _SHORTEST and (prefers_onednn() or 2 * len(rows) <= length):
                return blocked_attention(query[0], key[0], value[0], kwargs["scale"], rows)[None]
        return func(*args, **kwargs)
