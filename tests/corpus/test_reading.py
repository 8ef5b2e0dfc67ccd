import json

import pyarrow
import pyarrow.parquet
import pytest
import tiny

from ropewalk import Refusal
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.finding import count_hidden, find_files
from ropewalk.corpus.reading import Text, read_texts
from ropewalk.corpus.tokenising import opening


def texts(path, **options):
    return [each.content for each in read_texts(find_files([str(path)]), **options)]


@pytest.mark.parametrize(
    "content",
    [
        b"caf\xc3\xa9\nau lait\n",
        *("\ufeffcafé\r\nau lait\r\n".encode(name) for name in ("utf-8", "utf-16-le", "utf-16-be")),
    ],
)
def test_a_windows_file_reads_as_the_clean_one(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    assert texts(tmp_path) == ["café\nau lait\n"]


@pytest.mark.parametrize("encoding", ["utf-32", "utf-16-le", "cp1252"])
def test_an_encoding_that_would_have_to_be_guessed_is_refused_by_name(tmp_path, encoding):
    (tmp_path / "old.txt").write_bytes("naïve text".encode(encoding))
    with pytest.raises(Refusal, match=r"old\.txt is not UTF-8"):
        texts(tmp_path)


def test_jsonl_gives_one_document_per_record(tmp_path):
    records = [json.dumps({"body": text}, ensure_ascii=False) for text in ("one\u2028line", "two")]
    (tmp_path / "a.JSONL").write_text("\r\n\r\n".join(records))
    assert texts(tmp_path, field="body") == ["one\u2028line", "two"]
    with pytest.raises(Refusal, match="line 1, has no text under the key 'text'"):
        texts(tmp_path)


def test_folders_and_globs_skip_hidden_files_and_take_names_literally(tmp_path):
    root = tmp_path / "a [1] {b}"
    for name in ("x.txt", "sub/y.txt", "sub/z.md", ".DS_Store", ".git/HEAD"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    assert texts(root) == ["sub/y.txt", "sub/z.md", "x.txt"]
    assert texts(root / "**" / "*.txt") == ["sub/y.txt", "x.txt"]
    assert len(find_files([str(root), str(root / "x.txt")])) == 3
    assert count_hidden([str(root)]) == count_hidden([str(root / "*")]) == 2
    (root / "gone.txt").symlink_to("nowhere")
    with pytest.raises(Refusal, match=r"Cannot read .*gone\.txt"):
        texts(root)
    with pytest.raises(Refusal, match="matches no file"):
        texts(root / "missing")


def test_the_standard_library_is_long_source_without_tests():
    files = find_files(["python-stdlib"])
    assert "argparse.py" in {file.name for file in files}
    assert not [file for file in files if {"test", "site-packages"} & set(file.parts[-3:])]


def test_the_bos_policy_is_the_tokenizer_s_and_text_stays_text(codec, tmp_path):
    tiny.save_tokenizer(tmp_path, bos=False)
    assert (codec.bos.tolist(), Codec(tmp_path).bos.tolist()) == ([tiny.BOS], [])
    assert tiny.BOS not in codec.encode("a <s> b")
    assert opening(Text("", "abc"), codec, 9).tolist() == [tiny.BOS, *codec.encode("abc")]
    assert opening(Text("", [tiny.BOS, 5, 6, 7]), codec, 3).tolist() == [tiny.BOS, 5, 6]


@pytest.mark.parametrize(
    ("name", "codec_name"), [("a.jsonl.GZ", "gzip"), ("a.json.gz", "gzip"), ("a.jsonl.zst", "zstd")]
)
def test_compressed_shards_are_read_through_every_frame_and_a_cut_one_is_refused(tmp_path, name, codec_name):
    bodies = [tiny.prose(3000, seed) for seed in range(2)]
    lines = (f"\ufeff{json.dumps({'text': body})}\r\n\r\n".encode() for body in bodies)
    packed = b"".join(pyarrow.compress(line, codec_name, asbytes=True) for line in lines)
    (tmp_path / name).write_bytes(packed)
    assert texts(tmp_path) == bodies
    for damaged in (packed[:-40], b"plain text"):
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(Refusal, match=f"Cannot read .*{name}"):
            texts(tmp_path)


def test_parquet_gives_text_ids_or_messages_by_column(tmp_path):
    chat = [{"role": "user", "content": "hi"}]
    table = pyarrow.table({"body": ["one", None], "ids": [[1, 2], [3]], "chat": [chat, chat], "n": [1, 2]})
    pyarrow.parquet.write_table(table, path := tmp_path / "a [1].PARQUET")
    assert [texts(path, field=field) for field in ("body", "ids", "chat")] == [
        ["one", ""],
        [[1, 2], [3]],
        [chat] * 2,
    ]
    with pytest.raises(Refusal, match=r"row 1, has no text .* its keys: body, ids, chat, n"):
        texts(path)
    with pytest.raises(Refusal, match="neither text, token ids, nor messages"):
        texts(path, field="n")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(Refusal, match="as Parquet"):
        texts(path)


@pytest.mark.parametrize("name", ["a.txt.gz", "a.jsonl.gz"])
def test_a_document_past_the_limit_is_refused_however_small_its_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr("ropewalk.corpus.reading.MAX_CHARACTERS", 1000)
    (tmp_path / name).write_bytes(pyarrow.compress(b"a" * 10**6, "gzip"))
    with pytest.raises(Refusal, match="limit of 1,000 characters"):
        texts(tmp_path)


def test_a_stray_binary_file_is_named(tmp_path):
    (tmp_path / "logo.PNG").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    with pytest.raises(Refusal, match=r"logo\.PNG is not UTF-8 text: it is binary"):
        texts(tmp_path)
