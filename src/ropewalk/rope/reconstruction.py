"""What any Hugging Face config says about positions, in whichever spelling it says it."""

from typing import Any, Literal

import numpy as np

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.document import Strict
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Geometry
from ropewalk.rope.formulas import dynamic_ntk, factors_of, ratio
from ropewalk.rope.hf import LOCAL, START_TOKENS_TYPE, Config, global_section, read_geometry

Scheme = Literal["rope", "learned", "alibi", "other"]
_LEARNED = (
    "gpt2",
    "gpt_neo",
    "gpt_bigcode",
    "opt",
    "bert",
    "roberta",
    "xlm-roberta",
    "distilbert",
    "bart",
    "biogpt",
    "electra",
    "albert",
)
_INTERLEAVED = (
    "gptj",
    "codegen",
    "cohere",
    "cohere2",
    "glm",
    "glm4",
    "deepseek_v2",
    "llama4_text",
    "helium",
    "ernie4_5",
)
_ALIASES = {
    "hidden_size": ("n_embd", "d_model", "dim"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_key_value_heads": ("num_kv_heads",),
    "max_position_embeddings": ("n_positions", "max_seq_len", "seq_length"),
    "rope_theta": ("rotary_emb_base",),
    "partial_rotary_factor": ("rotary_pct",),
    "head_dim": ("qk_rope_head_dim",),
}
_TOLERANCE = 1e-6


class Band(Strict):
    """The phases of requests up to a length."""

    limit: int
    frequencies: tuple[float, ...]
    attention_factor: float


class Reconstruction(Strict):
    scheme: Scheme
    max_length: int | None
    rope_type: str | None = None
    pairing: Literal["half_split", "interleaved"] | None = None
    rotary_width: int | None = None
    regimes: tuple[Band, ...] = ()
    """A dynamic map is given at its window, and at twice that."""
    cache_identity: str | None = None
    """Keys that were cached under one config can serve another only if theirs are equal."""
    kv_bytes_per_token: int | None = None
    """If every layer keeps every token."""


class Spelled:
    """A config, with `defaults` standing in for what it leaves out, as its model class would have it."""

    def __init__(self, raw: Config, defaults: Config) -> None:
        self.raw, self._defaults = raw, defaults

    def get(self, key: str) -> Any:
        values = (
            source.get(name)
            for source in (self.raw, self._defaults)
            for name in (key, *_ALIASES.get(key, ()))
        )
        return next((value for value in values if value is not None), None)

    @staticmethod
    def section(config: Config, key: str) -> Config:
        """Of a model whose layers differ, the part for those that see the whole context."""
        given: Config = config.get(key) or {}
        found: Config = dict(global_section(given))
        return {"rope_type": found.pop("type")} | found if "type" in found else found

    @property
    def scheme(self) -> Scheme:
        kind, inner = self.get("position_embedding_type"), self.raw.get("attn_config") or {}
        if (
            self.raw.get("model_type") == "bloom"
            or self.raw.get("alibi")
            or inner.get("alibi")
            or kind == "alibi"
        ):
            return "alibi"
        if kind == "absolute" or self.raw.get("model_type") in _LEARNED:
            return "learned"
        keys = ("rope_parameters", "rope_scaling", "rope_theta", "rotary_dim", "partial_rotary_factor")
        return "rope" if any(self.get(key) for key in keys) else "other"

    @property
    def head_dim(self) -> int:
        return int(self.get("head_dim") or self.get("hidden_size") // self.get("num_attention_heads"))

    @property
    def rope(self) -> Config:
        """`rope_parameters` as transformers 5 arrives at them: `rope_scaling`, if set, wins."""
        given = self.section(self.raw, "rope_scaling") or self.section(self.raw, "rope_parameters")
        usual = self.section(self._defaults, "rope_parameters")
        fraction = self.get("rotary_dim") / self.head_dim if self.get("rotary_dim") else 1.0
        rope = (
            {"rope_type": "default"}
            | {
                key: Spelled(self.raw, {}).get(key) or usual.get(key) or fallback
                for key, fallback in (("rope_theta", 10_000.0), ("partial_rotary_factor", fraction))
            }
            | {key: value for key, value in given.items() if value is not None}
        )
        if rope["rope_type"] == "su" or (
            rope["rope_type"] == "yarn" and "long_factor" in rope
        ):  # Phi-3's old names
            rope["rope_type"] = "longrope"
        if rope["rope_type"] == "mrope":  # for text, its three positions are one
            rope["rope_type"] = "default"
        original = self.raw.get("original_max_position_embeddings")
        return rope | ({"original_max_position_embeddings": original} if original else {})

    def geometry(self, length: int) -> Geometry:
        """For a request of `length` tokens."""
        rope, longest = self.rope, self.get("max_position_embeddings")
        if rope["rope_type"] == START_TOKENS_TYPE:
            raise Refusal("Its map has start tokens, which only ropewalk.load implements.")
        if rope["rope_type"] == "longrope":
            used = rope[
                "long_factor"
                if length > rope.get("original_max_position_embeddings", longest)
                else "short_factor"
            ]
            rope |= {"short_factor": used, "long_factor": used}
        found = read_geometry(rope, self.head_dim, longest)
        if rope["rope_type"] != "dynamic":
            return found
        scaled = found.frequencies / factors_of(dynamic_ntk(found, ratio(found, length), rope["factor"]))
        return found.model_copy(update={"frequencies": tuple(scaled.tolist())})

    def reconstruct(self, phases: bool = True) -> Reconstruction:
        longest, scheme = self.get("max_position_embeddings"), self.scheme
        found: dict[str, Any] = {
            "scheme": scheme,
            "max_length": longest,
            "kv_bytes_per_token": self._kv_bytes(),
        }
        if scheme != "rope" or not phases:
            return Reconstruction(**found)
        rope, limits = self.rope, [longest]
        if rope["rope_type"] == "dynamic":
            limits.append(2 * longest)
        if rope["rope_type"] == "longrope" and rope["short_factor"] != rope["long_factor"]:
            limits = sorted({min(rope.get("original_max_position_embeddings", longest), longest), longest})
        shapes = map(self.geometry, limits)
        bands = [
            Band(limit=limit, frequencies=each.frequencies, attention_factor=each.attention_factor)
            for limit, each in zip(limits, shapes, strict=True)
        ]
        pairing = (
            "interleaved"
            if self.raw.get("model_type") in _INTERLEAVED or self.get("rope_interleave")
            else "half_split"
        )
        rounded = [[f"{value:.5e}" for value in (*each.frequencies, each.attention_factor)] for each in bands]
        identity = digest_of([pairing, limits[:-1], rounded, self.local_theta, self._dtype])
        return Reconstruction(
            **found,
            rope_type=rope["rope_type"],
            pairing=pairing,
            rotary_width=2 * len(bands[0].frequencies),
            regimes=bands,
            cache_identity=identity,
        )

    @property
    def local_theta(self) -> float | None:
        """Of the layers that see only nearby tokens, if they have one of their own."""
        local = (self.get("rope_parameters") or {}).get(LOCAL) or {}
        theta = self.raw.get("rope_local_base_freq") or local.get("rope_theta")
        return float(theta) if theta else None

    @property
    def _dtype(self) -> str:
        return str(self.raw.get("dtype") or self.raw.get("torch_dtype") or "float32")

    def _kv_bytes(self) -> int | None:
        layers, heads = self.get("num_hidden_layers"), self.get("num_attention_heads")
        if not (layers and heads and self.get("hidden_size")):
            return None
        kv_heads = (
            1
            if self.get("multi_query") and not self.get("new_decoder_architecture")
            else self.get("num_key_value_heads") or heads
        )
        width = (
            self.get("kv_lora_rank") + self.head_dim
            if self.get("kv_lora_rank")
            else 2 * kv_heads * self.head_dim
        )
        return int(layers * width * (4 if self._dtype == "float32" else 2))


def first_difference(one: Spelled, other: Spelled) -> str | None:
    """None if both turn every pair alike, at every length that both take."""
    ours, theirs = one.reconstruct(), other.reconstruct()
    if (ours.scheme, ours.pairing, ours.rotary_width) != (
        theirs.scheme,
        theirs.pairing,
        theirs.rotary_width,
    ) or not ours.regimes:
        return f"One has {_summary(ours)}, and the other {_summary(theirs)}."
    if one.local_theta != other.local_theta:
        return f"Their sliding layers have a rope_theta of {one.local_theta} and {other.local_theta}."
    shared = min(each.regimes[-1].limit for each in (ours, theirs))
    for length in sorted(
        {min(band.limit + step, shared) for band in (*ours.regimes, *theirs.regimes) for step in (0, 1)}
    ):
        first, second = one.geometry(length), other.geometry(length)
        rates = np.array([first.frequencies, second.frequencies])
        if len(apart := np.flatnonzero(~np.isclose(rates[0], rates[1], rtol=_TOLERANCE, atol=1e-20))):
            return (
                f"At {length:,} tokens, pair {apart[0]} turns by {rates[0, apart[0]]:.6g} and by "
                f"{rates[1, apart[0]]:.6g} a token."
            )
        if not np.isclose(first.attention_factor, second.attention_factor, rtol=_TOLERANCE):
            return (
                f"The attention factors are {first.attention_factor:.6g} and {second.attention_factor:.6g}."
            )
    return None


def _summary(found: Reconstruction) -> str:
    return (
        f"{found.rotary_width} {found.pairing} rotary dimensions"
        if found.regimes
        else f"{found.scheme} positions"
    )
