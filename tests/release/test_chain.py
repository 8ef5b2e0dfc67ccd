"""A bundle whose digests all match can still be a mix of two runs."""

import json
import shutil

import pytest

from ropewalk import Refusal
from ropewalk.contracts.digests import file_digest
from ropewalk.contracts.project import Project
from ropewalk.release.bundle import verify
from ropewalk.release.lookup import open_release

OTHER = "f" * 64


@pytest.mark.parametrize(
    ("name", "path", "value", "cause"),
    [
        (
            "evidence/search-target.json",
            ["attention_factor"],
            3.0,
            "position.json holds a map that was not made for",
        ),
        ("evidence/search-512.json", ["attention_factor"], 3.0, "finetune-512.json did not start from"),
        (
            "evidence/finetune-512.json",
            ["parent_weights_digest"],
            OTHER,
            "finetune-512.json did not start from",
        ),
        ("evidence/evaluation.json", ["model_digest"], OTHER, "evaluation.json is about another model"),
        ("evidence/verdict.json", ["model_digest"], OTHER, "verdict.json is about another model"),
        (
            "ropewalk.json",
            ["adaptation_contract", "stages", 5, "weights_sha256"],
            OTHER,
            "recovery-256.json was searched on other",
        ),
        ("ropewalk.json", ["checkpoint", "weights_sha256"], OTHER, "are not the last rung's"),
    ],
)
def test_an_artifact_from_another_run_is_named(finished, tmp_path, name, path, value, cause):
    folder = shutil.copytree(
        open_release(Project(finished), "latest").folder, tmp_path / "bundle", copy_function=shutil.copyfile
    )

    def edit(name, path, value):
        node = content = json.loads((folder / name).read_text())
        for key in path[:-1]:
            node = node[key]
        node[path[-1]] = value
        (folder / name).write_text(json.dumps(content))

    edit(name, path, value)
    if name != "ropewalk.json":
        edit("ropewalk.json", ["files", name], file_digest(folder / name))
    with pytest.raises(Refusal, match=cause):
        verify(folder)
