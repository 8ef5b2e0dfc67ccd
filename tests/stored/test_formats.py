"""Projects that earlier versions wrote must open whole."""

import json
import tarfile
from pathlib import Path

import pytest
import tiny

import ropewalk
from ropewalk import Refusal
from ropewalk.api.export import export
from ropewalk.contracts.project import Project
from ropewalk.contracts.schemas import FORMATS
from ropewalk.release import lifecycle
from ropewalk.release.differences import differences
from ropewalk.release.ledger import Ledger
from ropewalk.release.lookup import open_release
from ropewalk.workflow.dag import plan_recipe
from ropewalk.workflow.outcome import report_page
from ropewalk.workflow.staleness import assess


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="tar")
    return Project(tmp_path / "project")


def test_its_releases_load_report_export_and_roll_back(stored, finished, tmp_path, monkeypatch):
    monkeypatch.setattr(lifecycle, "mirror", lambda _: None)
    live = open_release(stored, "live")
    assert ropewalk.load("live", stored.root)[0].generate(tiny.ids(900), max_new_tokens=2).shape == (1, 902)
    assert "Passed its gates" in report_page(stored, live)
    assert export(live, tmp_path / "export").release_digest == live.digest
    assert differences(live, open_release(Project(finished), "latest"))["maps"]
    base = stored.releases / Ledger(stored).resolve("base")
    (base / "model.safetensors").unlink()
    assert lifecycle.rollback(stored).after.live == base.name == open_release(stored, "live").digest
    assert lifecycle.promote(stored, live.digest).after.live == live.digest


def test_its_searches_and_rungs_are_kept_and_its_checkpoint_resumes(stored):
    steps = assess(plan_recipe(stored, None), stored)
    assert all(
        step.cached for step in steps if step.job.spec.kind in ("base", "corpus", "search", "finetune")
    )
    (checkpoint,) = stored.root.rglob("checkpoint.safetensors")
    tiny.cli(stored.root, "run", "--set=ladder.1.steps=150", "--until", "finetune-512")
    logged = tiny.logged_steps(checkpoint.parent)
    assert logged[-1] == 150 and logged.count(1) == 1


@pytest.mark.parametrize("name", FORMATS)
def test_a_newer_format_is_refused_clearly(name, tmp_path):
    (path := tmp_path / "file.json").write_text(json.dumps({"format": 2, "something": "new"}))
    with pytest.raises(Refusal, match="has format 2, and this Ropewalk reads up to 1"):
        FORMATS[name].read(path)


def test_every_file_that_a_run_stores_names_its_format(finished):
    theirs = (
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "generation_config.json",
        "digests.json",
    )
    for folder in ("releases", "ledger", ".ropewalk"):
        for path in (finished / folder).rglob("*.json"):
            assert path.name in theirs or json.loads(path.read_text())["format"] == 1, path
