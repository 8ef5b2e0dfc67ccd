"""The model's work in an evaluation, in pieces that are spread over devices and kept as they finish."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.document import Strict
from ropewalk.contracts.journal import Event, Journal, Report
from ropewalk.contracts.position import Geometry, RopeMap
from ropewalk.contracts.results import Backend, Measured
from ropewalk.contracts.settings import Precision
from ropewalk.corpus.codec import Tokens
from ropewalk.corpus.prompts import Prompt
from ropewalk.engine.branches import answer_all
from ropewalk.engine.model import Engine
from ropewalk.engine.windows import windowed_losses


def tokens_digest(sequences: Iterable[Tokens]) -> str:
    digest = hashlib.sha256()
    for tokens in sequences:
        digest.update(np.append(tokens, -1).astype("<i8").tobytes())
    return digest.hexdigest()


class Reading(NamedTuple):
    """Attention is causal, so one pass over a text gives its loss at every shorter length."""

    tokens: Tokens
    map: RopeMap
    window: int
    bos: Tokens
    ends: Sequence[int]

    @property
    def key(self) -> str:
        return digest_of([tokens_digest([self.tokens]), self.map, self.window, self.ends])

    def run(self, engine: Engine) -> list[float]:
        """The summed loss up to each of `ends`."""
        totals = windowed_losses(engine, self.tokens, self.map, self.window, self.bos).cumsum()
        return [float(totals[end - 2]) for end in self.ends]


class Asking(NamedTuple):
    trunk: Tokens
    prompts: Sequence[Prompt]
    map: RopeMap

    @property
    def key(self) -> str:
        return digest_of([tokens_digest(each.tokens for each in self.prompts), self.map])

    def run(self, engine: Engine) -> list[float]:
        """The three figures of each prompt's answer, one prompt after another."""
        return [
            float(value) for pair in answer_all(engine, self.trunk, self.prompts, self.map) for value in pair
        ]


Piece = Reading | Asking


@dataclass(frozen=True)
class Examinee:
    """A folder, loaded as it will be released."""

    folder: Path
    geometry: Geometry
    precision: Precision

    def worker(self, device: torch.device) -> Callable[[Piece | None], list[float] | Backend]:
        engine = Engine(self.folder, self.geometry, self.precision, device=device, widen=False)
        return lambda piece: engine.backend if piece is None else piece.run(engine)


class Finished(Strict):
    key: str
    values: tuple[Measured, ...]


class Runner:
    def __init__(
        self, run: Callable[[Sequence[Any]], list[Any]], devices: int, trace: Path | None, report: Report
    ) -> None:
        self._run, self._devices, self._report = run, devices, report
        self._journal = Journal(trace, Finished) if trace else None
        self._known = {line.key: line.values for line in self._journal.read()} if self._journal else {}

    @property
    def backend(self) -> Backend:
        return self._run([None])[0]  # type: ignore[no-any-return]

    def results(self, pieces: Iterable[Piece], expected: int) -> list[Sequence[float]]:
        """Pieces are taken a few at a time, and those that an earlier attempt finished are not run again."""
        keys: list[str] = []
        pieces = iter(pieces)
        while batch := [(piece.key, piece) for piece in islice(pieces, self._devices)]:
            keys += [key for key, _ in batch]
            if new := {key: piece for key, piece in batch if key not in self._known}:
                for key, values in zip(new, self._run(list(new.values())), strict=True):
                    self._known[key] = values
                    if self._journal:
                        self._journal.append(Finished(key=key, values=values))
                self._report(Event.now(len(keys), len(keys) / expected))
        return [self._known[key] for key in keys]
