"""Whether a checkpoint can run in bfloat16."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Geometry
from ropewalk.contracts.results import PrecisionChoice
from ropewalk.corpus.codec import Tokens
from ropewalk.engine.model import Engine

TOLERANCE = 0.005
"""In nats per token: half a percent of perplexity, a tenth of what the default short gate allows."""


def choose_precision(folder: Path, geometry: Geometry, sequences: Sequence[Tokens]) -> PrecisionChoice:
    def mean_loss(engine: Engine) -> float:
        return float(np.mean([engine.losses(tokens, geometry.identity) for tokens in sequences]))

    full, half = mean_loss(Engine(folder, geometry, "float32")), math.nan
    with suppress(Refusal):  # an older GPU has no attention kernel for it
        half = mean_loss(Engine(folder, geometry, "bfloat16"))
    return PrecisionChoice(
        precision="bfloat16" if abs(half - full) <= TOLERANCE else "float32",
        float32_loss=full,
        bfloat16_loss=half,
    )
