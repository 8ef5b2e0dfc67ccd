import json
import sys

import pytest
import tiny

from ropewalk import Refusal
from ropewalk.api.export import export
from ropewalk.contracts.project import Project
from ropewalk.release.lookup import open_release


def test_stock_transformers_gives_the_release_s_logits(finished):
    script = tiny.ROOT / "benchmarks" / "export.py"
    rows = json.loads(
        tiny.tool(sys.executable, script, "--project", finished, "--json", cwd=finished.parent).split("\n")[0]
    )
    assert [row["length"] for row in rows if row["mode"] == "cached"] == [16, 255, 256, 257, 1024]
    for row in rows:
        assert row["stock"] <= row["tolerance"] < row["unscaled"] / 10


def test_an_export_takes_the_map_that_covers_its_length(finished, tmp_path):
    regimes = open_release(Project(finished), "latest").manifest.position_contract.regimes
    assert (
        tiny.cli_json(finished, "export", "latest", ".", "--max-length", 300, cwd=tmp_path)["map_digest"]
        == regimes[1].map.digest
    )
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["rope_parameters"]["long_factor"] == pytest.approx(regimes[1].map.factors)
    assert config["max_position_embeddings"] == 300


def test_an_export_overwrites_nothing_and_stays_within_the_window(finished, tmp_path):
    bundle = open_release(Project(finished), "latest")
    (tmp_path / "mine").write_text("kept")
    for destination, length, cause in (
        (tmp_path, None, "not an empty folder"),
        (tmp_path / "new", 1025, "exceed"),
        (finished / "live" / "new", None, "inside a release"),
    ):
        with pytest.raises(Refusal, match=cause):
            export(bundle, destination, length)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_a_map_with_start_tokens_is_refused_with_the_reason(finished, tmp_path):
    bundle = open_release(Project(finished), "latest")
    object.__setattr__(bundle.manifest.position_contract.target.map, "start_tokens", 4)
    with pytest.raises(Refusal, match="first 4 tokens unscaled, which no stock runtime"):
        export(bundle, tmp_path)
