"""Faults of long-context configs that the config alone shows."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from ropewalk.contracts.document import Strict
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.lengths import format_bytes
from ropewalk.rope.formulas import longrope_attention, yarn_attention
from ropewalk.rope.hf import Config
from ropewalk.rope.reconstruction import Reconstruction, Spelled

Severity = Literal["error", "warning", "info"]
Found = Iterator[tuple[Severity, str]]
_ORIGINAL = "original_max_position_embeddings"
_OWN_KEYS = {
    "yarn": ("beta_fast", "beta_slow"),
    "longrope": ("short_factor", "long_factor"),
    "llama3": ("low_freq_factor", "high_freq_factor"),
}
_NOT_ROPE = {
    "learned": "It has learned positions: a table with one row for each, which no rotary map extends.",
    "alibi": "It has ALiBi, a bias by distance, and no rotary phases.",
    "other": "It has neither rotary nor learned positions that its config shows, nor ALiBi.",
}


class Finding(Strict):
    severity: Severity
    message: str


def audit(config: Spelled, tokenizer_limit: float | None) -> tuple[Reconstruction, list[Finding]]:
    """Errors come first."""
    found: list[tuple[Severity, str]] = []
    try:
        geometry = config.reconstruct(phases=False)
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise Refusal(f"The config's sizes are not those of a model: {error}") from None
    if geometry.scheme == "rope":
        try:
            found += [*_spellings(config), *_scaling(config), *_attention(config)]
            geometry = config.reconstruct()
        except KeyError as error:
            found.append(("error", f"Its rope_type needs {error}, which is missing."))
        except (Refusal, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            found.append(("error", f"Its phases cannot be derived. {error}"))
    else:
        found.append(("info", _NOT_ROPE[geometry.scheme]))
    found += _reach(config, geometry, tokenizer_limit)
    found.sort(key=lambda each: ("error", "warning", "info").index(each[0]))
    return geometry, [Finding(severity=severity, message=message) for severity, message in found]


def _spellings(config: Spelled) -> Found:
    raw, rope = config.raw, config.rope
    old, new = (config.section(raw, key) for key in ("rope_scaling", "rope_parameters"))
    for names in (("rope_theta", "rotary_emb_base"), ("partial_rotary_factor", "rotary_pct"), (_ORIGINAL,)):
        values = {
            source[name] for source in (raw, old, new) for name in names if source.get(name) is not None
        }
        if len(values) > 1:
            yield (
                "error",
                f"{names[0]} has {len(values)} values, {sorted(values)}, "
                f"and runtimes differ in which they read.",
            )
    if differing := [key for key in old.keys() & new.keys() if old[key] != new[key]]:
        yield "error", f"rope_scaling and rope_parameters disagree on {', '.join(sorted(differing))}."
    stated = raw.get("rope_scaling") or raw.get("rope_parameters") or {}
    if stated.get("type", stated.get("rope_type")) != stated.get("rope_type", stated.get("type")):
        yield "error", f"type is {stated['type']}, and rope_type is {stated['rope_type']}."
    if new.get("rope_theta", 10_000) != 10_000 and not (raw.get("rope_theta") or raw.get("rotary_emb_base")):
        both = bool(old) and "rope_theta" not in old
        yield (
            "error" if both else "warning",
            f"rope_theta stands only in rope_parameters, "
            f"so transformers {'4 and 5 fall' if both else '4 falls'} back to the default.",
        )
    if not old and rope["rope_type"] != "default":
        yield (
            "warning",
            "The scaling stands only in rope_parameters, so transformers 4 runs the model unscaled.",
        )
    for kind, keys in _OWN_KEYS.items():
        if (
            kind != rope["rope_type"]
            and rope.keys() & set(keys)
            and rope["rope_type"] in ("default", "linear", "dynamic")
        ):
            yield "error", f"It has the fields of {kind}, which rope_type {rope['rope_type']} ignores."
    if starts := [key for key in (*raw, *rope) if "start_token" in key and (rope.get(key) or raw.get(key))]:
        yield "error", f"No stock runtime implements {starts[0]}, so the first positions would be scaled too."


def _scaling(config: Spelled) -> Found:
    rope, longest = config.rope, config.get("max_position_embeddings")
    kind, factor, original = rope["rope_type"], rope.get("factor"), rope.get(_ORIGINAL)
    if kind == "default" and ((original or longest) < longest or (factor or 1) > 1):
        yield (
            "error",
            f"It claims {longest:,} tokens by an extension, and has no scaling: "
            f"a conversion may have dropped it.",
        )
    elif kind == "default" and longest > 16_384 and rope["rope_theta"] <= 10_000:
        yield (
            "warning",
            f"It claims {longest:,} tokens with no scaling and a rope_theta of "
            f"{rope['rope_theta']:g}. Was it trained so?",
        )
    if kind in _OWN_KEYS and not original:
        yield "error", f"{_ORIGINAL} is missing, so {kind} is computed against {longest:,} tokens."
    if kind in ("yarn", "llama3", "linear") and original and factor:
        if kind != "llama3" and longest > original * factor:
            yield (
                "error",
                f"It claims {longest:,} tokens, and {original:,} × {factor:g} is {original * factor:,.0f}.",
            )
        if kind == "yarn" and longest < original * factor:
            yield (
                "warning",
                f"It scales to {original * factor:,.0f} tokens, "
                f"and max_position_embeddings stops it at {longest:,}.",
            )
    if factor is not None and factor < 1:
        yield "error", f"Its factor, {factor:g}, shortens the window."
    if kind == "linear" and factor and factor > 8:
        yield (
            "warning",
            f"Interpolating every pair by {factor:g} blurs neighbouring tokens, unless it was trained so.",
        )
    if rope.get("beta_fast", 32) < rope.get("beta_slow", 1) or rope.get("high_freq_factor", 4) < rope.get(
        "low_freq_factor", 1
    ):
        yield "error", "Its ramp is reversed: fast pairs are compressed, and slow ones left as they were."
    if kind == "dynamic":
        yield (
            "warning",
            "Dynamic scaling changes the map as a request grows, so cached keys meet queries of another map.",
        )
    if kind == "longrope":
        yield from _factors(
            rope, int(config.head_dim * rope["partial_rotary_factor"]) // 2, original or longest
        )


def _factors(rope: Config, pairs: int, threshold: int) -> Found:
    for name in _OWN_KEYS["longrope"]:
        factors = np.array(rope[name], np.float64)
        if len(factors) != pairs:
            yield "error", f"{name} has {len(factors)} values, and the model has {pairs} rotary pairs."
        elif (steps := np.diff(np.log(factors)))[steps < 0].sum() < -0.5 * max(np.ptp(np.log(factors)), 0.5):
            yield "warning", f"{name} does not rise from fast pairs to slow ones. It may be permuted."
    if rope["short_factor"] != rope["long_factor"]:
        yield (
            "warning",
            f"It switches maps past {threshold:,} tokens. Runtimes differ on when, "
            f"and some keep keys that were cached under the short map.",
        )
        if np.mean(rope["short_factor"]) > np.mean(rope["long_factor"]):
            yield "error", "short_factor stretches more than long_factor: they may be swapped."


def _attention(config: Spelled) -> Found:
    rope, longest = config.rope, config.get("max_position_embeddings")
    if rope["rope_type"] not in ("yarn", "longrope"):
        return
    original, stated = rope.get(_ORIGINAL, longest), rope.get("attention_factor")
    s = rope.get("factor") or longest / original
    derived = yarn_attention(s) if rope["rope_type"] == "yarn" else longrope_attention(s, original)
    if stated and derived > 1 and math.isclose(stated, derived**2, rel_tol=1e-3):
        yield (
            "error",
            f"attention_factor is the square of the usual {derived:.4f}. It multiplies cos and sin, "
            f"so it is applied twice.",
        )
    if rope["rope_type"] == "longrope":
        native = {
            rope.get(key) or longrope_attention(longest / original, original)
            for key in ("short_mscale", "long_mscale")
        }
        if not all(math.isclose(each, stated or derived, rel_tol=1e-4) for each in native):
            yield (
                "warning",
                f"transformers uses an attention factor of {stated or derived:.4f}. "
                f"vLLM and SGLang read short_mscale and long_mscale, and use {max(native):.4f}.",
            )


def _reach(config: Spelled, geometry: Reconstruction, tokenizer_limit: float | None) -> Found:
    if not (longest := geometry.max_length):
        return
    window, kinds = (
        config.raw.get("sliding_window", config.get("sliding_window")),
        config.get("layer_types") or (),
    )
    if isinstance(window, int) and 0 < window < longest and config.get("use_sliding_window") is not False:
        some = (
            "full_attention" in kinds
            or config.get("sliding_window_pattern")
            or config.get("max_window_layers")
            or config.local_theta
        )
        yield (
            "info" if some else "warning",
            f"{'Some' if some else 'All'} layers attend to the last {window:,} tokens only, "
            f"of the {longest:,} that it accepts.",
        )
    if tokenizer_limit and tokenizer_limit < longest:
        yield (
            "warning",
            f"Its tokenizer truncates at {tokenizer_limit:,.0f} tokens when asked to, "
            f"and the model takes {longest:,}.",
        )
    if geometry.regimes and (error := longest * 2.0**-24) > 0.01:
        yield "info", f"At {longest:,} tokens, float32 phases are off by up to {error:.2f} rad."
    if geometry.kv_bytes_per_token:
        yield (
            "info",
            f"One request of {longest:,} tokens needs a KV cache of up to "
            f"{format_bytes(geometry.kv_bytes_per_token * longest)}.",
        )
