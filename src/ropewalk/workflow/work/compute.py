"""The stages that adapt a model."""

from functools import partial

from ropewalk.contracts.jobs import FinetuneSpec, SearchSpec
from ropewalk.contracts.results import FoundRegime, MapFile, TrainingRecord
from ropewalk.contracts.settings import FastSearch, Formula, Keep, Searched, Split
from ropewalk.engine.precision import choose_precision
from ropewalk.engine.ranks import everywhere
from ropewalk.engine.source import dress, weights_digest
from ropewalk.rope.formulas import DYNAMIC_FACTOR, formula_map
from ropewalk.search.problem import Anchor, Problem, make_samples
from ropewalk.search.run import search
from ropewalk.train.loop import Saving
from ropewalk.train.mixture import Mixture
from ropewalk.train.rung import Trainee
from ropewalk.train.team import Team
from ropewalk.workflow.estimates import COMPARED_LENGTH, COMPARED_SEQUENCES
from ropewalk.workflow.folder import CHECKPOINT, MODEL, PAUSE, TRACE
from ropewalk.workflow.work.context import PRECISION, REGIME, SEARCH, TRAINING, Context


def perform(context: Context) -> None:
    match spec := context.job.spec:
        case SearchSpec():
            _find_regime(context, spec)
        case FinetuneSpec():
            everywhere(partial(_finetune, context, spec))
        case _:
            _choose_precision(context)


def _choose_precision(context: Context) -> None:
    geometry = context.architecture.geometry
    excerpts = context.store.excerpts("dev", min(geometry.window, COMPARED_LENGTH), COMPARED_SEQUENCES, 0)
    choose_precision(context.base, geometry, [each.tokens for each in excerpts]).write(
        context.stage.out / PRECISION
    )


def _regime(context: Context, role: str) -> FoundRegime:
    return FoundRegime.read(context.upstream(role).out / REGIME)


def _find_regime(context: Context, spec: SearchSpec) -> None:
    strategy = spec.search.strategy
    match spec.search:
        case Formula(strategy=method):
            rope_map = formula_map(method, context.architecture.geometry, spec.length)
            result = MapFile(**rope_map.model_dump(), strategy=strategy, length=spec.length)
        case Keep():
            result = MapFile(
                **_regime(context, "anchor").map.model_dump(), strategy=strategy, length=spec.length
            )
        case settings:
            result = _search(context, spec, settings)
    result.write(context.stage.out / SEARCH)
    FoundRegime(
        limit=spec.length,
        map=result.map,
        dynamic_factor=DYNAMIC_FACTOR if strategy == "dynamic-ntk" else None,
        weights_digest=weights_digest(context.weights),
    ).write(context.stage.out / REGIME)


def _search(context: Context, spec: SearchSpec, settings: Searched) -> MapFile:
    splits: list[Split] = ["search", "dev"] if isinstance(settings, FastSearch) else ["search"]
    samples = {}
    for split in splits:
        excerpts = context.store.excerpts(split, spec.length, settings.documents, spec.seed)
        samples[split] = make_samples(
            [each.tokens for each in excerpts],
            settings,
            split,
            context.architecture,
            context.store.codec,
            spec.seed,
        )
    previous = _regime(context, "anchor") if "anchor" in context.job.upstream else None
    anchor = Anchor(previous.map, previous.limit) if previous else None
    return search(
        Problem(context.weights, context.architecture, context.precision, spec.length, samples, anchor),
        settings,
        spec.seed,
        recovery=spec.role == "recovery",
        trace=context.stage.path / TRACE,
        report=context.stage.events().append,
        devices=context.job.local.resources.devices,
    )


def _finetune(context: Context, spec: FinetuneSpec) -> None:
    geometry, regime, stage = context.architecture.geometry, _regime(context, "map"), context.stage
    mixture = Mixture(context.store, geometry, spec.rung, regime.map, spec.train, spec.seed, spec.weights)
    resources = context.job.local.resources
    team = Team(resources.group_size(spec.train.batch_size, context.architecture.heads))
    saving = Saving(stage.path / CHECKPOINT, resources.checkpoint_minutes, (stage.path / PAUSE).exists)
    backend = Trainee(context.weights, context.precision, mixture).finetune(
        team, resources.offload, saving, stage.events().append, stage.out / MODEL
    )
    if not team.leads:
        return
    dress(stage.out / MODEL, context.base, geometry, regime, context.precision)
    census = mixture.census()
    TrainingRecord(
        window=spec.rung.length,
        map=regime.map,
        parent_weights_digest=weights_digest(context.weights),
        weights_digest=weights_digest(stage.out / MODEL),
        settings=spec.train,
        updates=spec.rung.steps,
        tokens_per_length_bucket=census.by_length,
        tokens_per_source=census.by_source,
        evidence_distances=census.distances,
        weighting=spec.train.weighting,
        positions=spec.rung.positions,
        backend=backend,
    ).write(stage.out / TRAINING)
