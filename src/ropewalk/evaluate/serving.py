"""A release as `ropewalk.load` serves it: how fast it is, and whether every way to ask gives one result."""

import copy
import inspect
import resource
import statistics
import time
from collections.abc import Iterator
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
        for length in sorted(
            {min(limit + step, longest) for limit in limits for step in (-1, 0, 1) if limit <= longest}
            or {longest}
        ):
            yield agreement(
                "boundary",
                length,
                self._feed(self._ids[:, :length]),
                self._scored(self._text[:length], length),
            )
        past = sorted({*(limit + 1 for limit in limits if limit < longest), longest})
        for length in past:
            yield from self._with_a_cache(length)
        yield from self._in_a_batch(past[0])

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

    def _in_a_batch(self, length: int) -> Iterator[Agreement]:
        """A row half as long as its batchmate, and so often of another regime."""
        short, gap = length // 2, length - length // 2
        rows = [self._ids[0, :short], self._ids[0, :length]]
        solo = [self._feed(row[None]) for row in rows]
        for name, padding, end in (("left_padding", (gap, 0), length), ("right_padding", (0, gap), short)):
            ids, mask = (
                torch.stack([pad(first, padding), second])
                for first, second in (rows, map(torch.ones_like, rows))
            )
            kept = torch.tensor(
                [*range(end - COMPARED, end), *range(length - COMPARED, length)], device=ids.device
            )
            logits = self._model(ids, attention_mask=mask, use_cache=False, logits_to_keep=kept).logits
            yield agreement(name, length, logits[0, :COMPARED], solo[0])
        yield agreement("batched", length, logits[1, COMPARED:], solo[1])
