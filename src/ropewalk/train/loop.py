"""The training loop of one rung."""

import math
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.journal import Event, Report
from ropewalk.contracts.settings import Training
from ropewalk.engine.model import Engine
from ropewalk.train.checkpoint import load_checkpoint, save_checkpoint
from ropewalk.train.mixture import Example, Mixture


def learning_rate(settings: Training, step: int, steps: int) -> float:
    """A linear warm-up, then a decay that would reach zero one step after the last."""
    warmup = min(settings.warmup_steps, steps - 1)
    if step < warmup:
        return settings.learning_rate * (step + 1) / (warmup + 1)
    done = (step - warmup) / (steps - warmup)
    decay = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}
    return settings.learning_rate * decay[settings.schedule]


def train(engine: Engine, mixture: Mixture, checkpoint: Path, minutes: float, report: Report) -> None:
    """Train `engine` in place, from `checkpoint` if there is one, saving there every `minutes`."""
    settings, steps = mixture.settings, mixture.rung.steps
    parameters = list(engine.model.parameters())
    optimizer = torch.optim.AdamW(
        parameters, betas=settings.betas, weight_decay=settings.weight_decay, fused=True
    )
    saved_at = time.monotonic()
    for step in range(load_checkpoint(checkpoint, engine.model, optimizer), steps):
        torch.manual_seed(mixture.seed + step)  # for dropout
        optimizer.param_groups[0]["lr"] = rate = learning_rate(settings, step, steps)
        losses = accumulate(engine, mixture.batch(step), settings.needle_weight)
        norm = torch.nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm).item()
        if not math.isfinite(norm + sum(losses.values())):
            raise Refusal(
                f"The loss or its gradient is not finite at step {step + 1}. Lower the learning rate."
            )
        optimizer.step()
        optimizer.zero_grad()
        report(Event.now(step + 1, (step + 1) / steps, **losses, learning_rate=rate, grad_norm=norm))
        if time.monotonic() - saved_at >= 60 * minutes:
            save_checkpoint(checkpoint, engine.model, optimizer, step + 1)
            saved_at = time.monotonic()


def accumulate(engine: Engine, batch: list[Example], needle_weight: float) -> dict[str, float]:
    """Add the gradient of mean text loss + `needle_weight` × mean answer loss. Both means are over tokens."""
    text_tokens = sum(len(item.text) for item, _ in batch)
    answer_tokens = sum(len(item.answers) for item, _ in batch)
    text_loss = answer_loss = 0.0
    for item, rope_map in batch:
        sizes = [len(item.text), len(item.answers)]
        weights = np.repeat([1 / text_tokens, needle_weight / max(answer_tokens, 1)], sizes)
        losses = engine.learn(item.tokens, rope_map, np.concatenate([item.text, item.answers]), weights)
        text_loss += losses[: sizes[0]].sum()
        answer_loss += losses[sizes[0] :].sum()
    return {"loss": text_loss / text_tokens} | (
        {"needle_loss": answer_loss / answer_tokens} if answer_tokens else {}
    )


def census(mixture: Mixture) -> tuple[dict[int, int], dict[int, int]]:
    """Over the whole rung: tokens by sequence length, and answers by the distance of their evidence."""
    tokens: Counter[int] = Counter()
    distances: Counter[int] = Counter()
    for step in range(mixture.rung.steps):
        for item, _ in mixture.batch(step):
            tokens[len(item.tokens)] += len(item.tokens)
            distances.update(1 << (needle.distance - 1).bit_length() for needle in item.needles)
    return dict(tokens), dict(distances)
