"""What the Snakefile calls.

Snakemake's own tests of staleness miss changed content and trip on `touch`. So every input is
`ancient`, and a stage reruns only because its record is absent: it has a new key, or was set aside.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import Timeout

from ropewalk.contracts.jobs import Pipeline
from ropewalk.contracts.project import STAGES, Project
from ropewalk.contracts.recipe import as_list
from ropewalk.contracts.recipe_file import DEFAULT_RECIPE, find_recipe, load_recipe
from ropewalk.workflow.environment import quiet_libraries
from ropewalk.workflow.folder import FAILURE, JOB, LOG, RECORD, StageFolder
from ropewalk.workflow.outcome import write_metrics
from ropewalk.workflow.stages import build_pipeline
from ropewalk.workflow.staleness import Step, assess
from ropewalk.workflow.tracking import track

OUTPUT = str(STAGES / "{stage}" / "{key}" / RECORD)
LOG_FILE = str(STAGES / "{stage}" / "{key}" / LOG)
WAITING = "Waiting for another run in this project to end."
_TRACK_SECONDS = 120


def plan_recipe(
    project: Project, recipe: str | None, overrides: Sequence[str] = (), until: str | None = None
) -> Pipeline:
    path = find_recipe(recipe, project.root)
    return build_pipeline(load_recipe(path, overrides), path.stem, project, until)


def publish(project: Project, pipeline: Pipeline) -> None:
    write_metrics(project, pipeline)
    track(project, pipeline)


def mark_stages(project: Project, steps: Sequence[Step]) -> None:
    """Make each record's name say whether it is fresh. The caller holds the run's lock."""
    for step in steps:
        stage = StageFolder.of(project, step.job)
        stage.mark(fresh=step.cached)
        (stage.path / FAILURE).unlink(missing_ok=True)
        step.job.write(stage.path / JOB)


class Dag:
    def __init__(self, config: Mapping[str, Any], is_main_process: bool) -> None:
        """`config` holds `pipeline`, a file that `ropewalk run` froze, or else `recipe` and `set`."""
        quiet_libraries()
        self._project = project = Project(Path.cwd())
        if "pipeline" in config:
            self._pipeline = Pipeline.read(Path(config["pipeline"]))
        else:
            default = None if (project.root / DEFAULT_RECIPE).exists() else "quickstart"
            self._pipeline = plan_recipe(
                project, config.get("recipe", default), as_list(config.get("set", []))
            )
        self._stale: set[str] = set()
        self._stop = threading.Event()
        if is_main_process:
            self._wait_for_others()
            steps = assess(self._pipeline, project)
            mark_stages(project, steps)
            self._stale = {step.job.name for step in steps if not step.cached}
            if not self._stale:  # Snakemake will call no handler
                write_metrics(project, self._pipeline)

    def _wait_for_others(self) -> None:
        """Another run, or a stage that outlived a killed one. The run's lock is then held until exit."""
        self._lock = self._project.lock("run")
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            print(WAITING, file=sys.stderr)
            self._lock.acquire()
        for job in self._pipeline.jobs:
            with StageFolder.of(self._project, job).lock():
                pass

    @property
    def records(self) -> list[str]:
        return [str(job.folder / RECORD) for job in self._pipeline.jobs]

    def inputs(self, stage: str) -> list[str]:
        job, check = self._pipeline.find(stage), self._pipeline.find("check")
        folders = list(job.upstream.values()) if job else []
        # Snakemake reruns whatever waits for a missing file, so only stale stages may wait for the check.
        if check and stage in self._stale - {"base", "corpus", "check"}:
            folders.append(check.folder)
        return [str(folder / RECORD) for folder in folders]

    def start(self) -> None:
        def follow() -> None:
            while not self._stop.wait(_TRACK_SECONDS):
                track(self._project, self._pipeline)

        threading.Thread(target=follow, daemon=True).start()

    def finish(self) -> None:
        self._stop.set()
        publish(self._project, self._pipeline)


def launch(record: str, threads: int) -> None:
    """Run one stage in a process of its own, with no shell."""
    folder = Path(record).parent
    # -P keeps the project's own Python files off the import path.
    command = [sys.executable, "-P", "-m", "ropewalk.workflow.entry", str(folder)]
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    with (folder / LOG).open("ab") as log:
        code = subprocess.run(
            command, stdout=log, stderr=log, stdin=subprocess.DEVNULL, env=environment
        ).returncode
    if code:
        if not (folder / FAILURE).exists():
            (folder / FAILURE).write_text(
                f"Its process ended with status {code}. -9 often means too little memory."
            )
        raise RuntimeError((folder / FAILURE).read_text())
