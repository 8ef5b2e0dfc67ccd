"""Where things are in a project directory."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ropewalk.contracts.files import user_path

WORK = Path(".ropewalk")
STAGES = WORK / "stages"


@dataclass(frozen=True)
class Project:
    root: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", user_path(self.root).resolve())

    @property
    def work(self) -> Path:
        """Stage results, logs and caches. No release depends on it."""
        return self.root / WORK

    @property
    def digest_cache(self) -> Path:
        return self.work / "digests.json"

    @property
    def releases(self) -> Path:
        return self.root / "releases"

    @property
    def ledger(self) -> Path:
        return self.root / "ledger"

    @property
    def attestations(self) -> Path:
        """By release: its signatures, and checks of servers that ran it."""
        return self.root / "attestations"

    @property
    def deployment(self) -> Path:
        return self.work / "deployment.json"

    @property
    def live(self) -> Path:
        return self.root / "live"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def mlflow_markers(self) -> Path:
        """What MLflow's store is known to hold."""
        return self.work / "in-mlflow"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.json"

    @property
    def plots(self) -> Path:
        return self.root / "by-length.json"

    def lock(self, name: str) -> FileLock:
        """An operating-system lock: it ends with its holder, however that dies."""
        return FileLock(self.work / "locks" / name)
