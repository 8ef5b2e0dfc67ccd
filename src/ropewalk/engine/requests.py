"""Makes a model pick a regime per request, through its ordinary `forward` and `generate`.

A request is one row of a batch. It binds its map before its first key is cached, and the cache keeps
that map to the end.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MethodType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, GenerationMixin

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Position, RopeMap
from ropewalk.engine.model import Engine
from ropewalk.rope.regimes import map_for

_RESERVED: ContextVar[dict[int, list[int]]] = ContextVar("ropewalk_reserved")
_CACHE_MAPS = "ropewalk_maps"
_ONE_SHOT = 16384
"""A longer prompt is read in chunks, so that only its cache grows with it."""
_DEFAULT_NEW_TOKENS = 20  # transformers' own, when no limit is set anywhere


class Router:
    """Its methods replace the model's. They are not closures, so a copy of the model gets its own."""

    def __init__(self, engine: Engine, position: Position, release: str = "") -> None:
        self._release, self._precision = release, engine.precision
        self._model = engine.model
        self._rotary = engine.rotary
        self._position = position
        self._arguments = list(inspect.signature(engine.model.base_model.forward).parameters)

    def install(self) -> Any:
        self._model.base_model.forward = self.forward
        self._model.generate = self.generate
        self._model.reserve, self._model.prefix_key = self.reserve, self.prefix_key
        self._model.generate_batch = self._model.init_continuous_batching = self.refuse_paging
        # Phi-3's own drops the cache where stock would switch maps, and a request here never switches.
        self._model.prepare_inputs_for_generation = MethodType(
            GenerationMixin.prepare_inputs_for_generation, self._model
        )
        return self._model

    def prefix_key(self, input_ids: Sequence[int], total_length: int) -> str:
        """A cache of these first tokens can serve another request only if their keys are equal."""
        rope_map, ids = map_for(self._position, total_length), np.ravel(torch.as_tensor(input_ids).cpu())
        return digest_of(
            {
                "release_digest": self._release,
                "token_ids": ids.tolist(),
                "logical_position_ids": [0, len(ids)],
                "position_regime_digest": rope_map.digest,
                "attention_factor": self._position.geometry.attention_factor * rope_map.attention_factor,
                "cache_encoding_and_dtype": f"rotated {self._precision}",
                "backend_semantics": "exact causal attention, float64 phases",
            }
        )

    def refuse_paging(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Refusal("Continuous batching cannot keep one map per request. Use `generate`, or an export.")

    @property
    def _reserved(self) -> list[int] | None:
        return _RESERVED.get({}).get(id(self))

    @contextmanager
    def reserve(self, lengths: int | Sequence[int]) -> Iterator[None]:
        """In this block and thread, use the regime of this total length: one for all rows, or one each."""
        token = _RESERVED.set(_RESERVED.get({}) | {id(self): np.ravel(lengths).tolist()})
        try:
            yield
        finally:
            _RESERVED.reset(token)

    def generate(self, inputs: Any = None, generation_config: Any = None, *args: Any, **kwargs: Any) -> Any:
        ids = _first(inputs, kwargs.get("input_ids"))
        if (
            ids is not None
            and ids.shape[-1] > _ONE_SHOT
            and not generation_config
            and _cache_among(kwargs) is None
            and kwargs.get("use_cache", self._model.generation_config.use_cache) is not False
        ):
            kwargs.setdefault("prefill_chunk_size", _ONE_SHOT // 4)
        with self.reserve(self._reserved or self._total_lengths(inputs, generation_config, kwargs)):
            return type(self._model).generate(self._model, inputs, generation_config, *args, **kwargs)

    def _total_lengths(self, inputs: Any, config: Any, kwargs: dict[str, Any]) -> list[int]:
        """Each row's prompt plus the most that it may generate, by the rules of `generate`."""

        def setting(name: str) -> Any:
            default = _first(getattr(config, name, None), getattr(self._model.generation_config, name, None))
            return kwargs.get(name, default)

        ids, mask, pad = (
            _first(inputs, kwargs.get("input_ids")),
            kwargs.get("attention_mask"),
            setting("pad_token_id"),
        )
        if (
            mask is None
            and ids is not None
            and pad is not None
            and pad not in np.ravel(setting("eos_token_id"))
        ):
            mask = ids != pad
        prompt = _first(ids, kwargs.get("inputs_embeds"))
        prompts = (
            mask.long().sum(1).tolist() if mask is not None else [1 if prompt is None else prompt.shape[1]]
        )
        if (new := setting("max_new_tokens")) is not None:
            return [length + new for length in prompts]
        if (total := setting("max_length")) is not None:
            return [total]
        return [
            max(length, min(length + _DEFAULT_NEW_TOKENS, self._position.target.limit)) for length in prompts
        ]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        kwargs |= dict(zip(self._arguments, args, strict=False))
        cache = _cache_among(kwargs)
        past = int(cache.get_seq_length()) if cache is not None else 0
        rows, width = _first(kwargs.get("input_ids"), kwargs.get("inputs_embeds")).shape[:2]
        mask = kwargs.get("attention_mask")
        if mask is not None and getattr(mask, "ndim", None) != 2:  # a static cache's is already expanded
            mask = None
        if kwargs.get("position_ids") is None and mask is not None:
            # A row counts from its own first token, as it would alone.
            kwargs["position_ids"] = (mask.long().cumsum(1) - 1).clamp(min=0)[:, -width:]
        positions = kwargs.get("position_ids")
        lengths = [past + width] if positions is None else _lengths(positions, mask)
        maps = self._maps(_per_row(lengths, rows), cache if past else None)
        body = self._model.base_model
        with self._rotary.bind(maps):
            output = type(body).forward(body, **kwargs)
        if (cache := _cache_among(output)) is not None:
            setattr(cache, _CACHE_MAPS, maps)
        return output

    def _maps(self, lengths: list[int], cache: Cache | None) -> list[RopeMap]:
        """Each row's map, now that the rows have reached `lengths`."""
        reserved = _per_row(self._reserved, len(lengths)) if self._reserved else lengths
        if any(length > limit for length, limit in zip(lengths, reserved, strict=True)):
            raise Refusal(f"A request grew to {max(lengths):,} tokens, past the length reserved for it.")
        maps = [map_for(self._position, length) for length in reserved]
        if cache is not None and _per_row(getattr(cache, _CACHE_MAPS, [None]), len(maps)) != maps:
            raise Refusal(
                "This cache was filled under another map than the request needs. Start again inside "
                "`with model.reserve(total_length):`, so that one regime serves the whole request."
            )
        return maps


def greedy(model: Any, ids: Tensor, most: int, **more: Any) -> Any:
    """`generate`'s sequences and logits for one prompt, whatever sampling the checkpoint prefers."""
    plain = {
        "do_sample": False,
        "num_beams": 1,
        "repetition_penalty": 1.0,
        "no_repeat_ngram_size": 0,
        "use_cache": True,
    }
    return model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=most,
        output_logits=True,
        return_dict_in_generate=True,
        **plain | more,
    )


def _lengths(positions: Tensor, mask: Tensor | None) -> list[int]:
    """positions [B or 1, T] and mask [B, past + T] → how far each row has come."""
    real = positions >= 0 if mask is None else mask[:, -positions.shape[1] :].bool()
    reached = (positions * real).cummax(1).values
    if (real & (positions < reached)).any():
        raise Refusal("position_ids restart within a row. Give each packed document a row of its own.")
    return (reached[:, -1] + 1).long().tolist()


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _cache_among(values: Any) -> Cache | None:
    """By type, because transformers' name for the argument differs between its versions."""
    values = values if isinstance(values, tuple) else values.values()
    return next((value for value in values if isinstance(value, Cache)), None)


def _per_row(values: Sequence[Any], rows: int) -> list[Any]:
    """Repeat each value for its rows: all of them, or the beams that one prompt became."""
    if rows % len(values):
        raise Refusal(f"{len(values)} requests do not match a batch of {rows} rows.")
    return [value for value in values for _ in range(rows // len(values))]
