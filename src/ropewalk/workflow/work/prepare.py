"""The stages that take in the user's files: the base, the corpus, a pinned rung and a workload."""

from pathlib import Path

import numpy as np

from ropewalk.contracts.digests import file_digest
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import Workload
from ropewalk.contracts.jobs import BaseSpec, CheckSpec, CorpusSpec, PinSpec, WorkloadSpec
from ropewalk.corpus.building import build_store
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.needles import plant
from ropewalk.corpus.reading import read_sources, read_texts
from ropewalk.corpus.workload import other_openings, read_questions
from ropewalk.engine.families import describe
from ropewalk.engine.source import fetch, local_folder
from ropewalk.release.assembly import bundle_base
from ropewalk.workflow.folder import MODEL
from ropewalk.workflow.work.context import ARCHITECTURE, WORKLOAD, Context
from ropewalk.workflow.work.pinning import pin

_TRIAL_ITEMS = 16


def perform(context: Context) -> None:
    match spec := context.job.spec:
        case BaseSpec():
            _base(context, spec)
        case CorpusSpec():
            texts = read_sources(context.job.local.sources)
            build_store(texts, Codec(context.base), spec.splits, spec.seed, context.stage.out, spec.join)
        case PinSpec():
            pin(context, spec)
        case WorkloadSpec():
            _workload(context, spec)
        case CheckSpec():
            _check(context, spec)
    for path, planned in context.job.local.files.items():
        if file_digest(Path(path)) != planned:
            raise Refusal(f"{path} changed during the run. Run again.")


def _base(context: Context, spec: BaseSpec) -> None:
    model = str(context.job.local.model)
    source = fetch(model, spec.content)
    architecture = describe(source, spec.window, model)
    architecture.write(context.stage.out / ARCHITECTURE)
    # A manifest is passed around, so it names a folder without its path.
    model_id, revision = (source.resolve().name, None) if local_folder(model) else (model, spec.content)
    bundle_base(source, context.stage.out / MODEL, architecture.geometry, spec.precision, model_id, revision)


def _workload(context: Context, spec: WorkloadSpec) -> None:
    codec, local, window = Codec(context.base), context.job.local, context.architecture.geometry.window
    turn = codec.turn if spec.chat else None
    Workload(
        questions=list(read_questions(Path(local.questions), turn, codec, spec.longest))
        if local.questions
        else [],
        other=other_openings(read_texts(map(Path, local.other), spec.field), codec, window)
        if local.other
        else {},
    ).write(context.stage.out / WORKLOAD)


def _check(context: Context, spec: CheckSpec) -> None:
    """Find out now, and not after weeks of training, that a later stage would lack text."""
    store, rng = context.store, np.random.default_rng(0)
    for need in sorted(spec.needs, key=lambda need: -need.length):
        try:
            sequence = store.sample(need.split, need.length, rng)
            for _ in range(_TRIAL_ITEMS if need.needles else 0):
                plant(sequence, [0.0] * need.needles, need.split, store.codec, rng)
        except Refusal as refusal:
            raise Refusal(f"{need.stage} cannot run. {refusal}") from None
    if shortest := min((need.length for need in spec.needs if need.split == "train"), default=0):
        for source in set(range(spec.sources)) - store.able("train", shortest).keys():
            raise Refusal(
                f"corpus.mixture.{source} would never be trained on: the train split has no document of "
                f"{shortest:,} tokens from it. Add text to it, or set corpus.join or train.packing."
            )
