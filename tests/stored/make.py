"""Writes a miniature project with the Ropewalk on the path, for test_formats.py: `make.py ARCHIVE.tar.xz`.

Run it with tests/ on PYTHONPATH whenever a stored format changes, and keep the earlier archives.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import psutil
import tiny

UNFINISHED = ("--set=ladder.1.steps=150", "--until", "finetune-512")
LEFT_OUT = ("mlflow", "in-mlflow", "locks", "runs", ".snakemake", "dvc", "tmp", "digests.json", "stage.log")


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if Path(member.name).name.removesuffix(".db") in LEFT_OUT else member


if __name__ == "__main__":
    os.environ["ROPEWALK_ACTOR"] = "test"
    with tempfile.TemporaryDirectory() as folder:
        project = tiny.save_project(Path(folder))
        tiny.save_model(
            project / "model", hidden_size=8, intermediate_size=8, num_hidden_layers=1, head_dim=8
        )
        gates = "accuracy: 0, short_perplexity: 2, long_perplexity: 2, exported_short_perplexity: 2"
        (project / "ropewalk.yaml").write_text(tiny.RECIPE.replace("accuracy: 0", gates))
        tiny.cli(project, "run")
        tiny.cli(project, "promote", "latest")
        run = subprocess.Popen(
            tiny.command(project, "run", *UNFINISHED, "--set=resources.checkpoint_minutes=0")
        )
        tiny.wait_for(lambda: list(project.rglob("checkpoint.safetensors")), run)
        for process in [*psutil.Process(run.pid).children(recursive=True), run]:
            process.kill()
        for path in (project / ".ropewalk").rglob("*.json"):  # jobs hold the paths of the user's files
            if folder in (text := path.read_text()):
                path.write_text(text.replace(folder, "/project"))
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(project, "project", filter=anonymous)
