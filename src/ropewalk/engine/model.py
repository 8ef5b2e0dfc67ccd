"""A transformers model with Ropewalk's rotary module, and the few things that stages ask of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor

from ropewalk.contracts.position import Geometry, RopeMap
from ropewalk.contracts.results import Backend
from ropewalk.contracts.settings import Precision
from ropewalk.corpus.codec import Tokens
from ropewalk.engine.attention import Layout
from ropewalk.engine.cost import tile_tokens
from ropewalk.engine.cpu import FastLinears, linear, prefers_onednn
from ropewalk.engine.cuda import cuda_kernel
from ropewalk.engine.kernels import Kernel, cpu_kernel
from ropewalk.engine.layers import TILED, Pass, Stack
from ropewalk.engine.liger import apply_liger
from ropewalk.engine.loading import load_model
from ropewalk.engine.loss import token_losses
from ropewalk.engine.rotary import MappedRotary
from ropewalk.engine.ulysses import SequenceGroup
from ropewalk.rope.formulas import Vector


def default_device() -> torch.device:
    return (
        torch.device("cuda", torch.cuda.current_device())
        if torch.cuda.is_available()
        else torch.device("cpu")
    )


class Packing(NamedTuple):
    """For a sequence that is not one document at positions 0, 1, 2 and so on."""

    starts: Sequence[int]
    """Where each document begins. None attends to another."""
    position_ids: Tokens
    forks: Sequence[int] = ()
    """For each document, how many tokens of the first one it goes on from, and so does attend to."""


class Answered(NamedTuple):
    loss: float
    """The mean over the answer's tokens."""
    correct: bool
    """Whether greedy decoding would give exactly those."""
    following: int
    """The token that it would give after them."""


class Engine:
    def __init__(
        self,
        folder: Path,
        geometry: Geometry,
        precision: Precision = "float32",
        *,
        device: torch.device | str | None = None,
        training: bool = False,
        widen: bool = True,
        place: Callable[["Engine"], None] | None = None,
    ) -> None:
        """Load `folder` under `geometry`, whatever map its config carries.

        `widen` removes a sliding attention window. Training keeps float32 weights at any precision.
        `place` moves the weights to the device, in place of one plain copy. Dropout is always off.
        """
        self.geometry = geometry
        self.precision = precision
        self.device = torch.device(device or default_device())
        self._dtype: torch.dtype = getattr(torch, precision)
        self._stored = torch.float32 if training else self._dtype
        self.rotary = MappedRotary(geometry)
        self.model = load_model(folder, self.rotary, widen, self._stored, self.device)
        self.stack = Stack(self.model)
        config = self.model.config
        self.tile = tile_tokens(max(config.hidden_size, config.intermediate_size), self.device.type == "cuda")
        self.group = SequenceGroup()
        self.offload = False
        """Whether a training pass keeps its activations in host memory."""
        if place:
            place(self)
        else:
            self.model.to(self.device)

    @cached_property
    def _kernels(self) -> tuple[Kernel, tuple[str, ...]]:
        """Attention's, and the names of Liger's that now stand in the model."""
        if self.device.type != "cuda":
            return cpu_kernel(self._dtype), ()
        return cuda_kernel(self.geometry.head_dim, self._dtype, self.device), apply_liger(
            self.model, self.tile, self._stored, self._dtype, self.device
        )

    @property
    def backend(self) -> Backend:
        return Backend(
            device=torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            attention=self._kernels[0].name,
            liger=self._kernels[1],
            precision=self.precision,
            torch=str(torch.__version__),
            transformers=transformers.__version__,
        )

    def save_weights(self, folder: Path) -> None:
        """The config that transformers writes beside them is for the caller to replace."""
        self.model.generation_config = transformers.GenerationConfig()  # some checkpoints' own refuse to save
        self.model.save_pretrained(folder)
        (folder / "generation_config.json").unlink()

    def _arithmetic(self) -> AbstractContextManager[Any]:
        if self._stored != self._dtype:  # a cached cast that was made with no gradient would pass none on
            return torch.autocast(self.device.type, self._dtype, cache_enabled=False)
        fast = self.device.type == "cpu" and self._dtype == torch.float32 and prefers_onednn()
        return FastLinears() if fast else nullcontext()

    @contextmanager
    def _passing(
        self, tokens: Tokens, rope_map: RopeMap, positions: Tokens, packing: Packing | None = None
    ) -> Iterator[tuple[tuple[Tensor, Pass, Tensor, Tensor], Any]]:
        """The stack's arguments, and which of `positions` this rank predicts."""
        starts, position_ids, forks = packing or Packing((0,), np.arange(len(tokens)))
        padding = (0, -len(tokens) % self.group.size)  # at the end, where nothing attends to it
        tokens, position_ids = np.pad(tokens, padding), np.pad(position_ids, padding)
        layout = Layout(
            len(tokens), starts, forks, self.tile * self.group.size, self.group, self._kernels[0], self._dtype
        )
        parts = [np.arange(own.start, own.stop) for own in map(self.group.own, layout.tiles)]
        # A local layer's window counts tokens, so its positions must not skip.
        rotations = {
            (tile, local): self.rotary.table(
                None if local else rope_map,
                self._tensor(part if local else position_ids[part])[None],
                self._stored,
            )
            for tile, part in zip(layout.tiles, parts, strict=True)
            for local in {False, bool(self.rotary.local)}
        }
        held = np.concatenate(parts)
        mine = np.isin(positions - 1, held)
        rows = np.searchsorted(held, positions[mine] - 1)
        run = Pass(layout, rotations, self._arithmetic, self.offload)
        config = self.model.config
        previous, config._attn_implementation = config._attn_implementation, TILED
        try:
            yield (
                (self._tensor(tokens[held]), run, self._tensor(rows), self._tensor(tokens[positions[mine]])),
                mine,
            )
        finally:
            config._attn_implementation = previous

    def _tensor(self, values: Tokens) -> Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self.device)

    @torch.no_grad()
    def losses(
        self,
        tokens: Tokens,
        rope_map: RopeMap,
        positions: Tokens | None = None,
        packing: Packing | None = None,
    ) -> Vector:
        """The loss of the token at each position; by default, of every token but the first.

        In a sequence group, it is 0 where another rank predicts the token.
        """
        positions = np.arange(1, len(tokens)) if positions is None else positions
        with self._passing(tokens, rope_map, positions, packing) as (arguments, mine):
            return _placed(self.stack(*arguments)[0], mine)

    @torch.no_grad()
    def _final(
        self, tokens: Tokens, rope_map: RopeMap, positions: Tokens, packing: Packing | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The states [P, H] that predict the tokens at `positions`, the head [V, H], and those tokens [P]."""
        with self._passing(tokens, rope_map, positions, packing) as ((ids, run, rows, targets), _):
            return self.stack.states(ids, run, rows), self.stack.head.weight.detach().to(self._dtype), targets

    def answers(
        self, tokens: Tokens, rope_map: RopeMap, answers: Sequence[Tokens], packing: Packing | None = None
    ) -> list[Answered]:
        """`answers` holds each one's positions."""
        positions = np.concatenate([np.append(each, each[-1] + 1) for each in answers])
        position_ids = np.append(packing.position_ids, 0) if packing else np.arange(len(tokens) + 1)
        longer = (packing or Packing((0,), position_ids))._replace(position_ids=position_ids)
        hidden, head, targets = self._final(np.append(tokens, 0), rope_map, positions, longer)
        greedy = torch.cat([linear(rows, head).argmax(1) for rows in hidden.split(256)])
        parts = (
            each.split([len(one) + 1 for one in answers])
            for each in (token_losses(hidden, head, targets), greedy, targets)
        )
        return [
            Answered(
                own[:-1].mean().item(),
                bool(own[:-1].isfinite().all()) and torch.equal(said[:-1], wanted[:-1]),
                int(said[-1]),
            )
            for own, said, wanted in zip(*parts, strict=True)
        ]

    def logits(self, tokens: Tokens, rope_map: RopeMap, last: int) -> Tensor:
        """[last, V], as a model's own forward pass gives them."""
        positions = np.arange(len(tokens) - last, len(tokens)) + 1
        hidden, head, _ = self._final(np.append(tokens, 0), rope_map, positions, None)
        return linear(hidden, head)

    @property
    def slides(self) -> bool:
        """Whether any layer attends through a sliding window."""
        return bool(getattr(self.model.config, "sliding_window", None))

    def learn(
        self,
        tokens: Tokens,
        rope_map: RopeMap,
        positions: Tokens,
        weights: Vector,
        packing: Packing | None = None,
    ) -> Vector:
        """`losses`, which also adds the gradient of their weighted sum to the parameters'."""
        with self._passing(tokens, rope_map, positions, packing) as (arguments, mine):
            scales = torch.tensor(weights[mine], dtype=torch.float32, device=self.device)
            losses, objective = self.stack(*arguments, scales)
            objective.backward()
        return _placed(losses, mine)


def _placed(losses: Tensor, mine: Any) -> Vector:
    placed = np.zeros(len(mine))
    placed[mine] = losses.detach().cpu().numpy()
    return placed
