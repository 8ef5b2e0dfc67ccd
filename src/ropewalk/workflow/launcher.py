"""Starting a stage in processes of its own, with no shell, and seeing it through a job's time limit."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ropewalk.contracts.jobs import Job
from ropewalk.contracts.project import Project
from ropewalk.workflow import slurm
from ropewalk.workflow.entry import FINISHING, run_logged
from ropewalk.workflow.estimates import devices_for, nodes_for
from ropewalk.workflow.folder import JOB, LOG, PAUSE, RECORD, StageFolder
from ropewalk.workflow.hardware import Hardware

_ENTRY = "ropewalk.workflow.entry"
_PYTHON = (sys.executable, "-P")  # -P keeps the project's own Python files off the import path
_PRELOADED = [
    _ENTRY,
    *(f"ropewalk.workflow.work.{name}" for name in ("prepare", "compute", "measure")),
    *("transformers.modeling_layers", "transformers.models.auto.tokenization_auto"),
]
_REQUEUE_SECONDS = 10
_warned = threading.Event()


def heed_warning() -> None:
    """For the main thread of a cluster job."""
    signal.signal(signal.Signals[f"SIG{slurm.WARNING}"], lambda *_: _warned.set())


def launch(record: str, threads: int) -> None:
    stage = StageFolder(Project(Path.cwd()), Path(record).parent)
    job = Job.read(stage.path / JOB)
    (stage.path / PAUSE).unlink(missing_ok=True)
    resources = job.local.resources
    # A process cannot fork once it has touched CUDA, and importing transformers may.
    forks = not resources.slurm and devices_for(job) <= 1 and not Hardware.here(resources).gpus
    code = (
        _fork(stage, threads) if forks and job.spec.kind not in FINISHING else _execute(stage, job, threads)
    )
    if not (stage.path / RECORD).exists():
        stage.fail(f"Its process ended with status {code}. -9 often means too little memory.")
        raise RuntimeError(stage.failure() or "The stage failed, and the disk has no room for the cause.")


def _fork(stage: StageFolder, threads: int) -> int | None:
    """From a server that has imported torch and transformers, which would take each stage seconds."""
    os.environ |= _thread_limits(threads) | {"PYTHONSAFEPATH": "1"}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    process = context.Process(target=run_logged, args=(stage,))
    process.start()
    process.join()
    return process.exitcode


def _execute(stage: StageFolder, job: Job, threads: int) -> int:
    saved, (command, environment) = stage.saved_work(), _command(job, threads)
    with (stage.path / LOG).open("ab") as log:
        process = subprocess.Popen(
            [*command, str(stage.relative)], stdout=log, stderr=log, stdin=subprocess.DEVNULL, env=environment
        )
    while process.poll() is None and not _warned.is_set():
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
    if (cluster := job.local.resources.slurm) and process.poll() is None:
        (stage.path / PAUSE).touch()
        with suppress(subprocess.TimeoutExpired):  # a rung saves and stops; other stages save as they go
            process.wait(cluster.warning - _REQUEUE_SECONDS)
        kill_family(process)
        if not (stage.path / RECORD).exists() and not stage.failure():
            _go_on_in_another_job(stage, progressed=stage.saved_work() != saved)
    return process.wait()


def _thread_limits(threads: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))


def _go_on_in_another_job(stage: StageFolder, progressed: bool) -> None:
    if not progressed:
        stage.fail(
            "It saved nothing within a job's time. Raise resources.slurm.minutes, "
            "and lower gpu_tflops so that more is asked for."
        )
    elif objection := slurm.requeue():
        stage.fail(f"It reached its time limit, and Slurm would not queue it again ({objection}). Run again.")
    else:
        threading.Event().wait()  # until Slurm ends this job


def _command(job: Job, threads: int) -> tuple[list[str], dict[str, str]]:
    devices, nodes, cluster = devices_for(job), nodes_for(job), job.local.resources.slurm
    per_node = max(devices // nodes, 1)
    share = cluster.cpus if cluster and "SLURM_JOB_ID" in os.environ else max(threads // per_node, 1)
    environment = os.environ | _thread_limits(share)
    if devices <= 1:
        return [*_PYTHON, "-m", _ENTRY], environment
    step, meeting = slurm.across_nodes(nodes, share * per_node) if nodes > 1 else ([], "127.0.0.1:0")
    if step:  # the rest describe the one-node step that this process is in
        kept = ("SLURM_JOB_ID", "SLURM_CONF")
        environment = {
            key: value for key, value in environment.items() if key in kept or not key.startswith("SLURM_")
        }
    torchrun = [
        *(*_PYTHON, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={per_node}"),
        *("--rdzv-backend=c10d", f"--rdzv-endpoint={meeting}", f"--rdzv-id={job.key}-{time.time_ns()}"),
        *([] if step else ["--local-addr=127.0.0.1"]),
    ]
    return [*step, *torchrun, "--no-python", *_PYTHON, "-m", _ENTRY], environment


def kill_family(process: subprocess.Popen[bytes]) -> None:
    """Stages are safe to kill: the next run resumes them."""
    if process.poll() is None:
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
