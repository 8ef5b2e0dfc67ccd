import resource
import signal

import numpy as np
import pytest
import tiny
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch.testing import assert_close

from ropewalk import Refusal
from ropewalk.contracts.errors import Paused
from ropewalk.contracts.journal import ignore
from ropewalk.contracts.settings import Training
from ropewalk.corpus.needles import Item, Needle
from ropewalk.train.gradient import accumulate
from ropewalk.train.loop import Saving, learning_rate, train
from ropewalk.train.mixture import Example, Sample
from ropewalk.train.rung import Trainee
from ropewalk.train.team import Team


def steps_in(checkpoint):
    with safe_open(checkpoint, "pt") as file:
        return int(file.metadata()["steps"])


@pytest.mark.parametrize("weighting", ["token", "example"])
@pytest.mark.parametrize("packed", [False, True])
def test_the_gradient_is_that_of_the_stated_means_however_the_batch_is_split(llama, weighting, packed):
    engine, model, identity = (
        tiny.engine_of(llama, training=True),
        tiny.stock(llama),
        tiny.engine_of(llama).geometry.identity,
    )
    items = [
        Item.plain(tiny.tokens(10, 1)),
        Item(tiny.tokens(40, 2), np.arange(1, 30), (Needle(range(3, 5), range(37, 40)),)),
        Item(tiny.tokens(20, 3), np.arange(1, 15), (Needle(range(3, 5), range(19, 20)),)),
    ]

    def mean(part):
        rows = []
        for item in (item for item in items if len(getattr(item, part))):
            ids, at = torch.tensor(item.tokens), getattr(item, part)
            rows.append(
                torch.nn.functional.cross_entropy(
                    model(ids[None]).logits[0, at - 1], ids[at], reduction="none"
                )
            )
        return (torch.cat(rows) if weighting == "token" else torch.stack([row.mean() for row in rows])).mean()

    text, answers = mean("text"), mean("answers")
    (text + 0.3 * answers).backward()
    examples = list(map(Example.plain, items))
    batch = [Sample(examples, identity)] if packed else [Sample([each], identity) for each in examples]
    found = accumulate(engine, batch, Training(needle_weight=0.3, weighting=weighting), Team())
    assert found == pytest.approx({"loss": text.item(), "needle_loss": answers.item()}, abs=1e-5)
    assert_close(
        *([p.grad for p in each.parameters()] for each in (engine.model, model)), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_lowers_the_loss_on_other_documents_and_watches_short_ones(
    llama, store, tmp_path, precision
):
    engine, mixture = (
        tiny.engine_of(llama, training=True, precision=precision),
        tiny.mixture_of(llama, store, steps=26),
    )
    engine.tile = 200
    held_out, events = store.excerpts("test", 512, 1, 0)[0].tokens, []
    before = engine.losses(held_out, mixture.rope_map).mean()
    train(engine, mixture, Saving(tmp_path / "checkpoint", 99), events.append, Team())
    assert engine.losses(held_out, mixture.rope_map).mean() < before - 1
    watched = {
        event.step: event.metrics["short_dev_loss"] for event in events if "short_dev_loss" in event.metrics
    }
    short = [
        engine.losses(each.tokens, mixture.geometry.identity) for each in store.excerpts("dev", 256, 2, 0)
    ]
    assert (
        list(watched) == [0, 25, 26]
        and watched[26] == pytest.approx(np.mean(short))
        and watched[26] < watched[0]
    )


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
@pytest.mark.parametrize("how", ["killed", "paused", "disk full"])
def test_a_resumed_rung_ends_with_an_unbroken_one_s_weights(store, tmp_path, how, lora):
    folder = tiny.save_model(tmp_path / "model", attention_dropout=0.1, tie_word_embeddings=True)
    trainee, steps = (
        Trainee(folder, "float32", tiny.mixture_of(folder, store, positions="skipped", lora=lora)),
        [],
    )
    checkpoint, limits = tmp_path / "saved" / "checkpoint", resource.getrlimit(resource.RLIMIT_FSIZE)
    trainee.finetune(Team(), False, Saving(tmp_path / "unused", 99), ignore, tmp_path / "unbroken")

    def interrupt(event):
        steps.append(event.step)
        if event.step == 4 and how == "killed":
            raise KeyboardInterrupt
        if event.step == 4:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))

    saving = Saving(checkpoint, 99, lambda: steps[-1] == 2) if how == "paused" else Saving(checkpoint, 0)
    try:
        with pytest.raises({"killed": KeyboardInterrupt, "paused": Paused, "disk full": Refusal}[how]):
            trainee.finetune(Team(), False, saving, interrupt, tmp_path / "resumed")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(checkpoint.parent.iterdir()) == [checkpoint] and steps_in(checkpoint) == 3
    steps.clear()
    trainee.finetune(
        Team(), False, Saving(checkpoint, 0), lambda event: steps.append(event.step), tmp_path / "resumed"
    )
    assert steps == [4, 5, 6]
    assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("resumed", "unbroken")),
        atol=0,
        rtol=0,
    )


@pytest.mark.parametrize("family", ["llama", "gpt_neox"])
def test_lora_is_merged_into_weights_that_stock_loads(store, tmp_path, family):
    folder = tiny.save_model(tmp_path / "model", family)
    mixture, events = tiny.mixture_of(folder, store, steps=10, lora={"rank": 2}), []
    Trainee(folder, "float32", mixture).finetune(
        Team(), False, Saving(tmp_path / "saved", 99), events.append, tmp_path / "out"
    )
    before, after = (load_file(each / "model.safetensors") for each in (folder, tmp_path / "out"))
    ranks = {
        name: int(torch.linalg.matrix_rank(after[name] - old, atol=1e-5))
        for name, old in before.items()
        if not torch.equal(after[name], old)
    }
    assert after.keys() == before.keys() and set(ranks.values()) == {2}
    assert set(ranks) == {name for name, each in before.items() if "layers" in name and each.ndim == 2}
    ids = torch.tensor(np.stack([each.tokens for each in store.excerpts("dev", 256, 2, 0)]))
    merged = tiny.stock(tmp_path / "out")(ids, labels=ids).loss.item()
    assert merged == pytest.approx(events[-1].metrics["short_dev_loss"], abs=1e-4)
    assert merged < events[0].metrics["short_dev_loss"] - 0.1


def test_a_non_finite_loss_stops_with_the_last_good_checkpoint(llama, store, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ropewalk.train.loop.learning_rate", lambda _, step, steps: 1e38 if step == 2 else 1e-3
    )
    engine, checkpoint = tiny.engine_of(llama, training=True), tmp_path / "checkpoint"
    with pytest.raises(Refusal, match="not finite at step 3"):
        train(engine, tiny.mixture_of(llama, store), Saving(checkpoint, 0), ignore, Team())
    assert steps_in(checkpoint) == 2 and all(each.abs().max() < 10 for each in load_file(checkpoint).values())


@pytest.mark.parametrize(
    ("schedule", "tail"),
    [("linear", [1, 2 / 3, 1 / 3]), ("cosine", [1, 0.75, 0.25]), ("constant", [1, 1, 1])],
)
def test_schedules(schedule, tail):
    settings = Training(learning_rate=1, warmup_steps=1, schedule=schedule)
    np.testing.assert_allclose([learning_rate(settings, step, 4) for step in range(4)], [0.5, *tail])
