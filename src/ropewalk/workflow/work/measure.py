"""The stages that measure a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.evidence import Answers, Evaluation, Serving, SuiteScores, Workload
from ropewalk.contracts.jobs import EvaluateSpec, ServingSpec, SuitesSpec, TasksSpec
from ropewalk.contracts.position import Position
from ropewalk.corpus.codec import load_tokenizer
from ropewalk.engine.model import Engine
from ropewalk.engine.ranks import spread
from ropewalk.engine.requests import Router
from ropewalk.engine.stock import against_stock
from ropewalk.evaluate.harness import run_suites
from ropewalk.evaluate.leakage import leaked_shares
from ropewalk.evaluate.passes import Examinee, Runner, tokens_digest
from ropewalk.evaluate.serving import Served
from ropewalk.evaluate.suite import scenes
from ropewalk.evaluate.tasks import ask
from ropewalk.evaluate.text import Texts, read_base, read_release
from ropewalk.release.bundle import POSITION, model_digest
from ropewalk.rope.regimes import map_for
from ropewalk.workflow.folder import MODEL, TRACE
from ropewalk.workflow.work.context import ANSWERS, EVALUATION, SERVING, SUITES, WORKLOAD, Context


class _Subject:
    """The candidate's folder if the stage reads one, and otherwise the base's."""

    def __init__(self, context: Context) -> None:
        self.context, self.extended = context, "model" in context.job.upstream
        self.folder: Path = context.upstream("model").out if self.extended else context.base
        self.position = Position.read(self.folder / POSITION)
        record = context.upstream("model" if self.extended else "base").record()
        assert record
        self.digest = model_digest(
            {
                name.removeprefix(f"{MODEL}/"): each
                for name, each in record.products.items()
                if self.extended or name.startswith(f"{MODEL}/")
            }
        )
        has_workload = "workload" in context.job.upstream
        self.workload = Workload.read(context.upstream("workload").out / WORKLOAD) if has_workload else None

    def engine(self) -> Engine:
        return Engine(self.folder, self.position.geometry, self.context.precision, widen=False)

    @contextmanager
    def runner(self) -> Iterator[Runner]:
        stage, devices = self.context.stage, self.context.job.local.resources.devices
        with spread(
            Examinee(self.folder, self.position.geometry, self.context.precision).worker, devices
        ) as run:
            yield Runner(run, devices, stage.path / TRACE, stage.events().append)


def perform(context: Context) -> None:
    subject, out = _Subject(context), context.stage.out
    match spec := context.job.spec:
        case EvaluateSpec():
            _text(subject, spec).write(out / EVALUATION)
        case TasksSpec():
            _tasks(subject, spec).write(out / ANSWERS)
        case ServingSpec():
            _serving(subject, spec).write(out / SERVING)
        case SuitesSpec():
            _suites(subject, spec).write(out / SUITES)


def _text(subject: _Subject, spec: EvaluateSpec) -> Evaluation:
    store, split = subject.context.store, spec.evaluation.split
    excerpts = store.excerpts(split, spec.lengths[-1], spec.evaluation.documents, spec.seed)
    groups, sequences = (
        [store.group_of(each.document) for each in excerpts],
        [each.tokens for each in excerpts],
    )
    texts = Texts(groups, sequences, spec.lengths, store.codec.bos, subject.workload)
    with subject.runner() as runner:
        fields = (read_release if subject.extended else read_base)(runner, texts, subject.position)
        return Evaluation(
            model_digest=subject.digest,
            split=split,
            items_digest=digest_of([tokens_digest(sequences), subject.workload and subject.workload.other]),
            backend=runner.backend,
            leaked={} if subject.extended else leaked_shares(store, excerpts),
            **fields,
        )


def _tasks(subject: _Subject, spec: TasksSpec) -> Answers:
    """The base reads every item whole, past its window too."""
    position = subject.position
    routed = partial(map_for, position) if subject.extended else lambda _: position.geometry.identity
    alone = {
        each.limit: each.map for each in position.regimes if subject.extended and each.limit >= spec.length
    }
    with subject.runner() as runner:
        fields = ask(runner, partial(scenes, subject.context.store, spec, subject.workload), routed, alone)
    return Answers(model_digest=subject.digest, length=spec.length, **fields)


def _serving(subject: _Subject, spec: ServingSpec) -> Serving:
    """On dev text: nothing here is a figure of quality."""
    store, engine, longest = subject.context.store, subject.engine(), spec.lengths[-1]
    text = store.sample("dev", longest, np.random.default_rng(spec.seed), shortest=2)
    served = Served(engine, subject.position, text := np.resize(text, longest))
    profile = [served.runtime(length) for length in spec.lengths]
    agreements = list(served.agreements(longest))
    if not subject.position.target.map.start_tokens:
        agreements += against_stock(
            engine,
            subject.folder,
            subject.position.target,
            [text[:length] for length in sorted({spec.lengths[0], longest})],
        )
    return Serving(
        model_digest=subject.digest, device=engine.backend.device, agreements=agreements, profile=profile
    )


def _suites(subject: _Subject, spec: SuitesSpec) -> SuiteScores:
    model, files = Router(subject.engine(), subject.position).install(), subject.context.job.local.tasks
    suites = [suite.model_copy(update={"task": files.get(suite.task, suite.task)}) for suite in spec.suites]
    scores = run_suites(model, load_tokenizer(subject.folder), suites, spec.lengths, spec.seed)
    return SuiteScores(model_digest=subject.digest, harness=spec.harness, scores=scores)
