"""`live` is one whole release, whatever crashes or races."""

import itertools
import os
import shutil
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import shelves
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from ropewalk import Refusal
from ropewalk.contracts.project import Project
from ropewalk.release import lifecycle, transfer
from ropewalk.release.bundle import verify
from ropewalk.release.garbage import remove_releases
from ropewalk.release.ledger import Ledger
from ropewalk.release.shelf import restored, stocking

pytestmark = [pytest.mark.usefixtures("no_mlflow"), pytest.mark.filterwarnings("ignore:.*fork")]


def prepared(command, folder):
    """A project, the command on a copy of it, and what is live before and after."""
    project, digests = shelves.stocked(folder)
    lifecycle.promote(project, digests[1])
    if command == "register":
        return (
            project,
            partial(lifecycle.register, releases=[[shelves.bundle(folder, 9)]]),
            digests[1],
            digests[1],
        )
    if command == "promote":
        return project, partial(lifecycle.promote, ref=digests[2]), digests[1], digests[2]
    if command == "rollback":  # to a release that must first be restored
        shutil.rmtree(project.releases / digests[0])
        return project, partial(lifecycle.rollback, to=digests[0]), digests[1], digests[0]
    if command == "gc":
        return project, partial(remove_releases, agreed=digests), digests[1], digests[1]
    transfer.push(project, str(folder / "remote"))
    transfer.pull(replica := Project(folder / "replica"), str(folder / "remote"))
    lifecycle.promote(project, digests[2])
    lifecycle.register(project, [[shelves.bundle(folder, 9)]])
    new = lifecycle.promote(project, "latest").after.live
    transfer.push(project, str(folder / "remote"))
    return replica, partial(transfer.pull, name=str(folder / "remote")), digests[1], new


@pytest.mark.parametrize("fault", ["kill", "full disk"])
@pytest.mark.parametrize("command", ["register", "promote", "rollback", "pull", "gc"])
def test_a_fault_at_every_change_to_the_disk(tmp_path, monkeypatch, command, fault):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    original, work, old, new = prepared(command, tmp_path)
    for number in itertools.count(1):
        project = Project(shutil.copytree(original.root, tmp_path / "copy", symlinks=True))
        struck = shelves.with_a_fault(partial(work, project), number, fault)
        assert {shelves.served(project), Ledger(project).live} <= {old, new}
        assert lifecycle.repair(project).live == shelves.served(project)
        if old == new or shelves.served(project) == old:
            work(project)
        with stocking(project), lifecycle.locked(project) as ledger:
            assert shelves.served(project) == ledger.live == new
            assert not [*project.ledger.glob("[.i]*"), *project.releases.glob("*.draft")]
            for digest in {new, ledger.resolve("latest")}:  # DVC's copies are whole too
                shutil.rmtree(project.releases / digest)
                restored(project, digest)
        shutil.rmtree(project.root)
        if not struck:
            break
    assert number > 5


def race(*works):
    """Each in a process of its own, let go at once. Returns how many succeeded."""
    gate, opener = os.pipe()
    waits = [shelves.in_a_child(lambda work=work: (os.read(gate, 1), work())) for work in works]
    os.write(opener, bytes(len(works)))
    statuses = [wait() for wait in waits]
    os.close(gate), os.close(opener)
    return statuses.count(0)


def test_of_two_promoters_that_expect_the_same_one_wins(tmp_path):
    project, digests = shelves.stocked(tmp_path, 3)
    for _ in range(200):
        live, entries = shelves.served(project), len(list(project.ledger.iterdir()))
        assert (
            race(
                *(partial(lifecycle.promote, project, each, expect=live) for each in digests if each != live)
            )
            == 1
        )
        assert shelves.served(project) != live and len(list(project.ledger.iterdir())) == entries + 1


def test_promote_rollback_and_gc_in_a_race(tmp_path):
    project, digests = shelves.stocked(tmp_path)
    bundles = [[tmp_path / f"bundle-{number}"] for number in range(4)]
    for turn in range(25):
        lifecycle.register(project, bundles)
        works = [
            partial(lifecycle.promote, project, digests[turn % 4]),
            partial(lifecycle.rollback, project),
            partial(remove_releases, project, digests),
        ]
        assert race(*works[turn % 3 :], *works[: turn % 3])
        ledger = Ledger(project)
        assert shelves.served(project) == ledger.live
        assert all(verify(project.releases / each) for each in ledger.needed)


class Commands(RuleBasedStateMachine):
    """The model is a stack of what was promoted."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.project, self.digests = shelves.stocked(self.folder, 3, weights="the same in all")
        self.stack, self.damaged, self.replica = self.digests[:1], set(), Project(self.folder / "replica")

    def teardown(self):
        shutil.rmtree(self.folder)

    @rule(number=st.integers(0, 2), expected=st.none() | st.integers(0, 2))
    def promote(self, number, expected):
        digest, expect = self.digests[number], None if expected is None else self.digests[expected]
        works = expect in (None, self.stack[-1]) and digest not in self.damaged
        with nullcontext() if works else pytest.raises(Refusal):
            lifecycle.promote(self.project, digest, expect=expect)
        self.stack += [digest] if works and digest != self.stack[-1] else []

    @rule(number=st.none() | st.integers(0, 2))
    def rollback(self, number):
        digest = None if number is None else self.digests[number]
        places = [place for place, each in enumerate(self.stack[:-1]) if digest in (None, each)]
        with nullcontext() if places else pytest.raises(Refusal):
            lifecycle.rollback(self.project, to=digest)
        if places:
            del self.stack[places[-1] + 1 :]
            self.damaged.discard(self.stack[-1])

    @rule(number=st.integers(0, 2))
    def damage(self, number):
        if (digest := self.digests[number]) not in {self.stack[-1], *self.damaged}:
            (path := self.project.releases / digest / "position.json").unlink()
            shutil.copy(self.folder / f"bundle-{(number + 1) % 3}" / "position.json", path)
            self.damaged.add(digest)

    @rule()
    def collect(self):
        self.damaged |= set(remove_releases(self.project, self.digests))

    @rule()
    def register_again_and_replicate(self):
        lifecycle.register(self.project, [[self.folder / f"bundle-{number}"] for number in range(3)])
        self.damaged.clear()
        transfer.push(self.project, str(self.folder / "remote"))
        transfer.pull(self.replica, str(self.folder / "remote"))
        assert shelves.served(self.replica) == self.stack[-1]

    @invariant()
    def live_is_whole_and_is_the_ledger_s(self):
        assert shelves.served(self.project) == Ledger(self.project).live == self.stack[-1]


def test_no_sequence_of_commands_mixes_releases():
    run_state_machine_as_test(Commands, settings=settings(max_examples=25, stateful_step_count=15))
