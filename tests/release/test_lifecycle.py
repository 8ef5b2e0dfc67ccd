"""Releases that the real DAG made."""

import hashlib
import json
import shutil

import pytest
import tiny
import torch
from torch.testing import assert_close

import ropewalk
from ropewalk import Refusal
from ropewalk.contracts.project import Project
from ropewalk.release import lifecycle
from ropewalk.release.ledger import Ledger
from ropewalk.release.lookup import open_release
from ropewalk.release.registry import RELEASE_TAG, open_store


def alias(project):
    return open_store(Project(project))[0].get_model_version_by_alias("ropewalk", "live").tags[RELEASE_TAG]


def test_the_manifest_holds_six_contracts_with_real_values(finished):
    base, release = (open_release(Project(finished), ref) for ref in ("base", "latest"))
    manifest = release.manifest
    assert release.folder.name == hashlib.sha256((release.folder / "ropewalk.json").read_bytes()).hexdigest()
    assert manifest.parent_release_digest == base.digest
    checkpoint = manifest.checkpoint
    assert (
        checkpoint.weights_sha256
        != checkpoint.adaptation_parent_sha256
        == base.manifest.checkpoint.weights_sha256
    )
    assert manifest.length_contract.evaluated_prompt_lengths == (256, 512, 1024)
    assert [regime.limit for regime in manifest.position_contract.regimes] == [256, 512, 1024]
    assert torch.__version__ in manifest.runtime_contract.backend
    adaptation = manifest.adaptation_contract
    assert adaptation.tokens_per_length_bucket == {256: 3 * 256, 384: 384, 448: 2 * 448}
    stages = {stage.name: stage.weights_sha256 for stage in adaptation.stages}
    assert list(stages) == [
        "search-384",
        "finetune-384",
        "search-512",
        "finetune-512",
        "search-target",
        "recovery-256",
    ]
    assert stages["search-384"] == stages["search-512"] == checkpoint.adaptation_parent_sha256
    assert stages["search-target"] == stages["recovery-256"] == checkpoint.weights_sha256
    last_rung = json.loads((release.folder / "evidence" / "finetune-512.json").read_text())
    assert last_rung["parent_weights_digest"] == stages["finetune-384"]
    assert None not in dict(manifest.evidence_contract).values()
    for path in release.folder.rglob("*.json"):
        assert finished.parent.name not in path.read_text()


def test_promote_and_rollback_switch_weights_tokenizer_and_geometry_together(project):
    base, latest = (each["digest"] for each in tiny.cli_json(project, "status")["releases"])
    ids = tiny.ids(200)
    original = tiny.stock(project / "model")(ids).logits

    assert tiny.cli_json(project, "promote", "latest") == {"live": latest, "previous": base}
    model, tokenizer = ropewalk.load(project / "live")
    assert (alias(project), tokenizer.model_max_length) == (latest, 1024)
    assert model.generate(tiny.ids(1000), max_new_tokens=3).shape == (1, 1003)
    assert not torch.allclose(model(ids).logits, original, atol=0.01)

    assert (
        tiny.cli_json(project, "rollback")["live"]
        == tiny.cli_json(project, "status")["live"]
        == alias(project)
        == base
    )
    for path in (project / "model").iterdir():
        assert (project / "live" / path.name).read_bytes() == path.read_bytes()
    assert_close(ropewalk.load("live", project)[0](ids).logits, original, atol=1e-3, rtol=0)
    assert (
        open_store(Project(project))[0].get_model_version("ropewalk", "2").source
        == (project / "releases" / latest).as_uri()
    )
    assert "no earlier release" in tiny.cli(project, "rollback", ok=False).stderr


def flip(path):
    content = bytearray(path.read_bytes())
    content[-2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.safetensors", flip),
        ("position.json", flip),
        ("evidence/verdict.json", flip),
        ("ropewalk.json", flip),
        ("tokenizer.json", lambda path: path.unlink()),
        ("extra.py", lambda path: path.touch()),
    ],
)
def test_damage_fails_verify_promote_and_load_by_name(project, name, damage):
    state = Project(project)
    folder = open_release(state, "latest").folder
    for path in folder.rglob("*"):
        path.chmod(0o755)
    damage(folder / name)
    for attempt in (
        lambda: open_release(state, "latest"),
        lambda: lifecycle.promote(state, "latest"),
        lambda: ropewalk.load(folder),
    ):
        with pytest.raises(Refusal, match=name):
            attempt()
    assert Ledger(state).live == Ledger(state).resolve("base")


def test_a_damaged_live_release_or_registry_does_not_block_a_rollback(project):
    tiny.cli(project, "promote", "latest")
    shutil.rmtree((project / "live").resolve())
    (project / "mlflow.db").write_text("not a database")
    assert "MLflow" in tiny.cli(project, "rollback").stderr
    tiny.cli(project, "verify", project / "live")


def test_the_next_command_finishes_a_promotion_that_died_after_its_commit(project):
    ledger = Ledger(Project(project))
    ledger.promote(latest := ledger.resolve("latest"))
    assert (project / "live").resolve().name != latest
    assert (
        tiny.cli_json(project, "status")["live"]
        == (project / "live").resolve().name
        == alias(project)
        == latest
    )


def test_dvc_holds_an_independent_copy(project):
    folder = open_release(Project(project), "latest").folder
    assert all(path.stat().st_nlink == 1 and not path.is_symlink() for path in folder.glob("*.*"))
    shutil.rmtree(folder)
    tiny.tool("dvc", "checkout", cwd=project / "releases")
    assert open_release(Project(project), "latest").passed


def test_a_manifest_cannot_name_a_file_outside_its_bundle(finished, tmp_path):
    folder = shutil.copytree(open_release(Project(finished), "base").folder, tmp_path / "bundle")
    manifest = json.loads((folder / "ropewalk.json").read_text())
    manifest["files"]["../outside"] = "0" * 64
    (folder / "ropewalk.json").unlink()
    (folder / "ropewalk.json").write_text(json.dumps(manifest))
    with pytest.raises(Refusal, match="pattern"):
        ropewalk.load(folder)
