"""Which stages must run, and why. Content decides; times and paths never do."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ropewalk.contracts.digests import DigestCache, digest_of, folder_digests
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.jobs import Job, Pipeline
from ropewalk.contracts.project import Project
from ropewalk.engine.source import WEIGHTS, files_in
from ropewalk.release.bundle import MANIFEST, verify
from ropewalk.release.ledger import Ledger
from ropewalk.workflow.folder import MODEL, StageFolder, stage_folders
from ropewalk.workflow.work.context import SEARCH, TRAINING


class Step(NamedTuple):
    job: Job
    cached: bool
    reason: str


def output_digest(products: dict[str, str]) -> str:
    """What later stages depend on."""
    return digest_of({name: digest for name, digest in products.items() if name != SEARCH})


class Inspector:
    """Compares stored results with the files as they are now."""

    def __init__(self, project: Project, digest: DigestCache) -> None:
        self._project, self._digest = project, digest
        self.products = cache(self._products)

    def _products(self, folder: Path) -> dict[str, str]:
        stage = StageFolder(self._project, folder)
        if not stage.is_rung:
            return folder_digests(stage.out, self._digest)
        # People handle a rung's folder, and a stray file there must not cost weeks of training.
        weights = files_in(stage.out / MODEL, WEIGHTS) if (stage.out / MODEL).is_dir() else []
        names = [TRAINING, *(f"{MODEL}/{name}" for name in weights)]
        return {name: self._digest(stage.out / name) for name in names if (stage.out / name).exists()}

    def consumed(self, job: Job) -> dict[str, str]:
        return {role: output_digest(self.products(folder)) for role, folder in job.upstream.items()}

    def replaced_weights(self, job: Job) -> bool:
        """Whether the weights in a finished rung are a user's, and not those that it trained."""
        stage = StageFolder.of(self._project, job)
        if not stage.is_rung or not (record := stage.record()):
            return False
        now = {name: digest for name, digest in self.products(job.folder).items() if name != TRAINING}
        return not now.items() <= record.products.items()

    def fault(self, job: Job) -> str | None:
        """Why the stage's stored result cannot be used, if it cannot."""
        stage = StageFolder.of(self._project, job)
        if not (record := stage.record()):
            return "it has not finished; it will resume" if stage.attempt() else _novelty(job, self._project)
        now = self.products(job.folder)
        changed = sorted({name for name, _ in now.items() ^ record.products.items()})
        if self.replaced_weights(job):  # they are kept, and what depends on them reruns
            changed = [name for name in changed if name == TRAINING]
        if changed:
            return f"its output {changed[0]} {'has changed' if changed[0] in now else 'is missing'}"
        consumed = self.consumed(job)
        for role, folder in job.upstream.items():
            if consumed[role] != record.consumed[role]:
                what = "weights" if StageFolder(self._project, folder).is_rung else "outputs"
                return f"the {what} of {folder.parent.name} are not those that it used"
        return self._unregistered(job) if job.spec.kind == "register" else None

    def _unregistered(self, job: Job) -> str | None:
        registered = Ledger(self._project).releases
        for digest in (
            self.products(job.upstream["base"])[f"{MODEL}/{MANIFEST}"],
            self.products(job.upstream["seal"])[MANIFEST],
        ):
            try:
                verify(self._project.releases / digest, digest, self._digest)
            except Refusal:
                return "a release that it stored is missing or damaged"
            if digest not in registered:
                return "its release is not in the ledger"
        return None


def assess(pipeline: Pipeline, project: Project) -> list[Step]:
    steps = []
    stale: set[Path] = set()
    with DigestCache(project.digest_cache) as digest:
        inspector = Inspector(project, digest)
        for job in pipeline.jobs:
            waiting = [folder.parent.name for folder in job.upstream.values() if folder in stale]
            if waiting and StageFolder.of(project, job).record():
                reason: str | None = f"{waiting[0]} runs first, and may change its input"
            else:
                reason = inspector.fault(job)
            if reason:
                stale.add(job.folder)
            steps.append(Step(job, not reason, reason or "up to date"))
    return steps


def _novelty(job: Job, project: Project) -> str:
    """How a stage that never ran differs from the last one of its name that did."""
    records = [record for stage in stage_folders(project, job.name) if (record := stage.record())]
    if not records:
        return "it has never run"
    nearest = min(
        (list(_differences(record.job, job)) for record in sorted(records, key=lambda each: -each.finished)),
        key=len,
    )
    return "; ".join(nearest[:3]) or "its result is missing"


def _differences(old: Job, new: Job) -> Iterator[str]:
    if old.version != new.version:
        yield "Ropewalk's version of this stage changed"
    before, after = old.parameters, new.parameters
    for key in [key for key in after | before if before.get(key) != after.get(key)]:
        if key == "content":
            yield f"the {new.name}'s content changed{_first_changed_file(old, new)}"
        elif key == "needs":
            yield "the lengths that the corpus must supply changed"
        else:
            yield f"{key} changed from {before.get(key, 'its default')} to {after.get(key, 'its default')}"
    moved = [folder.parent.name for role, folder in new.upstream.items() if old.upstream.get(role) != folder]
    if moved or old.upstream.keys() != new.upstream.keys():
        yield f"its input from {moved[0]} changed" if moved else "it has fewer inputs"


def _first_changed_file(old: Job, new: Job) -> str:
    for first, second in ((new, old), (old, new)):
        known = set(second.local.files.values())
        if names := [Path(path).name for path, digest in first.local.files.items() if digest not in known]:
            return f" ({names[0]}{f' and {len(names) - 1} more' if names[1:] else ''})"
    return ""
