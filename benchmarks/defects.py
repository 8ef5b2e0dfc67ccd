"""Plant defects in a finished run's candidate, and show which gates stop each. The project is not changed.

The candidate's real evaluation stages run again, in a copy. Name settings that measure on dev.
"""

import argparse
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from ropewalk.contracts.digests import folder_digests
from ropewalk.contracts.position import Position
from ropewalk.contracts.project import WORK, Project
from ropewalk.engine import attention
from ropewalk.engine.model import Engine
from ropewalk.engine.source import dress
from ropewalk.release.assembly import assemble
from ropewalk.release.bundle import POSITION
from ropewalk.workflow.dag import mark_stages, plan_recipe
from ropewalk.workflow.entry import execute
from ropewalk.workflow.environment import quiet_libraries
from ropewalk.workflow.folder import RECORD, StageFolder
from ropewalk.workflow.outcome import read_outcome
from ropewalk.workflow.staleness import assess
from ropewalk.workflow.work.context import Context


def with_map(regime, **changes):
    return regime.model_copy(update={"map": regime.map.model_copy(update=changes)})


def plant(defect, context, position):
    """Assemble the candidate wrongly, and record that as the stage's own work."""
    out = context.stage.out
    *shorter, target = position.regimes
    planted = {
        "unscaled": target.model_copy(update={"map": position.geometry.identity}),
        "permuted": with_map(target, factors=target.map.factors[::-1]),
    }.get(defect, target)
    assemble(
        context.base if defect == "old weights" else context.weights,
        context.base,
        [*shorter, planted],
        context.precision,
        out,
    )
    if defect == "attention twice":
        twice = with_map(target, attention_factor=target.map.attention_factor**2)
        dress(out, context.base, position.geometry, twice, context.precision)
    context.stage.record().model_copy(update={"products": folder_digests(out)}).write(
        context.stage.path / RECORD
    )


def cut_attention(window):
    blocks = attention.blocks
    cut = mock.patch.object(
        attention, "blocks", lambda tile, starts, _, *rest: blocks(tile, starts, window, *rest)
    )
    return cut, mock.patch.object(Engine, "slides", True)


def run(project, pipeline):
    mark_stages(project, steps := assess(pipeline, project))
    for step in steps:
        if not step.cached:
            execute(StageFolder.of(project, step.job))


def main():
    defects = ["none", "unscaled", "permuted", "attention twice", "old weights", "cut attention"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", type=Path, default=Path())
    parser.add_argument("--recipe", default="quickstart")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    quiet_libraries()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(options.project / WORK, Path(folder) / WORK)
        project = Project(Path(folder))
        pipeline = plan_recipe(project, options.recipe, options.set, "gate")
        run(project, pipeline)
        job = pipeline.find("assemble")
        sound = Position.read(StageFolder.of(project, job).out / POSITION)
        for defect in defects:
            plant(defect, Context(job, StageFolder.of(project, job)), sound)
            with ExitStack() as patches:
                for patch in cut_attention(2048) if defect == "cut attention" else ():
                    patches.enter_context(patch)
                run(project, pipeline)
            failed = [
                each
                for each in read_outcome(project, pipeline).verdict.checks
                if each.required and not each.passed and not each.alone
            ]
            print(
                f"{defect}: {'; '.join(f'{each.where} {each.figure}' for each in failed) or 'no gate fails'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
