"""The recipe that `init` proposes for a model, a target and this machine."""

import math
from collections.abc import Callable
from typing import Any

from ropewalk.contracts.jobs import Pipeline
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.recipe_file import overridden
from ropewalk.workflow.admission import misfit, ways_to_fit
from ropewalk.workflow.hardware import Hardware

Draft = dict[str, Any]
"""A recipe as it is written."""

_TRAINED_UP_TO, _LAST_SEARCH = 256 * 1024, 8
"""As in LongRoPE: rungs go up to 256k, and the last search may add 8 × to them."""
_FIRST_RUNG, _LATER_RUNG = 32, 4
_STEPS_PER_DOUBLING = 60
_LARGEST_BATCH = 8
_TOKENS_PER_NEEDLE = 100
_LONE_SEQUENCE_RATE = 6e-6
"""With one sequence to an update, the default rate costs pythia-70m too much short perplexity."""
_PREFERRED = ("serving", "devices", "offload", "both", "shorter", "lora", "precision")
"""Ways to save memory, those that change the result least first."""
_LORA = ["train.lora={rank: 16, alpha: 32}", "train.learning_rate=2e-4"]


def ladder_lengths(window: int, target: int) -> list[int]:
    last = min(target, max(_TRAINED_UP_TO, math.ceil(target / _LAST_SEARCH), 2 * window))
    lengths = [min(last, _FIRST_RUNG * window)]
    while lengths[-1] < last:
        lengths.append(min(last, _LATER_RUNG * lengths[-1]))
    return lengths


def propose(window: int, target: int, gpus: int, text_bytes: float) -> Draft:
    """Everything but the base and the corpus. Budgets are a CPU's, or a GPU's."""
    lengths, longest = ladder_lengths(window, target), window * (8 if gpus else 2)
    ladder, tokens = [], 0
    for below, length in zip([window, *lengths], lengths, strict=False):
        steps = round(_STEPS_PER_DOUBLING * max(math.log2(length / below), 1))
        skips = {"sequence_length": written(longest), "positions": "skipped"} if length > longest else {}
        ladder.append({"length": written(length), "steps": steps} | skips)
        tokens += steps * min(length, longest)
    short = min(512, window)
    draft: Draft = {
        "target": written(target),
        "ladder": ladder,
        "recovery": [written(length) for length in (window, 2 * window)[: 1 + (target >= 32 * window)]],
        "search": {"rungs": {"objective": "perplexity"}, "target": {}, "recovery": {}},
        "train": {
            "short_share": 0.34,
            "short_length": written(short),
            "needles": max(short // _TOKENS_PER_NEEDLE, 1),
            "needle_weight": 0.5,
            "embeddings": False,
        },
    }
    if (needles := max(window // _TOKENS_PER_NEEDLE, 1)) < 8:
        draft["search"] |= {role: {"needles": needles} for role in ("target", "recovery")}
    # About one pass over the text at most: a token takes some four bytes, and two thirds of them train.
    batch = int(min(max(text_bytes / 6 / tokens, 1), _LARGEST_BATCH)) if gpus else 1
    rate = float(f"{_LONE_SEQUENCE_RATE * math.sqrt(batch):.1e}")
    draft["train"] = {"learning_rate": rate, "batch_size": batch} | draft["train"]
    if not gpus:
        searches = {role: settings | {"documents": 2} for role, settings in draft["search"].items()}
        return draft | {"search": searches, "evaluation": {"minutes": 0.1}}
    del draft["train"]["short_length"]
    draft["search"] = {role: settings for role, settings in draft["search"].items() if settings}
    return draft | {"resources": {"devices": gpus}}


def fitted(draft: Draft, plan: Callable[[Draft], Pipeline], hardware: Hardware) -> Draft:
    """With the settings that make every stage fit. If none do, as far as they go."""
    tried: list[list[str]] = []
    while True:
        pipeline = plan(draft)
        if not (job := next((job for job in pipeline.jobs if misfit(job, pipeline, hardware)), None)):
            return draft
        ways = ways_to_fit(job, pipeline, hardware, pipeline.resources.devices)
        ways |= {"lora": _LORA} if "lora" in ways else {}
        steps = [ways[kind] for kind in _PREFERRED if kind in ways]
        if job.spec.kind == "finetune":  # it may take several changes together
            steps += [_LORA, *([["resources.offload=true"]] if hardware.gpu_bytes else [])]
        if not (step := next((each for each in steps if each not in tried), None)):
            return draft
        tried.append(step)
        draft = overridden(draft, step)


def written(length: int) -> int | str:
    return length if length % 1024 else format_length(length)
