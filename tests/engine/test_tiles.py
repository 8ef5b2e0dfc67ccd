"""Tiled passes against transformers' whole ones."""

import weakref

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from ropewalk.engine.families import FAMILIES
from ropewalk.engine.model import Packing
from ropewalk.engine.visibility import blocks


def visible(length, starts, window):
    index = torch.arange(length)
    document = torch.bucketize(index, torch.tensor(starts), right=True)
    back = index[:, None] - index
    return (document[:, None] == document) & (back >= 0) & (back < (window or length))


@given(
    st.integers(1, 60),
    st.sets(st.integers(1, 59), max_size=5),
    st.none() | st.integers(1, 30),
    st.integers(1, 25),
)
def test_blocks_cover_each_visible_key_once(length, cuts, window, tile):
    starts, covered = [0, *sorted(cut for cut in cuts if cut < length)], torch.zeros(length, length)
    for first in range(0, length, tile):
        for rows, keys, shape in blocks(range(first, min(first + tile, length)), starts, window, tile):
            ones = torch.ones(len(rows), len(keys))
            assert 0 < len(keys) <= tile and (shape == "full" or len(rows) == len(keys))
            assert shape == "causal" or covered[rows.start : rows.stop].any(1).all()
            part = {"full": ones, "causal": ones.tril(), "reversed": ones.triu()}[shape]
            covered[rows.start : rows.stop, keys.start : keys.stop] += part
    assert torch.equal(covered, visible(length, starts, window).float())


def compare(engine, model, length, packing=None, window=None):
    """Losses of all tokens and of a few, and every gradient, against one masked pass of `model`."""
    ids, identity = tiny.ids(length), engine.geometry.identity
    starts, position_ids, _ = packing or Packing([0], np.arange(length))
    logits = model(
        ids,
        attention_mask=visible(length, starts, window)[None, None] if packing else None,
        position_ids=torch.tensor(position_ids)[None],
    ).logits[0]
    expected = cross_entropy(logits[:-1], ids[0, 1:], reduction="none")
    weights = np.random.default_rng(0).random(length - 1) / length
    (expected @ torch.tensor(weights).float()).backward()
    every = np.arange(1, length)
    for positions in (every, np.array([*every[::4], length - 1, 6, 5]), every[-3:]):
        found = engine.losses(ids[0].numpy(), identity, positions, packing)
        np.testing.assert_allclose(found, expected.detach()[positions - 1], atol=5e-4)
    np.testing.assert_allclose(
        engine.learn(ids[0].numpy(), identity, every, weights, packing), expected.detach(), atol=5e-4
    )
    ours, theirs = (
        {name: each.grad for name, each in one.named_parameters()} for one in (engine.model, model)
    )
    assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_s_losses_and_gradients_are_stock_s(tmp_path, family, either_library):
    folder = tiny.save_model(tmp_path, family, tie_word_embeddings=family == "llama")
    engine = tiny.engine_of(folder, training=True)
    engine.tile, engine.offload = 900, family == "qwen2"
    compare(engine, tiny.stock(folder), 1900)


@pytest.mark.parametrize("window", [None, 7, 40])
def test_packed_documents_sliding_windows_and_skipped_positions_need_no_mask(tmp_path, window):
    folder = tiny.save_model(tmp_path, "mistral", sliding_window=window)
    engine = tiny.engine_of(folder, training=True, widen=False)
    engine.tile = 32
    positions = np.concatenate([np.arange(10), np.arange(1), np.arange(50), np.arange(300, 389)])
    compare(engine, tiny.stock(folder), 150, Packing([0, 10, 11], positions), window)


def test_changing_one_packed_document_leaves_the_next_as_it_was(llama):
    engine, tokens, packing = tiny.engine_of(llama), tiny.tokens(60), Packing([0, 25], np.r_[0:25, 0:35])
    changed, second, identity = (
        np.r_[tiny.tokens(25, seed=1), tokens[25:]],
        np.arange(26, 60),
        engine.geometry.identity,
    )
    first, again = (engine.losses(each, identity, second, packing) for each in (tokens, changed))
    np.testing.assert_allclose(first, again, atol=1e-5)
    np.testing.assert_allclose(first, engine.losses(tokens[25:], identity), atol=1e-5)
    assert np.abs(engine.losses(changed, identity, second) - first).max() > 0.1


def test_a_large_offset_in_all_keys_does_not_spoil_the_gradient(tmp_path):
    model = tiny.stock(tiny.save_model(tmp_path, "gpt_neox", num_attention_heads=1))
    for layer in model.gpt_neox.layers:
        layer.attention.query_key_value.bias.data.view(1, 3, 32)[:, :2, 8:] += torch.tensor([[60.0], [600.0]])
    model.save_pretrained(tmp_path)
    engine, ids = tiny.engine_of(tmp_path, training=True), tiny.ids(200)
    engine.tile = 64
    engine.learn(ids[0].numpy(), engine.geometry.identity, np.arange(1, 200), np.full(199, 1 / 199))
    exact = tiny.stock(tmp_path).double()
    for each in (model, exact):
        each(ids, labels=ids).loss.backward()
    ours, stock, truth = (
        torch.cat([p.grad.flatten() for p in each.parameters()]) for each in (engine.model, model, exact)
    )
    assert (ours - truth).norm() < 0.002 * truth.norm() < (stock - truth).norm() / 5


class Tensors(TorchDispatchMode):
    """The largest tensor that operators make, and the most bytes that those hold at once."""

    def __init__(self):
        super().__init__()
        self.largest = self.peak = 0
        self.alive = weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        given = {each.untyped_storage() for each in args if isinstance(each, torch.Tensor)}
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, torch.Tensor) and (storage := tensor.untyped_storage()) not in given:
                self.largest = max(self.largest, tensor.numel())
                self.alive[storage] = storage.nbytes()
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


def test_no_tensor_is_tokens_by_vocabulary_or_tokens_by_tokens(tmp_path):
    folder = tiny.save_model(tmp_path, "mistral", vocab_size=160_000, hidden_size=8, sliding_window=3000)
    engine, tokens = tiny.engine_of(folder, training=True, widen=False), tiny.tokens(8192)
    with Tensors() as tensors:
        engine.losses(tokens, engine.geometry.identity, np.arange(1, 8192, 8))
        packing = Packing([0, 5000], np.r_[0:5000, 0:3192])
        engine.learn(tokens, engine.geometry.identity, np.arange(1, 8192, 8), np.ones(1024), packing)
    assert tensors.largest == 160_000 * 8  # the embedding's gradient; a block of scores is a little smaller


@pytest.mark.parametrize("layers", [1, 3])
def test_scoring_holds_about_three_hidden_state_tensors(tmp_path, layers):
    shape = {"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 64}
    engine = tiny.engine_of(
        tiny.save_model(tmp_path, num_hidden_layers=layers, intermediate_size=1024, **shape)
    )
    engine.tile = 128
    with Tensors() as tensors:
        engine.losses(tiny.tokens(4096), engine.geometry.identity)
    assert 3 <= tensors.peak / (4096 * 256 * 4) < 4.2  # cos and sin are half of one here
