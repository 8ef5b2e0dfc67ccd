"""What the Snakefile calls.

Snakemake's own tests of staleness miss changed content and trip on `touch`. So every input is
`ancient`, and a stage reruns only because its record is absent: it has a new key, or was set aside.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import Timeout

from ropewalk.contracts.jobs import Pipeline
from ropewalk.contracts.project import STAGES, Project
from ropewalk.contracts.recipe_file import DEFAULT_RECIPE, find_recipe, load_recipe
from ropewalk.contracts.settings import as_list
from ropewalk.workflow.environment import quiet_libraries
from ropewalk.workflow.folder import FAILURE, JOB, LOG, RECORD, StageFolder
from ropewalk.workflow.launcher import heed_warning
from ropewalk.workflow.outcome import write_metrics
from ropewalk.workflow.slurm import queued_jobs, request
from ropewalk.workflow.stages import build_pipeline
from ropewalk.workflow.staleness import Step, assess
from ropewalk.workflow.tracking import track

OUTPUT = str(STAGES / "{stage}" / "{key}" / RECORD)
LOG_FILE = str(STAGES / "{stage}" / "{key}" / LOG)
WAITING = "Waiting for another run in this project to end."
_TRACK_SECONDS, _QUEUE_SECONDS = 120, 10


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
        if self._pipeline.resources.gpu_memory == 0:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._stale: set[str] = set()
        self._stop = threading.Event()
        if is_main_process:
            self._wait_for_others()
            steps = assess(self._pipeline, project)
            mark_stages(project, steps)
            self._stale = {step.job.name for step in steps if not step.cached}
            if not self._stale:  # Snakemake will call no handler
                write_metrics(project, self._pipeline)
        else:
            heed_warning()

    def _wait_for_others(self) -> None:
        """Another run, or the stages and cluster jobs of a killed one. The lock is then held until exit."""
        self._lock = self._project.lock("run")
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            print(WAITING, file=sys.stderr)
            self._lock.acquire()
        while self._pipeline.resources.slurm and queued_jobs(self._project):
            time.sleep(_QUEUE_SECONDS)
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
        if check and stage in self._stale - {"base", "corpus", "workload", "check"}:
            folders.append(check.folder)
        return [str(folder / RECORD) for folder in folders]

    @property
    def resources(self) -> dict[str, Callable[[Any], Any]]:
        """Each cluster resource, as a function of a rule's wildcards. A local run has none."""
        asked = {job.name: request(job, self._pipeline) for job in self._pipeline.jobs}

        def value(name: str) -> Callable[[Any], Any]:
            return lambda wildcards: asked[wildcards.stage][name]

        return {name: value(name) for name in asked.get("base", ())}

    def start(self) -> None:
        def follow() -> None:
            while not self._stop.wait(_TRACK_SECONDS):
                track(self._project, self._pipeline)

        threading.Thread(target=follow, daemon=True).start()

    def finish(self) -> None:
        self._stop.set()
        publish(self._project, self._pipeline)
