"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Sequence
from typing import Self

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from ropewalk.cli.output import err
from ropewalk.cli.pace import describe_progress, format_duration
from ropewalk.contracts.journal import Event, Report
from ropewalk.workflow.folder import RECORD, StageFolder

_LOG_SECONDS = 20


class Display:
    def __init__(self) -> None:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[text]}"),
        )
        self._bars = Progress(
            *columns, console=err, transient=True, disable=not err.is_terminal, redirect_stdout=False
        )
        self._tasks: dict[str, TaskID] = {}
        self._events: dict[str, list[Event]] = {}
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        if err.is_terminal:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if err.is_terminal:
            self._bars.stop()

    def update(self, name: str, new: Sequence[Event]) -> None:
        events = self._events.setdefault(name, [])
        events += new
        text = describe_progress(events)
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(name, total=1, text=text)
        self._bars.update(self._tasks[name], completed=events[-1].fraction if events else 0, text=text)
        if new and not err.is_terminal and time.monotonic() - self._logged >= _LOG_SECONDS:
            self._logged = time.monotonic()
            err.print(f"  {name}: {text}")

    def close(self, name: str) -> None:
        if name in self._tasks:
            self._bars.remove_task(self._tasks.pop(name))

    def reporter(self, name: str) -> Report:
        """For work that is done in this process."""
        for other in list(self._tasks):
            self.close(other)
        return lambda event: self.update(name, [event])


class StageWatcher:
    """Shows stages that other processes run, from the files that those write."""

    def __init__(self, stages: Sequence[StageFolder], display: Display) -> None:
        self._waiting = {stage: stage.events() for stage in stages}
        self._total, self._display, self._began = len(stages), display, time.time()

    def tick(self) -> None:
        for stage, journal in list(self._waiting.items()):
            if (stage.path / RECORD).exists() and (record := stage.record()):
                del self._waiting[stage]
                self._display.close(stage.name)
                took = format_duration(record.finished - max(record.started, self._began))
                note = took if record.finished >= self._began else "unchanged"
                err.print(f"[{self._total - len(self._waiting)}/{self._total}] {stage.name}: {note}")
            elif stage.running:
                self._display.update(
                    stage.name, [event for event in journal.read() if event.time >= self._began]
                )
