"""A release's evidence, each part read from its folder when it is first needed."""

from functools import cached_property
from pathlib import Path

from ropewalk.contracts.evidence import Curves, Evaluation
from ropewalk.contracts.jobs import Settings
from ropewalk.contracts.manifest import Manifest
from ropewalk.contracts.results import DataManifest, MapFile, PinRecord, PrecisionChoice, TrainingRecord
from ropewalk.contracts.verdict import Verdict

EVIDENCE = "evidence"
StageEvidence = MapFile | TrainingRecord | PinRecord | PrecisionChoice
_RECORDS: dict[str, type[StageEvidence]] = {
    "search": MapFile,
    "finetune": TrainingRecord,
    "pin": PinRecord,
    "precision": PrecisionChoice,
}


class Dossier:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.manifest, self._folder, self._evidence = manifest, folder, folder / EVIDENCE

    @cached_property
    def settings(self) -> Settings:
        return Settings.read(self._evidence / "settings.json")

    @cached_property
    def data(self) -> DataManifest:
        return DataManifest.read(self._evidence / "data.json")

    @cached_property
    def stages(self) -> dict[str, StageEvidence]:
        return {
            stage.name: _RECORDS[self.settings.stages[stage.name].kind].read(self._folder / stage.evidence)
            for stage in self.manifest.adaptation_contract.stages
        }

    @cached_property
    def curves(self) -> Curves:
        path = self._evidence / "curves.json"
        return Curves.read(path) if path.exists() else Curves(stages={})

    @cached_property
    def baseline(self) -> Evaluation:
        return Evaluation.read(self._evidence / "baseline.json")

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation.read(self._evidence / "evaluation.json")

    @cached_property
    def verdict(self) -> Verdict:
        return Verdict.read(self._evidence / "verdict.json")
