"""Makes a model pick a regime per request, through its ordinary `forward` and `generate`.

A request is one row of a batch. It binds its map before its first key is cached, and the cache keeps
that map to the end.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from transformers import Cache

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Position, RopeMap
from ropewalk.engine.model import Engine
from ropewalk.rope.regimes import map_for

_RESERVED: ContextVar[dict[int, Sequence[int]]] = ContextVar("ropewalk_reserved")
_CACHE_MAPS = "ropewalk_maps"
_DEFAULT_NEW_TOKENS = 20  # transformers' own, when no limit is set anywhere


class Router:
    def __init__(self, engine: Engine, position: Position) -> None:
        self._model = engine.model
        self._rotary = engine.rotary
        self._position = position

    def install(self) -> Any:
        body = self._model.base_model
        body.forward = self._routed_forward(body.forward)
        self._model.generate = self._routed_generate(self._model.generate)
        self._model.reserve = self.reserve
        return self._model

    @property
    def _reserved(self) -> Sequence[int] | None:
        return _RESERVED.get({}).get(id(self))

    @contextmanager
    def reserve(self, lengths: int | Sequence[int]) -> Iterator[None]:
        """Within this block, requests use the regime of this total length: one for all rows, or one each."""
        token = _RESERVED.set(
            _RESERVED.get({}) | {id(self): [lengths] if isinstance(lengths, int) else lengths}
        )
        try:
            yield
        finally:
            _RESERVED.reset(token)

    def _routed_generate(self, generate: Any) -> Any:
        @wraps(generate)
        def routed(inputs: Any = None, generation_config: Any = None, *args: Any, **kwargs: Any) -> Any:
            def setting(name: str) -> Any:
                configs = (generation_config, self._model.generation_config)
                values = [kwargs.get(name), *(getattr(config, name, None) for config in configs)]
                return next((value for value in values if value is not None), None)

            prompt = _first(inputs, kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
            width = 1 if prompt is None else prompt.shape[1]
            new = setting("max_new_tokens")
            if new is None:
                new = setting("max_length") - width if setting("max_length") else _DEFAULT_NEW_TOKENS
            mask = kwargs.get("attention_mask")
            prompts = [width] if mask is None else mask.sum(1).tolist()
            with self.reserve(self._reserved or [int(length) + new for length in prompts]):
                return generate(inputs, generation_config, *args, **kwargs)

        return routed

    def _routed_forward(self, forward: Any) -> Any:
        names = list(inspect.signature(forward).parameters)

        @wraps(forward)
        def routed(*args: Any, **kwargs: Any) -> Any:
            kwargs |= dict(zip(names, args, strict=False))
            cache = _cache_among(kwargs)
            past = cache.get_seq_length() if cache is not None else 0
            tokens = _first(kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
            mask = kwargs.get("attention_mask")
            if getattr(mask, "ndim", None) != 2:  # a static cache's is already expanded
                mask = None
            if kwargs.get("position_ids") is None and mask is not None:
                # A row counts from its own first token, as it would alone.
                kwargs["position_ids"] = (mask.long().cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            lengths = [int(past) + tokens.shape[1]]
            if (positions := kwargs.get("position_ids")) is not None:
                if mask is not None:
                    positions = positions * mask[:, -tokens.shape[1] :]
                lengths = (positions.amax(1) + 1).long().tolist()
            maps = self._maps(_per_row(lengths, len(tokens)), cache if past else None)
            with self._rotary.bind(maps):
                output = forward(**kwargs)
            if (cache := _cache_among(output)) is not None:
                setattr(cache, _CACHE_MAPS, maps)
            return output

        return routed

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
