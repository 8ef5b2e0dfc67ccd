from dataclasses import replace

import numpy as np
import pytest
import tiny

from ropewalk import Refusal
from ropewalk.contracts.settings import Splits
from ropewalk.corpus.building import build_store
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.reading import Text
from ropewalk.corpus.store import Store


def test_long_text_trains_under_the_rung_s_map_and_short_under_the_base_s(llama, store):
    mixture = tiny.mixture_of(llama, store, steps=4, short_share=0.25, batch_size=2)
    samples = [sample for step in range(4) for sample in mixture.batch(step)]
    seen = [([len(item.tokens) for item, _ in examples], used) for examples, used, _ in samples]
    assert seen.count(([512], mixture.rope_map)) == 6
    assert seen.count(([256, 256], mixture.geometry.identity)) == 2
    (shorter,) = tiny.mixture_of(llama, store, short_share=0.5, short_length=160).batch(1)
    assert [ids.tolist() for _, ids in shorter.examples] == [list(range(160))] * 3
    tokens, distances, _ = mixture.census()
    assert tokens == {512: 6 * 512, 256: 4 * 256}
    assert sum(distances.values()) == 10 and max(distances) <= 512


@pytest.mark.parametrize(("positions", "most_gaps"), [("skipped", 1), ("random", 511)])
def test_short_sequences_can_cover_the_whole_window(llama, store, positions, most_gaps):
    mixture = tiny.mixture_of(llama, store, steps=60, positions=positions, short_share=0)
    ids = np.array([mixture.batch(step)[0].examples[0].position_ids for step in range(60)])
    assert ids.min() == 0 and 1000 < ids.max() < 1024 and (np.diff(ids) > 0).all()
    assert 1 <= (np.diff(ids) > 1).sum(1).max() <= most_gaps
    assert mixture.census()[0] == {512: 60 * 512} and max(mixture.census()[1]) == 1024


def test_packing_fills_sequences_with_documents_that_are_shorter(llama, store):
    mixture = tiny.mixture_of(llama, store, packing=True, short_share=0)
    longer = type(mixture)(
        **vars(mixture) | {"rung": mixture.rung.model_copy(update={"length": 8192, "sequence_length": None})}
    )
    sizes = {each.tokens + 1 for each in store.manifest.documents if each.split == "train"}
    for step in range(6):
        (sample,) = longer.batch(step)
        lengths = [len(item.tokens) for item, _ in sample.examples]
        assert sum(lengths) in (8191, 8192) and set(lengths[:-1]) <= sizes and len(lengths) > 2
        assert all(item.tokens[0] == tiny.BOS and ids[0] == 0 for item, ids in sample.examples)
    assert max(longer.census()[0]) == 4096


def test_sources_are_drawn_by_weight_and_conversations_whole_through_the_template(llama, tmp_path):
    tiny.save_tokenizer(tmp_path, chat=tiny.CHAT)
    codec, messages = (
        Codec(tmp_path),
        [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}],
    )
    texts = [Text("", codec.decode(np.random.default_rng(n).integers(33, 90, 600)), n % 2) for n in range(16)]
    manifest = build_store([*texts, Text("chat", messages, 2)], codec, Splits(), 0, tmp_path)
    assert [each.split for each in manifest.documents if each.chat] == ["train"]
    mixture = replace(
        tiny.mixture_of(llama, Store(tmp_path, codec), steps=300, needle_share=0), weights=(6, 1, 3)
    )
    shares = np.array([count for _, count in sorted(mixture.census().by_source.items())]) / (300 * 512)
    np.testing.assert_allclose(shares, [0.6, 0.1, 0.3], atol=0.06)
    for examples, _, source in (mixture.batch(step)[0] for step in range(30)):
        shown = codec.decode(examples[0].item.tokens)
        own = [each.content for each in texts if each.source == source]
        assert shown == "<s>[user]Q[assistant]A" if source == 2 else any(shown[3:] in each for each in own)
    with pytest.raises(Refusal, match="mixes conversations and text"):
        build_store([*texts, Text("chat", messages)], codec, Splits(), 0, tmp_path)
