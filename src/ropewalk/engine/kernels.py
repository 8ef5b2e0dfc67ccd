"""Exact attention over one block of queries and keys, in a form that lets blocks be joined.

Queries and outputs are [rows, heads, d], keys and values [keys, heads, d], and `lse`, the log of each
row's softmax normaliser, is [rows, heads] in float32. A causal block is square.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ropewalk.engine.cpu import LOG2_E, linear, prefers_onednn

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
    """A few rows of one head at a time, so that their scores stay in the cache.

    Scores are in units of log 2, because on these processors torch's exp2 is much faster than its exp.
    """

    name = "blocked on oneDNN"
    _ROWS, _CAUSAL_ROWS = 512, 256
    """Half of a block on the diagonal is wasted."""
    _FEWEST_SCORES = 2**19
    """In a smaller block, SDPA is as fast."""

    def __init__(self) -> None:
        self._future = torch.full((self._CAUSAL_ROWS, self._CAUSAL_ROWS), -torch.inf).triu(1)
        # Once glibc has freed a block this large, it reuses smaller ones and does not map each anew.
        np.empty(30 * 2**20, np.uint8)  # never touched, so it takes no memory

    def _scores(self, q: Tensor, k: Tensor, causal: bool) -> Iterator[tuple[slice, Tensor]]:
        """Some rows, and their scores for the keys that the last of them sees."""
        size = self._CAUSAL_ROWS if causal else self._ROWS
        for first in range(0, len(q), size):
            rows = q[first : first + size]
            scores = linear(rows, k[: first + size] if causal else k)
            if causal:
                scores[:, first:] += self._future[: len(rows), : len(rows)]
            yield slice(first, first + size), scores

    def forward(self, block: Operands) -> tuple[Tensor, Tensor]:
        q, k, v, scale, causal = block
        if len(q) * len(k) < self._FEWEST_SCORES:
            return super().forward(block)
        outs, peaks, sums = [], [], []
        for queries, keys, values in zip(*_by_head(q * (scale * LOG2_E), k, v), strict=True):
            for _, scores in self._scores(queries, keys, causal):
                peaks.append(scores.amax(1, keepdim=True))
                sums.append(scores.sub_(peaks[-1]).exp2_().sum(1, keepdim=True))
                outs.append(linear(scores, values[: scores.shape[1]].T))
        totals = torch.cat(sums)
        out, lse = torch.cat(outs) / totals, torch.cat(peaks) / LOG2_E + totals.log()
        return out.unflatten(0, (-1, len(q))).transpose(0, 1), lse.view(-1, len(q)).T

    def backward(self, block: Operands, d_out: Tensor, out: Tensor, lse: Tensor) -> tuple[Tensor, ...]:
        q, k, v, scale, causal = block
        if len(q) * len(k) < self._FEWEST_SCORES:
            return super().backward(block, d_out, out, lse)
        mean = (d_out * out).sum(2, keepdim=True)
        heads = _by_head(q * (scale * LOG2_E), k, v, d_out, lse[..., None] * LOG2_E, mean)
        d_q = torch.empty_like(heads[0])
        d_k, d_v = (k.new_zeros(k.shape[1], k.shape[2], len(k)) for _ in range(2))  # [heads, d, keys]
        for head, (queries, keys, values, d_outs, lses, means) in enumerate(zip(*heads, strict=True)):
            for rows, scores in self._scores(queries, keys, causal):
                shares, seen = scores.sub_(lses[rows]).exp2_(), scores.shape[1]
                d_scores = linear(d_outs[rows], values[:seen]).sub_(means[rows]).mul_(shares)
                d_q[head, rows] = linear(d_scores, keys[:seen].T)
                d_k[head, :, :seen] += linear(queries[rows].T, d_scores.T)
                d_v[head, :, :seen] += linear(d_outs[rows].T, shares.T)
        return d_q.transpose(0, 1) * scale, d_k.permute(2, 0, 1) / LOG2_E, d_v.permute(2, 0, 1)


def _by_head(*tensors: Tensor) -> list[Tensor]:
    return [each.transpose(0, 1).contiguous() for each in tensors]


def cpu_kernel(dtype: torch.dtype) -> Kernel:
    return OneDnn() if dtype == torch.float32 and prefers_onednn() else CpuSdpa()
