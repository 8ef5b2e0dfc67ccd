from collections import Counter

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from ropewalk import Refusal
from ropewalk.contracts.settings import Splits
from ropewalk.corpus.building import build_store
from ropewalk.corpus.duplicates import group_duplicates, sketch
from ropewalk.corpus.reading import Text
from ropewalk.corpus.splitting import assign_splits
from ropewalk.corpus.store import Store


def test_near_duplicates_share_a_group_and_other_documents_do_not():
    originals = [tiny.tokens(4000, seed) for seed in range(20)]
    edited = [np.concatenate([tiny.tokens(100, 99), each[:2000], each[2150:]]) for each in originals]
    assert group_duplicates([sketch(each) for each in originals + edited]) == [*range(20), *range(20)]


def test_a_document_and_most_of_it_are_near_duplicates():
    documents = [tiny.tokens(9000, seed) for seed in range(20)]
    assert all(group_duplicates([sketch(each), sketch(each[:6300])]) == [0, 0] for each in documents)
    assert len(set(group_duplicates([sketch(each[:10]) for each in documents]))) == 20


def test_copies_share_a_split_and_blank_documents_are_counted(tmp_path, codec):
    bodies = [codec.decode(np.random.default_rng(seed).integers(33, 90, 600)) for seed in range(8)]
    texts = [Text(str(n), body) for n, body in enumerate([*bodies, *(body + "!" for body in bodies), " \n"])]
    manifest = build_store(texts, codec, Splits(), 0, tmp_path)
    splits = [document.split for document in manifest.documents]
    assert splits[:8] == splits[8:]
    assert (set(splits), manifest.empty) == ({"train", "search", "dev", "test"}, 1)


@given(st.lists(st.integers(1, 2**22), min_size=4, max_size=80), st.integers(1, 2**21), st.integers(0, 9))
def test_four_long_documents_are_enough_at_any_target(lengths, target, seed):
    numbers = range(len(lengths))
    splits = assign_splits(numbers, lengths, list(map(str, numbers)), Splits(), seed)
    long = [split for split, length in zip(splits, lengths, strict=True) if length >= target]
    assert len(set(long)) == min(4, len(long))


def test_splits_follow_their_shares_and_the_seed():
    splits = [
        assign_splits(range(200), [900] * 200, list(map(str, range(200))), Splits(), seed) for seed in (0, 1)
    ]
    assert Counter(splits[0]) == {"train": 130, "search": 20, "dev": 20, "test": 30}
    assert splits[0] != splits[1]


def test_sequences_come_from_their_own_split_and_begin_with_bos(store, text):
    for split in ("train", "search", "dev", "test"):
        sources = [(text / each.name).read_text() for each in store.manifest.documents if each.split == split]
        drawn = [each.tokens for each in store.excerpts(split, 500, 99, 0)]
        assert len(drawn) == sum(len(source) // 499 for source in sources)
        for tokens in [*drawn, store.sample(split, 500, np.random.default_rng(0))]:
            assert (len(tokens), tokens[0]) == (500, tiny.BOS)
            assert any(store.codec.decode(tokens[1:]) in source for source in sources)


def test_too_short_a_corpus_is_refused_with_what_it_has(store):
    with pytest.raises(Refusal, match=r"no document of 9,000 tokens.*has 0 among its 10.*longest has 3,550"):
        store.excerpts("test", 9000, 1, 0)


def test_many_copies_and_many_strangers_are_grouped_as_all_pairs_would_be():
    documents = [np.r_[tiny.tokens(300, number % 7), tiny.tokens(10, 100 + number)] for number in range(700)]
    assert group_duplicates([sketch(each) for each in documents]) == [number % 7 for number in range(700)]


def test_joining_keeps_every_token_and_each_document_s_split(tmp_path, codec):
    bodies = [codec.decode(np.random.default_rng(seed).integers(33, 90, 100 + seed)) for seed in range(80)]
    texts = [Text(str(n), body) for n, body in enumerate([*bodies, bodies[0] + "!", tiny.prose(900, 0)])]
    apart = build_store(texts, codec, Splits(), 0, tmp_path)
    splits = {each.digest: each.split for each in apart.documents}
    joined = build_store(texts, codec, Splits(), 0, tmp_path, join=500)
    store = Store(tmp_path, codec)
    assert (apart.joined_to, joined.joined_to) == (None, 500)
    assert {part: each.split for each in joined.documents for part in each.originals} == splits
    assert min(each.tokens for each in joined.documents) >= 500
    pieces = [
        piece for each in joined.documents for piece in codec.decode(store.tokens_of(each)).split("\n\n")
    ]
    assert sorted(pieces) == sorted(each.content for each in texts)
    assert any(
        {apart.documents[0].digest, apart.documents[80].digest} <= set(each.parts)
        for each in joined.documents
    )
