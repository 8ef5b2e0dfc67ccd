"""Spreading independent tasks over the devices of one machine, through torch.distributed."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ropewalk.contracts.errors import Refusal
from ropewalk.engine.model import default_device

Task = TypeVar("Task")
Build = Callable[[torch.device], Callable[[Task], float]]

_LONGEST_TASK = timedelta(days=1)


@contextmanager
def spread(build: Build[Task], devices: int) -> Iterator[Callable[[Sequence[Task]], list[float]]]:
    """Yield a function from tasks to their results. `build` makes each rank's worker, and must pickle.

    The caller is rank 0. The other ranks only wait for tasks, and end when it does, however it ends.
    """
    if torch.cuda.is_available() and devices > torch.cuda.device_count():
        raise Refusal(f"{devices} devices were asked for, and there are {torch.cuda.device_count()} GPUs.")
    work = build(default_device())
    if devices == 1:
        yield lambda tasks: [work(task) for task in tasks]
        return
    threads = torch.get_num_threads()
    share = max(1, threads // devices)
    with tempfile.TemporaryDirectory() as folder:
        meeting = Path(folder, "ranks")
        context = multiprocessing.get_context("spawn")
        helpers = [
            context.Process(target=_serve, args=(build, meeting, rank, devices, share), daemon=True)
            for rank in range(1, devices)
        ]
        for helper in helpers:
            helper.start()
        try:
            _join(meeting, 0, devices, share)
            yield lambda tasks: _round(work, tasks)
        finally:
            for helper in helpers:
                helper.kill()
                helper.join()
            if dist.is_initialized():
                dist.destroy_process_group()
            torch.set_num_threads(threads)


def _join(meeting: Path, rank: int, devices: int, threads: int) -> None:
    # Only maps and losses travel, so gloo serves GPUs too. It listens on the loopback interface alone.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.set_num_threads(threads)
    store = dist.FileStore(str(meeting), devices)  # type: ignore[attr-defined]
    store.set(f"ready {rank}", "")
    store.wait([f"ready {other}" for other in range(devices)])  # minutes, where a task may take hours
    dist.init_process_group("gloo", store=store, rank=rank, world_size=devices, timeout=_LONGEST_TASK)


def _serve(build: Build[Task], meeting: Path, rank: int, devices: int, threads: int) -> None:
    _join(meeting, rank, devices, threads)
    work = build(default_device(rank))
    while True:
        _round(work, [])


def _round(work: Callable[[Task], float], tasks: Sequence[Task]) -> list[float]:
    """Every rank calls this together. Rank 0's tasks are dealt out in turn."""
    message: list[Any] = [tasks]
    _together(dist.broadcast_object_list, message)
    results = torch.zeros(len(message[0]), dtype=torch.float64)
    for index in range(dist.get_rank(), len(results), dist.get_world_size()):
        results[index] = work(message[0][index])
    _together(dist.all_reduce, results)
    return results.tolist()


def _together(collective: Callable[[Any], object], value: object) -> None:
    try:
        collective(value)
    except RuntimeError as error:
        raise Refusal(f"Another rank stopped. Run again to resume. ({error})") from None
