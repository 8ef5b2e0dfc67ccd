"""`ropewalk run`: hand what is stale to Snakemake, and watch it."""

import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from filelock import Timeout

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.jobs import Pipeline
from ropewalk.contracts.project import WORK, Project
from ropewalk.contracts.recipe_file import shipped
from ropewalk.workflow.dag import WAITING, mark_stages, publish
from ropewalk.workflow.folder import LOG, StageFolder
from ropewalk.workflow.hardware import usable_cores
from ropewalk.workflow.launcher import kill_family
from ropewalk.workflow.slurm import cancel_jobs, require_slurm
from ropewalk.workflow.staleness import Step

_POLL_SECONDS = 0.25


def run(
    project: Project,
    pipeline: Pipeline,
    steps: Sequence[Step],
    options: Sequence[str],
    tick: Callable[[], None],
) -> None:
    """`options` go to Snakemake, whose output is then shown. `tick` is called while it works."""
    if any(option.partition("=")[0] == "--config" or option.startswith("-C") for option in options):
        raise Refusal("Snakemake's --config would replace the recipe. Use --set KEY=VALUE.")
    # The records' names are what shows progress, so they are set at once unless another run is using them.
    try:
        with project.lock("run").acquire(timeout=0):
            mark_stages(project, steps)
            if not options and all(step.cached for step in steps):
                publish(project, pipeline)
                return
    except Timeout:
        if not options:
            print(WAITING, file=sys.stderr)
    if cluster := pipeline.resources.slurm:
        require_slurm()
    frozen = WORK / "runs" / f"{digest_of(pipeline)[:16]}.json"
    pipeline.write(project.root / frozen)
    log_path = (project.root / frozen).with_suffix(".log")
    command = [
        *(sys.executable, "-P", "-m", "snakemake"),
        *("--snakefile", str(shipped("Snakefile")), "--config", f"pipeline={frozen}"),
        *(
            "--workflow-profile",
            str(shipped("profiles") / ("slurm" if cluster else "default") / "config.yaml"),
        ),
        *("--local-cores" if cluster else "--cores", str(usable_cores()), *options),
    ]
    with log_path.open("ab") as log:
        output = 2 if options else log.fileno()
        process = subprocess.Popen(
            command, cwd=project.root, stdout=output, stderr=output, stdin=subprocess.DEVNULL
        )
    try:
        _supervise(process, tick)
    except KeyboardInterrupt:
        with suppress(Timeout), project.lock("run").acquire(timeout=0):  # else they are another run's
            if cluster:
                cancel_jobs(project)
        raise
    if not process.returncode:
        return
    for stage in (StageFolder.of(project, job) for job in pipeline.jobs):
        if cause := stage.failure():
            raise Refusal(f"{stage.name} failed: {cause}\nIts log is {stage.path / LOG}")
    raise Refusal("Snakemake failed." if options else f"Snakemake failed. Its log is {log_path}")


def _supervise(process: subprocess.Popen[bytes], tick: Callable[[], None]) -> None:
    """On Ctrl-C or SIGTERM, end the stages too. They are safe to kill, and the next run resumes them."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            tick()
    finally:
        signal.signal(signal.SIGTERM, previous)
        kill_family(process)
