"""The rotary module that replaces a model's own. It holds no map: each request brings its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from ropewalk.contracts.position import Geometry, RopeMap
from ropewalk.rope.formulas import factors_of
from ropewalk.rope.hf import GLOBAL

# By module, so that two models in one thread never see each other's maps.
_BOUND: ContextVar[dict[int, Sequence[RopeMap]]] = ContextVar("ropewalk_maps")


def phases(geometry: Geometry, rope_map: RopeMap, positions: Tensor) -> Tensor:
    """[..., T] positions → [..., T, pairs] angles in float64. float32 is 0.12 rad off at 2048k."""
    geometry.check(rope_map)
    frequencies = torch.tensor(geometry.frequencies, dtype=torch.float64, device=positions.device)
    scaled = frequencies / torch.from_numpy(factors_of(rope_map)).to(positions.device)
    n = positions[..., None].to(torch.float64)
    return n * (
        torch.where(n < rope_map.start_tokens, frequencies, scaled) if rope_map.start_tokens else scaled
    )


class MappedRotary(nn.Module):
    """It has no buffers, so casting the model cannot round the frequencies."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.geometry = geometry
        self.local: Geometry | None = None
        """Of Gemma 3's local layers, which no map changes."""
        self.dtype: torch.dtype | None = None
        """Of cos and sin, if it is not the model's."""

    @property
    def bound(self) -> Sequence[RopeMap] | None:
        return _BOUND.get({}).get(id(self))

    @contextmanager
    def bind(self, maps: Sequence[RopeMap]) -> Iterator[None]:
        """In this thread or task, use one map for all rows, or one for each."""
        token = _BOUND.set(_BOUND.get({}) | {id(self): maps})
        try:
            yield
        finally:
            _BOUND.reset(token)

    def forward(self, x: Tensor, position_ids: Tensor, layer_type: str = GLOBAL) -> tuple[Tensor, Tensor]:
        """[B or 1, T] positions → cos and sin, each [B or 1, T, 2·pairs], in the half-split layout."""
        if layer_type != GLOBAL:
            return self.table(None, position_ids, x.dtype)
        maps = self.bound
        if maps is None:
            raise RuntimeError("no map is bound to this request")
        if len(set(maps)) == 1:
            return self.table(maps[0], position_ids, x.dtype)
        rows = position_ids.expand(len(x), -1).split(1)
        cos, sin = zip(*(self.table(m, row, x.dtype) for m, row in zip(maps, rows, strict=True)), strict=True)
        return torch.cat(cos), torch.cat(sin)

    def table(self, rope_map: RopeMap | None, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """With no map, that of the local layers."""
        geometry = self.geometry if rope_map else self.local
        assert geometry
        rope_map = rope_map or geometry.identity
        angles = phases(geometry, rope_map, positions)
        scale = geometry.attention_factor * rope_map.attention_factor
        cos, sin = ((wave(angles) * scale).to(self.dtype or dtype).tile(2) for wave in (torch.cos, torch.sin))
        return cos, sin
