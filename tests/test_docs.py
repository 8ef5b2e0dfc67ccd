"""The docs' commands, recipes, Python and links, with the tiny project in place of their models."""

import re
import shlex
import shutil
import subprocess

import pytest
import tiny
from typer.testing import CliRunner

from ropewalk.cli.main import app
from ropewalk.contracts.recipe import Recipe
from ropewalk.contracts.recipe_file import parse_yaml
from ropewalk.contracts.site import Site

PAGES = [tiny.ROOT / "README.md", *sorted((tiny.ROOT / "docs").glob("*.md"))]
SMALLER = {
    r"EleutherAI/\S+": "model",
    r"\b(other-)?books\b": "text",
    r" 8k": " 512",
    "s3://models/long": "../remote",
    "8192": "1024",
}


def blocks(page, language, smaller=SMALLER):
    found = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    for old, new in smaller.items():
        found = [re.sub(old, new, each) for each in found]
    return found


def commands(page):
    lines = (
        shlex.split(line, comments=True)
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
    )
    return [words for words in lines if words and words[0] in ("ropewalk", "openssl")]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_a_page_s_commands_work_in_their_order(page, project, monkeypatch):
    monkeypatch.chdir(project)
    for program, *arguments in commands(page):
        if program == "openssl":
            subprocess.run([program, *arguments], check=True)
            continue
        # Apart, so that `run` finds its work done. test_init.py runs such a recipe.
        if arguments[0] == "init":
            arguments = ["-C", "../new", *arguments]
        arguments += ["--passes", "3", "--documents", "1"] if arguments[0] in ("search", "compare") else []
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output


def test_the_python_examples_run(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "DIR", symlinks=True).parent)
    gateway, *loading = blocks(tiny.ROOT / "docs" / "releases.md", "python")
    names = {"request_id": "a", "prompt_tokens": 9, "max_new_tokens": 1}
    exec(f"import ropewalk\n{gateway}", names)
    monkeypatch.chdir("DIR")
    exec("".join(loading).replace('load("live")', 'load("latest")'), names)
    assert names["path"].is_dir() and names["output"].logits.isfinite().all()


def test_every_yaml_example_is_valid():
    least = {
        "base": {"model": "m"},
        "corpus": {"paths": "p"},
        "target": "2M",
        "ladder": [{"length": "1M", "steps": 1}],
    }
    examples = [parse_yaml(block, page) for page in PAGES for block in blocks(page, "yaml", {})]
    assert len(examples) > 4
    for example in examples:
        Site.parse(example, "") if "deploy" in example else Recipe.parse(least | example, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert target.exists()
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
