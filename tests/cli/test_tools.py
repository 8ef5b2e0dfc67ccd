import json
import math
import subprocess
import sys

import pytest
import tiny
import torch

from ropewalk.rope.formulas import FORMULAS


def test_perplexity_is_stock_s_over_the_start_of_each_long_enough_document(tmp_path, llama, text, codec):
    result = tiny.cli_json(tmp_path, "perplexity", "--model", llama, "--corpus", text, "--length", "3k")
    long = [path.read_text() for path in text.iterdir() if path.stat().st_size >= 3071]
    ids = torch.tensor([[tiny.BOS, *codec.encode(each[:3071])] for each in long])
    assert result["tokens"] == 4 * 3071
    assert result["perplexity"] == pytest.approx(
        math.exp(tiny.stock(llama)(ids, labels=ids).loss.item()), rel=1e-4
    )


def test_a_searched_map_scores_as_the_search_said_and_the_search_resumes(tmp_path, llama, text):
    subject = ("--model", llama, "--corpus", text / "0.txt", "--length", 512)
    found, again = (tiny.cli_json(tmp_path, "search", *subject, "--out", tmp_path / name) for name in "ab")
    assert (
        found == again == json.loads((tmp_path / "a").read_text())
    )  # even the seconds: nothing was rescored
    assert (
        len(found["factors"]) == 8
        and 0 < found["cost"]["passes"] <= 24 + 1e-6
        and found["cost"]["seconds"] > 0
    )
    scored = tiny.cli_json(tmp_path, "perplexity", *subject, "--map", tmp_path / "a")
    assert scored["perplexity"] == pytest.approx(math.exp(found["loss"]), rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run",), "There is no recipe at"),
        (("plan", "quickstrat"), "one of: llama2-7b-2048k"),
        (("promote", "latest"), "no release yet"),
        (("rollback",), "no release yet"),
        (("verify", "./nowhere"), "no release in"),
        (("plan", "quickstart", "--set", "base.model=no/such-model"), "Hugging Face did not serve it"),
        (("perplexity", "--model", "./nowhere", "--corpus", "x", "--length", "4k"), "no model folder"),
        (("perplexity", "--model", "m", "--corpus", "x", "--length", "3M"), "from 2 to 2048k"),
    ],
)
def test_a_refusal_is_one_message_and_no_output(tmp_path, arguments, cause):
    result = tiny.cli(tmp_path, *arguments, "--json", ok=False)
    assert cause in result.stderr and not result.stdout


def test_planning_and_status_import_nothing_heavy(finished):
    for arguments in (["run"], ["status"]):
        command = [sys.executable, "-X", "importtime", *tiny.command(finished, *arguments)[1:]]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        imported = {line.rpartition("|")[2].strip() for line in lines}
        assert "pydantic" in imported and not imported & {
            "torch",
            "transformers",
            "mlflow",
            "dvc",
            "snakemake",
        }


def test_compare_judges_every_method_on_text_that_the_search_never_saw(tmp_path, llama, text):
    shared, searched, held = ("--model", llama, "--length", 512), text / "0.txt", text / "1.txt"
    options = (
        "--corpus",
        searched,
        "--held-out",
        searched,
        "--held-out",
        held,
        "--passes",
        12,
        "--needles",
        2,
    )
    result = tiny.cli_json(tmp_path, "compare", *shared, *options)
    methods = {each["name"]: each for each in result["methods"]}
    assert list(methods) == ["base in windows", *FORMULAS, "search", "search with start tokens"]
    assert (result["held_out_documents"], result["positions"][-1]) == (1, 512)
    assert [methods[name]["cost"]["passes"] > 0 for name in result["ablation"].values()] == [
        False,
        True,
        True,
    ]
    alone = tiny.cli_json(tmp_path, "perplexity", *shared, "--corpus", held, "--map", "yarn")
    assert methods["yarn"]["perplexity"] == pytest.approx(alone["perplexity"])
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")
    assert (
        "two distinct documents" in tiny.cli(tmp_path, "compare", *shared, "--corpus", held, ok=False).stderr
    )
