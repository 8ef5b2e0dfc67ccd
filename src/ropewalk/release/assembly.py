"""Making model folders: the unextended base's, and a candidate's."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from ropewalk.contracts.digests import folder_digests
from ropewalk.contracts.files import copy_files
from ropewalk.contracts.manifest import (
    AdaptationContract,
    CheckpointContract,
    EvidenceContract,
    LengthContract,
    Manifest,
    PositionContract,
    RuntimeContract,
)
from ropewalk.contracts.position import Geometry, Position, Regime
from ropewalk.contracts.settings import Precision
from ropewalk.engine.source import TOKENIZER, WEIGHTS, dress, files_in, part_digest
from ropewalk.release.bundle import MANIFEST, POSITION, model_digest


def position_contract(position: Position, removed_sliding_window: int | None = None) -> PositionContract:
    return PositionContract(
        geometry=position.geometry,
        regimes=position.regimes,
        removed_sliding_window=removed_sliding_window,
        implementation_source=f"ropewalk {version('ropewalk')}, ropewalk.engine.rotary.phases",
    )


def bundle_base(
    source: Path, folder: Path, geometry: Geometry, precision: Precision, model_id: str, revision: str | None
) -> None:
    """The base's own files, byte for byte, as a release that a rollback can go to."""
    copy_files(source, files_in(source), folder)
    position = Position(geometry=geometry, regimes=(Regime(limit=geometry.window, map=geometry.identity),))
    position.write(folder / POSITION)
    files = folder_digests(folder)
    Manifest(
        model_digest=model_digest(files),
        parent_release_digest=None,
        files=files,
        checkpoint=CheckpointContract(
            model_id=model_id,
            revision=revision,
            weights_sha256=part_digest(files, WEIGHTS),
            tokenizer_sha256=part_digest(files, TOKENIZER),
            adaptation_parent_sha256=None,
        ),
        length_contract=LengthContract(
            original_max_position_embeddings=geometry.window,
            configured_max_position_embeddings=geometry.window,
            training_length_distribution={},
            evaluated_prompt_lengths=(),
        ),
        position_contract=position_contract(position),
        runtime_contract=RuntimeContract(cache_dtype=precision, backend=None),
        adaptation_contract=AdaptationContract(),
        evidence_contract=EvidenceContract(),
    ).write(folder / MANIFEST)


def assemble(
    weights: Path, base: Path, regimes: Sequence[Regime], precision: Precision, folder: Path
) -> None:
    """A Hugging Face folder whose config carries the target's map, with the regime table beside it."""
    geometry = Manifest.read(base / MANIFEST).position_contract.geometry
    position = Position(geometry=geometry, regimes=tuple(sorted(regimes, key=lambda regime: regime.limit)))
    copy_files(weights, files_in(weights, WEIGHTS), folder)
    dress(folder, base, geometry, position.target, precision)
    position.write(folder / POSITION)
