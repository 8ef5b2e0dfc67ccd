"""The tasks of the evaluation's surface, as lines to plant and a question to ask. No training sees them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ropewalk.contracts.criteria import Distractor, MeasuredSplit, Task
from ropewalk.corpus.wording import PHRASES, WORDING


@dataclass
class Puzzle:
    evidence: list[str]
    """In the order in which the text holds them."""
    question: str
    """Its last sentence is left open. A space and the answer follow it."""
    answer: str
    others: list[str] = field(default_factory=list)
    """Lines that the answer does not depend on."""


class _Draft(NamedTuple):
    puzzle: Puzzle
    inverted: str
    """For a single line of evidence: the same with its two parts swapped."""
    lookalike: Callable[[str], str]
    """Given a qualifier: a line in the question's words about something else."""
    falsehood: str
    """A line that would give another answer."""


def make_puzzle(task: Task, distractor: Distractor, split: MeasuredSplit, rng: np.random.Generator) -> Puzzle:
    writer = _Writer(split, rng)
    puzzle, inverted, lookalike, falsehood = getattr(writer, task)()
    if distractor == "lexical":
        puzzle.others += map(lookalike, writer.phrases.qualifiers)
    elif distractor == "contradictory":
        puzzle.others.append(writer.phrases.denial.format(line=falsehood))
    elif distractor == "reordered":
        puzzle.evidence = [inverted] if inverted else puzzle.evidence[::-1]
    return puzzle  # type: ignore[no-any-return]


class _Writer:
    """One method for each task. No name, number or word is drawn twice."""

    def __init__(self, split: MeasuredSplit, rng: np.random.Generator) -> None:
        self._rng, self.phrases, wording = rng, PHRASES[split], WORDING[split]
        self._frame = wording.frames[rng.integers(len(wording.frames))]
        self._names = rng.permutation(wording.names).tolist()
        self._words = rng.permutation(self.phrases.words).tolist()
        self._people = rng.permutation(self.phrases.people).tolist()
        self._numbers = [str(10_000 + each) for each in rng.choice(90_000, 16, replace=False)]

    def _say(self, name: str, key: str) -> str:
        return self._frame.statement.format(name=name, key=key)

    def _lookup(self, draw: Callable[[], str], others: int = 0) -> _Draft:
        name, key = self._names.pop(), draw()
        rest = [self._say(self._names.pop(), draw()) for _ in range(others)]
        return _Draft(
            Puzzle([self._say(name, key)], self._frame.question.format(name=name), key, rest),
            self.phrases.inverted.format(name=name, key=key),
            lambda qualifier: self._say(f"{qualifier} {name}", draw()),
            self._say(name, draw()),
        )

    def passkey(self) -> _Draft:
        return self._lookup(self._numbers.pop)

    def needle(self) -> _Draft:
        return self._lookup(lambda: f"{self._words.pop()} {self._words.pop()}")

    def multi_key(self) -> _Draft:
        return self._lookup(self._numbers.pop, others=3)

    def _several(self, names: list[str], question: str) -> _Draft:
        keys = [self._numbers.pop() for _ in names]
        return _Draft(
            Puzzle(list(map(self._say, names, keys)), question, ", ".join(keys)),
            "",
            lambda qualifier: self._say(f"{qualifier} {names[0]}", self._numbers.pop()),
            self._say(names[0], self._numbers.pop()),
        )

    def multi_value(self) -> _Draft:
        name = self._names.pop()
        names = [f"{place} {name}" for place in ("first", "second", "third")]
        return self._several(names, self.phrases.all_values.format(name=name))

    def multi_query(self) -> _Draft:
        names = [self._names.pop(), self._names.pop()]
        draft = self._several(names, self.phrases.two_values.format(*names))
        draft.puzzle.others += [self._say(self._names.pop(), self._numbers.pop()) for _ in range(2)]
        return draft

    def tracing(self) -> _Draft:
        def chain() -> tuple[list[str], list[str], str]:
            names, key = [self._words.pop().upper() for _ in range(3)], self._numbers.pop()
            return list(map(assign, names, [key, *names])), names, key

        assign = self.phrases.assignment.format
        (lines, names, key), decoy = chain(), chain()[0]
        return _Draft(
            Puzzle(lines, self.phrases.value_of.format(names[-1]), key, decoy),
            "",
            lambda qualifier: assign(f"{qualifier.upper()}_{names[-1]}", self._numbers.pop()),
            assign(names[1], self._numbers.pop()),
        )

    def aggregation(self) -> _Draft:
        winner, *losers = (self._words.pop() for _ in range(4))
        vote = self.phrases.vote.format
        votes = [vote(self._people.pop(), word) for word in [winner] * 4 + [losers[0], *losers]]
        return _Draft(
            Puzzle(votes[:4], self.phrases.most_votes, winner, votes[4:]),
            "",
            lambda qualifier: self.phrases.other_vote.format(qualifier, losers[0]),
            self.phrases.result.format(losers[0]),
        )

    def latent(self) -> _Draft:
        person, fact = self._people.pop(), self.phrases.facts[self._rng.integers(len(self.phrases.facts))]
        return _Draft(
            Puzzle([f"{person} {fact.habit}."], f"Who could {fact.favour}? Answer:", person),
            f"Someone {fact.habit}, namely {person}.",
            lambda _: f"{self._people.pop()} could never {fact.favour}.",
            f"{self._people.pop()} {fact.habit}.",
        )
