import json

import pytest
import tiny

from ropewalk import Refusal
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.finding import find_files
from ropewalk.corpus.reading import read_texts


def texts(path, **options):
    return [each.text for each in read_texts(find_files([str(path)]), **options)]


@pytest.mark.parametrize("content", [b"caf\xc3\xa9\nau lait\n", b"\xef\xbb\xbfcaf\xc3\xa9\r\nau lait\r\n"])
def test_a_windows_file_reads_as_the_clean_one(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    assert texts(tmp_path) == ["café\nau lait\n"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused_by_name(tmp_path, encoding):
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
    assert codec.opening("abc", 4).tolist() == [tiny.BOS, *codec.encode("abc")]
    assert codec.opening("abc", 5) is None
