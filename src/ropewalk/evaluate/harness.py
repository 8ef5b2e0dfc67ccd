"""Public suites, through lm-evaluation-harness."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ropewalk.contracts.criteria import Suite
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import SuiteScore


def run_suites(
    model: Any, tokenizer: Any, suites: Sequence[Suite], lengths: Sequence[int], seed: int
) -> dict[str, SuiteScore]:
    """`model` routes its own requests. They come one at a time, since the harness pads with no mask.

    RULER is generated at those of `lengths` that the model takes. The harness cuts a longer prompt's start.
    """
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    wrapped = HFLM(
        pretrained=model, tokenizer=tokenizer, batch_size=1, max_length=max(lengths), logits_cache=False
    )
    metadata = {"tokenizer": tokenizer.name_or_path, "max_seq_lengths": list(lengths)}
    scores = {}
    for suite in suites:
        is_file = suite.is_file
        manager = TaskManager(include_defaults=not is_file, metadata=metadata)
        if not is_file and suite.task not in manager.all_tasks:
            raise Refusal(f"lm-evaluation-harness has no task '{suite.task}', and it is not a task's file.")
        results = simple_evaluate(
            wrapped,
            tasks=[suite.task],
            num_fewshot=suite.shots,
            limit=suite.limit,
            task_manager=manager,
            bootstrap_iters=0,
            fewshot_random_seed=seed,
        )
        for task, figures in results["results"].items():
            samples = results["samples"].get(task, [])
            for key, value in figures.items():
                metric, comma, method = key.partition(",")
                rising = results["higher_is_better"].get(task, {}).get(metric, True) is not False
                placeholder = metric.isdecimal() and int(metric) not in lengths  # RULER's, with the value −1
                if (
                    comma
                    and not placeholder
                    and isinstance(value, int | float)
                    and not metric.endswith("_stderr")
                ):
                    name = "/".join([task, metric, *([] if method == "none" else [method])])
                    rows = [each.get(metric) for each in samples if each["filter"] == method]
                    scores[name] = SuiteScore(
                        value=value, higher_is_better=rising, documents=_if_mean(rows, value)
                    )
    return scores


def _if_mean(rows: list[Any], value: float) -> list[float]:
    numbers = rows and all(isinstance(row, int | float) for row in rows)
    return rows if numbers and math.isclose(fmean(rows), value, abs_tol=1e-9) else []
