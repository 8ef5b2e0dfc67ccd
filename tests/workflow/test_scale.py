"""Several ranks, pins, the choice of precision, and what `plan` and `run` foresee."""

import json
import shutil
import subprocess

import psutil
import tiny
from safetensors.torch import load_file
from torch.testing import assert_close

from ropewalk.contracts.project import Project
from ropewalk.release.lookup import open_release

FORMULAS = ("--set=search.target=keep", "--set=search.recovery=none", "--set=gates.long_perplexity=9")


def weights(stage):
    return load_file(stage / "out" / "model" / "model.safetensors")


def test_two_ranks_that_were_killed_resume_as_two_or_as_one(project):
    settings = ("--set=ladder.0.steps=40", "--set=train.batch_size=2", "--set=resources.checkpoint_minutes=0")
    run, stage = (
        ("run", "--until", "finetune-384", *settings),
        tiny.stage_path(project, "finetune-384", *settings),
    )
    tiny.cli(project, *run)
    expected = weights(stage)
    shutil.rmtree(stage)

    for sharing in (1, 2):
        checkpoint = stage / "checkpoint.safetensors"
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        two = ("--set=resources.devices=2", f"--set=resources.sequence_parallel={sharing}")
        driver = subprocess.Popen(tiny.command(project, *run, *two), stderr=subprocess.DEVNULL)
        tiny.wait_for(lambda: checkpoint.exists() and checkpoint.stat().st_mtime_ns != before, driver)  # noqa: B023
        family = psutil.Process(driver.pid).children(recursive=True)
        assert sum("RANK" in each.environ() for each in family) == 2
        for process in [driver, *family]:
            process.kill()
        driver.wait()
    tiny.cli(project, *run)
    steps = tiny.logged_steps(stage)
    assert sorted(set(steps)) == list(range(41)) and len(steps) <= 43
    assert_close(weights(stage), expected, atol=1e-4, rtol=0)


def test_a_pinned_rung_keeps_its_weights_and_lineage_and_lower_rungs_do_not_run(project):
    earlier = tiny.stage_path(project, "finetune-512")
    pinned = (f"--set=ladder.1.pin.key='{earlier.name}'", "--set=train.learning_rate=1e-5", *FORMULAS)
    before = open_release(Project(project), "latest").manifest
    names = [each["name"] for each in tiny.cli_json(project, "run", *pinned)["stages"]]
    assert [name for name in names if name.endswith(("384", "512")) and "tasks" not in name] == ["pinned-512"]
    after = open_release(Project(project), "latest").manifest
    assert after.checkpoint.weights_sha256 == before.checkpoint.weights_sha256
    assert after.position_contract.regimes[1] == before.position_contract.regimes[1]
    assert [each.pinned for each in after.adaptation_contract.stages] == ["earlier", None, None]
    assert after.adaptation_contract.updates == before.adaptation_contract.updates == 6
    assert after.adaptation_contract.evidence_distances == before.adaptation_contract.evidence_distances != {}

    leaking = ("run", *pinned, "--set=corpus.splits.test=0.7", "--until", "pinned-512")
    assert "which is now test text" in tiny.cli(project, *leaking, ok=False).stderr
    assert (
        f"It has: {earlier.name}"
        in tiny.cli(project, "plan", f"--set=ladder.1.pin.key={'a' * 16}", ok=False).stderr
    )


def test_an_outside_checkpoint_and_a_chosen_precision_reach_the_next_rung(tmp_path, finished):
    assert all(
        each["cached"] for each in tiny.cli_json(finished, "plan", "--set=resources.gpu_memory=80")["stages"]
    )
    project = tiny.save_project(tmp_path)
    outside = tiny.save_model(project / "theirs", seed=5)
    settings = (f"--set=ladder.0.pin={{model: '{outside}', map: yarn}}", "--set=search.rungs=yarn", *FORMULAS)
    settings += ("--set=resources.gpu_memory=80",)
    tiny.cli(project, "run", *settings, "--until", "assemble")
    pin, choice, rung, assembled = (
        tiny.stage_path(project, name, *settings) / "out"
        for name in ("pinned-384", "precision", "finetune-512", "assemble")
    )
    pin, choice, training, config = (
        json.loads(path.read_text())
        for path in (
            pin / "pin.json",
            choice / "precision.json",
            rung / "training.json",
            assembled / "config.json",
        )
    )
    assert (pin["origin"], pin["training"], pin["weights_digest"]) == (
        "outside",
        [],
        training["parent_weights_digest"],
    )
    assert choice["precision"] == training["backend"]["precision"] == config["dtype"] == "bfloat16"
    assert tiny.stage_path(project, "finetune-512", *settings[:-1]) == rung.parent  # planned with no GPU

    tiny.save_model(outside, num_hidden_layers=3)
    assert "num_hidden_layers 3, and the base has 2" in tiny.cli(project, "run", *settings, ok=False).stderr


def test_run_asks_before_it_redoes_an_hour_of_training(project):
    stage = tiny.stage_path(project, "finetune-512")
    events = [json.loads(line) for line in (stage / "events.jsonl").read_text().splitlines()]

    def took(seconds_per_step):
        slow = (
            each | {"time": each["step"] * seconds_per_step + 1e6 * (each["step"] > 2)} for each in events
        )
        (stage / "events.jsonl").write_text("".join(json.dumps(each) + "\n" for each in slow))

    run = ("run", "--set=ladder.1.steps=1", "--until", "finetune-512")
    took(1800)
    error = tiny.cli(project, *run, ok=False, stdin=subprocess.DEVNULL).stderr
    assert "redo 2.0 h of training (finetune-512)" in error and stage.name in error
    assert len(list(stage.parent.iterdir())) == 1
    (stage / "stage.json").rename(stage / "checkpoint.safetensors")  # as if it had not finished
    assert "redo 2.0 h" in tiny.cli(project, *run, ok=False, stdin=subprocess.DEVNULL).stderr
    tiny.cli(project, *run, "--yes", stdin=subprocess.DEVNULL)
    assert len(list(stage.parent.iterdir())) == 2


def test_run_refuses_at_once_what_cannot_fit(tmp_path):
    project = tiny.save_project(tmp_path)
    config = json.loads((project / "model" / "config.json").read_text())
    (project / "model" / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 10**9}))
    assert "TiB of host memory" in tiny.cli(project, "run", ok=False).stderr
    assert not (project / ".ropewalk" / "stages").exists()
