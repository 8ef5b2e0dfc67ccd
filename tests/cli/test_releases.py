"""`generate`, `diff`, `gc`, `push` and `pull`, as they are typed."""

import json
import subprocess

import pytest
import tiny
import torch

import ropewalk
from ropewalk import Refusal
from ropewalk.api.export import export
from ropewalk.contracts.project import Project
from ropewalk.release import lifecycle
from ropewalk.release.lookup import open_release


def test_generate_binds_a_regime_and_refuses_what_is_too_long(finished):
    prompt = tiny.prose(250, 0)
    found = tiny.cli_json(finished, "generate", "latest", "--max-new-tokens", 9, input=prompt)
    model, tokenizer = ropewalk.load("latest", finished)
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    assert found["text"] == tokenizer.decode(
        model.generate(ids, max_new_tokens=9)[0, 251:], skip_special_tokens=True
    )
    assert (found["regime"], found["prefix_key"]) == (512, model.prefix_key(ids[0], 512))
    base = ropewalk.load("base", finished)[0]
    assert (
        len(
            {
                model.prefix_key(ids[0], 512),
                model.prefix_key(ids[0], 256),
                model.prefix_key(ids[0, 1:], 256),
                base.prefix_key(ids[0], 256),
            }
        )
        == 4
    )
    assert (
        "exceed this release's window"
        in tiny.cli(finished, "generate", "latest", "--prompt", "a" * 1000, ok=False).stderr
    )


def test_a_long_prompt_is_read_in_chunks_and_a_promotion_does_not_reach_it(project, monkeypatch):
    state = Project(project)
    lifecycle.promote(state, "latest")
    model, sizes = ropewalk.load("live", project)[0], []
    expected = model.generate(tiny.ids(500), max_new_tokens=20)

    def meanwhile(_, inputs):
        sizes.append(inputs[0].shape[1])
        if len(sizes) == 2:
            lifecycle.rollback(state)

    monkeypatch.setattr("ropewalk.engine.requests._ONE_SHOT", 400)
    model.get_input_embeddings().register_forward_pre_hook(meanwhile)
    assert torch.equal(model.generate(tiny.ids(500), max_new_tokens=20), expected)
    assert (
        sizes[:6] == [100] * 5 + [1]
        and (project / "live").resolve().name != open_release(state, "latest").digest
    )


def test_diff_gc_push_and_pull(project, tmp_path):
    first = tiny.cli_json(project, "status")["releases"][1]["digest"]
    (project / "ropewalk.yaml").write_text(
        tiny.RECIPE.replace("{passes: 5, documents: 1, needles: 1}", "pi").replace("[256]", "[300]")
    )
    tiny.cli(project, "run")
    found = tiny.cli_json(project, "diff", first, "latest")
    assert (found["model"], found["data"], found["recipe"]["recovery-300.search.strategy"]) == (
        {},
        {},
        [None, "pi"],
    )
    assert (
        found["maps"]["300.factors"] == [None, [300 / 256] * 8]
        and "short_perplexity at 256" in found["scores"]
    )
    assert "weights" in tiny.cli(project, "diff", "base", "latest").stdout
    assert tiny.cli_json(project, "push", "remote", cwd=tmp_path)["entries"] == 3

    shown = tiny.cli(project, "gc", "--stages", "ropewalk.yaml", stdin=subprocess.DEVNULL).stdout
    assert (
        first in shown
        and "recovery-256" in shown
        and "finetune" not in shown
        and (project / "releases" / first).exists()
    )
    with Project(project).lock("run"):
        assert (
            "A run is using" in tiny.cli(project, "gc", "--stages", "ropewalk.yaml", "--yes", ok=False).stderr
        )
    tiny.cli(project, "gc", "--stages", "ropewalk.yaml", "--yes")
    assert not list(project.glob(".ropewalk/stages/recovery-256/*"))
    assert [each["present"] for each in tiny.cli_json(project, "status")["releases"]] == [True, False, True]
    assert all(each["cached"] for each in tiny.cli_json(project, "plan")["stages"])
    assert first in tiny.cli_json(tmp_path / "new", "pull", tmp_path / "remote")["releases"]


def test_an_export_that_transformers_would_misread_is_not_written(finished, tmp_path, monkeypatch):
    from ropewalk.engine import source

    write = source.write_geometry
    monkeypatch.setattr(
        source,
        "write_geometry",
        lambda config, *rest: (
            config | {"max_position_embeddings": write(config, *rest)["max_position_embeddings"]}
        ),
    )
    with pytest.raises(Refusal, match="reads the export with other"):
        export(open_release(Project(finished), "latest"), tmp_path / "export", 300)
    assert not list(tmp_path.iterdir())
    monkeypatch.undo()
    export(open_release(Project(finished), "latest"), tmp_path / "export", 300)
    assert "vllm serve FOLDER --max-model-len 300" in (tmp_path / "export" / "README.md").read_text()


def test_the_same_recipe_gives_the_same_model_in_another_directory(finished, tmp_path):
    tiny.cli(project := tiny.save_project(tmp_path), "run", "--until", "evaluate-candidate")
    (evaluation,) = project.glob(".ropewalk/stages/evaluate-candidate/*/out/evaluation.json")
    assert (
        json.loads(evaluation.read_text())["model_digest"]
        == open_release(Project(finished), "latest").manifest.model_digest
    )
