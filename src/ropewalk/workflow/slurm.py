"""What Ropewalk asks of Slurm, beyond the submitting that Snakemake's executor does."""

import math
import os
import subprocess
from importlib.util import find_spec
from shutil import which
from typing import Any

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.jobs import Job, Pipeline
from ropewalk.contracts.project import Project
from ropewalk.workflow.estimates import devices_for, estimate, nodes_for
from ropewalk.workflow.hardware import Hardware

WARNING = "URG"
"""The signal before a time limit. A process that does not handle this one ignores it, and does not die."""
_MEMORY_MARGIN, _TIME_MARGIN, _FEWEST_MINUTES = 1.5, 4, 30


def require_slurm() -> None:
    if not find_spec("snakemake_executor_plugin_slurm"):
        raise Refusal(
            'resources.slurm needs Snakemake\'s Slurm executor. In the checkout: pip install ".[slurm]"'
        )
    if not which("sbatch"):
        raise Refusal(
            "resources.slurm is set, and this machine has no sbatch. To run here: --set resources.slurm=null"
        )


def request(job: Job, pipeline: Pipeline) -> dict[str, Any]:
    """A stage's Snakemake resources. Those that are None are left to the cluster."""
    resources = job.local.resources
    if not (slurm := resources.slurm):
        return {}
    hardware = Hardware.planned(resources)
    need, nodes = estimate(job, pipeline, hardware), nodes_for(job)
    per_node = devices_for(job) // nodes
    minutes = math.ceil(max(_FEWEST_MINUTES, _TIME_MARGIN * need.seconds / 60) + slurm.warning / 60)
    gpus = per_node if hardware.gpu_bytes else 0
    return {
        "runtime": slurm.minutes if job.spec.kind == "suites" else min(minutes, slurm.minutes),
        "mem_mb": int(min(_MEMORY_MARGIN * need.host_bytes + 2**30, hardware.host_bytes) / 2**20),
        "nodes": nodes,
        "tasks": nodes,
        "tasks_per_gpu": 0,  # one task on each node, which starts that node's ranks
        "cpus_per_task": slurm.cpus * max(per_node, 1),
        "gres": f"gpu:{gpus}" if gpus else None,
        "slurm_partition": slurm.partition,
        "slurm_account": slurm.account,
        "slurm_extra": f"--signal={WARNING}@{slurm.warning} --open-mode=append",
    }


def queued_jobs(project: Project) -> list[str]:
    """This project's stages that wait or run in Slurm, whichever driver submitted them."""
    listing = subprocess.run(
        ["squeue", "--me", "--noheader", "--format=%i\t%k\t%Z"], capture_output=True, text=True
    )
    if listing.returncode:
        raise Refusal(f"squeue failed, so a running job cannot be ruled out: {listing.stderr.strip()}")
    rows = (line.split("\t", 2) for line in listing.stdout.splitlines())
    # The executor's comment names the rule.
    return [row[0] for row in rows if row[2:] == [str(project.root)] and row[1].startswith("rule_")]


def cancel_jobs(project: Project) -> None:
    if jobs := queued_jobs(project):
        subprocess.run(["scancel", *jobs])


def requeue() -> str | None:
    """Put this job back in the queue, which ends it. Returns Slurm's objection, if it has one."""
    result = subprocess.run(
        ["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], capture_output=True, text=True
    )
    return result.stderr.strip() if result.returncode else None


def across_nodes(nodes: int, cpus: int) -> tuple[list[str], str]:
    """The srun that starts a command once on each of this job's nodes, and where its ranks can meet."""
    job = int(os.environ["SLURM_JOB_ID"])
    step = [
        "srun",
        "--overlap",
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        f"--cpus-per-task={cpus}",
        "--kill-on-bad-exit",
    ]
    described = subprocess.run(
        ["scontrol", "--oneliner", "show", "node", os.environ["SLURMD_NODENAME"]],
        capture_output=True,
        text=True,
    )
    address = described.stdout.partition("NodeAddr=")[2].split()[0]
    return step, f"{address}:{20000 + job % 10000}"
