"""Comparing a model under a map with a folder as stock transformers reads it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.functional import kl_div

from ropewalk.contracts.evidence import Agreement
from ropewalk.contracts.position import Regime
from ropewalk.corpus.codec import Tokens
from ropewalk.engine.loading import attention_backend
from ropewalk.engine.model import Engine
from ropewalk.engine.rotary import phases
from ropewalk.rope.hf import GLOBAL

COMPARED = 8
"""The last positions, whose predictions are compared."""


def agreement(name: str, length: int, found: Tensor, expected: Tensor) -> Agreement:
    """Logits [positions, vocabulary] → the mean KL divergence of the predictions."""
    ours, theirs = found.double().log_softmax(1), expected.double().log_softmax(1)
    divergence = kl_div(ours, theirs, reduction="batchmean", log_target=True)
    return Agreement(name=name, length=length, divergence=abs(divergence.item()))


@torch.no_grad()
def against_stock(
    engine: Engine, folder: Path, regime: Regime, texts: Sequence[Tokens]
) -> Iterator[Agreement]:
    """Logits at the end of each text, and then the frequencies and attention factor that stock derives."""
    stock: Any = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        local_files_only=True,
        attn_implementation=attention_backend(engine.device, getattr(torch, engine.precision)),
    )
    stock.to(engine.device)
    for tokens in texts:
        logits = stock(
            torch.tensor(tokens[None], device=engine.device), use_cache=False, logits_to_keep=COMPARED
        ).logits[0]
        yield agreement("export", len(tokens), logits, engine.logits(tokens, regime.map, len(logits)))
    # Half precision would hide a small error in these from the logits.
    rotary, geometry = stock.base_model.rotary_emb, engine.geometry
    prefix = f"{GLOBAL}_" if engine.rotary.local else ""
    rates, scale = (getattr(rotary, prefix + name) for name in ("inv_freq", "attention_scaling"))
    theirs = np.append(rates.double().cpu(), scale)
    ours = np.append(
        phases(geometry, regime.map, torch.ones(1))[0],
        geometry.attention_factor * regime.map.attention_factor,
    )
    error = np.abs(theirs - ours) / np.maximum(ours, 1 / regime.limit)  # a stopped pair has no rate
    yield Agreement(name="export_phases", length=regime.limit, divergence=error.max())
