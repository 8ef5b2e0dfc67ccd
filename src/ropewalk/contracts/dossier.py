"""A release's evidence, read from its folder."""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class Dossier:
    manifest: Manifest
    settings: Settings
    data: DataManifest
    stages: dict[str, StageEvidence]
    curves: Curves
    baseline: Evaluation
    evaluation: Evaluation
    verdict: Verdict

    @classmethod
    def read(cls, folder: Path, manifest: Manifest) -> "Dossier":
        evidence = folder / EVIDENCE
        settings, curves = Settings.read(evidence / "settings.json"), evidence / "curves.json"
        return cls(
            manifest,
            settings,
            DataManifest.read(evidence / "data.json"),
            {
                stage.name: _RECORDS[settings.stages[stage.name].kind].read(folder / stage.evidence)
                for stage in manifest.adaptation_contract.stages
            },
            Curves.read(curves) if curves.exists() else Curves(stages={}),
            Evaluation.read(evidence / "baseline.json"),
            Evaluation.read(evidence / "evaluation.json"),
            Verdict.read(evidence / "verdict.json"),
        )
