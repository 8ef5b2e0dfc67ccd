"""Faster exact float32 matmuls on CPUs.

torch multiplies with MKL, which does not use AVX-512 on AMD processors. oneDNN does, and is then
twice as fast. torch reaches it only through the operator that its own compiler emits.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

LOG2_E = math.log2(math.e)


@cache
def prefers_onednn() -> bool:
    """Decided by the processor and never by timing, so that one machine always gives the same bits."""
    if not (torch.backends.mkldnn.is_available() and hasattr(torch.cpu, "get_capabilities")):
        return False
    found = torch.cpu.get_capabilities()
    return "AMD" in found["cpu_name"] and bool(found.get("avx512_f"))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·weightᵀ + bias, with no gradient."""
    if x.is_cpu and x.dtype == torch.float32 and prefers_onednn():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")  # type: ignore[no-any-return]
    return functional.linear(x, weight, bias)


def exp_(x: Tensor) -> Tensor:
    """In place. torch takes exp from MKL too, and exp2 from code of its own."""
    return x.mul_(LOG2_E).exp2_() if x.is_cpu and prefers_onednn() else x.exp_()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        rows = d_out.flatten(0, -2)
        return (
            linear(d_out, weight.T) if wanted[0] else None,
            linear(x.flatten(0, -2).T, rows.T).T if wanted[1] else None,
            rows.sum(0) if wanted[2:] == (True,) else None,
        )


class FastLinears(TorchFunctionMode):
    """Sends a model's own linear layers through `linear`, forwards and backwards."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.linear:
            return _Linear.apply(*args, *(kwargs or {}).values())
        return func(*args, **kwargs or {})
