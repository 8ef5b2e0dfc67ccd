"""The one way that a strategy scores maps. It keeps the trace, the budget and the best so far.

Strategies are deterministic given their losses. So a killed search resumes by running again from
its start, with every loss that the trace holds given back at no cost.
"""

import math
import time
from collections.abc import Callable, Sequence
from statistics import fmean

from ropewalk.contracts.journal import Event, Journal, Report
from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.results import Candidate, Cost
from ropewalk.contracts.settings import Split
from ropewalk.search.problem import Problem, Task

_HOPELESS = 1.05
"""A candidate is dropped if its loss on the first document exceeds the best one's by this ratio."""


class BudgetSpent(Exception):
    """The next evaluation would overrun the budget."""


class Trials:
    def __init__(
        self,
        problem: Problem,
        run: Callable[[Sequence[Task]], list[float]],
        trace: Journal[Candidate] | None,
        report: Report,
        *,
        passes: float,
        minutes: float | None = None,
        drop_early: bool = False,
        devices: int = 1,
    ) -> None:
        self.problem = problem
        self.passes = passes
        self._seconds = math.inf if minutes is None else 60 * minutes
        self._run, self._trace, self._report = run, trace, report
        self._drop_early, self._devices = drop_early, devices
        self._stored = {(each.split, each.map): each for each in trace.read()} if trace else {}
        self._seen: dict[tuple[Split, RopeMap], Candidate] = {}
        self._best: dict[Split, Candidate] = {}
        self.cost = Cost()

    def best(self, split: Split = "search") -> tuple[RopeMap, float]:
        return self._best[split].map, _mean(self._best[split])

    @property
    def evaluations_left(self) -> int:
        """How many more candidates the budget of passes covers."""
        return int((self.passes - self.cost.passes) / self.problem.candidate_passes + 1e-6)

    def score(self, maps: Sequence[RopeMap]) -> list[float]:
        """The objective on the search split. Raises BudgetSpent after scoring the maps that fit."""
        new = self._unseen(maps, "search")
        fit = max(self.evaluations_left, 0 if self._seen else 1)
        rival = self._best.get("search")
        for batch in self._batches(new[:fit]):
            if self.cost.seconds >= self._seconds:
                raise BudgetSpent
            before = self.cost
            self.cost = self._evaluate(batch, "search", rival, self.cost)
            if not all(("search", each) in self._stored for each in batch):
                spent = max(self.cost.passes / self.passes, self.cost.seconds / self._seconds)
                losses = [self._estimate(each, "search") for each in batch]
                for step, loss in enumerate(losses, before.evaluations + 1):
                    self._report(
                        Event.now(step, spent, loss=loss, best_loss=self.best()[1], passes=self.cost.passes)
                    )
        if len(new) > fit:
            raise BudgetSpent
        return [self._estimate(each, "search") for each in maps]

    def compare(self, found: RopeMap, others: Sequence[RopeMap], split: Split) -> tuple[RopeMap, Cost]:
        """The best of these on `split`, with `found` winning ties, and what finding out cost."""
        cost = self._evaluate(self._unseen([found], split), split, None, Cost())
        for batch in self._batches(self._unseen(others, split)):
            # A rival is never dropped early: the promise is about the whole split.
            cost = self._evaluate(batch, split, None, cost)
        return min([found, *others], key=lambda each: self._estimate(each, split)), cost

    def _unseen(self, maps: Sequence[RopeMap], split: Split) -> list[RopeMap]:
        return [each for each in dict.fromkeys(maps) if (split, each) not in self._seen]

    def _batches(self, maps: list[RopeMap]) -> list[list[RopeMap]]:
        """As many candidates as keep every device busy, so that a kill loses little."""
        return [maps[start : start + self._devices] for start in range(0, len(maps), self._devices)]

    def _evaluate(self, maps: list[RopeMap], split: Split, rival: Candidate | None, cost: Cost) -> Cost:
        fresh = self._measure([each for each in maps if (split, each) not in self._stored], split, rival)
        for each in maps:
            candidate = self._seen[split, each] = fresh.get(each) or self._stored[split, each]
            if self._trace and each in fresh:
                self._trace.append(candidate)
            whole = len(candidate.losses) == len(self.problem.samples[split])
            if whole and (split not in self._best or _mean(candidate) < _mean(self._best[split])):
                self._best[split] = candidate
            cost = Cost(
                passes=cost.passes + candidate.passes,
                seconds=cost.seconds + candidate.seconds,
                evaluations=cost.evaluations + 1,
            )
        return cost

    def _measure(
        self, maps: list[RopeMap], split: Split, rival: Candidate | None
    ) -> dict[RopeMap, Candidate]:
        started = time.perf_counter()
        losses: dict[RopeMap, list[float]] = {each: [] for each in maps}

        def run(candidates: list[RopeMap], documents: range) -> None:
            tasks = [Task(each, split, document) for each in candidates for document in documents]
            for task, loss in zip(tasks, self._run(tasks) if tasks else [], strict=True):
                losses[task.map].append(loss)

        documents = range(len(self.problem.samples[split]))
        if rival and self._drop_early:
            run(maps, documents[:1])
            run([each for each in maps if losses[each][0] <= _HOPELESS * rival.losses[0]], documents[1:])
        else:
            run(maps, documents)
        seconds = time.perf_counter() - started
        return {
            each: Candidate(
                map=each,
                split=split,
                losses=tuple(found),
                passes=sum(self.problem.passes(split, document) for document in range(len(found))),
                seconds=seconds / len(maps),
            )
            for each, found in losses.items()
        }

    def _estimate(self, rope_map: RopeMap, split: Split) -> float:
        """A dropped candidate is taken to trail the best everywhere as it did on the first document."""
        candidate, best = self._seen[split, rope_map], self._best[split]
        if len(candidate.losses) == len(best.losses):
            return _mean(candidate)
        return _mean(best) * max(_mean(candidate) / max(best.losses[0], 1e-9), _HOPELESS)


def _mean(candidate: Candidate) -> float:
    loss = fmean(candidate.losses)
    return loss if math.isfinite(loss) else math.inf
