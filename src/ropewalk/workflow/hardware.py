"""What the stages will run on, found out without importing torch."""

import math
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from ropewalk.contracts.resources import Resources
from ropewalk.contracts.settings import Precision
from ropewalk.engine.cost import Work

GIB = 2**30
_CLUSTER_GPU = 80
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# Fitted to benchmarks/engine.py: a pass's share of NumPy's matmul rate, and an exponential's cost.
_CPU_SHARE, _FLOPS_PER_EXPONENTIAL = 0.9, 30
_FLOAT32_SLOWDOWN = 10


@dataclass(frozen=True)
class Hardware:
    gpu_bytes: float
    """On each GPU, and 0 if there is none."""
    host_bytes: float
    gpus: float
    """How many one node has."""
    gpu_flops: float

    @classmethod
    def here(cls, resources: Resources) -> "Hardware":
        gpus = _local_gpus()
        limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
        host = min(psutil.virtual_memory().total, int(limit) if limit.isdecimal() else math.inf)
        return cls(min(gpus, default=0), host, len(gpus), resources.gpu_tflops * 1e12)

    @classmethod
    def planned(cls, resources: Resources) -> "Hardware":
        """What the recipe states, and for the rest this machine or a usual cluster."""
        flops = resources.gpu_tflops * 1e12
        usual = cls(_CLUSTER_GPU * GIB, math.inf, math.inf, flops) if resources.slurm else cls.here(resources)
        return cls(
            usual.gpu_bytes if resources.gpu_memory is None else resources.gpu_memory * GIB,
            resources.host_memory * GIB if resources.host_memory else usual.host_bytes,
            usual.gpus if resources.gpu_memory is None else math.inf,
            flops,
        )

    def seconds(self, work: Work, precision: Precision, devices: int) -> float:
        if self.gpu_bytes:
            return (
                work.flops / (devices * self.gpu_flops) * (_FLOAT32_SLOWDOWN if precision == "float32" else 1)
            )
        flops = work.flops + _FLOPS_PER_EXPONENTIAL * work.exponentials
        return flops and flops / (_CPU_SHARE * _cpu_flops())  # CPU ranks share the same cores


def reference_seconds(work: Work, on_gpu: bool) -> float:
    """On two fast cores or one H100. Never measured or refitted, so a budget always buys the same items."""
    return work.flops / 400e12 if on_gpu else (work.flops + 100 * work.exponentials) / 280e9


def usable_cores() -> int:
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(threads):
        return int(threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _local_gpus() -> list[int]:
    """Each visible GPU's bytes."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]
    rows = (
        line.split(", ") for line in subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    )
    gpus, named = [row for row in rows if len(row) == 3 and row[2].isdecimal()], (visible or "").split(",")
    chosen = [
        row for row in gpus if row[0] in named or any(name and row[1].startswith(name) for name in named)
    ]
    return [int(row[2]) * 2**20 for row in chosen or gpus]  # a MIG slice matches no row


@cache
def _cpu_flops() -> float:
    import numpy as np

    square, times = np.ones((1024, 1024), np.float32), []
    for _ in range(4):
        began = time.perf_counter()
        square @ square
        times.append(time.perf_counter() - began)
    return 2 * 1024**3 / min(times)
