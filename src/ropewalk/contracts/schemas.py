"""Writes the JSON Schema of every stored format: `python -m ropewalk.contracts.schemas FOLDER`."""

import sys
from pathlib import Path

from ropewalk.contracts.digests import canonical
from ropewalk.contracts.document import Document
from ropewalk.contracts.evidence import Attachment, Curves, Evaluation
from ropewalk.contracts.history import Entry
from ropewalk.contracts.jobs import StageRecord
from ropewalk.contracts.manifest import ExportNote, Manifest
from ropewalk.contracts.recipe import Recipe
from ropewalk.contracts.results import DataManifest, MapFile, PinRecord, PrecisionChoice, TrainingRecord
from ropewalk.contracts.rollout import EndpointEvidence
from ropewalk.contracts.site import Site
from ropewalk.contracts.verdict import Verdict

FORMATS: dict[str, type[Document]] = {
    "attachment": Attachment,
    "curves": Curves,
    "data": DataManifest,
    "endpoint": EndpointEvidence,
    "evaluation": Evaluation,
    "export": ExportNote,
    "ledger-entry": Entry,
    "manifest": Manifest,
    "map": MapFile,
    "pin": PinRecord,
    "precision": PrecisionChoice,
    "project": Site,
    "recipe": Recipe,
    "stage": StageRecord,
    "training": TrainingRecord,
    "verdict": Verdict,
}

if __name__ == "__main__":
    for name, model in FORMATS.items():
        Path(sys.argv[1], f"{name}.json").write_bytes(canonical(model.model_json_schema()))
