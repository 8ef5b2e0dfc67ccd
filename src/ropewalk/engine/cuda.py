"""Attention kernels for CUDA, and the choice between them.

SDPA's public function hides the normaliser that joins blocks, so these call the operators under it, as
torch's own context parallelism does. Each is tried against plain float64 arithmetic before it is used.
"""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import functional

from ropewalk.contracts.errors import Refusal
from ropewalk.engine.kernels import Kernel, Operands, aten, batched, unbatched

_ALIGNED = 1024


def _no_seed(like: Tensor) -> list[Tensor]:
    """The random state that a backward operator wants, and never reads without dropout."""
    return [like.new_zeros((), dtype=torch.int64) for _ in range(2)]


class Efficient(Kernel):
    name = "sdpa (memory-efficient)"
    _PADDED = 32  # it rounds the normaliser's length up to a multiple of this

    def forward(self, block: Operands) -> tuple[Tensor, Tensor]:
        q, k, v, scale, causal = block
        operator = aten._scaled_dot_product_efficient_attention
        out, lse = unbatched(*operator(*batched(q, k, v), None, True, 0.0, causal, scale=scale)[:2])
        return out, lse[: len(q)]

    def backward(self, block: Operands, d_out: Tensor, out: Tensor, lse: Tensor) -> tuple[Tensor, ...]:
        q, k, v, scale, causal = block
        padded = functional.pad(lse.T[None], (0, -len(q) % self._PADDED), value=math.inf).contiguous()
        operands = (*batched(d_out, q, k, v), None, *batched(out), padded, *_no_seed(q))
        operator = aten._scaled_dot_product_efficient_attention_backward
        return unbatched(*operator(*operands, 0.0, [True, True, True, False], causal, scale=scale)[:3])


class Flash(Kernel):
    name = "sdpa (flash)"

    def forward(self, block: Operands) -> tuple[Tensor, Tensor]:
        q, k, v, scale, causal = block
        found = aten._scaled_dot_product_flash_attention(*batched(q, k, v), 0.0, causal, scale=scale)
        out, lse = unbatched(*found[:2])
        return out, lse

    def backward(self, block: Operands, d_out: Tensor, out: Tensor, lse: Tensor) -> tuple[Tensor, ...]:
        q, k, v, scale, causal = block
        operands = (*batched(d_out, q, k, v, out), lse.T[None].contiguous(), None, None, len(q), len(k))
        operator = aten._scaled_dot_product_flash_attention_backward
        return unbatched(*operator(*operands, 0.0, causal, *_no_seed(q), scale=scale))


class Cudnn(Kernel):
    """cuDNN compiles a kernel for each shape, so blocks of odd sizes go to another."""

    def __init__(self, odd: Kernel) -> None:
        self._odd, self.name = odd, f"sdpa (cuDNN) and {odd.name}"

    def forward(self, block: Operands) -> tuple[Tensor, Tensor]:
        q, k, v, scale, causal = block
        if len(q) % _ALIGNED or len(k) % _ALIGNED:
            return self._odd.forward(block)
        operator = aten._scaled_dot_product_cudnn_attention
        out, lse = unbatched(*operator(*batched(q, k, v), None, True, 0.0, causal, scale=scale)[:2])
        return out, lse.reshape(q.shape[:2])

    def backward(self, block: Operands, d_out: Tensor, out: Tensor, lse: Tensor) -> tuple[Tensor, ...]:
        q, k, v, scale, causal = block
        if len(q) % _ALIGNED or len(k) % _ALIGNED:
            return self._odd.backward(block, d_out, out, lse)
        operands = (*batched(d_out, q, k, v, out), lse.T[None, ..., None].contiguous(), *_no_seed(q))
        operator = aten._scaled_dot_product_cudnn_attention_backward
        return unbatched(*operator(*operands, None, None, None, len(q), len(k), 0.0, causal, scale=scale))


class FlashAttn(Flash):
    """The flash-attn package. Only its forward pass can be asked for a normaliser through its public API."""

    name = "flash-attn 2"

    def forward(self, block: Operands) -> tuple[Tensor, Tensor]:
        q, k, v, scale, causal = block
        from flash_attn import flash_attn_func

        out, lse, _ = flash_attn_func(
            q[None], k[None], v[None], softmax_scale=scale, causal=causal, return_attn_probs=True
        )
        return out[0], lse[0].T


def _trial(rows: int, keys: int, heads: int, like: Tensor) -> list[Tensor]:
    """Random q, k, v and an output's gradient."""
    generator = torch.Generator().manual_seed(0)
    shapes = ((length, heads, like.shape[-1]) for length in (rows, keys, keys, rows))
    return [torch.randn(shape, generator=generator).to(like) for shape in shapes]


def agrees(kernel: Kernel, like: Tensor) -> bool:
    """Whether the kernel runs on tensors of this type, device and last size, and is right."""
    tolerance, scale = 8 * max(torch.finfo(like.dtype).eps, 1e-5), like.shape[-1] ** -0.5
    for rows, keys, causal in (
        (77, 77, True),
        (1, 150, False),
        (_ALIGNED, _ALIGNED, True),
        (_ALIGNED, 2 * _ALIGNED, False),
    ):
        q, k, v, d_out = _trial(rows, keys, 2, like)
        with torch.enable_grad():
            exact = [each.double().requires_grad_() for each in (q, k, v)]
            scores = torch.einsum("qhd,khd->hqk", *exact[:2]) * scale
            scores = scores + torch.full_like(scores, -math.inf if causal else 0).triu(1)
            out = torch.einsum("hqk,khd->qhd", scores.softmax(2), exact[2])
            expected = [out, scores.logsumexp(2).T, *torch.autograd.grad(out, exact, d_out.double())]
        try:
            out, lse = kernel.forward(block := Operands(q, k, v, scale, causal))
            found = [out, lse, *kernel.backward(block, d_out, out.contiguous(), lse)]
        except (RuntimeError, ImportError):  # it does not take this GPU, type or head size
            return False
        if not all((a - b).norm() <= tolerance * b.norm() for a, b in zip(found, expected, strict=True)):
            return False
    return True


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """The best of a few runs. The first may compile."""
    times = []
    for _ in range(4):
        began = time.perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - began)
    return min(times)


@cache
def cuda_kernel(head_dim: int, dtype: torch.dtype, device: torch.device) -> Kernel:
    """The fastest kernel that is right. flash-attn 2, if installed, stands in for torch's copy of it."""
    like = torch.empty(head_dim, dtype=dtype, device=device)
    q, k, v, _ = _trial(8 * _ALIGNED, 8 * _ALIGNED, 8, like)

    def fastest(*kernels: Kernel) -> Kernel:
        if not (right := [kernel for kernel in kernels if agrees(kernel, like)]):
            raise Refusal(
                f"No attention kernel of torch {torch.__version__} takes {dtype} heads of {head_dim} here."
            )
        return min(
            right, key=lambda kernel: seconds(partial(kernel.forward, Operands(q, k, v, 0.1, False)), device)
        )

    installed = find_spec("flash_attn") and agrees(FlashAttn(), like)
    general = FlashAttn() if installed else fastest(Flash(), Efficient())
    return fastest(general, Cudnn(general))
