import argparse
from pathlib import Path
from unittest import mock

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from ropewalk import Refusal
from ropewalk.corpus import tokenising
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.reading import Text

SOURCE = Path(argparse.__file__).read_text()[:30_000]


@pytest.fixture(scope="module", params=["bytes", "sentencepiece"])
def trained(request, tmp_path_factory):
    """GPT-2's kind, and Llama 2's, which marks a text's start and merges across spaces."""
    tokenizer = Tokenizer(models.BPE(unk_token="?"))
    if request.param == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.train_from_iterator(
        SOURCE.splitlines(True), trainers.BpeTrainer(vocab_size=900, show_progress=False)
    )
    tokenizer.enable_truncation(50)  # some checkpoints are saved so
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(
        folder := tmp_path_factory.mktemp("t")
    )
    return Codec(folder), transformers.AutoTokenizer.from_pretrained(folder)


@given(
    st.lists(st.tuples(st.integers(0, 20_000), st.integers(1, 6000)), min_size=1, max_size=4), st.booleans()
)
def test_pieces_and_batches_change_no_token(trained, spans, spaceless):
    codec, stock = trained
    bodies = ["x" + SOURCE[start:][:size].replace(" ", "" if spaceless else " ") for start, size in spans]
    texts = [Text(str(number), body) for number, body in enumerate(bodies)]
    with mock.patch.multiple(tokenising, _PIECE=700, _BATCH=2500):
        found = list(tokenising.tokenised([*texts, Text("ids", [3, 4]), Text("blank", " \n")], codec))
    expected = stock(bodies, add_special_tokens=False)["input_ids"]
    assert [tokens.tolist() for _, tokens in found] == [*expected, [3, 4], []]
    assert [tokenising.opening(text, codec, 300).tolist() for text in texts] == [
        each[:300] for each in expected
    ]


def test_the_tokenizer_never_gets_a_long_document_whole(trained):
    codec, _ = trained
    with mock.patch.object(codec, "encode_all", wraps=codec.encode_all) as encode:
        list(tokenising.tokenised([Text("long", SOURCE * 10)], codec))
    assert max(len(text) for call in encode.call_args_list for text in call.args[0]) < 100_000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([5, 900], "not one of this tokenizer's"),
        ([-1], "not one of"),
        ([{"role": "user", "content": "a"}], "no chat template"),
    ],
)
def test_ids_and_messages_that_the_model_cannot_take_are_refused_by_name(codec, content, cause):
    with pytest.raises(Refusal, match=f"a.jsonl:7 .*{cause}"):
        list(tokenising.tokenised([Text("a.jsonl:7", content)], codec))
