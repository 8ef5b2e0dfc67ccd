"""Sequence parallelism (Jacobs et al., 2023, DeepSpeed Ulysses).

Each rank of a group holds an equal part of every tile of the sequence. For attention the ranks swap, so
that each has whole tiles of some of the heads.
"""

from dataclasses import dataclass
from math import lcm

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class SequenceGroup:
    group: "dist.ProcessGroup | None" = None
    """None for one rank that holds everything."""

    @property
    def size(self) -> int:
        return self.group.size() if self.group else 1

    def own(self, tile: range) -> range:
        """The part of a tile that this rank holds."""
        part = len(tile) // self.size
        return tile[part * (self.group.rank() if self.group else 0) :][:part]

    def spread_heads(self, x: Tensor) -> Tensor:
        """[tokens, heads, d] → the same with heads repeated, if that is what gives each rank as many."""
        copies = lcm(x.shape[1], self.size) // x.shape[1]
        return x.repeat_interleave(copies, 1) if copies > 1 else x

    def to_heads(self, x: Tensor) -> Tensor:
        """[tokens / size, heads, d] → [tokens, heads / size, d]."""
        return self._swap(x.unflatten(1, (self.size, -1)).transpose(0, 1)).flatten(0, 1)

    def to_tokens(self, x: Tensor) -> Tensor:
        """The inverse of `to_heads`."""
        return self._swap(x.unflatten(0, (self.size, -1))).transpose(0, 1).flatten(1, 2)

    def _swap(self, parts: Tensor) -> Tensor:
        parts = parts.contiguous()
        if not self.group:
            return parts
        received = torch.empty_like(parts)
        dist.all_to_all_single(received, parts, group=self.group)
        return received
