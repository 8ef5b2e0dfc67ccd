from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ropewalk import Refusal
from ropewalk.contracts.recipe_file import find_recipe, load_recipe

CLEAN = "base: {model: org/name}\ncorpus: {paths: text}\ntarget: 32K\ntrain:\n  learning_rate: 2e-5\n"


@pytest.fixture
def load(tmp_path):
    def load(content=CLEAN, *overrides):
        path = tmp_path / "recipe.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_recipe(path, overrides)

    return load


def test_values_and_paths_mean_what_people_mean(load, tmp_path):
    recipe = load()
    assert (recipe.target, recipe.train.learning_rate, recipe.base.model) == (32768, 2e-5, "org/name")
    assert recipe.corpus.paths == (str(tmp_path / "text"),)


def test_a_windows_file_gives_the_same_recipe(load):
    assert load(b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode()) == load()


def test_overrides_reach_lists_and_strategies_and_not_aliases(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    text = (
        CLEAN
        + "ladder: [{length: 8k, steps: 1}]\nsearch: {rungs: &a {passes: 5}, target: *a, recovery: evolution}"
    )
    recipe = load(
        text, "ladder.0.steps=7", "search.rungs.passes=9", "search.recovery.parents=4", "corpus.paths=b"
    )
    assert recipe.ladder[0].steps == 7
    assert (recipe.search.rungs.passes, recipe.search.target.passes) == (9, 5)
    assert (recipe.search.recovery.strategy, recipe.search.recovery.parents) == ("evolution", 4)
    assert recipe.corpus.paths == (str(tmp_path.parent / "b"),)


@pytest.mark.parametrize(
    ("content", "override", "cause"),
    [
        (
            CLEAN.replace("learning_rate", "lerning_rate"),
            None,
            "train: unknown key 'lerning_rate'.*'learning_rate'",
        ),
        (CLEAN + "target: 64k\n", None, "line 6.*duplicate key"),
        (CLEAN + "\tseed: 1", None, "not valid YAML at line 6"),
        (CLEAN.encode("utf-16"), None, "not UTF-8"),
        ("", None, "must hold keys and values"),
        ("#" * 70_000, None, "larger than the limit"),
        ("a: " + "[" * 20_000, None, "not valid YAML"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []", None, "not valid YAML"),
        (CLEAN, "recovery=[32k]", "below the target"),
        (CLEAN, "ladder=[{length: 8k, steps: 1}, {length: 8k, steps: 1}]", "must increase"),
        (CLEAN, "ladder=[{length: 8k, steps: 1, sequence_length: 9k}]", "cannot exceed"),
        (CLEAN, "search.target=keep", "with a ladder"),
        (CLEAN, "search.target=yarm", "'yarn'"),
        (CLEAN, "gates.passkey_accuracy=80", "passkey_accuracy"),
        (CLEAN, "gates.long_perplexity=.nan", "long_perplexity"),
        (CLEAN, "target", "KEY=VALUE"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_recipe_is_refused_with_its_cause(load, content, override, cause):
    with pytest.raises(Refusal, match=cause):
        load(content, *filter(None, [override]))


KEYS = [
    "base",
    "model",
    "corpus",
    "paths",
    "ladder",
    "0",
    "search",
    "target",
    "strategy",
    "recovery",
    "format",
]


@given(st.lists(st.sampled_from(KEYS), min_size=1, max_size=3), st.text("~{}[]:, 1ka&*!", max_size=8))
def test_any_override_gives_a_recipe_or_a_refusal(keys, value):
    try:
        assert load_recipe(find_recipe("quickstart", Path()), [f"{'.'.join(keys)}={value}"]).target
    except Refusal as refusal:
        assert str(refusal)
