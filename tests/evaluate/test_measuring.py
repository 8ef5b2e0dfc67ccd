from functools import partial

import numpy as np
import pytest
import tiny
import torch

from ropewalk.contracts.evidence import Workload
from ropewalk.contracts.jobs import TasksSpec
from ropewalk.contracts.journal import ignore
from ropewalk.corpus.prompts import Prompt
from ropewalk.engine.branches import answer_all, batches
from ropewalk.engine.windows import windowed_losses
from ropewalk.evaluate.passes import Runner
from ropewalk.evaluate.suite import scenes
from ropewalk.evaluate.tasks import ask
from ropewalk.evaluate.text import Texts, read_base, read_release
from ropewalk.rope.formulas import formula_map

SPEC = TasksSpec(length=1024, above=0, split="test", documents=2, passkeys=5, items=8, chat=True, seed=0)


def runner(engine, trace=None, report=ignore):
    return Runner(lambda pieces: [piece.run(engine) for piece in pieces], 1, trace, report)


@pytest.mark.parametrize("window", [None, 20])
def test_shared_beginnings_give_what_stock_generate_does_for_each_prompt(tmp_path, window):
    folder, trunk, prompts = tiny.save_model(tmp_path, "mistral", sliding_window=window), tiny.tokens(90), []
    engine, model = tiny.engine_of(folder, widen=False), tiny.stock(folder)
    engine.tile = 64
    for number, fork in enumerate([*range(0, 90, 4), 90, 90]):
        asked = torch.tensor(np.r_[trunk[:fork], tiny.tokens(90 - fork, number + 1)][None])
        tokens = model.generate(asked, max_new_tokens=3, do_sample=False)[0].numpy()
        tokens[-1] ^= number % 2
        prompts.append(Prompt(tokens, 3))
    found = answer_all(engine, trunk, prompts, engine.geometry.identity)
    assert [each.correct for each in found] == [number % 2 == 0 for number in range(25)]
    alone = [engine.losses(each.tokens, engine.geometry.identity)[-3:].mean() for each in prompts]
    np.testing.assert_allclose([each.loss for each in found], alone, atol=1e-4)
    following = [model(torch.tensor(each.tokens[None])).logits[0, -1].argmax() for each in prompts]
    assert [each.following for each in found] == following
    assert len(list(batches(trunk, prompts))) == 2


def test_answers_are_filed_under_their_own_items_and_resume_by_piece(llama, store, tmp_path):
    engine, events, made = tiny.engine_of(llama), [], partial(scenes, store, SPEC, None)
    routed, other = tiny.ramp_map(8), tiny.ramp_map(8, 9)

    def die(event):
        if event.step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ask(runner(engine, tmp_path / "trace", die), made, lambda _: routed, {2048: other})
    found = ask(runner(engine, tmp_path / "trace", events.append), made, lambda _: routed, {2048: other})
    assert events[0].step == 4 and events[-1].fraction == 1

    passkeys, surface = (
        [each for scene in made() for each in getattr(scene, part)] for part in ("passkeys", "surface")
    )
    assert sorted(each.depth for each in found["passkeys"]) == [0, 0.25, 0.5, 0.75, 1] and len(surface) == 8
    test = {each.digest for each in store.manifest.documents if each.split == "test"}
    for questions, answers, used in (
        (passkeys, found["passkeys"], routed),
        (surface, found["surface"], routed),
        (passkeys, found["alone"][2048], other),
    ):
        for question, answer in zip(questions, answers, strict=True):
            tokens, size, evidence = question.prompt
            assert answer.loss == pytest.approx(engine.losses(tokens, used)[-size:].mean(), abs=1e-4)
            assert (answer.task, answer.tokens, answer.distance) == (
                question.task,
                1024,
                1024 - size - evidence[0].start,
            )
            assert answer.document in test and (answer.control is None) == (used == other)


def test_one_pass_per_map_gives_every_length_and_band(llama, store):
    engine, sequences = tiny.engine_of(llama), [each.tokens for each in store.excerpts("test", 1024, 2, 0)]
    workload = Workload(questions=[], other={"a" * 64: sequences[0][:50].tolist()})
    texts = Texts(["0" * 64, "1" * 64], sequences, (256, 512, 1024), store.codec.bos, workload)
    position, events = tiny.two_regimes(engine.geometry, 256, 1024), []
    short, long = (regime.map for regime in position.regimes)
    release, base = (
        read_release(runner(engine, report=events.append), texts, position),
        read_base(runner(engine), texts, position),
    )
    assert len(events) == 2 * 2 + 1

    def losses(used, length, window=None):
        return np.array(
            [windowed_losses(engine, each[:length], used, window or length, texts.bos) for each in sequences]
        )

    yarn = formula_map("yarn", engine.geometry, 1024)
    for cells, maps, window in (
        (release["routed"], (short, long, long), None),
        (release["alone"][1024], [long] * 3, None),
        (base["routed"], [short] * 3, 256),
        (base["yarn"], [yarn] * 3, None),
    ):
        for cell, used in zip(cells, maps, strict=True):
            expected = losses(used, cell.length, window)
            assert (cell.loss, cell.tokens) == (pytest.approx(expected.mean(), abs=1e-5), expected.size)
            assert [each.loss for each in cell.texts] == pytest.approx(expected.mean(1), abs=1e-5)
    assert release["by_position"][128] == pytest.approx(losses(long, 1024)[:, 63:127].mean(), abs=1e-5)
    assert release["other"][0].loss == pytest.approx(engine.losses(sequences[0][:50], short).mean())
