import json
from pathlib import Path

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from ropewalk import Refusal
from ropewalk.contracts.recipe_file import find_recipe, load_recipe, parse_yaml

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
    assert load(CLEAN.replace("32K", "32_768").encode("utf-16")) == load()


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
        ("seed:\xa01\n" + CLEAN, None, "no-break space"),
        (CLEAN.encode("utf-16-le"), None, "not UTF-8"),
        ("", None, "must hold keys and values"),
        ("#" * 70_000, None, "larger than the limit"),
        *((text, None, "not valid YAML") for text in ("a: [", "? [[1]]\n: 2", "a: !!bool x", "a: !!int ''")),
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


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("seed: " + "[" * 30_000, "limits of 16 levels"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "100,000 values",
        ),
        ("#" * 70_000, "limit of 65,536"),
    ],
    ids=["deep", "aliases", "long"],
)
def test_a_recipe_past_the_limits_is_refused(load, extra, cause):
    with pytest.raises(Refusal, match=cause):
        load(CLEAN + extra)


@pytest.mark.parametrize(
    ("corpus", "cause"),
    [
        ("{paths: a, dataset: b/c}", "exactly one of: paths, dataset, mixture"),
        ("{paths: a, limit: 5}", "limit applies only to a dataset"),
        ("{mixture: [{paths: a}], field: b}", "its own field"),
        ("{mixture: [{paths: a, wieght: 2}]}", "did you mean 'weight'"),
    ],
)
def test_a_corpus_setting_that_would_be_ignored_is_refused(load, corpus, cause):
    with pytest.raises(Refusal, match=cause):
        load(CLEAN, f"corpus={corpus}")


def test_an_editor_accepts_the_built_in_recipes_and_marks_a_typo():
    validator = Draft202012Validator(json.loads((tiny.ROOT / "schemas" / "recipe.json").read_text()))
    for path in (tiny.ROOT / "recipes").iterdir():
        validator.validate(data := parse_yaml(path.read_text(), path))
        assert not validator.is_valid(data | {"train": {"learning_rat": 1}})
