"""The context-extension manifest: six contracts, and the digest of every other file in the bundle."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from ropewalk.contracts.digests import Digest
from ropewalk.contracts.document import Document, Strict, optional
from ropewalk.contracts.position import Position
from ropewalk.contracts.settings import Origin, Precision

BundlePath = Annotated[str, StringConstraints(pattern=r"^(evidence/)?[^/\\.][^/\\]*$")]
"""A name that cannot leave the bundle."""


class CheckpointContract(Strict):
    model_id: str
    revision: str | None
    """The base's commit, if it came from a hub."""
    weights_sha256: Digest
    tokenizer_sha256: Digest
    adaptation_parent_sha256: Digest | None
    """The base's weights."""


class LengthContract(Strict):
    original_max_position_embeddings: int
    configured_max_position_embeddings: int
    training_length_distribution: dict[int, float]
    """The share of fine-tuning tokens at each sequence length."""
    evaluated_prompt_lengths: tuple[int, ...]
    scored_length: int | None = optional(None)
    """The longest at which text got a finite loss."""
    served_length: int | None = optional(None)
    """The longest at which a request ran with a KV cache."""
    effective_lengths: dict[str, int] = optional({})
    """By task: the longest up to which it worked at every tested length."""


class PositionContract(Position):
    family: Literal["rope"] = "rope"
    pairing: Literal["half_split"] = "half_split"
    position_origin: Literal[0] = 0
    phase_dtype: Literal["float64"] = "float64"
    removed_sliding_window: int | None
    implementation_source: str


class RuntimeContract(Strict):
    position_ids_policy: Literal["global_monotone"] = "global_monotone"
    packed_segment_reset: Literal[False] = False
    dynamic_update_rule: Literal["bound_per_request"] = "bound_per_request"
    cache_key_form: Literal["rotated"] = "rotated"
    cache_dtype: Precision
    backend: str | None
    """What the evaluation ran on."""


class AdaptationStage(Strict):
    name: str
    evidence: BundlePath
    weights_sha256: Digest
    """The weights that a search ran on, or that a rung passed on."""
    weights_replaced: bool = False
    """The weights that this rung passed on are not the ones that it trained."""
    pinned: Origin | None = None
    """The rung was not trained by this run, but taken from an earlier one or from outside."""
    optimizer_state: Literal["reset"] | None = None
    """For a rung that this run trained. No rung carries over another's."""


class AdaptationContract(Strict):
    stages: tuple[AdaptationStage, ...] = ()
    data_manifest_sha256: Digest | None = None
    optimizer_manifest_sha256: Digest | None = None
    tokens_per_length_bucket: dict[int, int] = {}  # noqa: RUF012
    evidence_distances: dict[int, int] = optional({})
    updates: int = optional(0)
    documents_joined_to: int | None = optional(None)
    """The length to which shorter documents were joined, in every split."""


class EvidenceContract(Strict):
    quality_suite_version: int | None = None
    evaluation_sha256: Digest | None = None
    runtime_manifest_sha256: Digest | None = None
    short_context_baseline_sha256: Digest | None = None
    verdict_sha256: Digest | None = None


class Manifest(Document):
    """The release digest is the SHA-256 of this file's stored bytes."""

    model_digest: Digest
    parent_release_digest: Digest | None
    """The unextended base's release. Null in that release itself, which has no adaptation or evidence."""
    files: dict[BundlePath, Digest]
    checkpoint: CheckpointContract
    length_contract: LengthContract
    position_contract: PositionContract
    runtime_contract: RuntimeContract
    adaptation_contract: AdaptationContract
    evidence_contract: EvidenceContract


class ExportNote(Document):
    """Where an exported folder came from."""

    release_digest: Digest
    model_digest: Digest
    map_digest: Digest
    max_length: int
