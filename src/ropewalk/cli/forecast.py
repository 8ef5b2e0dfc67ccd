"""What a pipeline will take, as `plan` and `init` show it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ropewalk.cli.output import print_table
from ropewalk.cli.pace import format_duration
from ropewalk.contracts.jobs import Pipeline
from ropewalk.contracts.lengths import format_bytes
from ropewalk.contracts.project import Project
from ropewalk.workflow.admission import misfit
from ropewalk.workflow.estimates import estimate
from ropewalk.workflow.hardware import Hardware
from ropewalk.workflow.staleness import Step, assess


def stage_list(project: Project, steps: Sequence[Step]) -> list[dict[str, Any]]:
    return [
        {
            "name": job.name,
            "cached": cached,
            "reason": reason,
            "key": job.key,
            "path": project.root / job.folder,
        }
        for job, cached, reason in steps
    ]


class Forecast:
    def __init__(self, pipeline: Pipeline, project: Project) -> None:
        self._pipeline, self._project = pipeline, project
        self._steps, self._hardware = assess(pipeline, project), Hardware.planned(pipeline.resources)
        self._needs = [estimate(step.job, pipeline, self._hardware) for step in self._steps]
        self._misfits = [
            None if step.cached else misfit(step.job, pipeline, self._hardware) for step in self._steps
        ]
        self._seconds = sum(
            need.seconds for need, step in zip(self._needs, self._steps, strict=True) if not step.cached
        )

    def as_json(self) -> dict[str, Any]:
        details = zip(stage_list(self._project, self._steps), self._needs, self._misfits, strict=True)
        stages = [stage | asdict(need) | {"misfit": why} for stage, need, why in details]
        return {"stages": stages, "seconds": self._seconds}

    def print_stages(self) -> None:
        rows = []
        for (job, cached, reason), need in zip(self._steps, self._needs, strict=True):
            sizes = (need.device_bytes, need.host_bytes, need.kv_bytes, need.disk_bytes)
            costs = [format_duration(need.seconds), *(format_bytes(size) if size else "" for size in sizes)]
            rows.append(
                (job.name, "cached", *[""] * 5, reason) if cached else (job.name, "runs", *costs, reason)
            )
        print_table(("stage", "state", "time", "GPU", "host", "KV", "disk", "why"), rows)

    def summary(self) -> Iterator[str]:
        if self._seconds:
            where = f"{self._pipeline.resources.devices} GPU(s)" if self._hardware.gpu_bytes else "this CPU"
            yield f"About {format_duration(self._seconds)} on {where}, in {self._pipeline.precision}."
        yield from dict.fromkeys(filter(None, self._misfits))
