"""Checking an OpenAI-compatible server against the release that it should be running."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import httpx
import numpy as np
import torch

from ropewalk.api.load import continuation, serve
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.journal import Event, Report
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.rollout import EndpointEvidence, Rollout, ServedLength
from ropewalk.contracts.site import without_password
from ropewalk.corpus.codec import Codec, Tokens, load_tokenizer
from ropewalk.corpus.finding import find_files
from ropewalk.corpus.prompts import pose
from ropewalk.corpus.puzzles import make_puzzle
from ropewalk.corpus.reading import read_texts
from ropewalk.corpus.tokenising import opening
from ropewalk.engine.requests import greedy
from ropewalk.release.bundle import Bundle
from ropewalk.rope.regimes import regime_for

_NEW_TOKENS = 24
"""The key, and then enough free text for another geometry to show."""
_TIE = 0.2
"""A token whose logit is this close to the best one's may win on another kernel or in another precision."""
_SECONDS = 3600


class Reply(NamedTuple):
    text: str | None
    """None if the request failed."""
    prompt_tokens: int
    seconds: float


class Server:
    def __init__(self, url: str, model: str | None) -> None:
        try:
            self.url = without_password(url).partition("?")[0].rstrip("/").removesuffix("/v1")
            key = os.environ.get("ROPEWALK_API_KEY", "").strip()
            if not (key.isascii() and key.isprintable()):  # the client's own error would print it
                raise Refusal("ROPEWALK_API_KEY holds a character that no header can.")
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            self._client = httpx.Client(
                base_url=f"{self.url}/v1", headers=headers, timeout=httpx.Timeout(_SECONDS, connect=10)
            )
            names = [
                each["id"]
                for each in self._client.get("models", timeout=30).raise_for_status().json()["data"]
            ]
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
            raise Refusal(
                f"The endpoint does not list its models as an OpenAI-compatible server does: {error}"
            ) from None
        if not model and len(names) != 1:
            raise Refusal(
                f"The server lists {len(names)} models. Name one with --model: {', '.join(names[:9])}"
            )
        self._model, self.last_error = model or names[0], ""
        # vLLM and SGLang would take a penalty from the checkpoint's generation config. Others reject the key.
        self._unpenalised = {"repetition_penalty": 1.0}

    def complete(self, prompt: str) -> Reply:
        began, body = (
            time.perf_counter(),
            {"model": self._model, "prompt": prompt, "max_tokens": _NEW_TOKENS, "temperature": 0},
        )
        try:
            response = self._client.post("completions", json=body | self._unpenalised)
            if (
                response.status_code in (400, 422)
                and "repetition_penalty" in response.text
                and self._unpenalised
            ):
                self._unpenalised = {}
                return self.complete(prompt)
            if response.is_success:
                found = response.json()
                return Reply(
                    str(found["choices"][0]["text"]),
                    int(found["usage"]["prompt_tokens"]),
                    time.perf_counter() - began,
                )
            self.last_error = f"status {response.status_code}"
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            self.last_error = type(error).__name__
        return Reply(None, 0, 0)

    def held(self, prompts: Sequence[str], most: int, seconds: float) -> int:
        """The most requests, doubling up to `most`, that were all answered in time when sent at once."""
        held = 0
        for level in sorted({min(1 << power, most) for power in range(most.bit_length() + 1)}):
            with ThreadPoolExecutor(level) as pool:
                replies = pool.map(self.complete, (prompts[number % len(prompts)] for number in range(level)))
                if not all(each.text is not None and each.seconds <= seconds for each in replies):
                    break
            held = level
        return held


class Reference:
    """The release under the one map that an export for `longest` tokens has."""

    def __init__(self, bundle: Bundle, longest: int) -> None:
        self._engine, self._model = serve(bundle)
        self._regime, self.tokenizer = (
            regime_for(bundle.manifest.position_contract, longest),
            load_tokenizer(bundle.folder),
        )

    def retrieves(self, ids: list[int], answer: Tokens) -> bool:
        positions = np.arange(len(answer)) + len(ids)
        return self._engine.answers(np.concatenate([ids, answer]), self._regime.map, [positions])[0].correct

    def agrees(self, ids: list[int], text: str) -> bool:
        """Whether `text` is the release's greedy completion, or leaves it first at a near tie."""
        with self._model.reserve(self._regime.limit):
            output = greedy(self._model, torch.tensor([ids], device=self._model.device), _NEW_TOKENS)
        ours = output.sequences[0, len(ids) :].tolist()
        spelled = partial(continuation, self.tokenizer, ids)
        if spelled(ours)[:1] == " " != text[:1]:  # some servers drop the first token's space
            text = f" {text}"
        if spelled(ours) == text:
            return True
        step = max(step for step in range(len(ours)) if text.startswith(spelled(ours[:step])))
        logits, common = output.logits[step][0], spelled(ours[:step])
        tied = set((logits >= logits.max() - _TIE).nonzero()[:, 0].tolist()) - {ours[step]}
        others = (spelled([*ours[:step], token]) for token in tied)
        return any(text == other if other == common else text.startswith(other) for other in others)


def check_endpoint(
    bundle: Bundle,
    server: Server,
    corpus: Sequence[str],
    *,
    longest: int | None,
    items: int,
    concurrency: int,
    entries: int,
    report: Report,
) -> EndpointEvidence:
    contract, settings = bundle.manifest.length_contract, bundle.rollout
    longest = longest or contract.configured_max_position_embeddings
    lengths = sorted(
        {
            longest,
            *(each for each in (*contract.evaluated_prompt_lengths, *settings.p95_seconds) if each < longest),
        }
    )
    reference, codec, rng = Reference(bundle, longest), Codec(bundle.folder), np.random.default_rng()
    filler = _filler(corpus, codec, 2 * longest)
    rows: list[ServedLength] = []
    failures: list[str] = []
    for length in lengths:
        prompts, outcomes, cached = [], [], length <= (contract.served_length or 32 * 1024)
        for depth in np.linspace(0, 1, items):
            prompt, ids, answer = _item(filler, length, depth, codec, reference.tokenizer, rng)
            prompts.append(prompt)
            reply = server.complete(prompt)
            text = reply.text or ""
            agrees = reply.text is not None and cached and reference.agrees(ids, text)
            retrieved = text.strip().startswith(codec.decode(answer).strip())
            outcomes.append(
                (
                    reply.text is None,
                    0 < reply.prompt_tokens < len(ids),
                    retrieved,
                    reference.retrieves(ids, answer),
                    agrees,
                    reply.seconds,
                )
            )
            report(Event.now(done := len(rows) * items + len(prompts), done / (items * len(lengths))))
        errors, truncated, retrieved, expected, agreed, seconds = np.array(outcomes).T
        row = ServedLength(
            length=length,
            requests=items,
            errors=errors.sum(),
            truncated=truncated.sum(),
            retrieved=retrieved.sum(),
            release_retrieved=expected.sum(),
            agreement=agreed.mean() if cached else None,
            p95_seconds=None if errors.all() else np.quantile(seconds[errors == 0], 0.95),
            concurrency=server.held(
                prompts, max(concurrency, settings.concurrency), settings.p95_seconds.get(length, _SECONDS)
            ),
        )
        rows.append(row)
        failures += (
            f"at {format_length(length)}, {fault}" for fault in _faults(row, settings, server.last_error)
        )
    return EndpointEvidence(
        release=bundle.digest,
        endpoint=server.url,
        time=datetime.now(UTC),
        entries=entries,
        max_length=longest,
        lengths=rows,
        failures=failures,
    )


def _filler(corpus: Sequence[str], codec: Codec, most: int) -> Tokens:
    parts: list[Tokens] = []
    for text in read_texts(find_files(corpus)):
        parts.append(opening(text, codec, most)[len(codec.bos) :])
        if sum(map(len, parts)) >= most:
            break
    if not sum(map(len, parts)):
        raise Refusal(f"{', '.join(corpus)} holds no text.")
    return np.concatenate(parts)


def _item(
    filler: Tokens, length: int, depth: float, codec: Codec, tokenizer: Any, rng: np.random.Generator
) -> tuple[str, list[int], Tokens]:
    """A passkey prompt as text, as the tokens that a server makes of that text, and its answer's tokens.

    Items are new each time, so that no server can answer from a cache of whole replies.
    """
    haystack = np.concatenate([codec.bos, np.resize(np.roll(filler, -rng.integers(len(filler))), length)])
    puzzle, size = make_puzzle("passkey", "none", "dev", rng), length - _NEW_TOKENS
    while True:  # text can come back as a few more tokens than it was made from
        tokens, answer, _ = pose(puzzle, haystack[:size], depth, None, codec, rng)[0]
        prompt = codec.decode(tokens[len(codec.bos) : -answer])
        ids = tokenizer(prompt, verbose=False)["input_ids"]
        if (over := len(ids) + _NEW_TOKENS - length) <= 0:
            return prompt, ids, tokens[-answer:]
        size -= over


def _faults(row: ServedLength, settings: Rollout, last_error: str) -> Iterator[str]:
    if row.errors:
        yield f"{row.errors} of {row.requests} requests failed ({last_error})"
        return
    if row.truncated:
        yield f"the server truncated {row.truncated} of {row.requests} prompts"
    if row.agreement is not None and row.agreement < settings.agreement:
        yield (
            f"{row.agreement:.0%} of completions are the release's, and {settings.agreement:.0%} must be: "
            "the server has other weights or another geometry, or cuts prompts"
        )
    if row.release_retrieved - row.retrieved > (1 - settings.agreement) * row.requests:
        yield f"the server found {row.retrieved} keys where the release finds {row.release_retrieved}"
    if row.p95_seconds and row.p95_seconds > (allowed := settings.p95_seconds.get(row.length, _SECONDS)):
        yield f"p95 latency is {row.p95_seconds:.2f} s, and must be at most {allowed:g}"
    if row.concurrency < settings.concurrency:
        yield f"the server held {row.concurrency} requests at once, and must hold {settings.concurrency}"
