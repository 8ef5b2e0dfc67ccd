"""Runs one stage in this process: `python -m ropewalk.workflow.entry FOLDER`, in the project directory.

Under torchrun, rank 0 runs the stage and the other ranks follow it.
"""

import os
import shutil
import sys
import time
import traceback
from pathlib import Path

from ropewalk.contracts.digests import DigestCache
from ropewalk.contracts.errors import Paused, Refusal
from ropewalk.contracts.files import remove, remove_drafts, sync
from ropewalk.contracts.jobs import Attempt, Job, StageRecord
from ropewalk.contracts.project import Project
from ropewalk.workflow.environment import quiet_libraries
from ropewalk.workflow.folder import ATTEMPT, CHECKPOINT, FAILURE, JOB, LOG, MODEL, PAUSE, RECORD, StageFolder
from ropewalk.workflow.staleness import Inspector
from ropewalk.workflow.work.context import Context

FINISHING = ("assemble", "gate", "seal", "register")
"""The kinds of stage that need neither torch nor transformers."""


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
                if path.name not in (JOB, LOG, PAUSE):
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
    if kind in ("base", "corpus", "check", "pin", "workload"):
        from ropewalk.workflow.work.prepare import perform
    elif kind in FINISHING:
        from ropewalk.workflow.work.finish import perform
    elif kind in ("evaluate", "tasks", "serving", "suites"):
        from ropewalk.workflow.work.measure import perform
    else:
        from ropewalk.workflow.work.compute import perform
    perform(context)


def run_logged(stage: StageFolder) -> None:
    with (stage.path / LOG).open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    run(stage)


def run(stage: StageFolder) -> None:
    quiet_libraries()
    try:
        if "TORCHELASTIC_RUN_ID" in os.environ:
            from ropewalk.engine.ranks import under_torchrun

            under_torchrun(lambda: execute(stage))
        else:
            execute(stage)
    except Paused:
        print("Saved a checkpoint, and stopped as asked.", flush=True)
    except Exception as error:
        stage.fail(str(error) if isinstance(error, Refusal | OSError) else repr(error))
        traceback.print_exc()
        sys.exit(1)


if __name__ == "__main__":
    run(StageFolder(Project(Path.cwd()), Path(sys.argv[1])))
