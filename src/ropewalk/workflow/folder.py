"""A stage's folder: what is in it, and what state that shows."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ropewalk.contracts.jobs import Attempt, Job, StageRecord
from ropewalk.contracts.journal import Event, Journal
from ropewalk.contracts.project import STAGES, Project

JOB = "job.json"
RECORD = "stage.json"
"""The output that Snakemake knows of."""
SET_ASIDE = "stale.json"
"""The record, while the stage is stale. Renaming it loses nothing if the cause goes away."""
ATTEMPT = "attempt.json"
LOG = "stage.log"
FAILURE = "failure.txt"
PAUSE = "pause"
"""While this file exists, a rung saves a checkpoint and stops."""
TRACE = "trace.jsonl"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model"


@dataclass(frozen=True)
class StageFolder:
    project: Project
    relative: Path

    @classmethod
    def of(cls, project: Project, job: Job) -> "StageFolder":
        return cls(project, job.folder)

    @property
    def name(self) -> str:
        return self.relative.parent.name

    @property
    def is_rung(self) -> bool:
        return self.name.startswith("finetune-")

    @property
    def path(self) -> Path:
        return self.project.root / self.relative

    @property
    def out(self) -> Path:
        """The products: all that later stages depend on."""
        return self.path / "out"

    def record(self) -> StageRecord | None:
        paths = (self.path / name for name in (RECORD, SET_ASIDE))
        return next((StageRecord.read(path) for path in paths if path.exists()), None)

    def attempt(self) -> Attempt | None:
        return Attempt.read(self.path / ATTEMPT) if (self.path / ATTEMPT).exists() else None

    def failure(self) -> str | None:
        return (self.path / FAILURE).read_text() if (self.path / FAILURE).exists() else None

    def fail(self, cause: str) -> None:
        """The first cause stands. On a full disk there may be no room for it."""
        if not self.failure():
            with suppress(OSError):
                (self.path / FAILURE).write_text(cause)

    def saved_work(self) -> list[int]:
        """Changes whenever the stage saves something that it can resume from."""
        return [
            path.stat().st_mtime_ns for name in (TRACE, CHECKPOINT) if (path := self.path / name).exists()
        ]

    def mark(self, *, fresh: bool) -> None:
        old, new = (SET_ASIDE, RECORD) if fresh else (RECORD, SET_ASIDE)
        if (self.path / old).exists():
            (self.path / old).replace(self.path / new)

    def events(self) -> Journal[Event]:
        return Journal(self.path / "events.jsonl", Event)

    def lock(self) -> FileLock:
        return self.project.lock(f"{self.name}-{self.relative.name}")

    @property
    def running(self) -> bool:
        if not (self.path / ATTEMPT).exists():
            return False
        try:
            with self.lock().acquire(timeout=0):
                return False
        except Timeout:
            return True


def stage_folders(project: Project, name: str = "[!.]*") -> list[StageFolder]:
    paths = sorted((project.root / STAGES).glob(f"{name}/*"))
    return [StageFolder(project, path.relative_to(project.root)) for path in paths]
