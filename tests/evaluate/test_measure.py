import numpy as np
import pytest
import tiny
from ropewalk.evaluate.measure import measure_base, measure_release

from ropewalk.contracts.criteria import Measuring
from ropewalk.contracts.journal import ignore
from ropewalk.engine.windows import windowed_losses
from ropewalk.evaluate.suite import build_suite


@pytest.fixture(scope="module")
def suite(store):
    return build_suite(store, (256, 512, 1024), Measuring(documents=2, passkeys=3, target_passkeys=5), 0)


def test_items_come_from_test_documents_at_even_depths(suite, store):
    test = {each.digest for each in store.manifest.documents if each.split == "test"}
    assert [each.depth for each in suite.questions[1024]] == [0, 0.25, 0.5, 0.75, 1]
    for length, questions in suite.questions.items():
        assert all(len(each.item.tokens) == length and each.document in test for each in questions)


def test_shared_passes_give_what_separate_ones_do(llama, suite):
    engine, events = tiny.engine_of(llama), []
    position = tiny.two_regimes(engine.geometry, 256, 1024)
    short, long = (regime.map for regime in position.regimes)
    routed, alone = measure_release(engine, suite, position, events.append)
    assert [cell.length for cell in (*routed, *alone[256], *alone[1024])] == [
        256,
        512,
        1024,
        256,
        256,
        512,
        1024,
    ]
    for cell, used in zip((*routed, alone[1024][0]), (short, long, long, long), strict=True):
        losses = np.array([engine.losses(each[: cell.length], used) for each in suite.documents])
        assert (cell.loss, cell.tokens) == (pytest.approx(losses.mean(), abs=1e-5), losses.size)
        item = suite.questions[cell.length][0].item
        assert cell.passkeys[0].loss == pytest.approx(engine.losses(item.tokens, used, item.answers).mean())
    assert events[-1].fraction == 1


def test_the_base_reads_the_same_tokens_in_its_own_windows(llama, suite):
    engine = tiny.engine_of(llama)
    for cell in measure_base(engine, suite, ignore):
        texts = [each[: cell.length] for each in suite.documents]
        losses = [windowed_losses(engine, each, engine.geometry.identity, 256, suite.bos) for each in texts]
        assert (cell.loss, cell.tokens) == (pytest.approx(np.mean(losses), abs=1e-5), 2 * (cell.length - 1))
