"""Runs one stage in this process: `python -m ropewalk.workflow.entry FOLDER`, in the project directory."""

import shutil
import sys
import time
import traceback
from pathlib import Path

from ropewalk.contracts.digests import DigestCache
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import remove, remove_drafts, sync
from ropewalk.contracts.jobs import Attempt, Job, StageRecord
from ropewalk.contracts.project import Project
from ropewalk.workflow.environment import quiet_libraries
from ropewalk.workflow.folder import ATTEMPT, FAILURE, JOB, LOG, MODEL, RECORD, StageFolder
from ropewalk.workflow.staleness import Inspector
from ropewalk.workflow.work.context import CHECKPOINT, Context


def execute(stage: StageFolder) -> None:
    job = Job.read(stage.path / JOB)
    with stage.lock(), DigestCache(stage.project.digest_cache) as digest:
        inspector = Inspector(stage.project, digest)
        if stage.record() and not inspector.fault(job):  # upstream reran, and gave the same bytes
            stage.mark(fresh=True)
            return
        consumed, attempt = inspector.consumed(job), stage.attempt()
        if inspector.replaced_weights(job):  # they may exist nowhere else
            kept = stage.project.root / "replaced-weights" / f"{job.name}-{time.strftime('%Y%m%d-%H%M%S')}"
            kept.parent.mkdir(exist_ok=True)
            shutil.move(stage.out / MODEL, kept)
        if stage.record() or not attempt or attempt.consumed != consumed:
            for path in sorted(stage.path.iterdir(), key=lambda path: path.name != ATTEMPT):
                if path.name not in (JOB, LOG):
                    remove(path)
            attempt = Attempt(consumed=consumed, started=time.time())
            attempt.write(stage.path / ATTEMPT)
        remove_drafts(stage.path)
        remove(stage.path / FAILURE)
        remove(stage.out)
        stage.out.mkdir()

        _perform(Context(job, stage))

        for path in [*stage.out.rglob("*"), stage.out]:
            sync(path)
        products = Inspector(stage.project, digest).products(job.folder)
        record = StageRecord(
            job=job, consumed=consumed, products=products, started=attempt.started, finished=time.time()
        )
        record.write(stage.path / RECORD)
        remove(stage.path / ATTEMPT)
        remove(stage.path / CHECKPOINT)


def _perform(context: Context) -> None:
    # Each group is imported only when needed: one needs torch, and another MLflow and DVC.
    kind = context.job.spec.kind
    if kind in ("base", "corpus", "check"):
        from ropewalk.workflow.work.prepare import perform
    elif kind in ("search", "finetune", "evaluate"):
        from ropewalk.workflow.work.compute import perform
    else:
        from ropewalk.workflow.work.finish import perform
    perform(context)


def main() -> None:
    quiet_libraries()
    stage = StageFolder(Project(Path.cwd()), Path(sys.argv[1]))
    try:
        execute(stage)
    except Exception as error:
        traceback.print_exc()
        (stage.path / FAILURE).write_text(str(error) if isinstance(error, Refusal) else repr(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
