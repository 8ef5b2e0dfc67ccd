"""Append-only logs of JSON lines that survive a kill in mid-line."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from ropewalk.contracts.document import Strict
from ropewalk.contracts.results import Measured

Line = TypeVar("Line", bound=Strict)


class Journal(Generic[Line]):
    def __init__(self, path: Path, kind: type[Line]) -> None:
        self.path = path
        self._kind = kind
        self._first, self._offset = b"", 0
        self._repaired = False

    def read(self) -> list[Line]:
        """The whole lines that this reader has not returned yet."""
        try:
            with self.path.open("rb") as file:
                if (first := file.readline()) != self._first:  # the file has been started again
                    self._first, self._offset = first, 0
                file.seek(self._offset)
                lines = file.read().split(b"\n")[:-1]
        except FileNotFoundError:
            return []
        self._offset += sum(len(line) + 1 for line in lines)
        return [self._kind.model_validate_json(line) for line in lines]

    def append(self, line: Line) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            if not self._repaired:
                file.truncate(self.path.read_bytes().rfind(b"\n") + 1)
                self._repaired = True
            file.write(line.model_dump_json().encode() + b"\n")


class Event(Strict):
    """One step of long work. Progress bars and MLflow's curves both derive from these."""

    time: float
    step: int
    fraction: float
    metrics: dict[str, Measured]

    @classmethod
    def now(cls, step: int, fraction: float, **metrics: float) -> "Event":
        return cls(time=time.time(), step=step, fraction=min(fraction, 1.0), metrics=metrics)


Report = Callable[[Event], None]


def ignore(_: Event) -> None:
    """The `Report` of a caller that shows no progress."""
