from itertools import combinations

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from ropewalk import Refusal
from ropewalk.corpus.needles import plant
from ropewalk.corpus.reading import Text
from ropewalk.corpus.tokenising import opening
from ropewalk.corpus.wording import WORDING


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.sampled_from(list(WORDING)), st.integers(0, 99))
def test_an_item_keeps_its_length_and_each_answer_has_its_evidence(codec, depths, split, seed):
    sequence = opening(Text("", tiny.prose(3000, seed)), codec, 2000)
    item = plant(sequence, depths, split, codec, np.random.default_rng(seed))
    assert (len(item.tokens), item.tokens[0], len(item.needles)) == (2000, tiny.BOS, len(depths))
    assert item.tokens[item.text].tolist() == sequence[1 : 1 + len(item.text)].tolist()
    for needle in item.needles:
        key = codec.decode(item.tokens[needle.answer]).strip()
        assert len(key) == 5 and key.isdigit()
        assert key in codec.decode(item.tokens[needle.evidence])
        assert needle.evidence.stop <= needle.answer.start


def test_depth_sets_the_distance(codec):
    sequence = opening(Text("", tiny.prose(3000, 0)), codec, 2000)
    items = [plant(sequence, [depth], "test", codec, np.random.default_rng(0)) for depth in (0, 0.5, 1)]
    far, middle, near = (item.needles[0].distance for item in items)
    assert far == 2000 - 1 - 6
    assert 1000 < middle < 1150
    assert near < 200


def test_an_item_whose_evidence_would_not_fit_is_never_made(codec):
    with pytest.raises(Refusal, match="too few"):
        plant(tiny.tokens(40), [0.0], "test", codec, np.random.default_rng(0))


def test_no_wording_belongs_to_two_splits():
    for first, second in combinations(WORDING.values(), 2):
        assert not set(first.names) & set(second.names)
        assert not {text for frame in first.frames for text in frame} & {t for f in second.frames for t in f}
    seen = " ".join(str(WORDING[split]).lower() for split in ("train", "search", "dev"))
    assert "pass" not in seen


def test_one_seed_gives_each_split_its_own_keys(codec):
    items = [plant(tiny.tokens(500), [0.5], split, codec, np.random.default_rng(0)) for split in WORDING]
    assert len({codec.decode(item.tokens[item.answers]) for item in items}) == len(WORDING)
