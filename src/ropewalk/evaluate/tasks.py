"""Putting one length's questions to a model."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.evidence import Answer
from ropewalk.contracts.position import RopeMap
from ropewalk.corpus.prompts import Prompt
from ropewalk.engine.branches import batches
from ropewalk.evaluate.passes import Asking, Runner, tokens_digest
from ropewalk.evaluate.suite import Question, Scene


def ask(
    runner: Runner,
    scenes: Callable[[], Iterable[Scene]],
    routed: Callable[[int], RopeMap],
    alone: dict[int, RopeMap],
) -> dict[str, Any]:
    """Every question under the map that its length is `routed` to, and the passkeys under each of `alone`.

    Gives the fields of `Answers`. Scenes are made anew on each call, so that only a few are ever in memory.
    """
    slots: list[list[tuple[int, int, RopeMap]]] = []

    def pieces() -> Iterator[Asking]:
        slots.clear()
        for number, scene in enumerate(scenes()):
            prompts, maps = _prompts(scene), _maps(scene, routed, alone)
            for rope_map, wanted in maps.items():
                for batch in batches(scene.trunk, [prompts[index] for index in wanted]):
                    chosen = [wanted[place] for _, place in batch]
                    slots.append([(number, index, rope_map) for index in chosen])
                    yield Asking(scene.trunk, [prompts[index] for index in chosen], rope_map)

    results = runner.results(pieces(), sum(1 for _ in pieces()))
    found = {
        slot: values[3 * place : 3 * place + 3]
        for row, values in zip(slots, results, strict=True)
        for place, slot in enumerate(row)
    }

    answers: dict[Any, list[Answer]] = {name: [] for name in ("passkeys", "surface", *alone)}
    digests = []
    for number, scene in enumerate(scenes()):
        questions = _questions(scene)
        digests.append(tokens_digest(prompt.tokens for prompt in _prompts(scene).values()))
        for place, question in enumerate(questions):
            rope_map, is_passkey = routed(len(question.prompt.tokens)), place < len(scene.passkeys)
            control = found[number, 2 * place + 1, rope_map] if question.control else None
            answers["passkeys" if is_passkey else "surface"].append(
                question.answer(found[number, 2 * place, rope_map], control)
            )
            for limit, other in alone.items() if is_passkey else ():
                answers[limit].append(question.answer(found[number, 2 * place, other]))
    return {
        "items_digest": digest_of(digests),
        "passkeys": answers.pop("passkeys"),
        "surface": answers.pop("surface"),
        "alone": answers,
    }


def _questions(scene: Scene) -> list[Question]:
    return scene.passkeys + scene.surface


def _prompts(scene: Scene) -> dict[int, Prompt]:
    """Question n's prompt is at 2n, and its control at 2n + 1."""
    every = (each for question in _questions(scene) for each in (question.prompt, question.control))
    return {index: prompt for index, prompt in enumerate(every) if prompt}


def _maps(
    scene: Scene, routed: Callable[[int], RopeMap], alone: dict[int, RopeMap]
) -> dict[RopeMap, list[int]]:
    """The prompts that each map is wanted for."""
    questions = _questions(scene)
    wanted: dict[RopeMap, set[int]] = {}
    for index in _prompts(scene):
        wanted.setdefault(routed(len(questions[index // 2].prompt.tokens)), set()).add(index)
    for rope_map in alone.values():
        wanted.setdefault(rope_map, set()).update(range(0, 2 * len(scene.passkeys), 2))
    return {rope_map: sorted(indices) for rope_map, indices in wanted.items() if indices}
