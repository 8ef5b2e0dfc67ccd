"""The stage that takes in a pinned rung: an earlier result, or a checkpoint from outside."""

from collections.abc import Iterator
from pathlib import Path

from ropewalk.contracts.document import read_json
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import copy_files
from ropewalk.contracts.jobs import Job, PinSpec
from ropewalk.contracts.position import Regime
from ropewalk.contracts.results import DataManifest, FoundRegime, MapFile, PinRecord, TrainingRecord
from ropewalk.corpus.codec import load_tokenizer
from ropewalk.corpus.store import DATA_MANIFEST
from ropewalk.engine.source import CONFIG, WEIGHTS, dress, files_in, weights_digest
from ropewalk.rope.formulas import formula_map
from ropewalk.workflow.folder import JOB, MODEL, StageFolder
from ropewalk.workflow.work.context import PIN, REGIME, TRAINING, Context

_SHAPE = (
    "model_type",
    "num_hidden_layers",
    "hidden_size",
    "num_attention_heads",
    "intermediate_size",
    "vocab_size",
)


def pin(context: Context, spec: PinSpec) -> None:
    source, geometry, out = (
        Path(str(context.job.local.model)),
        context.architecture.geometry,
        context.stage.out,
    )
    training: tuple[TrainingRecord, ...] = ()
    seen: set[str] = set()
    if spec.origin == "earlier":
        project = context.stage.project
        earlier = StageFolder(project, source.parents[1].relative_to(project.root))
        _require_same_base(context, earlier)
        for records, documents in _lineage(earlier):
            training, seen = records + training, seen | documents
        rope_map = training[-1].map
    else:
        _require_same_shape(source, context.base)
        map_path = Path(str(context.job.local.map))
        rope_map = (
            formula_map(spec.formula, geometry, spec.length) if spec.formula else MapFile.read(map_path).map
        )
    geometry.check(rope_map)
    held_out = (each for each in context.store.manifest.documents if each.split == "test")
    if leaked := [each.name for each in held_out if seen.intersection(each.originals)]:
        raise Refusal(
            f"The pinned rung was trained on {leaked[0]}, which is now test text. "
            "Go back to the corpus and seed that it had, or train it again."
        )

    regime = Regime(limit=spec.length, map=rope_map)
    copy_files(source, files_in(source, WEIGHTS), out / MODEL)
    dress(out / MODEL, context.base, geometry, regime, context.precision)
    digest = weights_digest(out / MODEL)
    FoundRegime(**regime.model_dump(), weights_digest=digest).write(out / REGIME)
    PinRecord(
        origin=spec.origin if not training or training[-1].weights_digest == digest else "outside",
        window=spec.length,
        map=rope_map,
        weights_digest=digest,
        training=training,
        trained_on=tuple(sorted(seen)),
    ).write(out / PIN)


def _lineage(stage: StageFolder) -> Iterator[tuple[tuple[TrainingRecord, ...], set[str]]]:
    """The records and training documents of a rung, and of each one below it."""
    if not stage.is_rung:
        below = PinRecord.read(stage.out / PIN)
        yield below.training, set(below.trained_on)
        return
    upstream = {
        role: StageFolder(stage.project, path) for role, path in Job.read(stage.path / JOB).upstream.items()
    }
    documents = DataManifest.read(upstream["corpus"].out / DATA_MANIFEST).documents
    yield (
        (TrainingRecord.read(stage.out / TRAINING),),
        {digest for each in documents if each.split == "train" for digest in each.originals},
    )
    if "weights" in upstream:
        yield from _lineage(upstream["weights"])


def _require_same_base(context: Context, earlier: StageFolder) -> None:
    theirs = StageFolder(earlier.project, Job.read(earlier.path / JOB).upstream["base"])
    then, now = (Job.read(stage.path / JOB).parameters for stage in (theirs, context.upstream("base")))
    if any(then[key] != now[key] for key in ("content", "window")):
        raise Refusal("The pinned rung was trained from another base, or for another base window.")


def _require_same_shape(source: Path, base: Path) -> None:
    theirs, ours = read_json(source / CONFIG), read_json(base / CONFIG)
    for key in _SHAPE:
        if theirs.get(key) != ours.get(key):
            raise Refusal(f"{source} has {key} {theirs.get(key)}, and the base has {ours.get(key)}.")
    if (
        files_in(source, ["tokenizer*"])
        and load_tokenizer(source).get_vocab() != load_tokenizer(base).get_vocab()
    ):
        raise Refusal(f"{source} has another tokenizer than the base.")
