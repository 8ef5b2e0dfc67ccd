"""A user's own evidence through the real DAG."""

import json

import numpy as np
import pytest
import tiny
import torch

import ropewalk
from ropewalk import Refusal
from ropewalk.contracts.project import Project
from ropewalk.release.lookup import open_release
from ropewalk.workflow.dag import plan_recipe

TASK = """\
task: local_quiz
dataset_path: json
dataset_kwargs: {{data_files: {{test: '{}'}}}}
test_split: test
output_type: loglikelihood
doc_to_text: context
doc_to_target: word
metric_list: [{{metric: perplexity, aggregation: perplexity, higher_is_better: false}}, {{metric: acc}}]
"""


def dossier(project):
    release = open_release(Project(project), "latest")
    return release.dossier


def test_own_questions_another_corpus_a_suite_and_an_attachment(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    model, tokenizer = ropewalk.load("latest", project)
    contexts = [tiny.prose(size, size).strip() for size in (100, 700)]
    (project / "quiz.jsonl").write_text(
        "".join(json.dumps({"context": each, "word": " rope"}) + "\n" for each in contexts)
    )
    (project / "quiz.yaml").write_text(TASK.format(project / "quiz.jsonl"))
    own = [{"prompt": each, "answer": "rope", "group": "a", "evidence": each[:30]} for each in contexts]
    (project / "own.jsonl").write_text("\n".join(map(json.dumps, own)))
    (project / "poems.txt").write_text("Tiger, tiger, burning bright. " * 9)
    attached = {
        "suite": "helmet",
        "model_digest": dossier(project).manifest.model_digest,
        "metrics": {"recall": 61.5},
    }
    (project / "helmet.json").write_text(json.dumps(attached))
    more = (
        "questions: own.jsonl, other_corpus: poems.txt, suites: quiz.yaml, attachments: helmet.json, "
        "documents: 2"
    )
    gates = "accuracy: 0, forgetting: 9, scores: {helmet/recall: 60, own: 0, lm-eval/local_quiz/acc: 0}"
    (project / "ropewalk.yaml").write_text(
        tiny.RECIPE.replace("{documents: 2", "{" + more).replace("accuracy: 0", gates)
    )
    result = tiny.cli_json(project, "run")
    assert not any(
        each["name"].startswith(("finetune", "search")) for each in result["stages"] if not each["cached"]
    )

    found, losses = dossier(project), []
    for context in contexts:
        ids = tokenizer(context + " rope", return_tensors="pt").input_ids
        with torch.no_grad():
            losses.append(torch.nn.functional.cross_entropy(model(ids).logits[0, -6:-1], ids[0, -5:]).item())
    asked = [
        (cell.length, each) for cell in found.evaluation.routed for each in cell.surface if each.task == "own"
    ]
    assert [length for length, _ in asked] == [256, 1024] and [each.control for _, each in asked] == [
        False
    ] * 2
    assert [each.loss for _, each in asked] == pytest.approx(losses, abs=1e-4)
    assert np.log(found.verdict.scores["lm-eval/local_quiz/perplexity"]) == pytest.approx(
        5 * np.mean(losses), abs=1e-3
    )
    assert found.verdict.scores["helmet/recall"] == 61.5 and "forgetting" in result["metrics"]
    assert found.baseline.suites.scores["local_quiz/acc"].documents == (0, 0)
    key = plan_recipe(Project(project), None).find("suites-base").key
    (project / "quiz.jsonl").write_text("")
    assert plan_recipe(Project(project), None).find("suites-base").key != key


def test_a_test_document_inside_a_training_one_is_stopped(tmp_path):
    project = tiny.save_project(tmp_path)
    originals = [path.read_text() for path in (project / "text").iterdir()]
    for number in range(4):  # the longest four go one to each split
        inside = "".join(originals if number == 0 else [])
        (project / "text" / f"long-{number}.txt").write_text(
            tiny.prose(60_000 - len(inside), 99 + number) + inside
        )
    recipe = (
        "--set=ladder=[]",
        "--set=search={target: yarn, recovery: none}",
        "--set=evaluation.minutes=0",
        "--set=seed=1",
    )
    result = tiny.cli_json(
        project, "run", *recipe, "--set=gates.exported_short_perplexity=9", "--until", "gate", ok=False
    )
    assert [each for each in result["failures"] if each.startswith("leakage of ") and ".txt is 1.000" in each]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            ["gates.runtime={1k: {kv_gib: 1}}", "evaluation.serving_length=300"],
            "at 1k, which is not measured. The profile covers 256, 300",
        ),
        (["gates.scores={traceing: 0.5}"], "'traceing', which this recipe does not measure"),
        (["gates.scores={tracing@2k: 0.5}"], "its lengths 256, 512, 1k"),
        (["gates.weights={tracing: 1}", "evaluation.minutes=0"], "Its tasks are passkey,"),
        (["gates.effective_length={own: 1k}"], "'own'"),
        (["gates.suite_regression=0.1"], "evaluation.suites is empty"),
        (["evaluation.questions=absent.jsonl"], "evaluation.questions: there is no file"),
    ],
)
def test_plan_refuses_a_gate_that_cannot_be_measured(finished, settings, cause):
    with pytest.raises(Refusal, match=cause):
        plan_recipe(Project(finished), None, settings)


def test_the_paper_s_suites_and_the_budget_of_the_surface(finished):
    def planned(name, *settings):
        return plan_recipe(Project(finished), None, settings).find(name).spec

    suites = planned("suites-candidate", "evaluation.suites=[paper, ruler]").suites
    assert [(each.task, each.shots) for each in suites][1::3] == [("hellaswag", 10), ("ruler", None)]
    counts = [planned("tasks-base-1k", f"evaluation.minutes={each}").items for each in (0, 1e-9, 0.001, 2)]
    assert counts[:2] == [0, 8] and 8 < counts[2] < counts[3] == 160
