import json
import os
import shutil

import hub
import jsonschema
import numpy as np
import pytest
import tiny
import transformers
from hypothesis import given
from hypothesis import strategies as st

from ropewalk import Refusal
from ropewalk.contracts.criteria import Gates
from ropewalk.contracts.project import Project
from ropewalk.contracts.recipe_file import load_recipe, parse_yaml
from ropewalk.release.lookup import open_release
from ropewalk.workflow.admission import misfit
from ropewalk.workflow.hardware import GIB, Hardware
from ropewalk.workflow.outcome import report_page
from ropewalk.workflow.proposal import ladder_lengths
from ropewalk.workflow.scaffold import Wishes, scaffold

K = 1024


@given(st.integers(64, 512 * K), st.integers(1, 1536 * K))
def test_a_ladder_rises_and_leaves_at_most_8x_to_the_last_search(window, more):
    lengths = ladder_lengths(window, window + more)
    assert [window, *lengths] == sorted({window, *lengths})
    assert lengths[-1] <= window + more <= 8 * lengths[-1]


def test_the_recipe_moves_with_its_project_and_is_never_overwritten(tmp_path, llama, text, monkeypatch):
    awkward = 'Zoë\'s "{text}" #1: [a]'
    shutil.copytree(llama, tmp_path / "old" / "model")
    shutil.copytree(text, tmp_path / "old" / awkward)
    monkeypatch.chdir(tmp_path)
    wishes = Wishes("old/model", [f"old/{awkward}"], 2 * K)
    scaffold(Project(tmp_path / "old"), wishes, replace=False)
    with pytest.raises(Refusal, match="exists already"):
        scaffold(Project(tmp_path / "old"), wishes, replace=False)
    path = (new := (tmp_path / "old").rename(tmp_path / "new")) / "ropewalk.yaml"
    recipe = load_recipe(path)
    assert (recipe.base.model, recipe.corpus.paths) == (str(new / "model"), (str(new / awkward),))
    assert (recipe.gates, recipe.recovery, [rung.length for rung in recipe.ladder]) == (
        Gates(),
        (256,),
        [2 * K],
    )
    schema = json.loads((new / path.read_text().partition("$schema=")[2].partition("\n")[0]).read_text())
    jsonschema.validate(parse_yaml(path.read_text(), path), schema)


@pytest.mark.parametrize(
    ("target", "join", "cause"),
    [
        (
            3300,
            False,
            "documents of 3,300 tokens. The corpus needs at least 4 .* has 2 among its 10 .* 3,550 .*--join",
        ),
        (3300, True, "needs about 49,500 tokens, and has 28,\\d+, with each"),
        (256, False, "must exceed the base's 256"),
    ],
)
def test_too_little_text_is_refused_with_what_is_needed(tmp_path, llama, text, target, join, cause):
    with pytest.raises(Refusal, match=cause):
        scaffold(Project(tmp_path), Wishes(str(llama), [str(text)], target, join=join), replace=False)
    assert not (tmp_path / "ropewalk.yaml").exists()


@pytest.mark.parametrize(("gpus", "gib", "lora"), [(8, 80, False), (1, 80, True), (1, 48, True)])
def test_a_7b_model_gets_settings_that_fit_the_gpus(tmp_path, llama, monkeypatch, gpus, gib, lora):
    model = shutil.copytree(llama, tmp_path / "model")
    transformers.LlamaConfig(max_position_embeddings=4 * K).save_pretrained(model)
    ids = np.random.default_rng(0).integers(256, size=(4, 128 * K)).tolist()
    (tmp_path / "ids.jsonl").write_text("".join(json.dumps({"ids": each}) + "\n" for each in ids))
    hardware = Hardware(gib * GIB, 1024 * GIB, gpus, 4e14)
    monkeypatch.setattr(Hardware, "here", lambda _: hardware)
    wishes = Wishes(str(model), [str(tmp_path / "ids.jsonl")], 128 * K, field="ids")
    recipe, pipeline = scaffold(Project(tmp_path), wishes, replace=False)
    assert [misfit(job, pipeline, hardware) for job in pipeline.jobs] == [None] * len(pipeline.jobs)
    assert (recipe.resources.devices, bool(recipe.train.lora), recipe.recovery) == (
        gpus,
        lora,
        (4 * K, 8 * K),
    )
    assert load_recipe(tmp_path / "ropewalk.yaml") == recipe


def test_init_and_run_on_a_hub_s_short_documents_mixed_with_chats(tmp_path):
    tiny.save_tokenizer(tiny.save_model(tmp_path / "model"), chat=tiny.CHAT)
    letters = (
        np.random.default_rng(seed).integers(97, 123, 150).astype("u1").tobytes() for seed in range(60)
    )
    records = "".join(json.dumps({"body": each.decode()}) + "\n" for each in letters)
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": chat}))
    with hub.serving("org/short", {"train.jsonl": records.encode()}) as url:
        online = {
            "HF_ENDPOINT": url,
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_OFFLINE": "0",
            "HF_DATASETS_OFFLINE": "0",
        }
        options = {"env": os.environ | online, "cwd": tmp_path}
        wanted = ("--corpus", "org/short", "--field", "body", "--target", "512", "--join")
        assert (
            "is gated"
            in tiny.cli(tmp_path, "init", "--model", "gated/model", *wanted, ok=False, **options).stderr
        )
        assert tiny.cli_json(tmp_path, "init", "--model", "model", *wanted, **options)["seconds"] > 0
        assert load_recipe(tmp_path / "ropewalk.yaml").corpus.revision == hub.COMMIT
        mixture = "[{dataset: org/short, field: body, limit: 58}, {paths: chat.jsonl, field: messages}]"
        settings = (
            f"corpus={{join: 512, mixture: {mixture}}}",
            "ladder.0.steps=8",
            "search={rungs: yarn, target: keep, recovery: none}",
            "evaluation={documents: 1, passkeys: 1, target_passkeys: 1, minutes: 0}",
        )
        failures = tiny.cli_json(
            tmp_path, "run", *(f"--set={each}" for each in settings), ok=False, **options
        )["failures"]
    assert any("passkey_accuracy" in each for each in failures)  # the default gates, on a random model
    bundle = open_release(project := Project(tmp_path), "latest")
    assert bundle.manifest.adaptation_contract.documents_joined_to == 512
    assert bundle.dossier.stages["finetune-512"].tokens_per_source.keys() == {0, 1}
    for page in (report_page(project, bundle), (bundle.folder / "README.md").read_text()):
        assert "58 short documents were joined" in page


def test_a_corpus_that_would_be_misread_is_refused_and_a_link_keeps_its_format(tmp_path, llama, text):
    def proposed(project, corpus, **more):
        return scaffold(Project(project), Wishes(str(llama), [str(corpus)], 512, **more), replace=True)[0]

    with pytest.raises(Refusal, match="holds the project itself"):
        proposed(own := shutil.copytree(text, tmp_path / "own"), own)
    with pytest.raises(Refusal, match="would be read as plain text"):
        proposed(tmp_path, text, field="body")
    with pytest.raises(Refusal, match="only 1 of any length"):
        proposed(tmp_path, text / "1.txt", join=True)
    (tmp_path / "blob").write_text(
        "".join(json.dumps({"text": path.read_text()}) + "\n" for path in text.iterdir())
    )
    (link := tmp_path / "train.jsonl").symlink_to("blob")
    assert proposed(tmp_path, link).corpus.paths == (str(link),)
