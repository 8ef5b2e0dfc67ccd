"""What a running stage can see, and the names of the files that stages pass on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.jobs import Job
from ropewalk.contracts.manifest import Manifest
from ropewalk.contracts.position import Architecture
from ropewalk.contracts.results import PrecisionChoice
from ropewalk.contracts.settings import Precision
from ropewalk.engine.source import WEIGHTS, files_in
from ropewalk.release.bundle import MANIFEST
from ropewalk.workflow.folder import MODEL, StageFolder

if TYPE_CHECKING:
    from ropewalk.corpus.store import Store

ARCHITECTURE = "architecture.json"
REGIME = "regime.json"
TRAINING = "training.json"
PIN = "pin.json"
PRECISION = "precision.json"
EVALUATION = "evaluation.json"
BASELINE = "baseline.json"
WORKLOAD = "workload.json"
ANSWERS = "answers.json"
SERVING = "serving.json"
SUITES = "suites.json"
VERDICT = "verdict.json"
SEARCH = "search.json"
"""It holds times, which no later stage depends on."""


@dataclass(frozen=True)
class Context:
    job: Job
    stage: StageFolder

    def upstream(self, role: str) -> StageFolder:
        return StageFolder(self.stage.project, self.job.upstream[role])

    @property
    def base(self) -> Path:
        return self.upstream("base").out / MODEL

    @property
    def weights(self) -> Path:
        """The last rung's folder, or the base's if there is no rung before this stage."""
        if "weights" not in self.job.upstream:
            return self.base
        folder = self.upstream("weights").out / MODEL
        if (folder / WEIGHTS[0]).exists() and len(files_in(folder, WEIGHTS)) > 1:
            raise Refusal(
                f"{folder} holds both {WEIGHTS[0]} and shards. Remove the one that you do not mean."
            )
        return folder

    @cached_property
    def architecture(self) -> Architecture:
        return Architecture.read(self.upstream("base").out / ARCHITECTURE)

    @cached_property
    def precision(self) -> Precision:
        if "precision" in self.job.upstream:
            return PrecisionChoice.read(self.upstream("precision").out / PRECISION).precision
        return Manifest.read(self.base / MANIFEST).runtime_contract.cache_dtype

    @cached_property
    def store(self) -> "Store":
        from ropewalk.corpus.codec import Codec
        from ropewalk.corpus.store import Store

        return Store(self.upstream("corpus").out, Codec(self.base))
