"""Adding the evidence and the manifest to a model that has been evaluated."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ropewalk.contracts.digests import canonical, digest_of, file_digest, folder_digests
from ropewalk.contracts.dossier import EVIDENCE, Dossier
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import Curves, Evaluation
from ropewalk.contracts.files import write_bytes
from ropewalk.contracts.jobs import Settings
from ropewalk.contracts.manifest import (
    AdaptationContract,
    AdaptationStage,
    EvidenceContract,
    LengthContract,
    Manifest,
    RuntimeContract,
)
from ropewalk.contracts.position import Position
from ropewalk.contracts.results import DataManifest, MapFile, PinRecord, PrecisionChoice, TrainingRecord
from ropewalk.contracts.verdict import Verdict
from ropewalk.engine.source import TOKENIZER, WEIGHTS, part_digest
from ropewalk.release.assembly import position_contract
from ropewalk.release.bundle import CARD, MANIFEST, POSITION, VERDICT, model_digest
from ropewalk.release.chain import broken_link


class Adaptation(NamedTuple):
    name: str
    record: MapFile | TrainingRecord | PinRecord | PrecisionChoice
    weights_digest: str


@dataclass(frozen=True)
class Evidence:
    settings: Settings
    data: DataManifest
    adaptations: Sequence[Adaptation]
    baseline: Evaluation
    evaluation: Evaluation
    curves: Curves
    verdict: Verdict
    suite_version: int


def seal(
    model: Path,
    base: Path,
    evidence: Evidence,
    removed_sliding_window: int | None,
    card: Callable[[Dossier], str],
    folder: Path,
) -> None:
    """Write into `folder` what turns the files of `model` into a release. They are not touched."""
    files = folder_digests(model)
    if {evidence.evaluation.model_digest, evidence.verdict.model_digest} != {model_digest(files)}:
        raise Refusal(f"The model in {model} is not the one that was evaluated.")

    def add(name: str, content: object) -> str:
        write_bytes(folder / name, canonical(content))
        files[name] = file_digest(folder / name)
        return files[name]

    add(f"{EVIDENCE}/settings.json", evidence.settings)
    add(f"{EVIDENCE}/curves.json", evidence.curves)
    stages = []
    rungs: list[TrainingRecord] = []
    for name, record, weights in evidence.adaptations:
        add(path := f"{EVIDENCE}/{name}.json", record)
        notes: dict[str, Any] = {}
        if isinstance(record, TrainingRecord):
            rungs.append(record)
            notes = {
                "weights_replaced": record.weights_digest != weights,
                "optimizer_state": record.optimizer_state,
            }
        elif isinstance(record, PinRecord):
            rungs += record.training
            notes = {"pinned": record.origin}
        stages.append(AdaptationStage(name=name, evidence=path, weights_sha256=weights, **notes))
    tokens = sum((Counter(rung.tokens_per_length_bucket) for rung in rungs), Counter[int]())
    adaptation = AdaptationContract(
        stages=tuple(stages),
        data_manifest_sha256=add(f"{EVIDENCE}/data.json", evidence.data),
        optimizer_manifest_sha256=digest_of([rung.settings for rung in rungs]) if rungs else None,
        tokens_per_length_bucket=tokens,
        evidence_distances=sum((Counter(rung.evidence_distances) for rung in rungs), Counter[int]()),
        updates=sum(rung.updates for rung in rungs),
        documents_joined_to=evidence.data.joined_to,
    )
    backend = evidence.evaluation.backend
    proof = EvidenceContract(
        quality_suite_version=evidence.suite_version,
        evaluation_sha256=add(f"{EVIDENCE}/evaluation.json", evidence.evaluation),
        runtime_manifest_sha256=digest_of(backend),
        short_context_baseline_sha256=add(f"{EVIDENCE}/baseline.json", evidence.baseline),
        verdict_sha256=add(VERDICT, evidence.verdict),
    )

    parent, position = Manifest.read(base / MANIFEST), Position.read(model / POSITION)
    digests = {
        "weights_sha256": part_digest(files, WEIGHTS),
        "tokenizer_sha256": part_digest(files, TOKENIZER),
        "adaptation_parent_sha256": parent.checkpoint.weights_sha256,
    }
    cells, serving = evidence.evaluation.routed, evidence.evaluation.serving
    manifest = Manifest(
        model_digest=model_digest(files),
        parent_release_digest=file_digest(base / MANIFEST),
        files=files,
        checkpoint=parent.checkpoint.model_copy(update=digests),
        length_contract=LengthContract(
            original_max_position_embeddings=position.geometry.window,
            configured_max_position_embeddings=position.target.limit,
            training_length_distribution={length: count / tokens.total() for length, count in tokens.items()},
            evaluated_prompt_lengths=tuple(cell.length for cell in cells),
            scored_length=max((cell.length for cell in cells if math.isfinite(cell.loss)), default=0),
            served_length=serving.profile[-1].length if serving else None,
            effective_lengths={task: each.stable for task, each in evidence.verdict.effective.items()},
        ),
        position_contract=position_contract(position, removed_sliding_window),
        runtime_contract=RuntimeContract(
            cache_dtype=backend.precision,
            backend=f"transformers {backend.transformers}, torch {backend.torch}, "
            f"{backend.attention}, {backend.device}",
        ),
        adaptation_contract=adaptation,
        evidence_contract=proof,
    )
    dossier = Dossier(folder, manifest)
    if fault := broken_link(dossier):
        raise Refusal(f"The release cannot be sealed: {' '.join(fault)}.")
    write_bytes(folder / CARD, card(dossier).encode())
    manifest.model_copy(update={"files": files | {CARD: file_digest(folder / CARD)}}).write(folder / MANIFEST)
