"""What can be shown of the GPU path with no GPU."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch

from ropewalk.engine import cuda, liger
from ropewalk.engine.cost import tile_tokens
from ropewalk.engine.families import describe
from ropewalk.engine.kernels import CpuSdpa, OneDnn, Operands
from ropewalk.engine.precision import choose_precision


@pytest.mark.parametrize(
    "kernel", [cuda.Efficient(), cuda.Flash(), cuda.Cudnn(cuda.Flash())], ids=lambda each: each.name
)
@pytest.mark.parametrize(("rows", "keys"), [(77, 150), (1024, 2048)])
def test_each_cuda_operator_takes_our_arguments_and_gives_our_shapes(kernel, rows, keys):
    q, k = (torch.empty(size, 4, 64, dtype=torch.bfloat16, device="meta") for size in (rows, keys))
    out, lse = kernel.forward(block := Operands(q, k, k, 0.1, False))
    assert (out.shape, lse.shape, lse.dtype) == (q.shape, (rows, 4), torch.float32)
    assert [each.shape for each in kernel.backward(block, q, out, lse)] == [
        q.shape,
        k.shape,
        k.shape,
    ]


def test_a_kernel_is_used_only_if_it_runs_and_is_right():
    class NeverCausal(CpuSdpa):
        def backward(self, block, *rest):
            return super().backward(block._replace(causal=False), *rest)

    for dtype in (torch.float32, torch.bfloat16):
        like = torch.empty(16, dtype=dtype)
        assert [cuda.agrees(each(), like) for each in (CpuSdpa, NeverCausal, cuda.Flash)] == [
            True,
            False,
            False,
        ]
    assert cuda.agrees(OneDnn(), torch.empty(16))


@pytest.mark.parametrize("width", [128, 11008, 14336, 53248])
def test_no_gpu_tile_needs_64_bit_indices(width):
    assert 4096 <= tile_tokens(width, gpu=True) < 2**31 / (2 * width)  # some models fuse two projections


def test_liger_replaces_only_what_it_computes_alike_and_sooner(llama, monkeypatch):
    def rms_norm(x, weight, eps, in_place):
        return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)

    def applied(swiglu, times):
        fused = SimpleNamespace(liger_rms_norm=rms_norm, liger_swiglu=swiglu)
        monkeypatch.setitem(sys.modules, "liger_kernel.transformers.functional", fused)
        monkeypatch.setattr(liger, "find_spec", bool)
        monkeypatch.setattr(liger, "seconds", lambda *_: next(times))
        engine = tiny.engine_of(llama)
        used = liger.apply_liger(engine.model, 64, torch.float32, torch.float32, engine.device)
        np.testing.assert_allclose(engine.losses(tokens, engine.geometry.identity), expected, atol=1e-4)
        return used, sum("forward" in vars(module) for module in engine.model.modules())

    def right(gate, up):
        return torch.nn.functional.silu(gate) * up

    tokens, plain = tiny.tokens(40), tiny.engine_of(llama)
    expected = plain.losses(tokens, plain.geometry.identity)
    assert applied(right, iter([1, 2, 1, 2])) == (("rms_norm", "swiglu"), 7)
    assert applied(right, iter([2, 1, 1, 2])) == (("swiglu",), 2)
    assert applied(None, iter([1, 2])) == applied(torch.mul, iter([1, 2])) == (("rms_norm",), 5)


def test_bfloat16_is_chosen_only_if_it_keeps_the_loss(tmp_path):
    folder = tiny.save_model(tmp_path / "plain", "gpt_neox")
    model = tiny.stock(folder)
    geometry, sequences = describe(folder).geometry, [tiny.tokens(256, seed) for seed in range(4)]
    assert choose_precision(folder, geometry, sequences).precision == "bfloat16"
    model.lm_head.weight.data += 30 * torch.randn(
        32, generator=torch.Generator().manual_seed(0)
    )  # no softmax sees it
    model.save_pretrained(folder)
    choice = choose_precision(folder, geometry, sequences)
    assert choice.precision == "float32" and choice.bfloat16_loss > choice.float32_loss
