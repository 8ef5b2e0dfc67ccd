"""Every formula against maths that is written out here, and against transformers."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from ropewalk import Refusal
from ropewalk.contracts.position import Position, Regime, RopeMap
from ropewalk.engine.rotary import MappedRotary, phases
from ropewalk.rope.formulas import FORMULAS, factors_of, formula_map
from ropewalk.rope.hf import read_geometry
from ropewalk.rope.regimes import map_for

SHAPES = [
    (128, 10_000, 4096, 2**21),
    (8, 10_000, 2048, 8192),
    (64, 500_000, 8192, 2**17),
    (64, 10_000, 256, 2048),
]


def plain(width, theta, window):
    return read_geometry({"rope_type": "default", "rope_theta": theta}, width, window)


def derived(method, i, r, theta, window, s):
    """Pair i's frequency, and the attention factor, as each source states them."""
    omega = theta ** (-2 * i / r)
    wavelength = 2 * math.pi / omega
    if method in ("ntk", "dynamic-ntk"):
        stretch = s if method == "ntk" else 2 * s - 1
        return (theta * stretch ** (r / (r - 2))) ** (-2 * i / r), 1
    if method in ("ntk-by-parts", "yarn"):
        fast, slow = (r * math.log(window / (2 * math.pi * beta)) / (2 * math.log(theta)) for beta in (32, 1))
        low, high = max(math.floor(fast), 0), math.ceil(slow)
        ramp = min(max((i - low) / (high - low), 0), 1)
        return (1 - ramp) * omega + ramp * omega / s, 1 + 0.1 * math.log(s) * (method == "yarn")
    if method == "llama3":
        if wavelength < window / 4:
            return omega, 1
        smooth = 0 if wavelength > window else (window / wavelength - 1) / 3
        return smooth * omega + (1 - smooth) * omega / s, 1
    if method == "giraffe-truncated":
        cutoff = 2 * math.pi / window
        return omega if omega >= cutoff else cutoff / 16 if omega >= cutoff / 8 else 0, 1
    return {"none": omega, "pi": omega / s, "giraffe-power": omega * math.sqrt(1 - 2 * i / r)}[method], 1


def table(geometry, rope_map, positions):
    rotary = MappedRotary(geometry)
    with rotary.bind([rope_map]):
        return rotary(torch.zeros(1, dtype=torch.float64), torch.tensor([positions]))


@pytest.mark.parametrize(("width", "theta", "window", "target"), SHAPES)
@pytest.mark.parametrize("method", FORMULAS)
def test_a_formula_agrees_with_its_derivation(method, width, theta, window, target):
    geometry, positions = plain(width, theta, window), [0, 1, window - 1, window, target - 1]
    pairs = [derived(method, i, width, theta, window, target / window) for i in range(width // 2)] * 2
    found = table(geometry, formula_map(method, geometry, target), positions)
    for wave, values in zip((math.cos, math.sin), found, strict=True):
        expected = [[scale * wave(n * omega) for omega, scale in pairs] for n in positions]
        np.testing.assert_allclose(values[0], expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize(("width", "theta", "window", "target"), SHAPES)
@pytest.mark.parametrize("method", ["none", "pi", "ntk", "dynamic-ntk", "ntk-by-parts", "yarn", "llama3"])
def test_a_formula_agrees_with_transformers(method, width, theta, window, target):
    scaled = {"factor": target / window, "original_max_position_embeddings": window}
    rope = {
        "none": {"rope_type": "default"},
        "pi": {"rope_type": "linear", "factor": target / window},
        "ntk": {"rope_type": "dynamic", "factor": 1.0},
        "dynamic-ntk": {"rope_type": "dynamic", "factor": 2.0},
        "ntk-by-parts": {"rope_type": "yarn", "attention_factor": 1.0, **scaled},
        "yarn": {"rope_type": "yarn", **scaled},
        "llama3": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **scaled},
    }[method]
    limit = window if rope["rope_type"] == "dynamic" else target
    config = LlamaConfig(
        head_dim=width, max_position_embeddings=limit, rope_parameters={"rope_theta": theta, **rope}
    )
    geometry, positions = plain(width, theta, window), [0, 1, window - 1, window, target - 1]
    rope_map, theirs = formula_map(method, geometry, target), LlamaRotaryEmbedding(config)
    expected = theirs(torch.zeros(1), torch.tensor([positions]))
    # transformers works in float32. A band's blend weight is off by a few roundings, and multiplies
    # the unscaled frequency, so the error is in proportion to that.
    error = 8 * 2**-24 * torch.tensor(geometry.frequencies)
    assert (
        (torch.tensor(geometry.frequencies / factors_of(rope_map)) - theirs.inv_freq).abs() <= error
    ).all()
    assert rope_map.attention_factor == pytest.approx(theirs.attention_scaling)
    bound = rope_map.attention_factor * (torch.tensor(positions)[:, None] * error + 4 * 2**-24).tile(2)
    for ours, stock in zip(table(geometry, rope_map, positions), expected, strict=True):
        assert ((ours - stock).abs() <= bound).all()


@given(
    st.integers(0, 256),
    st.integers(0, 2**21 - 1),
    st.lists(st.none() | st.floats(1, 640), min_size=4, max_size=4),
)
def test_phases_jump_at_the_start_tokens(start, position, factors):
    geometry, positions = plain(8, 10_000, 2048), [max(start - 1, 0), start, position]
    found = phases(geometry, RopeMap(factors=factors, start_tokens=start), torch.tensor(positions))
    expected = [
        [n * 0.1**i / (1 if n < start else factor or math.inf) for i, factor in enumerate(factors)]
        for n in positions
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-13)


@given(
    st.sampled_from(["pi", "ntk", "ntk-by-parts", "yarn", "llama3"]), st.integers(2, 64), st.integers(1, 512)
)
def test_interpolating_formulas_are_monotone_from_1_to_s(method, pairs, s):
    factors = factors_of(formula_map(method, plain(2 * pairs, 10_000, 4096), 4096 * s))
    assert (np.diff([1, *factors, s]) >= -1e-9).all()


def test_limits_are_inclusive_and_a_longer_request_is_refused():
    geometry = plain(8, 10_000, 16)
    long = formula_map("pi", geometry, 64)
    regimes = (Regime(limit=16, map=geometry.identity), Regime(limit=64, map=long))
    position = Position(geometry=geometry, regimes=regimes)
    assert [map_for(position, n) for n in (1, 16, 17, 64)] == [geometry.identity] * 2 + [long] * 2
    with pytest.raises(Refusal, match="65 tokens exceed"):
        map_for(position, 65)
    with pytest.raises(ValueError, match="strictly increase"):
        Position(geometry=geometry, regimes=regimes[::-1])


def test_a_dynamic_regime_follows_each_request_s_length():
    geometry = plain(8, 10_000, 16)
    regime = Regime(limit=64, map=formula_map("dynamic-ntk", geometry, 64), dynamic_factor=2)
    position = Position(geometry=geometry, regimes=(regime,))
    assert [map_for(position, n).factors[-1] for n in (8, 16, 32, 64)] == [1, 1, 3, 7]
    assert map_for(position, 64) == regime.map
