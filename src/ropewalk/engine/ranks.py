"""The processes of one stage. Rank 0 leads, and the others run what it sends them."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ropewalk.contracts.errors import Refusal
from ropewalk.engine.model import default_device

Task = TypeVar("Task")
Result = TypeVar("Result")

_LONGEST_TASK = timedelta(days=1)
_workers: list[Callable[[Any], Any]] = []
"""This rank's, while `spread` is open."""


def _join(local_rank: int, **meeting: Any) -> None:
    backend = "gloo"
    if torch.cuda.is_available():
        torch.cuda.set_device(local_rank)
        backend = "cpu:gloo,cuda:nccl"
    dist.init_process_group(backend, timeout=_LONGEST_TASK, **meeting)


def on_loopback() -> None:
    """Keeps ranks that share a machine from listening on its other interfaces."""
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


def under_torchrun(lead: Callable[[], None]) -> None:
    """Every process that torchrun started calls this."""
    if os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]:
        on_loopback()
    _join(int(os.environ["LOCAL_RANK"]))
    if dist.get_rank():
        _follow()
    else:
        lead()
        _together(dist.broadcast_object_list, [None])
    dist.destroy_process_group()


def everywhere(call: Callable[[], Result]) -> Result:
    """Rank 0 calls this to have every rank run `call`, which must pickle."""
    if dist.is_initialized():
        _together(dist.broadcast_object_list, [call])
    return call()


def _follow() -> None:
    while True:
        message: list[Any] = [None]
        dist.broadcast_object_list(message)
        if message[0] is None:
            return
        message[0]()


@contextmanager
def spread(
    build: Callable[[torch.device], Callable[[Task], Result]], devices: int
) -> Iterator[Callable[[Sequence[Task]], list[Result]]]:
    """Yield a function from independent tasks to their results. `build` makes each rank's worker."""
    with _ranks(devices):
        everywhere(partial(_prepare, build))
        try:
            yield lambda tasks: everywhere(partial(_round, tasks))
        finally:
            _workers.clear()


def _prepare(build: Callable[[torch.device], Callable[[Any], Any]]) -> None:
    _workers[:] = [build(default_device())]


def _round(tasks: Sequence[Any]) -> list[Any]:
    """The tasks are dealt out in turn."""
    if not dist.is_initialized():
        return list(map(_workers[0], tasks))
    size = dist.get_world_size()
    shares: list[Any] = [None] * size
    _together(dist.all_gather_object, shares, list(map(_workers[0], tasks[dist.get_rank() :: size])))
    return [shares[index % size][index // size] for index in range(len(tasks))]


def _together(collective: Callable[..., object], *values: object) -> None:
    try:
        collective(*values)
    except RuntimeError as error:
        raise Refusal(f"Another rank stopped. Run again to resume. ({error})") from None


@contextmanager
def _ranks(devices: int) -> Iterator[None]:
    """torchrun's ranks if it started this process. Otherwise the caller's helpers, which end when it does."""
    if devices == 1 or dist.is_initialized():
        yield
        return
    if torch.cuda.is_available() and devices > torch.cuda.device_count():
        raise Refusal(f"{devices} devices were asked for, and there are {torch.cuda.device_count()} GPUs.")
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        meet = partial(_meet, Path(folder, "ranks"), devices, max(1, threads // devices))
        context = multiprocessing.get_context("spawn")
        helpers = [context.Process(target=meet, args=(rank,), daemon=True) for rank in range(1, devices)]
        for helper in helpers:
            helper.start()
        try:
            meet(0)
            yield
        finally:
            for helper in helpers:
                helper.kill()
                helper.join()
            if dist.is_initialized():
                dist.destroy_process_group()
            torch.set_num_threads(threads)


def _meet(meeting: Path, devices: int, threads: int, rank: int) -> None:
    on_loopback()
    torch.set_num_threads(threads)
    store = dist.FileStore(str(meeting), devices)  # type: ignore[attr-defined]
    store.set(f"ready {rank}", "")
    store.wait([f"ready {other}" for other in range(devices)])  # minutes, where a task may take hours
    _join(rank, store=store, rank=rank, world_size=devices)
    if rank:
        _follow()
