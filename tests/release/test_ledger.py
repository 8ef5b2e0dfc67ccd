import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ropewalk import Refusal
from ropewalk.contracts.history import Registration
from ropewalk.contracts.project import Project
from ropewalk.release.ledger import Ledger

BASE, FIRST, SECOND, FAILED = DIGESTS = ["0" * 64, "aaaa" + "1" * 60, "aaaa" + "2" * 60, "f" * 64]


def started(folder):
    ledger = Ledger(Project(Path(folder)))
    for digest in DIGESTS:
        base = None if digest == BASE else BASE
        ledger.register(
            digest, Registration(model_digest=digest, base=base, max_length=8, passed=digest != FAILED)
        )
    return ledger


@given(st.lists(st.sampled_from([*DIGESTS, "rollback", "rollback"]), max_size=12))
def test_promotions_and_rollbacks_behave_as_a_stack(actions):
    with tempfile.TemporaryDirectory() as folder:
        project, stack = started(folder).project, [BASE]
        for action in actions:
            ledger = Ledger(project)
            if action == FAILED or (action == "rollback" and len(stack) == 1):
                with pytest.raises(Refusal):
                    ledger.promote(action) if action == FAILED else ledger.rollback()
            elif action == "rollback":
                ledger.rollback()
                stack.pop()
            else:
                ledger.promote(action)
                stack += [action] if action != stack[-1] else []
            assert Ledger(project).live == stack[-1]


def test_references(tmp_path):
    ledger = started(tmp_path)
    ledger.promote(FIRST)
    assert [ledger.resolve(ref) for ref in ("base", "live", "latest", "AAAA2")] == [
        BASE,
        FIRST,
        FAILED,
        SECOND,
    ]
    for ref, cause in (
        ("aaaa", "2 releases"),
        ("bbbb", "No releases"),
        ("", "is not"),
        ("lastest", "is not"),
    ):
        with pytest.raises(Refusal, match=cause):
            ledger.resolve(ref)


def test_of_two_writers_with_the_same_view_one_wins(tmp_path):
    one = started(tmp_path)
    two = Ledger(one.project)
    one.promote(FIRST)
    with pytest.raises(Refusal, match="changed the ledger first"):
        two.promote(SECOND)
    assert Ledger(one.project).live == FIRST


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_text(path.read_text().replace("true", "false"))]
)
def test_a_removed_or_edited_entry_is_noticed(tmp_path, damage):
    project = started(tmp_path).project
    damage(project.ledger / "00000001.json")
    with pytest.raises(Refusal, match="ledger is damaged"):
        Ledger(project)
