"""A model and some text, for the commands that need no project."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.results import MapFile
from ropewalk.contracts.settings import Precision
from ropewalk.corpus.codec import Codec, Tokens
from ropewalk.corpus.finding import find_files
from ropewalk.corpus.reading import read_texts
from ropewalk.corpus.tokenising import opening
from ropewalk.engine.families import describe
from ropewalk.engine.model import Engine
from ropewalk.engine.source import fetch
from ropewalk.rope.formulas import FORMULAS, formula_map


class Subject:
    def __init__(self, model: str, precision: Precision = "float32", window: int | None = None) -> None:
        self.architecture = describe(fetch(model, weights=False), window, model)
        self.folder = fetch(model)
        self.geometry = self.architecture.geometry
        self.precision = precision
        self.codec = Codec(self.folder)

    def engine(self, *, widen: bool = True) -> Engine:
        return Engine(self.folder, self.geometry, self.precision, widen=widen)

    def openings(self, corpus: Sequence[str], length: int, field: str = "text") -> Iterator[Tokens]:
        """The first `length` tokens of each document that has as many."""
        documents = found = 0
        for text in read_texts(find_files(corpus), field):
            documents += 1
            if len(tokens := opening(text, self.codec, length)) == length:
                found += 1
                yield tokens
        if not found:
            raise Refusal(f"None of the {documents} documents in {', '.join(corpus)} has {length:,} tokens.")

    def shuffled(self, corpus: Sequence[str], length: int, seed: int, field: str = "text") -> list[Tokens]:
        """The distinct `openings`, in an order that depends on the seed and on no file's name."""
        by_draw = {
            digest_of([seed, tokens.tolist()]): tokens for tokens in self.openings(corpus, length, field)
        }
        return [by_draw[draw] for draw in sorted(by_draw)]

    def read_map(self, name: str, length: int) -> RopeMap:
        """A formula's name, or a map file."""
        if name in FORMULAS:
            return formula_map(name, self.geometry, length)
        if not Path(name).exists():
            raise Refusal(f"'{name}' is neither a map file nor one of: {', '.join(FORMULAS)}.")
        rope_map = MapFile.read(Path(name)).map
        self.geometry.check(rope_map)
        return rope_map
