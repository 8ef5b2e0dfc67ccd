import hashlib
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ropewalk import Refusal
from ropewalk.contracts.digests import DigestCache, canonical, digest_of
from ropewalk.contracts.files import staged, write_bytes
from ropewalk.contracts.journal import Event, Journal
from ropewalk.contracts.lengths import MAX_LENGTH, format_length, parse_length
from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.results import MapFile

FACTORS = st.lists(st.none() | st.floats(0.01, 1e6), min_size=2, max_size=8)


@pytest.mark.parametrize(
    ("text", "length"),
    [("16384", 16384), ("16k", 16384), ("128K", 131072), ("131_072", 131072), ("2M", 2**21)],
)
def test_lengths_mean_what_people_mean(text, length):
    assert parse_length(text) == length


@pytest.mark.parametrize("value", ["", "k", "-4k", "1.5k", "4kb", "3M", 0, True, 4096.5, None, "9" * 5000])
def test_other_lengths_are_refused(value):
    with pytest.raises(ValueError, match="length"):
        parse_length(value)


@given(st.integers(2, MAX_LENGTH))
def test_a_formatted_length_reads_back(length):
    assert parse_length(format_length(length)) == length


@given(
    st.dictionaries(st.text(), st.integers() | st.text() | st.floats(allow_nan=False, allow_infinity=False))
)
def test_canonical_bytes_keep_the_value_and_ignore_key_order(value):
    assert json.loads(canonical(value)) == value
    assert digest_of(value) == digest_of(dict(reversed(value.items())))


def test_the_canonical_spelling_is_fixed():
    assert (
        canonical({"b": [1.0, None], "a": "é"})
        == b'{\n  "a": "\\u00e9",\n  "b": [\n    1.0,\n    null\n  ]\n}\n'
    )


@given(FACTORS, FACTORS, st.integers(0, 256))
def test_maps_share_a_digest_only_if_they_are_equal(first, second, start):
    one, two = RopeMap(factors=first), RopeMap(factors=second, start_tokens=start)
    assert (one.digest == two.digest) == (one == two)
    assert MapFile.model_validate_json(canonical(two)).map == two


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"factors": [1, 0]}', "factors.1"),
        ('{"factors": [1, NaN]}', "finite"),
        ('{"factors": [1, 2], "attention": 1.1}', "did you mean 'attention_factor'"),
        ('{"format": 2, "novel": true}', "format 2"),
        ('{"factors": [1,', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_map_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "map.json").write_text(content)
    with pytest.raises(Refusal, match=cause):
        MapFile.read(tmp_path / "map.json")


def test_the_digest_cache_sees_an_edit_that_keeps_size_and_mtime(tmp_path, monkeypatch):
    monkeypatch.setattr(DigestCache, "_SETTLED_NS", -(10**9))
    file = tmp_path / "file"
    file.write_bytes(b"old")
    before = file.stat()
    with DigestCache(tmp_path / "cache") as digest:
        digest(file)
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(b"new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert DigestCache(tmp_path / "cache")(file) == hashlib.sha256(b"new").hexdigest()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_bytes(tmp_path / "file", b"old")
    with pytest.raises(OSError, match="full"), staged(tmp_path / "file") as draft:
        draft.write_bytes(b"half")
        raise OSError("full")
    with pytest.raises(FileExistsError):
        write_bytes(tmp_path / "file", b"new", exclusive=True)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]


def test_a_journal_drops_a_line_that_a_kill_cut_short(tmp_path):
    path = tmp_path / "events"
    Journal(path, Event).append(Event.now(1, 0.1, loss=float("nan")))
    path.write_bytes(path.read_bytes() + b'{"time": 1')
    reader = Journal(path, Event)
    assert [event.step for event in reader.read()] == [1]
    Journal(path, Event).append(Event.now(2, 0.2))
    assert [event.step for event in reader.read()] == [2]
    path.unlink()
    Journal(path, Event).append(Event.now(3, 0.3))
    assert [event.step for event in reader.read()] == [3]
