"""The items that base and candidate are both measured on."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ropewalk.contracts.criteria import DEPTHS, DISTRACTORS, OWN, TASKS, Distractor, Task
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import Answer, Workload
from ropewalk.contracts.jobs import TasksSpec
from ropewalk.corpus.codec import Tokens
from ropewalk.corpus.prompts import Prompt, pose
from ropewalk.corpus.puzzles import make_puzzle
from ropewalk.corpus.store import Excerpt, Store

_DEPTHS = [DEPTHS[place] for place in (0, 2, 1, 3, 4)]


class Question(NamedTuple):
    group: str
    task: str
    distractor: Distractor
    depth: float
    prompt: Prompt
    control: Prompt | None
    runs_on: Callable[[int], bool] = lambda _: False
    """Whether this next token would make the answer part of a longer word or number."""

    def answer(self, result: Sequence[float], control: Sequence[float] | None = None) -> Answer:
        """Each is a loss, whether greedy decoding gave the answer, and the token that it gave next."""

        def right(found: Sequence[float]) -> bool:
            return bool(found[1]) and not self.runs_on(int(found[2]))

        tokens, size, evidence = self.prompt
        return Answer(
            document=self.group,
            task=self.task,
            distractor=self.distractor,
            depth=self.depth,
            distance=len(tokens) - size - min((span.start for span in evidence), default=0),
            tokens=len(tokens),
            evidence=[(span.start, span.stop) for span in evidence],
            correct=right(result),
            loss=result[0],
            control=None if control is None else right(control),
        )


class Scene(NamedTuple):
    """Questions that mostly begin with the same tokens."""

    trunk: Tokens
    passkeys: list[Question]
    surface: list[Question]


def surface_cell(number: int) -> tuple[Task, Distractor, float]:
    """An order of all cells, in rounds of every task. The first round has the furthest evidence."""
    rounds, task = divmod(number, len(TASKS))
    return TASKS[task], DISTRACTORS[(rounds + task) % len(DISTRACTORS)], _DEPTHS[rounds % len(_DEPTHS)]


def scenes(store: Store, spec: TasksSpec, workload: Workload | None) -> Iterator[Scene]:
    """One for each haystack, made only when it is asked for, and one for each group of the user's own."""
    haystacks = store.excerpts(spec.split, spec.length, spec.documents, spec.seed)
    turn = store.codec.turn if spec.chat else None
    depths = np.linspace(0, 1, spec.passkeys).tolist()
    for place, haystack in enumerate(haystacks):

        def question(
            draw: list[int], task: Task, distractor: Distractor, depth: float, haystack: Excerpt = haystack
        ) -> list[Question]:
            rng = np.random.default_rng([spec.seed, spec.length, spec.split == "test", *draw])
            puzzle = make_puzzle(task, distractor, spec.split, rng)
            try:
                prompts = pose(puzzle, haystack.tokens, depth, turn, store.codec, rng)
            except Refusal:  # it does not fit this length, which is no failure of the model
                return []
            return [Question(store.group_of(haystack.document), task, distractor, depth, *prompts)]

        passkeys = [
            each
            for n in range(place, spec.passkeys, len(haystacks))
            for each in question([0, n], "passkey", "none", depths[n])
        ]
        # Each round of the tasks moves on by one haystack, so that no task or depth keeps to a few of them.
        numbers = (n for n in range(spec.items) if (n + n // len(TASKS)) % len(haystacks) == place)
        if found := passkeys + (
            surface := [each for n in numbers for each in question([1, n], *surface_cell(n))]
        ):
            yield Scene(found[0].control.tokens, passkeys, surface)  # type: ignore[union-attr]

    groups: dict[str, list[Question]] = {}
    for own in workload.questions if workload else ():
        if spec.above < len(own.tokens) <= spec.length:
            prompt = Prompt(np.array(own.tokens), own.answer, tuple(range(*span) for span in own.evidence))
            control = Prompt(np.array(own.control), own.answer) if own.control else None
            depth = min((start for start, _ in own.evidence), default=0) / len(own.tokens)
            groups.setdefault(own.group, []).append(
                Question(
                    own.group, OWN, "none", depth, prompt, control, partial(store.codec.joins, own.tokens[-1])
                )
            )
    for questions in groups.values():
        yield Scene(questions[0].prompt.tokens, [], questions)
