"""The report, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
import tiny
from huggingface_hub import ModelCard

from ropewalk.contracts.project import Project
from ropewalk.release.lookup import open_release
from ropewalk.release.registry import open_store
from ropewalk.report.card import model_card
from ropewalk.report.page import render_page

HOSTILE = "<img src=x onerror=alert(1)> | [a](b)"
FRAMES = """<iframe src="report.html" width="1280" height="700"></iframe>
<iframe src="report.html" width="360" height="700"></iframe>
<script>onload = () => { const found = [...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument;
  page.querySelectorAll("details").forEach(each => each.open = true);
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    verdict: page.getElementById("verdict").innerText,
    verdictTop: page.getElementById("verdict").getBoundingClientRect().top,
    pictures: [...page.images].map(each => [each.alt, each.naturalWidth > 0]),
    perRow: new Set([...page.images].map(each => each.x)).size,
    shades: new Set([...page.querySelectorAll(".tally")].map(td => getComputedStyle(td).background)).size,
  } }); document.body.textContent = JSON.stringify(found) }</script>"""


@pytest.fixture(scope="module")
def failed(finished):
    """With text from users' files that looks like markup."""
    release = open_release(Project(finished), "latest")
    found = release.dossier
    first = found.evaluation.routed[0]
    first = first.model_copy(
        update={"passkeys": tuple(each.model_copy(update={"correct": True}) for each in first.passkeys)}
    )
    found.evaluation = found.evaluation.model_copy(update={"routed": (first, *found.evaluation.routed[1:])})
    found.verdict = found.verdict.model_copy(update={"failures": (HOSTILE,)})
    return found


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_in_a_wide_and_a_narrow_window(failed, tmp_path):
    (tmp_path / "report.html").write_text(render_page(failed, "0" * 64, 1))
    (tmp_path / "frames.html").write_text(FRAMES)
    quiet = (
        "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
        "disable-sync"
    )
    flags = [
        *quiet.split(),
        "headless",
        "allow-file-access-from-files",
        "dump-dom",
        *(["no-sandbox"] * (os.geteuid() == 0)),
    ]
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags),
        f"--user-data-dir={tmp_path}/profile",
        (tmp_path / "frames.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    wide, narrow = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))
    for seen in (wide, narrow):
        assert seen["overflow"] == 0 and seen["verdictTop"] < 120 and seen["shades"] >= 3
        assert seen["verdict"].startswith("Failed its gates") and HOSTILE in seen["verdict"]
        assert len(seen["pictures"]) == 6 and all(loaded for _, loaded in seen["pictures"])
    assert (wide["perRow"], narrow["perRow"]) == (2, 1)


def test_report_writes_the_page_that_mlflow_holds(finished, tmp_path):
    tiny.cli(finished, "report", "latest", "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "1 candidate has been scored on this test split" in page and "too few for an interval" in page
    assert not re.search(r"<script|<link|(src|href)=\"(?!data:)", page)
    client, _ = open_store(Project(finished))
    logged = client.download_artifacts(
        client.get_model_version("ropewalk", "2").run_id, "report.html", str(tmp_path)
    )
    assert (tmp_path / logged).read_text() == page
    assert "measured against" in tiny.cli(finished, "report", "base", ok=False).stderr
    assert (
        "inside a release"
        in tiny.cli(finished, "report", "latest", "--out", finished / "live" / "a.html", ok=False).stderr
    )


def test_the_bundle_s_card_is_a_hugging_face_card_of_the_same_figures(finished, failed):
    card = ModelCard.load(open_release(Project(finished), "latest").folder / "README.md")
    assert card.data.library_name == "transformers" and "**passed**" in card.text
    assert f"| 1k | {failed.evaluation.routed[-1].perplexity:.2f} |" in card.text
    assert r"- \<img src=x onerror=alert(1)\> \| \[a\](b)." in model_card(failed)
