"""One layer's exact attention, a tile of queries at a time, over the keys and values of the tiles so far."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ropewalk.engine.kernels import Kernel, Operands
from ropewalk.engine.ulysses import SequenceGroup
from ropewalk.engine.visibility import Block, blocks

Attend = Callable[[Tensor, Tensor, Tensor, float, int | None], Tensor]
"""A tile's rotated queries, keys and values, each [tokens, heads, d], the scale and the sliding window →
its output."""


class KeysStored(Exception):
    """Ends a layer's forward pass over a tile of which only the keys and values are needed."""


@dataclass(frozen=True)
class Layout:
    """How one sequence is cut up."""

    length: int
    starts: Sequence[int]
    """Where each packed document begins."""
    forks: Sequence[int]
    tile: int
    group: SequenceGroup
    kernel: Kernel
    dtype: torch.dtype

    @cached_property
    def tiles(self) -> list[range]:
        return [range(self.length)[start : start + self.tile] for start in range(0, self.length, self.tile)]

    def held(self, tile: range) -> slice:
        """Where a tile's rows are in this rank's hidden states."""
        return slice(tile.start // self.group.size, tile.stop // self.group.size)


class Attention:
    """Its state is the layer's keys and values, and in a backward pass their gradients."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._stored: list[Tensor] = []
        self._gradients: list[Tensor] = []
        self._centre: Tensor | int = 0

    def _store(self, tile: range, k: Tensor, v: Tensor) -> None:
        parts = [self._layout.group.to_heads(each) for each in (k, v)]
        if not self._stored:
            self._stored = [part.new_empty(self._layout.length, *part.shape[1:]) for part in parts]
            self._centre = parts[0].mean(0) if k.dtype == torch.float32 else 0
        # No softmax sees a shift of all keys. Pythia's keys share so large an offset that, with it left in,
        # rounding changes most of the gradient. In half precision the shift would round them a second time.
        parts[0] = parts[0] - self._centre
        for whole, part in zip(self._stored, parts, strict=True):
            whole[tile.start : tile.stop] = part

    def _prepared(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        dtype, spread = self._layout.dtype, self._layout.group.spread_heads
        return q.to(dtype), spread(k.to(dtype)), spread(v.to(dtype))

    def _blocks(
        self, tile: range, window: int | None, heads: int
    ) -> Iterator[tuple[Block, Any, list[Tensor]]]:
        """Each block, the index of its rows in the tile, and its keys and values for every query head."""
        for block in blocks(tile, self._layout.starts, window, self._layout.tile, self._layout.forks):
            rows: Any = slice(block.rows.start - tile.start, block.rows.stop - tile.start)
            pair = [each[block.keys.start : block.keys.stop] for each in self._stored]
            if block.shape == "reversed":  # read backwards, it is causal
                rows = torch.arange(rows.stop - 1, rows.start - 1, -1, device=pair[0].device)
                pair = [each.flip(0) for each in pair]
            if (copies := heads // pair[0].shape[1]) > 1:
                pair = [each.repeat_interleave(copies, 1) for each in pair]
            yield block, rows, pair

    def storing(self, tile: range) -> Attend:
        def attend(q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            self._store(tile, *self._prepared(q, k, v)[1:])
            raise KeysStored

        return attend

    def forward(self, tile: range, wanted: Tensor | None = None, kept: list[Tensor] | None = None) -> Attend:
        """Only the sorted rows `wanted`, if given, come out right. `kept` receives what `replay` needs."""

        def attend(q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            q, k, v = self._prepared(q, k, v)
            self._store(tile, k, v)
            q = self._layout.group.to_heads(q)
            out, lse = torch.zeros_like(q, dtype=torch.float32), q.new_zeros(q.shape[:2], dtype=torch.float32)
            for block, rows, (keys, values) in self._blocks(tile, window, q.shape[1]):
                if wanted is not None and isinstance(rows, slice):
                    if not len(some := wanted[(wanted >= rows.start) & (wanted < rows.stop)]):
                        continue
                    rows = some if block.shape == "full" else rows
                part, part_lse = self._layout.kernel.forward(
                    Operands(q[rows], keys, values, scale, block.shape != "full")
                )
                if block.shape == "causal":  # each row's first block
                    out[rows], lse[rows] = part, part_lse
                else:
                    out[rows] = out[rows].lerp(part.float(), (part_lse - lse[rows]).sigmoid()[..., None])
                    lse[rows] = lse[rows].logaddexp(part_lse)
            out = out.to(q.dtype)
            if kept is not None:
                kept.extend([out, lse])
            return self._layout.group.to_tokens(out)

        return attend

    def replay(self, tile: range, out: Tensor, lse: Tensor) -> Attend:
        """What `forward` gave, with a gradient. Tiles must come last first, after `storing` the earlier ones.

        Then every query that sees a tile's keys has added to their gradient by the time that it is read.
        """

        def attend(q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            q, k, v = self._prepared(q, k, v)
            self._store(tile, k.detach(), v.detach())
            queries = q.detach()

            def gradients(d_out: Tensor) -> list[Tensor]:
                group = self._layout.group
                found = self._backward(
                    tile, group.to_heads(d_out), group.to_heads(queries), out, lse, scale, window
                )
                return [group.to_tokens(each.to(queries.dtype)) for each in found]

            return _Known.apply(self._layout.group.to_tokens(out), gradients, q, k, v)  # type: ignore[no-any-return]

        return attend

    def _backward(
        self,
        tile: range,
        d_out: Tensor,
        q: Tensor,
        out: Tensor,
        lse: Tensor,
        scale: float,
        window: int | None,
    ) -> list[Tensor]:
        if not self._gradients:
            self._gradients = [torch.zeros_like(each, dtype=torch.float32) for each in self._stored]
        d_q = torch.zeros_like(q, dtype=torch.float32)
        for block, rows, (keys, values) in self._blocks(tile, window, q.shape[1]):
            d_rows, *pair = self._layout.kernel.backward(
                Operands(q[rows], keys, values, scale, block.shape != "full"),
                d_out[rows],
                out[rows],
                lse[rows],
            )
            d_q[rows] += d_rows
            for whole, part in zip(self._gradients, pair, strict=True):
                part = part.unflatten(1, (whole.shape[1], -1)).sum(2, dtype=torch.float32)
                whole[block.keys.start : block.keys.stop] += (
                    part.flip(0) if block.shape == "reversed" else part
                )
        return [d_q, *(whole[tile.start : tile.stop] for whole in self._gradients)]


class _Known(torch.autograd.Function):
    """A value that is already known, and a function that gives its inputs' gradients."""

    @staticmethod
    def forward(
        ctx: Any, value: Tensor, gradients: Callable[[Tensor], list[Tensor]], *inputs: Tensor
    ) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, d_value: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.gradients(d_value)
