"""Running transformers' own layers over a long sequence, a tile of tokens at a time.

A layer's output overwrites its input, so scoring holds one hidden-state tensor, and one layer's keys and
values. Training keeps each layer's input and attention output, and recomputes the rest.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from ropewalk.engine.attention import Attend, Attention, KeysStored, Layout
from ropewalk.engine.loss import WeightedLoss, token_losses

TILED = "ropewalk_tiled"
"""The attention implementation that a model must have selected while a `Stack` runs it."""


def _tiled(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    *,
    attend: Attend,
    scaling: float,
    **more: Any,
) -> tuple[Tensor, None]:
    q, k, v = (each[0].transpose(0, 1) for each in (query, key, value))
    return attend(q, k, v, scaling, more.get("sliding_window"))[None], None


AttentionInterface.register(TILED, _tiled)


@dataclass(frozen=True)
class Pass:
    """One sequence on its way through the layers."""

    layout: Layout
    rotations: dict[tuple[range, bool], tuple[Tensor, Tensor]]
    """cos and sin, by tile and by whether the layer is one of Gemma 3's local ones."""
    arithmetic: Callable[[], AbstractContextManager[Any]]
    """Entered around each tile, since a backward pass runs outside the caller's contexts."""
    offload: bool


class TiledLayer(nn.Module):
    """FSDP shards these, so that it gathers a layer's weights once for all of its tiles."""

    def __init__(self, layer: nn.Module, attends: bool = True) -> None:
        super().__init__()
        self.layer, self._attends = layer, attends
        self._local = getattr(getattr(layer, "self_attn", None), "is_sliding", False)

    def forward(self, hidden: Tensor, run: Pass, wanted: Tensor | None = None) -> Tensor:
        """[T, H] → [T, H]. Given the sorted rows `wanted`, the others may come out wrong."""
        if torch.is_grad_enabled():
            with (
                torch.autograd.graph.save_on_cpu(pin_memory=hidden.is_cuda) if run.offload else nullcontext()
            ):
                return _Checkpointed.apply(hidden, self, run)  # type: ignore[no-any-return]
        attention = Attention(run.layout)
        for tile in run.layout.tiles:
            rows = (
                None if wanted is None else wanted[(wanted >= tile.start) & (wanted < tile.stop)] - tile.start
            )
            held = run.layout.held(tile)
            if rows is not None and not len(rows):
                self.store(hidden[held], run, tile, attention)
            else:
                few = rows is not None and 2 * len(rows) <= len(tile)
                hidden[held] = self.tile(
                    hidden[held], run, tile, attention.forward(tile, rows if few else None)
                )
        return hidden

    def tile(self, x: Tensor, run: Pass, tile: range, attend: Attend) -> Tensor:
        options = {"position_embeddings": run.rotations[tile, self._local], "attend": attend}
        with run.arithmetic():
            return self.layer(x[None], **(options if self._attends else {}))[0]  # type: ignore[no-any-return]

    def store(self, x: Tensor, run: Pass, tile: range, attention: Attention) -> None:
        with suppress(KeysStored):
            self.tile(x, run, tile, attention.storing(tile))


class _Checkpointed(torch.autograd.Function):
    """The backward pass adds to the weights' gradients directly, as a reentrant checkpoint does."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, layer: TiledLayer, run: Pass) -> Tensor:
        attention, output = Attention(run.layout), torch.empty_like(hidden)
        kept: list[Tensor] = []
        for tile in run.layout.tiles:
            held = run.layout.held(tile)
            output[held] = layer.tile(hidden[held], run, tile, attention.forward(tile, kept=kept))
        ctx.layer, ctx.run = layer, run
        ctx.save_for_backward(hidden, *kept)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None, None]:
        (hidden, *kept), layer, run = ctx.saved_tensors, ctx.layer, ctx.run
        attention, d_hidden, attends = Attention(run.layout), torch.empty_like(hidden), bool(kept)
        for tile in run.layout.tiles[:-1] if attends else ():
            layer.store(hidden[run.layout.held(tile)], run, tile, attention)
        for tile in reversed(run.layout.tiles):
            held = run.layout.held(tile)
            attend = attention.replay(tile, kept.pop(-2), kept.pop()) if attends else None
            with torch.enable_grad():
                x = hidden[held].detach().requires_grad_()
                output = layer.tile(x, run, tile, attend)
            output.backward(d_output[held])
            d_hidden[held] = x.grad
        return d_hidden, None, None


class Stack(nn.Module):
    """A causal language model's modules, in order. The weights stay the model's own."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        body = model.base_model
        self.embedding, self.head = model.get_input_embeddings(), model.get_output_embeddings()
        self.layers = nn.ModuleList(TiledLayer(layer) for layer in body.layers)
        self.norm = TiledLayer(body.norm if hasattr(body, "norm") else body.final_layer_norm, attends=False)

    def states(self, ids: Tensor, run: Pass, rows: Tensor) -> Tensor:
        """This rank's tokens [T] → the final states of its `rows`, [R, H]."""
        hidden = self.embedding(ids).requires_grad_(torch.is_grad_enabled())  # LoRA freezes the embedding
        # Nothing attends to the last layer's output, so only the rows that are read need be right.
        wanted = rows.unique() if run.layout.group.size == 1 else None
        for layer in self.layers:
            hidden = layer(hidden, run, wanted if layer is self.layers[-1] else None)
        return self.norm(hidden, run, wanted)[rows].to(run.layout.dtype)  # type: ignore[no-any-return]

    def forward(
        self, ids: Tensor, run: Pass, rows: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The loss of each row's target and, given `weights`, their weighted sum with a gradient."""
        hidden = self.states(ids, run, rows)
        if weights is None:
            return token_losses(hidden, self.head.weight.to(hidden.dtype), targets), None
        return WeightedLoss.apply(hidden, self.head.weight, targets, weights)  # type: ignore[no-any-return]
