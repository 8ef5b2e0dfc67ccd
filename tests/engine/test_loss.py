import math

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from ropewalk.engine.cost import forward_flops
from ropewalk.engine.families import describe
from ropewalk.engine.loss import WeightedLoss, token_losses
from ropewalk.engine.windows import sliding_windows, windowed_losses


@pytest.mark.parametrize(("rows", "vocabulary"), [(1, 5), (513, 2049), (1100, 5000)])
def test_tiled_losses_and_gradients_equal_whole_ones(rows, vocabulary, either_library):
    torch.manual_seed(0)
    hidden, head = (torch.randn(size, 24).mul(2).requires_grad_() for size in (rows, vocabulary))
    targets, weights = torch.randint(vocabulary, (rows,)), torch.rand(rows)
    whole = torch.nn.functional.cross_entropy(hidden.double() @ head.double().T, targets, reduction="none")
    expected = torch.autograd.grad(whole @ weights.double(), [hidden, head])
    fused, total = WeightedLoss.apply(hidden, head, targets, weights)
    total.backward()
    for losses in (token_losses(hidden, head, targets), fused):
        torch.testing.assert_close(losses, whole.float(), atol=1e-4, rtol=1e-5)
    torch.testing.assert_close((hidden.grad, head.grad), expected, atol=2e-4, rtol=1e-4)


@given(st.integers(2, 300), st.integers(2, 64), st.data())
def test_windows_score_each_target_once(length, window, data):
    windows = list(sliding_windows(length, window, data.draw(st.integers(1, window - 1))))
    assert [position for _, scored in windows for position in scored] == list(range(1, length))
    assert all(start < scored.start and scored.stop - start <= window for start, scored in windows)


def test_each_window_begins_with_bos_and_tokens_weigh_equally(llama, codec):
    engine, model = tiny.engine_of(llama), tiny.stock(llama)
    tokens = np.array([tiny.BOS, *tiny.tokens(21)])
    first = torch.tensor(tokens[None, :16])
    second = torch.tensor([[tiny.BOS, *tokens[9:]]])
    labels = second.clone()
    labels[:, :8] = -100
    expected = (15 * model(first, labels=first).loss + 6 * model(second, labels=labels).loss) / 21
    losses = windowed_losses(engine, tokens, engine.geometry.identity, 16, codec.bos)
    assert len(losses) == 21
    assert losses.mean() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("family", ["llama", "gpt_neox"])
def test_the_flop_count_is_torch_s_own(tmp_path, family):
    folder = tiny.save_model(tmp_path, family)
    model = tiny.stock(folder)
    model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        model(tiny.ids(100), logits_to_keep=10)
    masked_half = 2 * 2 * 100 * 100 * 32  # eager attention computes it, and fused attention does not
    assert math.isclose(
        forward_flops(describe(folder), 100, 10), counter.get_total_flops() - masked_half, rel_tol=1e-3
    )


def test_bfloat16_losses_are_stock_s_even_for_confident_tokens():
    torch.manual_seed(0)
    head, targets = torch.randn(3000, 32).bfloat16(), torch.randint(3000, (200,))
    expected = torch.nn.functional.cross_entropy((head[targets] @ head.T).float(), targets, reduction="none")
    torch.testing.assert_close(token_losses(head[targets], head, targets), expected, atol=1e-4, rtol=0.01)
