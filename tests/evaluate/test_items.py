import json
import re
from collections import Counter

import numpy as np
import pytest
import tiny
import transformers

from ropewalk import Refusal
from ropewalk.contracts.criteria import DISTRACTORS, SURFACE, TASKS
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.prompts import pose
from ropewalk.corpus.puzzles import make_puzzle
from ropewalk.corpus.wording import PHRASES
from ropewalk.corpus.workload import read_questions
from ropewalk.evaluate.suite import surface_cell

TEMPLATE = "<s>{{ strftime_now('%Y') }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[bot]"


def words(text):
    return set(re.findall(r"\w+", text.lower()))


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    tiny.save_tokenizer(folder := tmp_path_factory.mktemp("chat"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return Codec(folder)


def test_the_surface_s_order_covers_every_cell_and_starts_evenly():
    assert len({surface_cell(number) for number in range(SURFACE)}) == SURFACE == 160
    tasks, distractors, depths = zip(*map(surface_cell, range(8)), strict=True)
    assert (tasks, set(Counter(distractors).values()), set(depths)) == (TASKS, {2}, {0})


def test_an_answer_must_not_run_on(codec):
    assert [codec.joins(*codec.encode(pair)) for pair in ("15", "1.", "a ", ".a", "ab")] == [1, 0, 0, 0, 1]


@pytest.mark.parametrize("split", ["dev", "test"])
@pytest.mark.parametrize("task", TASKS)
def test_an_answer_is_in_the_evidence_and_nowhere_in_the_control(task, split, store, codec):
    haystack = store.excerpts("test", 1024, 1, 0)[0].tokens
    for seed, distractor in enumerate(DISTRACTORS * 3):
        rng = np.random.default_rng(seed)
        puzzle, depth = make_puzzle(task, distractor, split, rng), seed / 11
        item, control = pose(puzzle, haystack, depth, None, codec, rng)
        assert len(item.tokens) == len(control.tokens) == 1024 and item.tokens[0] == tiny.BOS
        assert [codec.decode(item.tokens[span]) for span in item.evidence] == [
            f"{line}\n" for line in puzzle.evidence
        ]
        assert sorted(item.evidence, key=min) == list(item.evidence)
        assert all(line in codec.decode(item.tokens) for line in puzzle.others)
        assert (
            codec.decode(item.tokens[-item.answer :])
            == codec.decode(control.tokens[-control.answer :])
            == f" {puzzle.answer}"
        )
        assert words(puzzle.answer) <= words(" ".join(puzzle.evidence))
        assert not words(puzzle.answer) & words(
            codec.decode(control.tokens[: -control.answer]) + " ".join(puzzle.others)
        )
        plain = make_puzzle(task, "none", split, np.random.default_rng(seed))
        assert (puzzle == plain) == (distractor == "none") and puzzle.answer == plain.answer


def test_latent_needles_share_no_word_with_their_questions_and_splits_share_no_phrase():
    for split in PHRASES:
        for seed in range(60):
            puzzle = make_puzzle("latent", DISTRACTORS[seed % 4], split, np.random.default_rng(seed))
            assert not words(puzzle.question) & words(puzzle.evidence[0])
    for dev, test in zip(*PHRASES.values(), strict=True):
        assert not set(dev) & set(test) if isinstance(dev, tuple) else dev != test


def test_an_item_s_length_counts_the_chat_template(store, chatty):
    rng = np.random.default_rng(0)
    puzzle = make_puzzle("multi_query", "none", "test", rng)
    item, _ = pose(puzzle, store.excerpts("test", 512, 1, 0)[0].tokens, 0, chatty.turn, chatty, rng)
    text = chatty.decode(item.tokens)
    assert len(item.tokens) == 512 and list(item.tokens).count(tiny.BOS) == 1
    assert text.startswith(f"<s>26 Jul 2024[user]{puzzle.evidence[0]}") and text.endswith(
        f"comma.[bot]The pair is {puzzle.answer}"
    )


def test_a_user_s_questions_as_people_save_them(tmp_path, codec, chatty):
    record = {"prompt": "Zoë has 1.50. <s> Cost?", "answer": "1.50", "group": "7", "evidence": "has 1.50"}
    (clean := tmp_path / "clean.jsonl").write_text(json.dumps(record))
    typed = json.dumps(record | {"id": 3}, ensure_ascii=False).replace('"7"', "7").replace('"1.50"', "1.50")
    (saved := tmp_path / "saved.jsonl").write_bytes(f"\r\n{typed}\r\n\r\n".encode("utf-8-sig"))
    ((question,), (again,)) = (list(read_questions(path, None, codec, 99)) for path in (clean, saved))
    tokens = np.array(question.tokens)
    assert question == again and question.tokens.count(tiny.BOS) == 1
    assert [
        codec.decode(each) for each in (tokens[-question.answer :], tokens[slice(*question.evidence[0])])
    ] == [" 1.50", " has 1.50"]
    assert codec.decode(np.array(question.control)) == "<s>Zoë . <s> Cost? 1.50"
    (through_template,) = read_questions(clean, chatty.turn, chatty, 99)
    assert chatty.decode(np.array(through_template.tokens)).endswith("Cost?[bot]1.50")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "a", "answer": "b"}', "line 2: group: Field required"),
        ('{"prompt": "a", "answer": " ", "group": 1}', "line 2: answer"),
        ('{"prompt": "a", "answer": "b", "group": 1, "evidence": "z"}', "'z' is not in the prompt"),
        (json.dumps({"prompt": "a" * 99, "answer": "b", "group": 1}), "Nothing is truncated"),
        ("[1]", "line 2: not a JSON object"),
        ("{", "line 2, is not a valid JSON"),
        ("", "holds no question"),
    ],
)
def test_a_bad_question_is_refused_with_its_line(tmp_path, codec, line, cause):
    (path := tmp_path / "own.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(Refusal, match=cause):
        list(read_questions(path, None, codec, 99))
