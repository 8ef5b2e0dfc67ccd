"""What reruns after each kind of change, on copies of a project that the real DAG finished."""

import json
import os
import shutil

import pytest
import tiny

from ropewalk.contracts.project import Project
from ropewalk.release.lookup import open_release
from ropewalk.workflow.dag import plan_recipe
from ropewalk.workflow.staleness import assess

RELEASING = {"gate", "seal", "register"}
MEASURING = {"evaluate-candidate", "serving", *(f"tasks-candidate-{length}" for length in (256, 512, "1k"))}
AFTER_TRAINING = {"search-target", "recovery-256", "assemble", *MEASURING, *RELEASING}


def stale(folder, *overrides):
    project = Project(folder)
    steps = assess(plan_recipe(project, None, overrides), project)
    return {step.job.name: step.reason for step in steps if not step.cached}


def stage(project, name):
    (folder,) = (project / ".ropewalk" / "stages" / name).iterdir()
    return folder


def records(project):
    return {path: path.read_bytes() for path in project.glob(".ropewalk/stages/*/*/stage.json")}


def test_a_moved_and_touched_project_reruns_nothing(project):
    before = records(project)
    shutil.rmtree(project / ".snakemake")
    for number, path in enumerate(sorted(project.rglob("*"))):
        os.utime(path, (2e9 - number, 2e9 - number))
    result = tiny.cli_json(project, "run")
    assert all(each["cached"] for each in result["stages"]) and result["passed"]
    assert "Nothing to be done" in tiny.cli(project, "run", "--", "--cores", 1).stderr
    assert records(project) == before


def test_how_and_where_the_work_is_done_changes_no_key(project):
    (project / "text").rename(project / "other")
    (project / "other" / "0.txt").rename(project / "other" / "z.txt")
    assert not stale(
        project, f"corpus.paths={project}/other", "resources.devices=4", "resources.checkpoint_minutes=1"
    )


@pytest.mark.parametrize(
    ("override", "expected", "first", "reason"),
    [
        ("gates.long_perplexity=1.2", RELEASING, "gate", "gates.long_perplexity changed from 1.1 to 1.2"),
        (
            "target=2k",
            AFTER_TRAINING - {"recovery-256"}
            | {"check", "evaluate-base", "tasks-base-1k", "tasks-base-2k", "tasks-candidate-2k"},
            "search-target",
            "length changed from 1024 to 2048",
        ),
        (
            "train.learning_rate=1e-4",
            AFTER_TRAINING | {"finetune-384", "finetune-512"},
            "finetune-384",
            "train.learning_rate changed from 0.001 to 0.0001",
        ),
        (
            "ladder.1.steps=5",
            AFTER_TRAINING | {"finetune-512"},
            "finetune-512",
            "rung.steps changed from 4 to 5",
        ),
    ],
)
def test_a_setting_reruns_what_it_affects_and_plan_says_why(finished, override, expected, first, reason):
    found = stale(finished, override)
    assert (set(found), found[first]) == (expected, reason)


def test_an_edited_corpus_file_reruns_all_but_the_base(project):
    path = project / "text" / "3.txt"
    before = path.stat()
    path.write_text(path.read_text().replace("rope", "ripe", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    stages = tiny.cli_json(project, "plan")["stages"]
    assert [each["name"] for each in stages if each["cached"]] == ["base"]
    assert stages[1]["reason"] == "the corpus's content changed (3.txt)"


def test_replaced_weights_are_kept_and_rerun_what_depends_on_them(project):
    first = stage(project, "finetune-384") / "out" / "model" / "model.safetensors"
    trained = first.read_bytes()
    shutil.copy(project / "model" / "model.safetensors", first)
    found = stale(project)
    assert set(found) == AFTER_TRAINING | {"finetune-512"}
    assert found["finetune-512"] == "the weights of finetune-384 are not those that it used"
    first.write_bytes(trained)
    assert not stale(project)

    shutil.copy(first, stage(project, "finetune-512") / "out" / "model")
    assert {
        each["name"] for each in tiny.cli_json(project, "run")["stages"] if not each["cached"]
    } == AFTER_TRAINING
    release = open_release(Project(project), "latest")
    assert (release.folder / "model.safetensors").read_bytes() == trained
    assert [each.name for each in release.manifest.adaptation_contract.stages if each.weights_replaced] == [
        "finetune-512"
    ]
    assert not stale(project)
    tiny.cli(project, "report", "latest", "--out", project / "page.html")
    assert "2 candidates have been scored" in (project / "page.html").read_text()


def test_an_edited_result_is_never_trusted(project):
    verdict = stage(project, "gate") / "out" / "verdict.json"
    verdict.write_text(verdict.read_text() + " ")
    found = stale(project)
    assert (set(found), found["gate"]) == (RELEASING, "its output verdict.json has changed")


def test_a_lost_result_that_comes_back_the_same_reruns_nothing_else(project):
    before = records(project)
    shutil.rmtree(lost := stage(project, "corpus"))
    shutil.rmtree(open_release(Project(project), "latest").folder)
    tiny.cli(project, "run")
    changed = {path.parent for path, content in records(project).items() if content != before[path]}
    assert changed == {lost, stage(project, "register")}
    assert len(tiny.cli_json(project, "status")["releases"]) == 2
    tiny.cli(project, "verify", "latest")


def test_a_failed_gate_is_a_stored_verdict_and_the_earlier_setting_is_still_there(project, tmp_path):
    good = tiny.cli_json(project, "run")["release"]
    result = tiny.cli_json(project, "run", "--set", "gates.passkey_accuracy=0.8", ok=False)
    assert {each["name"] for each in result["stages"] if not each["cached"]} == RELEASING
    assert result["failures"][0] == "passkey_accuracy at 256 is 0.000, and must be at least 0.8"
    assert json.loads((project / "metrics.json").read_text())["passed"] == 0
    releases = tiny.cli_json(project, "status")["releases"]
    assert [each["passed"] for each in releases] == [True, True, False]
    assert releases[1]["model_digest"] == releases[2]["model_digest"]
    assert "passkey_accuracy at 256" in tiny.cli(project, "promote", "latest", ok=False).stderr
    assert "failed alone" in tiny.cli(project, "export", "latest", tmp_path / "export", ok=False).stderr
    assert f"promote {good[:12]}" in tiny.cli(project, "run").stdout


def test_stray_files_in_a_rung_change_nothing(project):
    rung = stage(project, "finetune-384") / "out"
    for name in ("notes.txt", "model/.DS_Store", "model/model.bak.safetensors"):
        (rung / name).write_text("stray")
    assert not stale(project)


def test_a_user_s_weights_outlive_a_rung_that_must_be_retrained(project):
    mine = (project / "model" / "model.safetensors").read_bytes()
    for name in ("finetune-384", "finetune-512"):
        (stage(project, name) / "out" / "model" / "model.safetensors").write_bytes(mine)
    tiny.cli(project, "run", "--until", "finetune-512")
    (kept,) = project.glob("replaced-weights/finetune-512-*/model.safetensors")
    assert (
        kept.read_bytes()
        == mine
        != (stage(project, "finetune-512") / "out/model/model.safetensors").read_bytes()
    )


def test_a_renamed_result_or_a_lost_search_record_is_stale(project):
    (stage(project, "search-target") / "out" / "search.json").unlink()
    stage(project, "evaluate-base").rename(stage(project, "evaluate-base").with_suffix(".old"))
    found = stale(project)
    assert found["search-target"] == "its output search.json is missing"
    assert found["evaluate-base"] == "its result is missing"
