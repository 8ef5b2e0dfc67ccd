"""A release as `ropewalk.load` serves it: how fast it is, and whether every way to ask gives one result."""

import copy
import inspect
import resource
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import pad

from ropewalk.contracts.evidence import Agreement, Runtime
from ropewalk.contracts.position import Position
from ropewalk.corpus.codec import Tokens
from ropewalk.engine.model import Engine
from ropewalk.engine.requests import Router, greedy
from ropewalk.engine.stock import COMPARED, agreement
from ropewalk.rope.regimes import map_for

_DECODED = 8
"""Tokens whose decoding is timed."""
_CHUNK = 2048
_UNCACHED = 16385
"""The longest padded batch, for which transformers builds a tokens × tokens mask."""
_GIB = 2**30


class Served:
    def __init__(self, engine: Engine, position: Position, text: Tokens) -> None:
        """`text` is at least as long as any length that is asked about."""
        self._engine, self._position, self._text = engine, position, text
        self._model = Router(engine, position).install()
        self._ids = torch.tensor(text[None], device=engine.device)
        takes = inspect.signature(type(self._model).forward).parameters
        self._cache_name = "cache" if "cache" in takes else "past_key_values"  # it differs between versions

    def _feed(self, ids: Tensor, cache: Any = None, keep: int = COMPARED) -> Tensor:
        options = {self._cache_name: cache, "use_cache": cache is not None}
        return self._model(ids, logits_to_keep=keep, **options).logits[0]  # type: ignore[no-any-return]

    def _cache(self) -> Any:
        return transformers.DynamicCache(config=self._model.config)

    def _scored(self, tokens: Tokens, total: int) -> Tensor:
        """The last logits as the evaluation computes them, under the map of a request of `total` tokens."""
        return self._engine.logits(tokens, map_for(self._position, total), COMPARED)

    @torch.no_grad()
    def runtime(self, length: int) -> Runtime:
        """One request that ends at `length`.

        On a CPU the peak never falls, so lengths must come in rising order.
        """
        device, prompt = self._engine.device, length - _DECODED
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        self._feed(self._ids[:, :_DECODED])  # so that no first call's set-up is timed
        cache, times = self._cache(), []
        with self._model.reserve(length):
            for ids in self._ids[:, :length].split([prompt, *[1] * _DECODED], 1):
                began = time.perf_counter()
                self._feed(ids, cache, 1).argmax().item()
                times.append(time.perf_counter() - began)
        host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return Runtime(
            length=length,
            first_token_seconds=times[0],
            prefill_rate=prompt / times[0],
            token_seconds=statistics.median(times[1:]),
            peak_gib=(torch.cuda.max_memory_allocated(device) if device.type == "cuda" else host) / _GIB,
            kv_gib=sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers) / _GIB,
        )

    @torch.no_grad()
    def agreements(self, longest: int) -> Iterator[Agreement]:
        limits = sorted(
            {self._position.geometry.window, *(regime.limit for regime in self._position.regimes)}
        )
        target = limits[-1]
        for length in sorted({min(limit + step, target) for limit in limits for step in (-1, 0, 1)}):
            with self._shortened(length, min(longest, _UNCACHED)) as size:
                found = self._feed(self._ids[:, :size])
            yield agreement("boundary", length, found, self._scored(self._text[:size], length))
        past = sorted({*(limit + 1 for limit in limits if limit < longest), longest})
        for length in past:
            yield from self._with_a_cache(length)
        yield from self._in_a_batch(min(limits[0] + 1, target), min(longest, _UNCACHED))

    @contextmanager
    def _shortened(self, length: int, most: int, *others: int) -> Iterator[int]:
        """How many tokens to send. A request that is too long to run is reserved whole, and only begun."""
        with self._model.reserve([*others, length]) if length > most else nullcontext():
            yield length if length <= most else min(most, _CHUNK)

    def _with_a_cache(self, length: int) -> Iterator[Agreement]:
        """Just past a limit, the prompt alone would get another regime than the whole request."""
        ids, prompt = self._ids[:, :length], length - COMPARED
        output = greedy(self._model, ids[:, :prompt], COMPARED, min_new_tokens=COMPARED)
        yield agreement(
            "cached",
            length,
            torch.cat(output.logits),
            self._scored(output.sequences[0, :-1].cpu().numpy(), length),
        )
        del output

        fresh, cache = self._feed(ids), self._cache()
        with self._model.reserve(length):
            for chunk in ids[:, :prompt].split(min(_CHUNK, length // 3), 1):
                self._feed(chunk, cache, 1)
            yield agreement("chunked", length, self._feed(ids[:, prompt:], copy.deepcopy(cache)), fresh)
            other = torch.cat([ids[:, :prompt], ids[:, prompt:].flip(1)], 1)
            yield agreement("reused_prefix", length, self._feed(other[:, prompt:], cache), self._feed(other))

    def _in_a_batch(self, length: int, most: int) -> Iterator[Agreement]:
        """A row half as long as its batchmate, which is past a regime's limit."""
        with self._shortened(length, most) as size:
            rows = [self._ids[0, : size // 2], self._ids[0, :size]]
            long = self._feed(rows[1][None])
        short, gap, solo = size // 2, size - size // 2, self._feed(rows[0][None])
        for name, padding, end in (("left_padding", (gap, 0), size), ("right_padding", (0, gap), short)):
            ids, mask = (
                torch.stack([pad(first, padding), second])
                for first, second in (rows, map(torch.ones_like, rows))
            )
            kept = torch.tensor(
                [*range(end - COMPARED, end), *range(size - COMPARED, size)], device=ids.device
            )
            with self._shortened(length, most, short):
                logits = self._model(ids, attention_mask=mask, use_cache=False, logits_to_keep=kept).logits
            yield agreement(name, length, logits[0, :COMPARED], solo)
        yield agreement("batched", length, logits[1, COMPARED:], long)
