"""A release's evaluation beside stock transformers, on the same items, in one run.

Stock runs cached greedy `generate` for each item and control, and one forward pass for each text and length.
Both use the target's map at every length, since stock can hold no other. Making the items is not timed.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
import transformers

from ropewalk.contracts.journal import ignore
from ropewalk.contracts.position import Position
from ropewalk.contracts.project import Project
from ropewalk.engine.model import Engine
from ropewalk.evaluate.passes import Runner
from ropewalk.evaluate.suite import scenes
from ropewalk.evaluate.tasks import ask
from ropewalk.evaluate.text import Texts, read_release
from ropewalk.release.bundle import POSITION
from ropewalk.workflow.dag import plan_recipe
from ropewalk.workflow.environment import quiet_libraries
from ropewalk.workflow.folder import StageFolder
from ropewalk.workflow.work.context import Context


def timed(work, *arguments):
    began = time.perf_counter()
    return work(*arguments), time.perf_counter() - began


@torch.no_grad()
def generated(model, prompts):
    results = []
    for tokens, size, _ in prompts:
        ids = torch.tensor(tokens[None, :-size], device=model.device)
        output = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=size, do_sample=False
        )
        results.append(np.array_equal(output[0].cpu(), tokens))
    return results


@torch.no_grad()
def forwarded(model, texts):
    rows = [torch.tensor(tokens[None], device=model.device) for tokens in texts.sequences]
    return [
        np.mean([model(ids[:, :n], labels=ids[:, :n], use_cache=False).loss.item() for ids in rows])
        for n in texts.lengths
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", type=Path, default=Path(), help="where the recipe has been run")
    parser.add_argument("--recipe", default="quickstart")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    quiet_libraries()
    project = Project(options.project)
    pipeline = plan_recipe(project, options.recipe, options.set)
    job = pipeline.find("evaluate-candidate")
    context = Context(job, StageFolder.of(project, job))
    folder, store, spec = context.upstream("model").out, context.store, job.spec
    position = Position.read(folder / POSITION)
    position = position.model_copy(update={"regimes": position.regimes[-1:]})
    engine = Engine(folder, position.geometry, context.precision, widen=False)
    stock = transformers.AutoModelForCausalLM.from_pretrained(folder).to(engine.device)
    runner = Runner(lambda pieces: [piece.run(engine) for piece in pieces], 1, None, ignore)

    excerpts = store.excerpts(spec.evaluation.split, spec.lengths[-1], spec.evaluation.documents, spec.seed)
    texts = Texts(
        [each.document for each in excerpts],
        [each.tokens for each in excerpts],
        spec.lengths,
        store.codec.bos,
        None,
    )
    (ours, fast), (theirs, slow) = (
        timed(read_release, runner, texts, position),
        timed(forwarded, stock, texts),
    )
    apart = np.abs(np.array([cell.loss for cell in ours["routed"]]) - theirs).max()
    print(
        f"text: {fast:.1f} s against {slow:.1f} ({slow / fast:.1f} ×); losses differ by {apart:.1e}",
        flush=True,
    )
    totals = np.array([fast, slow, slow])

    for job in (job for job in pipeline.jobs if job.name.startswith("tasks-candidate-")):
        made = list(scenes(store, job.spec, None))
        questions = [
            each for part in ("passkeys", "surface") for scene in made for each in getattr(scene, part)
        ]
        ours, fast = timed(ask, runner, made.copy, lambda _: position.target.map, {})
        answers = ours["passkeys"] + ours["surface"]
        items, slow = timed(generated, stock, [each.prompt for each in questions])
        controls, more = timed(generated, stock, [each.control for each in questions])
        same = sum(
            (each.correct, each.control) == pair
            for each, pair in zip(answers, zip(items, controls, strict=True), strict=True)
        )
        print(
            f"{job.name}: {fast:.1f} s against {slow + more:.1f}; "
            f"{same} of {len(items)} answers agree, {sum(items)} right",
            flush=True,
        )
        totals += [fast, slow + more, slow]
    print(
        f"all: {totals[0]:.0f} s against {totals[1]:.0f} ({totals[1] / totals[0]:.1f} ×), "
        f"or {totals[2] / totals[0]:.1f} × if stock skips the controls"
    )


if __name__ == "__main__":
    main()
