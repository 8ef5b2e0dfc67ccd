"""Liger's fused RMSNorm and SwiGLU, where the package is installed and they measure faster.

Its rotary and loss kernels are not used: Ropewalk has its own, which no length outgrows.
"""

from collections.abc import Callable
from importlib.util import find_spec
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from ropewalk.engine.cuda import seconds


def _rms_norm(module: Any, x: Tensor) -> Tensor:
    from liger_kernel.transformers.functional import liger_rms_norm

    return liger_rms_norm(x, module.weight, module.variance_epsilon, in_place=False)  # type: ignore[no-any-return]


def _swiglu(module: Any, x: Tensor) -> Tensor:
    from liger_kernel.transformers.functional import liger_swiglu

    return module.down_proj(liger_swiglu(module.gate_proj(x), module.up_proj(x)))  # type: ignore[no-any-return]


_FUSED: dict[str, tuple[str, Callable[[Any, Tensor], Tensor]]] = {
    "rms_norm": ("variance_epsilon", _rms_norm),
    "swiglu": ("gate_proj", _swiglu),
}
"""The attribute that marks a module as one that the kernel may replace, and its new `forward`."""


@torch.no_grad()
def apply_liger(
    model: Any, tokens: int, stored: torch.dtype, dtype: torch.dtype, device: torch.device
) -> tuple[str, ...]:
    """Replace the modules for which Liger gives the same result sooner, and name the kernels."""
    if not find_spec("liger_kernel"):
        return ()
    with torch.device(device):  # a layer of its own, since the model's may be sharded
        layer = type(model.base_model.layers[0])(model.config, 0).to(stored)
        x = torch.randn(1, tokens, model.config.hidden_size, dtype=stored)
    used = []
    for name, (mark, forward) in _FUSED.items():
        if name == "swiglu" and getattr(model.config, "hidden_act", None) != "silu":
            continue
        trial = next((module for module in layer.children() if hasattr(module, mark)), None)
        with torch.autocast(device.type, dtype, stored != dtype):
            if not trial or not _is_better(MethodType(forward, trial), trial, x):
                continue
        used.append(name)
        for module in model.modules():
            if type(module) is type(trial):
                module.forward = MethodType(forward, module)
    return tuple(used)


def _is_better(fused: Callable[[Tensor], Tensor], plain: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    expected = plain(x).float()
    try:
        same = bool((fused(x) - expected).norm() <= 0.02 * expected.norm())
    except Exception:  # Triton cannot compile here
        return False
    return same and seconds(lambda: fused(x), x.device) < seconds(lambda: plain(x), x.device)
