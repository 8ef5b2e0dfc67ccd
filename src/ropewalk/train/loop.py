"""The training loop of one rung."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ropewalk.contracts.errors import Paused, Refusal
from ropewalk.contracts.journal import Event, Report
from ropewalk.contracts.settings import Training
from ropewalk.engine.model import Engine
from ropewalk.train.checkpoint import load_checkpoint, save_checkpoint
from ropewalk.train.gradient import accumulate
from ropewalk.train.mixture import Mixture
from ropewalk.train.team import Team, whole

_WATCHED_SEQUENCES = 2
_WATCH_STEPS = 25


class Saving(NamedTuple):
    path: Path
    minutes: float
    pause: Callable[[], bool] = lambda: False
    """Whether to save now and stop."""


def learning_rate(settings: Training, step: int, steps: int) -> float:
    """A linear warm-up, then a decay that would reach zero one step after the last."""
    warmup = min(settings.warmup_steps, steps - 1)
    if step < warmup:
        return settings.learning_rate * (step + 1) / (warmup + 1)
    done = (step - warmup) / (steps - warmup)
    decay = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}
    return settings.learning_rate * decay[settings.schedule]


def trainable(engine: Engine) -> dict[str, Tensor]:
    return {name: each for name, each in engine.model.named_parameters() if each.requires_grad}


def train(engine: Engine, mixture: Mixture, saving: Saving, report: Report, team: Team) -> None:
    """Train `engine` in place, from the checkpoint if there is one. Every rank calls this."""
    settings, steps = mixture.settings, mixture.rung.steps
    parameters = trainable(engine)
    optimizer = torch.optim.AdamW(
        parameters.values(), betas=settings.betas, weight_decay=settings.weight_decay, fused=True
    )
    first = load_checkpoint(saving.path, parameters, optimizer)
    if not first:
        report(Event.now(0, 0, short_dev_loss=short_dev_loss(engine, mixture, team)))
    saved_at = time.monotonic()
    for step in range(first + 1, steps + 1):
        optimizer.param_groups[0]["lr"] = rate = learning_rate(settings, step - 1, steps)
        metrics = accumulate(engine, mixture.batch(step - 1), settings, team)
        norm = torch.nn.utils.clip_grad_norm_(parameters.values(), settings.max_grad_norm)
        metrics |= {"learning_rate": rate, "grad_norm": whole(norm).item()}
        _require_finite(metrics, step)
        optimizer.step()
        optimizer.zero_grad()

        due, pause = team.total(time.monotonic() - saved_at >= 60 * saving.minutes, saving.pause()) > 0
        saves = (due or pause) and step < steps
        if saves or step == steps or step % _WATCH_STEPS == 0:  # so no weights are saved untried
            metrics["short_dev_loss"] = short_dev_loss(engine, mixture, team)
            _require_finite(metrics, step)
        report(Event.now(step, step / steps, **metrics))
        if saves:
            save_checkpoint(saving.path, parameters, optimizer, step, team)
            saved_at = time.monotonic()
            if pause:
                team.total(0)  # no rank may leave while the leader writes
                raise Paused


def short_dev_loss(engine: Engine, mixture: Mixture, team: Team) -> float:
    """The mean loss on a few dev sequences within the base's window, under the base's map."""
    length = mixture.rung.watched_length(mixture.geometry.window)
    excerpts = mixture.store.excerpts("dev", length, _WATCHED_SEQUENCES, mixture.seed)
    own = sum(engine.losses(each.tokens, mixture.geometry.identity).mean() for each in excerpts)
    return float(team.total(own)[0] / (len(excerpts) * team.groups))


def _require_finite(metrics: dict[str, float], step: int) -> None:
    if not math.isfinite(sum(metrics.values())):
        raise Refusal(
            f"The loss or its gradient is not finite at step {step}. Any earlier checkpoint is kept. "
            "Lower the learning rate, or set precision to float32."
        )
