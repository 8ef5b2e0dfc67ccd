from dataclasses import dataclass, field

import numpy as np
import pytest

from ropewalk.engine.families import describe
from ropewalk.rope.formulas import factors_of
from ropewalk.rope.hf import read_geometry
from ropewalk.search.problem import Problem, Sample


@dataclass(frozen=True)
class Bowl(Problem):
    """A problem with a known answer and no model: the loss is 1 at each split's best map."""

    best: dict = field(default_factory=dict)
    tasks: list = field(default_factory=list)

    def loss(self, rope_map, split="search"):
        best = self.best[split]
        gaps = np.log(np.minimum(factors_of(rope_map), 1e4) / factors_of(best))
        attention = np.log(rope_map.attention_factor / best.attention_factor)
        return 1 + np.mean(gaps**2) + attention**2 + 0.01 * (rope_map.start_tokens != best.start_tokens)

    def scorer(self, device):
        def score(task):
            self.tasks.append(task)
            return float(self.loss(task.map, task.split))

        return score


@pytest.fixture
def bowl(llama):
    def bowl(best, s=8, documents=1, dev=None, anchor=None):
        geometry = read_geometry({"rope_type": "default", "rope_theta": 10_000}, 2 * len(best.factors), 4096)
        architecture = describe(llama).model_copy(update={"geometry": geometry})
        every = np.arange(1, 4096 * s)
        wanted = {"search": best} | ({"dev": dev} if dev else {})
        samples = dict.fromkeys(wanted, [Sample(every, every, every)] * documents)
        return Bowl(llama, architecture, "float32", 4096 * s, samples, anchor, wanted)

    return bowl
