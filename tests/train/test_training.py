import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from ropewalk import Refusal
from ropewalk.contracts.journal import ignore
from ropewalk.contracts.settings import Rung, Training
from ropewalk.corpus.needles import Item
from ropewalk.engine.source import FAMILIES, describe
from ropewalk.train.loop import accumulate, census, learning_rate, train
from ropewalk.train.mixture import Example, Mixture


def mixture_of(folder, store, steps=6, **settings):
    geometry = describe(folder).geometry
    rung = Rung(length=1024, sequence_length=512, steps=steps)
    training = Training(**{"learning_rate": 3e-3, "warmup_steps": 1} | settings)
    return Mixture(store, geometry, rung, tiny.ramp_map(geometry.pairs), training, seed=0)


def test_long_text_trains_under_the_rung_s_map_and_short_under_the_base_s(llama, store):
    mixture = mixture_of(llama, store, steps=4, short_share=0.25, batch_size=2)
    seen = [(len(item.tokens), used) for step in range(4) for item, used in mixture.batch(step)]
    assert seen.count((512, mixture.rope_map)) == 6
    assert seen.count((256, mixture.geometry.identity)) == 4
    shorter = mixture_of(llama, store, short_share=0.5, short_length=160).batch(1)
    assert [len(item.tokens) for item, _ in shorter] == [160] * 3
    tokens, distances = census(mixture)
    assert tokens == {512: 6 * 512, 256: 4 * 256}
    assert sum(distances.values()) == len(seen) == 10


@pytest.mark.parametrize("family", FAMILIES)
def test_the_gradient_is_stock_s_with_tokens_weighted_equally(tmp_path, family):
    folder = tiny.save_model(tmp_path, family, tie_word_embeddings=family == "llama")
    engine, model = tiny.engine_of(folder, training=True), tiny.stock(folder)
    rows = [tiny.ids(10, 1), tiny.ids(40, 2)]
    batch = [Example(Item.plain(row[0].numpy()), engine.geometry.identity) for row in rows]
    expected = sum((row.shape[1] - 1) * model(row, labels=row).loss for row in rows) / 48
    expected.backward()
    assert accumulate(engine, batch, 0.1) == {"loss": pytest.approx(expected.item(), abs=1e-5)}
    assert_close(
        [p.grad for p in engine.model.parameters()],
        [p.grad for p in model.parameters()],
        atol=1e-4,
        rtol=1e-3,
    )


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_lowers_the_loss_on_other_documents(llama, store, tmp_path, precision):
    engine, mixture = (
        tiny.engine_of(llama, training=True, precision=precision),
        mixture_of(llama, store, steps=20),
    )
    held_out = store.excerpts("dev", 512, 1, 0)[0].tokens
    before = engine.losses(held_out, mixture.rope_map).mean()
    train(engine, mixture, tmp_path / "checkpoint", 99, ignore)
    assert engine.losses(held_out, mixture.rope_map).mean() < before - 1


def test_a_resumed_rung_ends_with_an_unbroken_one_s_weights(store, tmp_path):
    folder = tiny.save_model(tmp_path / "model", attention_dropout=0.1, tie_word_embeddings=True)
    mixture, steps = mixture_of(folder, store), []
    unbroken, resumed = (tiny.engine_of(folder, training=True) for _ in range(2))
    train(unbroken, mixture, tmp_path / "unused", 99, ignore)

    def die(event):
        if event.step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tiny.engine_of(folder, training=True), mixture, tmp_path / "checkpoint", 0, die)
    train(resumed, mixture, tmp_path / "checkpoint", 0, lambda event: steps.append(event.step))
    assert steps == [4, 5, 6]
    assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0)


def test_a_non_finite_loss_stops_before_it_reaches_a_checkpoint(llama, store, tmp_path):
    engine = tiny.engine_of(llama, training=True)
    engine.model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(Refusal, match="not finite at step 1"):
        train(engine, mixture_of(llama, store), tmp_path / "checkpoint", 0, ignore)
    assert not (tmp_path / "checkpoint").exists()


@pytest.mark.parametrize(
    ("schedule", "tail"),
    [("linear", [1, 2 / 3, 1 / 3]), ("cosine", [1, 0.75, 0.25]), ("constant", [1, 1, 1])],
)
def test_schedules(schedule, tail):
    settings = Training(learning_rate=1, warmup_steps=1, schedule=schedule)
    np.testing.assert_allclose([learning_rate(settings, step, 4) for step in range(4)], [0.5, *tail])
