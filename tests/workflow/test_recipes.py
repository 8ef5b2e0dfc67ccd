"""The built-in recipes, planned against configs of the right shape and with no weights."""

import pytest
import transformers

from ropewalk import Refusal
from ropewalk.contracts.criteria import Gates
from ropewalk.contracts.project import Project
from ropewalk.engine.cost import parameters
from ropewalk.workflow.admission import misfit
from ropewalk.workflow.dag import plan_recipe
from ropewalk.workflow.estimates import estimate
from ropewalk.workflow.hardware import Hardware
from ropewalk.workflow.slurm import request
from ropewalk.workflow.staleness import assess

K = 1024
CONFIGS = {
    "quickstart": transformers.GPTNeoXConfig(
        hidden_size=128, num_attention_heads=4, max_position_embeddings=2048
    ),
    "llama2-7b-2048k": transformers.LlamaConfig(max_position_embeddings=4096),
    "mistral-7b-2048k": transformers.MistralConfig(max_position_embeddings=32768),
    "longrope2-llama3-8b-128k": transformers.LlamaConfig(max_position_embeddings=8192, num_key_value_heads=8),
}


def planned(name, folder, *overrides, until=None):
    CONFIGS[name].save_pretrained(folder / "model")
    project = Project(folder)
    pipeline = plan_recipe(project, name, [f"base.model={folder / 'model'}", *overrides], until)
    assert not any(step.cached for step in assess(pipeline, project))
    return {job.name: job for job in pipeline.jobs}


@pytest.mark.parametrize(
    ("name", "window", "rate", "batch", "rungs"),
    [
        ("llama2-7b-2048k", 4 * K, 2e-5, 32, [(400, 128 * K), (600, 256 * K)]),
        ("mistral-7b-2048k", 8 * K, 1e-6, 64, [(400, 16 * K), (400, 16 * K)]),
    ],
)
def test_the_paper_s_recipes(tmp_path, name, window, rate, batch, rungs):
    jobs = planned(name, tmp_path)
    training = [jobs[f"finetune-{length}"].spec for length in ("128k", "256k")]
    assert [(each.rung.steps, each.rung.trained_length) for each in training] == rungs
    assert (jobs["base"].spec.window, training[0].train.learning_rate, training[0].train.batch_size) == (
        window,
        rate,
        batch,
    )
    assert "weights" not in jobs["search-256k"].upstream
    assert jobs["finetune-256k"].upstream["weights"] == jobs["finetune-128k"].folder
    for later in ("search-target", "recovery-4k", "recovery-8k"):
        assert jobs[later].upstream["weights"] == jobs["finetune-256k"].folder
        assert jobs[later].spec.search.strategy == "evolution" and jobs[later].spec.search.start_tokens
    regimes = sorted(int(role[7:]) for role in jobs["assemble"].upstream if role.startswith("regime-"))
    assert regimes == [4 * K, 8 * K, 256 * K, 2048 * K]


def test_longrope2_searches_once(tmp_path):
    jobs = planned("longrope2-llama3-8b-128k", tmp_path)
    strategies = {name: job.spec.search.strategy for name, job in jobs.items() if job.spec.kind == "search"}
    assert strategies == {"search-128k": "longrope2", "search-target": "keep", "recovery-8k": "none"}
    assert jobs["search-128k"].spec.search.objective == "needle"


def test_the_quickstart_keeps_the_default_gates(tmp_path):
    jobs = planned("quickstart", tmp_path)
    assert jobs["gate"].spec.gates == Gates() and list(dict(Gates()).values())[:4] == [1.05, 1.10, 0.8, 1.15]
    measuring = jobs["evaluate-candidate"].spec
    assert (measuring.lengths, measuring.evaluation.split) == ((2 * K, 4 * K, 8 * K), "test")
    assert [jobs[f"tasks-candidate-{length}k"].spec.passkeys for length in (2, 4, 8)] == [15, 15, 30]


def test_until_keeps_only_what_a_stage_needs(tmp_path):
    assert list(planned("quickstart", tmp_path, until="search-8k")) == [
        "base",
        "corpus",
        "check",
        "search-4k",
        "search-8k",
    ]
    with pytest.raises(Refusal, match="one of: base, corpus"):
        planned("quickstart", tmp_path, until="searhc")
    with pytest.raises(Refusal, match="must exceed the base's 2,048"):
        planned("quickstart", tmp_path, "ladder.0.length=1k")


def needs(name, folder, *overrides):
    CONFIGS[name].save_pretrained(folder / "model")
    pipeline = plan_recipe(Project(folder), name, [f"base.model={folder / 'model'}", *overrides])
    hardware = Hardware.planned(pipeline.resources)
    return pipeline, {
        job.name: (estimate(job, pipeline, hardware), misfit(job, pipeline, hardware))
        for job in pipeline.jobs
    }


@pytest.mark.parametrize("name", sorted(CONFIGS.keys() - {"quickstart"}))
def test_the_large_recipes_fit_their_stated_hardware(tmp_path, name):
    assert not any(why for _, why in needs(name, tmp_path, "resources.host_memory=1024")[1].values())


def test_a_7b_model_at_2048k_is_planned_onto_one_gpu(tmp_path):
    pipeline, found = needs("llama2-7b-2048k", tmp_path)
    need = found["search-target"][0]
    assert parameters(pipeline.architecture) == pytest.approx(6_738_415_616, rel=1e-4)
    assert need.kv_bytes == 2**40 and 60.5 < need.device_bytes / 2**30 < 72


def test_each_setting_that_a_refusal_names_does_fit(tmp_path):
    alone = ("resources={devices: 2, gpu_memory: 80, host_memory: 1024}", "ladder.1.length=192k")
    advice = needs("llama2-7b-2048k", tmp_path, *alone)[1]["finetune-192k"][1].splitlines()
    assert "of GPU memory, and there is 80.0 GiB" in advice[0] and len(advice) > 2
    for line in advice[1:]:
        assert needs("llama2-7b-2048k", tmp_path, *alone, *line.split()[1::2])[1]["finetune-192k"][1] is None
    odd = needs("llama2-7b-2048k", tmp_path, "resources.devices=3", "resources.sequence_parallel=3")[1]
    assert "must divide the model's 32 heads" in odd["finetune-128k"][1]


def test_slurm_is_asked_for_each_stage_s_gpus_memory_and_time(tmp_path):
    cluster = "resources={devices: 16, nodes: 2, sequence_parallel: 8, slurm: {partition: gpu}}"
    pipeline, found = needs("llama2-7b-2048k", tmp_path, cluster, "precision=auto")
    rung, small = (request(pipeline.find(name), pipeline) for name in ("finetune-128k", "precision"))
    assert (rung["gres"], rung["nodes"], rung["runtime"], rung["slurm_partition"]) == ("gpu:8", 2, 240, "gpu")
    assert (small["gres"], small["nodes"]) == ("gpu:1", 1) and small["runtime"] == 60
    brief = needs("llama2-7b-2048k", tmp_path, cluster, "resources.slurm.minutes=60")[1]["search-target"][1]
    assert "saves its work only every" in brief
    assert 1 < rung["mem_mb"] * 2**20 / found["finetune-128k"][0].host_bytes < 2
