"""From sources to documents: one for each text file, and one for each record of the others."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple, cast

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import not_text, read_text, reading_text
from ropewalk.contracts.sources import Source
from ropewalk.corpus.codec import Content
from ropewalk.corpus.finding import find_files
from ropewalk.corpus.hub import dataset_records

MAX_CHARACTERS = 2**28
"""Of one document."""
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}
_PARQUET_ROWS, _PARQUET_BUFFER = 16, 2**20


class Text(NamedTuple):
    name: str
    content: Content
    source: int = 0
    """Its source's place in a mixture."""


class Format(NamedTuple):
    kind: str
    compression: str | None

    @classmethod
    def of(cls, file: Path) -> "Format":
        compression = _COMPRESSIONS.get(file.suffix.lower())
        suffix = (Path(file.stem) if compression else file).suffix.lower()
        lines = suffix in (".jsonl", ".ndjson") or (compression and suffix == ".json")  # as C4's shards are
        return cls(
            "jsonl" if lines else "parquet" if file.suffix.lower() == ".parquet" else "text", compression
        )


def read_sources(sources: Sequence[Source]) -> Iterator[Text]:
    for place, source in enumerate(sources):
        yield from (text._replace(source=place) for text in read_source(source))


def read_source(source: Source) -> Iterator[Text]:
    if not source.dataset:
        yield from read_texts(find_files(source.paths, ordered=False), source.field)
        return
    for number, record in enumerate(dataset_records(source), 1):
        where = f"{source.dataset}, record {number},"
        yield Text(f"{source.dataset}:{number}", _content(record, source.field, where))


def read_texts(files: Iterable[Path], field: str = "text") -> Iterator[Text]:
    for file in files:
        if (kind := Format.of(file).kind) == "text":
            yield Text(file.name, read_text(file, limit=MAX_CHARACTERS, stream=_unpacked(file)))
            continue
        unit, records = ("line", json_lines(file)) if kind == "jsonl" else ("row", _rows(file, field))
        for number, record in records:
            yield Text(f"{file.name}:{number}", _content(record, field, f"{file}, {unit} {number},"))


def _unpacked(file: Path) -> BufferedReader | None:
    if not (compression := Format.of(file).compression):
        return None
    import pyarrow

    return BufferedReader(pyarrow.input_stream(file.open("rb"), compression))


def json_lines(file: Path, **options: Any) -> Iterator[tuple[int, Any]]:
    """Each record, with its line's number. `options` go to the JSON parser."""
    with reading_text(file, _unpacked(file)) as text:
        for number, line in enumerate(iter(partial(text.readline, MAX_CHARACTERS + 1), ""), 1):
            if "\0" in line:
                raise not_text(file)
            if len(line) > MAX_CHARACTERS:
                raise Refusal(f"{file}, line {number}, is past the limit of {MAX_CHARACTERS:,} characters.")
            if not line.isspace():
                try:
                    # Files get joined, marks and all.
                    yield number, json.loads(line.removeprefix("\ufeff"), **options)
                except (ValueError, RecursionError) as error:
                    raise Refusal(f"{file}, line {number}, is not a valid JSON record: {error}") from None


def _rows(file: Path, field: str) -> Iterator[tuple[int, Any]]:
    import pyarrow.parquet

    try:
        with file.open("rb") as raw:
            table = pyarrow.parquet.ParquetFile(raw, buffer_size=_PARQUET_BUFFER, pre_buffer=False)
            columns = [field] if field in table.schema_arrow.names else None  # so a refusal lists them all
            batches = table.iter_batches(_PARQUET_ROWS, columns=columns)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise Refusal(f"Cannot read {file} as Parquet: {error}") from None


def _content(record: Any, field: str, where: str) -> Content:
    if not isinstance(record, dict) or field not in record:
        keys = ", ".join(list(record)[:12]) if isinstance(record, dict) else ""
        raise Refusal(
            f"{where} has no text under the key '{field}'. Set field to one of its keys: {keys or 'none'}."
        )
    if (value := record[field]) is None:
        return ""  # counted as empty
    if isinstance(value, list) and set(map(type, value)) <= {int}:
        return value
    is_chat = isinstance(value, list) and all(isinstance(each, dict) for each in value)
    texts = [each.get(key) for each in value for key in ("role", "content")] if is_chat else [value]
    if not all(isinstance(text, str) for text in texts):
        raise Refusal(
            f"{where} holds under '{field}' neither text, token ids, nor messages of role and content."
        )
    try:
        "".join(texts).encode()
    except UnicodeError:
        raise Refusal(f"{where} holds half of a surrogate pair, which is valid JSON but not text.") from None
    return cast(Content, value)
