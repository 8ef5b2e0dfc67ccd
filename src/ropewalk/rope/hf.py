"""Geometry as Hugging Face configs spell it: reading a base's, and writing a map's."""

from typing import Any

import numpy as np

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Geometry, Regime, RopeMap
from ropewalk.contracts.settings import Precision
from ropewalk.rope import formulas

Config = dict[str, Any]

START_TOKENS_TYPE = "ropewalk_start_tokens"
"""The rope_type of a map with n̂ > 0. No stock runtime knows it, so none runs the wrong geometry."""
STOPPED = 1e30
"""The factor of a stopped pair: finite in float32, and too slow to move within any window."""
LAYERED = "gemma3_text"
"""The family whose config has one set of frequencies for its global layers, and one for its local ones."""
GLOBAL, LOCAL = "full_attention", "sliding_attention"


def global_section(rope: Config) -> Config:
    """Of a config's `rope_parameters`, the part that maps apply to."""
    section: Config = rope.get(GLOBAL, rope)
    return section


def read_geometry(rope: Config, head_dim: int, max_positions: int) -> Geometry:
    """`rope` is a config's `rope_parameters`, after transformers has filled in its defaults."""
    fraction = rope.get("partial_rotary_factor", 1.0)
    width = int(head_dim * fraction)
    if width < 4 or width % 2:
        raise Refusal(f"The model's rotary width is {width}. Ropewalk needs an even width of 4 or more.")
    plain = Geometry(
        window=rope.get("original_max_position_embeddings", max_positions),
        rope_type=rope["rope_type"],
        rope_theta=rope["rope_theta"],
        head_dim=head_dim,
        partial_rotary_factor=fraction,
        frequencies=tuple(formulas.ladder(rope["rope_theta"], width // 2)),
        attention_factor=1.0,
    )
    native = _native_map(rope, plain, rope.get("factor") or max_positions / plain.window)
    plain.check(native)
    return plain.model_copy(
        update={
            "window": max_positions,
            "frequencies": tuple((plain.frequencies / formulas.factors_of(native)).tolist()),
            "attention_factor": native.attention_factor,
        }
    )


def _native_map(rope: Config, plain: Geometry, s: float) -> RopeMap:
    match rope["rope_type"]:
        case "default" | "dynamic":  # dynamic scaling starts only past the window
            return plain.identity
        case "linear":
            return formulas.pi(plain, s)
        case "llama3":
            return formulas.llama3(plain, s, rope["low_freq_factor"], rope["high_freq_factor"])
        case "yarn":
            fast, slow = rope.get("beta_fast") or 32, rope.get("beta_slow") or 1
            factors = formulas.ntk_by_parts(plain, s, fast, slow, rope.get("truncate", True)).factors
            attention = formulas.yarn_attention(s)
            if rope.get("mscale") and rope.get("mscale_all_dim"):
                attention = formulas.yarn_attention(s, rope["mscale"])
                attention /= formulas.yarn_attention(s, rope["mscale_all_dim"])
        case "longrope" if rope["short_factor"] == rope["long_factor"]:
            factors, attention = rope["long_factor"], formulas.longrope_attention(s, plain.window)
        case "longrope":
            raise Refusal("The model switches between two LongRoPE maps. Start from its unextended base.")
        case other:
            raise Refusal(f"Ropewalk cannot start from a model whose rope_type is '{other}'.")
    return RopeMap(factors=factors, attention_factor=rope.get("attention_factor") or attention)


def full_attention(config: Config) -> Config:
    """The config without a sliding window, which would hide distant tokens under any map."""
    if config["model_type"] == LAYERED:  # its global layers see everything already
        return config
    changes: Config = {}
    if config.get("sliding_window") is not None or config["model_type"] == "mistral":
        changes["sliding_window"] = None  # Mistral's default, when the key is absent, is 4096
    if config.get("use_sliding_window"):
        changes["use_sliding_window"] = False
    if config.get("layer_types"):
        changes["layer_types"] = [GLOBAL] * len(config["layer_types"])
    return config | changes


def write_geometry(config: Config, geometry: Geometry, regime: Regime, precision: Precision) -> Config:
    """The base's config, changed so that a stock runtime uses one regime's map at every length.

    Short and long factors are equal, since runtimes disagree on when to switch between them. Each
    value stands under every key that transformers 4 and 5, vLLM or SGLang reads it from.
    """
    unscaled = formulas.ladder(geometry.rope_theta, geometry.pairs)
    total = unscaled / geometry.frequencies * formulas.factors_of(regime.map)
    factors = np.minimum(total, STOPPED).tolist()
    attention = geometry.attention_factor * regime.map.attention_factor
    original = min(geometry.window, regime.limit)
    scaling = {
        "rope_type": START_TOKENS_TYPE if regime.map.start_tokens else "longrope",
        "factor": regime.limit / original,
        "original_max_position_embeddings": original,
        "short_factor": factors,
        "long_factor": factors,
        "attention_factor": attention,
        "short_mscale": attention,
        "long_mscale": attention,
    }
    ladder = {"rope_theta": geometry.rope_theta, "partial_rotary_factor": geometry.partial_rotary_factor}
    changes = ladder | {
        "rope_scaling": scaling,
        "rope_parameters": scaling | ladder,
        "max_position_embeddings": regime.limit,
        "original_max_position_embeddings": original,
        "dtype": precision,
        "torch_dtype": precision,
    }
    if config["model_type"] == "gpt_neox":
        changes |= {"rotary_emb_base": geometry.rope_theta, "rotary_pct": geometry.partial_rotary_factor}
    if config["model_type"] == LAYERED:
        local = {"rope_type": "default", "rope_theta": config.get("rope_local_base_freq", 10_000.0)}
        local |= (config.get("rope_parameters") or {}).get(LOCAL) or {}
        changes["rope_parameters"] = {GLOBAL: scaling | ladder, LOCAL: local}
        changes["rope_local_base_freq"] = local["rope_theta"]
    # No code travels with the weights, so a runtime must not be sent looking for any.
    return {key: value for key, value in (full_attention(config) | changes).items() if key != "auto_map"}
