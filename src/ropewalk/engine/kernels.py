"""Exact attention over one block of queries and keys, in a form that lets blocks be joined.

Queries and outputs are [rows, heads, d], keys and values [keys, heads, d], and `lse`, the log of each
row's softmax normaliser, is [rows, heads] in float32. A causal block is square.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from ropewalk.engine.cpu import linear, prefers_onednn

aten = torch.ops.aten


class Operands(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    scale: float
    causal: bool


class Kernel(ABC):
    name: str

    @abstractmethod
    def forward(self, block: Operands) -> tuple[Tensor, Tensor]:
        """The output and `lse` over these keys alone."""

    @abstractmethod
    def backward(self, block: Operands, d_out: Tensor, out: Tensor, lse: Tensor) -> tuple[Tensor, ...]:
        """This block's share of the gradients of q, k and v. `out` and `lse` are over all of a row's keys."""


def batched(*tensors: Tensor) -> list[Tensor]:
    """[tokens, heads, ...] → [1, heads, tokens, ...], as SDPA's operators take them."""
    return [each.transpose(0, 1)[None] for each in tensors]


def unbatched(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(each[0].transpose(0, 1) for each in tensors)


class CpuSdpa(Kernel):
    name = "sdpa"

    def forward(self, block: Operands) -> tuple[Tensor, Tensor]:
        q, k, v, scale, causal = block
        found = aten._scaled_dot_product_flash_attention_for_cpu(*batched(q, k, v), 0.0, causal, scale=scale)
        out, lse = unbatched(*found)
        return out, lse

    def backward(self, block: Operands, d_out: Tensor, out: Tensor, lse: Tensor) -> tuple[Tensor, ...]:
        q, k, v, scale, causal = block
        operator = aten._scaled_dot_product_flash_attention_for_cpu_backward
        return unbatched(*operator(*batched(d_out, q, k, v, out, lse), 0.0, causal, scale=scale))


class OneDnn(CpuSdpa):
    """A few rows of one head at a time, so that their scores stay in the cache."""

    name = "blocked on oneDNN"
    _ROWS = 256
    _FEWEST_SCORES = 2**19
    """In a smaller block, SDPA is as fast."""

    def __init__(self) -> None:
        self._future = torch.full((self._ROWS, self._ROWS), -torch.inf).triu(1)

    def _scores(self, q: Tensor, k: Tensor, first: int, causal: bool) -> Tensor:
        """For the rows from `first` on: [rows, the keys that the last of them sees]."""
        rows = q[first : first + self._ROWS]
        if not causal:
            return linear(rows, k)
        scores = linear(rows, k[: first + len(rows)])
        scores[:, first:] += self._future[: len(rows), : len(rows)]
        return scores

    def forward(self, block: Operands) -> tuple[Tensor, Tensor]:
        q, k, v, scale, causal = block
        if len(q) * len(k) < self._FEWEST_SCORES:
            return super().forward(block)
        outs, peaks, shares = [], [], []
        for queries, keys, values in zip(*_by_head(q * scale, k, v), strict=True):
            for first in range(0, len(q), self._ROWS):
                scores = self._scores(queries, keys, first, causal)
                peaks.append(scores.amax(1))
                shares.append(torch.softmax(scores, 1, out=scores).amax(1))
                outs.append(linear(scores, values[: scores.shape[1]].T))
        lse = torch.cat(peaks) - torch.cat(shares).log()  # the peak's share is exp(peak − lse)
        return torch.cat(outs).unflatten(0, (-1, len(q))).transpose(0, 1), lse.view(-1, len(q)).T

    def backward(self, block: Operands, d_out: Tensor, out: Tensor, lse: Tensor) -> tuple[Tensor, ...]:
        q, k, v, scale, causal = block
        if len(q) * len(k) < self._FEWEST_SCORES:
            return super().backward(block, d_out, out, lse)
        mean = (d_out * out).sum(2, keepdim=True)
        heads = _by_head(q * scale, k, v, d_out, lse[..., None], mean)
        d_q = torch.empty_like(heads[0])
        d_k, d_v = (k.new_zeros(k.shape[1], k.shape[2], len(k)) for _ in range(2))  # [heads, d, keys]
        for head, (queries, keys, values, d_outs, lses, means) in enumerate(zip(*heads, strict=True)):
            for first in range(0, len(q), self._ROWS):
                rows = slice(first, first + self._ROWS)
                shares = self._scores(queries, keys, first, causal).sub_(lses[rows])
                shares = shares.clamp_(min=_FLOOR).exp_()
                seen = shares.shape[1]
                d_scores = linear(d_outs[rows], values[:seen]).sub_(means[rows]).mul_(shares)
                d_q[head, rows] = linear(d_scores, keys[:seen].T)
                d_k[head, :, :seen] += linear(queries[rows].T, d_scores.T)
                d_v[head, :, :seen] += linear(d_outs[rows].T, shares.T)
        return d_q.transpose(0, 1) * scale, d_k.permute(2, 0, 1), d_v.permute(2, 0, 1)


_FLOOR = -60.0
"""Below this, exp takes a slow path, and its result is lost in rounding anyway."""


def _by_head(*tensors: Tensor) -> list[Tensor]:
    return [each.transpose(0, 1).contiguous() for each in tensors]


def cpu_kernel(dtype: torch.dtype) -> Kernel:
    return OneDnn() if dtype == torch.float32 and prefers_onednn() else CpuSdpa()
