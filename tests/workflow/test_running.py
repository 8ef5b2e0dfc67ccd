import json
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import tiny

import ropewalk
from ropewalk.contracts.project import Project
from ropewalk.release.lookup import open_release
from ropewalk.release.registry import RELEASE_TAG, open_store


def test_each_stage_is_an_mlflow_run_under_the_pipeline_s(finished):
    client, experiment = open_store(Project(finished))
    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    parent = runs.pop("ropewalk")
    assert set(runs) == {each["name"] for each in tiny.cli_json(finished, "plan")["stages"]}
    assert {(run.data.tags["mlflow.parentRunId"], run.info.status) for run in runs.values()} == {
        (parent.info.run_id, "FINISHED")
    }
    rung = runs["finetune-512"]
    assert rung.data.params["train.learning_rate"] == "0.001"
    assert rung.data.params["input.weights"] == runs["finetune-384"].data.tags["ropewalk.output"]
    assert [point.step for point in client.get_metric_history(rung.info.run_id, "loss")] == [1, 2, 3, 4]
    assert parent.data.metrics == json.loads((finished / "metrics.json").read_text())
    version, release = client.get_model_version("ropewalk", "2"), open_release(Project(finished), "latest")
    assert (version.run_id, version.tags[RELEASE_TAG]) == (parent.info.run_id, release.digest)


def test_plain_snakemake_and_dvc_drive_the_same_dag(project):
    snakemake = ("snakemake", "--snakefile", tiny.ROOT / "Snakefile", "--cores", 2)
    assert "Nothing to be done" in tiny.tool(*snakemake, cwd=project)
    tiny.tool(*snakemake, "--config", "set=gates.long_perplexity=2", cwd=project)
    assert all(
        each["cached"]
        for each in tiny.cli_json(project, "plan", "--set", "gates.long_perplexity=2")["stages"]
    )

    # The checkout's dvc.yaml, on this project's recipe.
    stage = (
        (tiny.ROOT / "dvc.yaml")
        .read_text()
        .replace("recipes/quickstart", "ropewalk")
        .replace("run quickstart", "run")
    )
    (project / "dvc.yaml").write_text(stage)
    (project / "ropewalk.yaml").write_text(
        tiny.RECIPE.replace("accuracy: 0", "accuracy: 0, long_perplexity: 3")
    )
    tiny.tool("dvc", "init", "--no-scm", cwd=project)
    assert "Running 3 of 22 stages" in tiny.tool("dvc", "repro", cwd=project)
    assert "Every stage is up to date" in tiny.tool("dvc", "repro", cwd=project)
    assert "long_perplexity_1k" in tiny.tool("dvc", "metrics", "show", cwd=project)
    plots = json.loads(tiny.tool("dvc", "plots", "show", "--json", cwd=project))["data"]
    assert all(len(plots[name][0]["content"]["data"]["values"]) == 6 for name in ("perplexity", "passkeys"))
    assert len(tiny.cli_json(project, "status")["releases"]) == 4


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda each: each.name)
def test_a_killed_rung_resumes_with_no_unlocking(project, how):
    steps = 300
    arguments = (
        "run",
        "--until",
        "finetune-384",
        "--set",
        f"ladder.0.steps={steps}",
        "--set",
        "resources.checkpoint_minutes=0",
    )
    driver = subprocess.Popen(tiny.command(project, *arguments), stderr=subprocess.DEVNULL)
    while not (saved := list(project.glob(".ropewalk/stages/finetune-384/*/checkpoint.safetensors"))):
        assert driver.poll() is None
        time.sleep(0.02)
    family = psutil.Process(driver.pid).children(recursive=True)
    for process in family:
        process.suspend()
    assert list(tiny.cli_json(project, "status")["running"]) == ["finetune-384"]
    for process in [driver, *family] if how == signal.SIGKILL else [driver]:
        process.send_signal(how)
    assert driver.wait() != 0
    while tiny.cli_json(project, "status")["running"]:
        assert any(process.is_running() for process in family)

    tiny.cli(project, *arguments[:-2])
    done = [json.loads(line)["step"] for line in (saved[0].parent / "events.jsonl").read_text().splitlines()]
    assert sorted(set(done)) == list(range(steps + 1)) and len(done) <= steps + 2
    assert not saved[0].exists()


def test_too_short_a_corpus_stops_the_run_before_any_training(project):
    error = tiny.cli(
        project, "run", "--set", "target=8k", "--set", "train.learning_rate=1e-5", ok=False
    ).stderr
    assert "check failed: search-target cannot run. The search split has no document of 8,192 tokens" in error
    assert "stage.log" in error
    assert len(list(project.glob(".ropewalk/stages/finetune-384/*/events.jsonl"))) == 1


def test_a_recipe_with_no_ladder_and_formulas_in_place_of_searches(project):
    changes = ("ladder=[]", "search.target=dynamic-ntk", "search.recovery=none", "gates.long_perplexity=9")
    tiny.cli(
        project,
        "run",
        *(
            f"--set={each}"
            for each in (*changes, "gates.exported_short_perplexity=9", "gates.boundary_perplexity=9")
        ),
    )
    release = open_release(Project(project), "latest")
    assert release.manifest.checkpoint.weights_sha256 == release.manifest.checkpoint.adaptation_parent_sha256

    config = json.loads((project / "model" / "config.json").read_text())
    config["rope_parameters"] |= {"rope_type": "dynamic", "factor": 2.0}
    (project / "model" / "config.json").write_text(json.dumps(config))
    model = ropewalk.load(release.folder)[0]
    for ids in map(tiny.ids, (100, 900, 300)):
        assert (model(ids).logits - tiny.stock(project / "model")(ids).logits).abs().max() < 0.01


def test_the_longrope2_recipe_trains_and_serves_its_two_maps(project):
    recipe = shutil.copy(tiny.ROOT / "recipes" / "longrope2-llama3-8b-128k.yaml", project)
    smaller = (
        *(f"base.model={project}/model", f"corpus.paths={project}/text", "target=512", "recovery=[256]"),
        *("ladder=[{length: 512, steps: 2}]", "train.batch_size=5", "search.rungs.documents=1"),
        *("search.rungs.generations=1", "search.rungs.population=4", "search.rungs.mutations=2"),
        *("resources={devices: 2}", "precision=bfloat16"),
    )
    tiny.cli(project, "run", recipe, "--until", "assemble", *(f"--set={each}" for each in smaller))
    (assembled,) = (
        path
        for path in project.glob(".ropewalk/stages/assemble/*/out")
        if "bfloat16" in (path / "config.json").read_text()
    )
    short, long = json.loads((assembled / "position.json").read_text())["regimes"]
    records = [
        json.loads(path.read_text())
        for path in project.glob(".ropewalk/stages/finetune-512/*/out/training.json")
    ]
    (trained,) = (record for record in records if record["backend"]["precision"] == "bfloat16")
    assert short["map"] == {"factors": [1.0] * 8, "start_tokens": 0, "attention_factor": 1.0}
    assert long["map"] == trained["map"] and 2 <= long["map"]["factors"][-1] <= 4
    assert trained["tokens_per_length_bucket"] == {"256": 512, "512": 9 * 512}


def test_a_deleted_mlflow_store_is_rebuilt(project):
    (project / "mlflow.db").unlink()
    tiny.cli(project, "run")
    client, experiment = open_store(Project(project))
    assert len(client.search_runs([experiment])) == 23
    assert client.get_model_version("ropewalk", "2").run_id


def test_snakemake_options_cannot_replace_the_recipe(finished):
    assert "Use --set" in tiny.cli(finished, "run", "--", "--config", "a=1", ok=False).stderr
