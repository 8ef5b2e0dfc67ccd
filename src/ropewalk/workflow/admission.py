"""Whether stages fit their hardware, and with which settings they would."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.jobs import FinetuneSpec, Job, Pipeline, ServingSpec, SuitesSpec
from ropewalk.contracts.lengths import format_bytes, format_length
from ropewalk.contracts.project import Project
from ropewalk.contracts.settings import Lora
from ropewalk.workflow.estimates import devices_for, estimate, nodes_for
from ropewalk.workflow.folder import StageFolder
from ropewalk.workflow.hardware import Hardware

_MOST_DEVICES = 256


def misfit(job: Job, pipeline: Pipeline, hardware: Hardware) -> str | None:
    """Why the stage cannot run on this hardware, and with which settings it could."""
    assert pipeline.architecture
    if isinstance(job.spec, FinetuneSpec):
        group, heads = job.local.resources.sequence_parallel or 1, pipeline.architecture.heads
        if heads % group:
            return f"resources.sequence_parallel must divide the model's {heads} heads, and is {group}."
    if hardware.gpu_bytes and (wanted := devices_for(job) // nodes_for(job)) > hardware.gpus:
        return f"{job.name} asks for {wanted} GPUs, and there are {hardware.gpus}. Lower resources.devices."
    slurm, unit = job.local.resources.slurm, estimate(job, pipeline, hardware).unsaved_seconds / 60
    if slurm and devices_for(job) and unit > slurm.minutes - slurm.warning / 60:
        return (
            f"{job.name} saves its work only every {unit:.0f} minutes or so. Raise resources.slurm.minutes."
        )
    if not (shortage := _shortage(job, pipeline, hardware)):
        return None
    ways = [
        " ".join(f"--set {each}" for each in way) for way in ways_to_fit(job, pipeline, hardware).values()
    ]
    advice = "\n  ".join(["It would fit with any one of:", *ways]) if ways else "No one setting helps."
    return f"{job.name} {shortage}. {advice}"


def ways_to_fit(
    job: Job, pipeline: Pipeline, hardware: Hardware, most_devices: int = _MOST_DEVICES
) -> dict[str, list[str]]:
    """By kind: the overrides of the smallest change with which the stage has enough memory."""
    ways = {}
    for kind, settings, other, changed in _alternatives(job, pipeline, bool(hardware.gpu_bytes)):
        within = other.local.resources.devices <= most_devices
        if kind not in ways and within and not _shortage(other, changed, hardware):
            ways[kind] = settings
    return ways


def _shortage(job: Job, pipeline: Pipeline, hardware: Hardware) -> str | None:
    need = estimate(job, pipeline, hardware)
    for place, needed, available in (
        ("GPU", need.device_bytes, hardware.gpu_bytes),
        ("host", need.host_bytes, hardware.host_bytes),
    ):
        if needed > available:
            needs, has = format_bytes(needed), format_bytes(available)
            return f"needs about {needs} of {place} memory, and there is {has}"
    return None


def _alternatives(job: Job, pipeline: Pipeline, gpu: bool) -> Iterator[tuple[str, list[str], Job, Pipeline]]:
    """Changes by kind, the smallest of each kind first."""

    def changed(value: Any, path: str, new: Any) -> Any:
        key, _, rest = path.partition(".")
        return value.model_copy(update={key: changed(getattr(value, key), rest, new) if rest else new})

    def using(**values: Any) -> tuple[list[str], Job]:
        settings = [f"resources.{key}={str(value).lower()}" for key, value in values.items()]
        return settings, changed(job, "local.resources", job.local.resources.model_copy(update=values))

    assert pipeline.architecture
    spec, resources = job.spec, job.local.resources
    if spec.kind == "precision":
        yield "precision", ["precision=bfloat16"], changed(job, "spec.kind", "gate"), pipeline
    elif pipeline.precision == "float32":
        yield "precision", ["precision=bfloat16"], job, changed(pipeline, "precision", "bfloat16")
    if not gpu and resources.devices > 1:
        yield "fewer", *using(devices=1, sequence_parallel=1), pipeline
    if isinstance(spec, ServingSpec | SuitesSpec):
        for length in reversed(spec.lengths):
            yield (
                "serving",
                [f"evaluation.serving_length={format_length(length)}"],
                changed(job, "spec.lengths", (length,)),
                pipeline,
            )
    if not isinstance(spec, FinetuneSpec):
        return
    if gpu:
        yield "offload", *using(offload=not resources.offload), pipeline
        devices = resources.devices
        while devices <= _MOST_DEVICES:
            groups = [
                size
                for size in range(1, devices + 1)
                if not (devices % size or pipeline.architecture.heads % size)
            ]
            for group in groups:
                yield "devices", *using(devices=devices, sequence_parallel=group), pipeline
            yield "both", *using(devices=devices, sequence_parallel=groups[-1], offload=True), pipeline
            devices *= 2
    if not spec.train.lora:
        yield "lora", ["train.lora={}"], changed(job, "spec.train.lora", Lora()), pipeline
    length = spec.rung.trained_length
    while (length := length // 2) >= pipeline.architecture.geometry.window:
        settings = [
            f"ladder.{job.local.rung}.{each}"
            for each in (f"sequence_length={format_length(length)}", "positions=skipped")
        ]
        yield "shorter", settings, changed(job, "spec.rung.sequence_length", length), pipeline


def require_room(stale: Sequence[Job], pipeline: Pipeline, project: Project, elsewhere: bool) -> None:
    """`elsewhere` says that stages may go to machines of which the recipe says nothing."""
    resources = pipeline.resources
    hardware, free = Hardware.planned(resources), shutil.disk_usage(project.work).free
    if not resources.slurm and not (here := Hardware.here(resources)).gpus:
        hardware = replace(here, host_bytes=hardware.host_bytes)
    for job in stale:
        if not elsewhere and (reason := misfit(job, pipeline, hardware)):
            raise Refusal(reason)
    kept = 0
    for job in stale:
        if StageFolder.of(project, job).attempt():  # it holds some of its room already
            continue
        need = estimate(job, pipeline, hardware)
        if kept + need.disk_bytes > free:
            needs, has = format_bytes(kept + need.disk_bytes), format_bytes(free)
            raise Refusal(
                f"By the end of {job.name}, the run needs about {needs} of disk, and {has} is free."
            )
        kept += need.disk_bytes - need.checkpoint_bytes
