"""`plan` and `run`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ropewalk.cli.output import AsJson, command_line, err, print_json, print_table
from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.project import Project

if TYPE_CHECKING:
    from ropewalk.workflow.outcome import Outcome
    from ropewalk.workflow.staleness import Step

app = typer.Typer()

RecipeName = Annotated[
    str | None,
    typer.Argument(metavar="[RECIPE]", help="A YAML file or a built-in name. Default: ropewalk.yaml."),
]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="K=V", help="Override a recipe key.")]
_SNAKEMAKE_OPTIONS = "ropewalk.snakemake"


class PassesOptionsOn(TyperCommand):
    """Keeps what follows `--` from being read as the optional RECIPE."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_SNAKEMAKE_OPTIONS] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])


def _stages(project: Project, steps: list["Step"]) -> list[dict[str, Any]]:
    return [
        {
            "name": job.name,
            "cached": cached,
            "reason": reason,
            "key": job.key,
            "path": project.root / job.folder,
        }
        for job, cached, reason in steps
    ]


@app.command()
def plan(
    context: typer.Context, recipe: RecipeName = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Show which stages would run, and why."""
    from ropewalk.workflow.dag import plan_recipe
    from ropewalk.workflow.staleness import assess

    project = context.obj
    steps = assess(plan_recipe(project, recipe, overrides or ()), project)
    if as_json:
        print_json({"stages": _stages(project, steps)})
    else:
        rows = [(job.name, "cached" if cached else "runs", reason) for job, cached, reason in steps]
        print_table(("stage", "state", "why"), rows)


@app.command(cls=PassesOptionsOn)
def run(
    context: typer.Context,
    recipe: RecipeName = None,
    overrides: Overrides = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run what is stale, and register the release. Options after -- go to Snakemake."""
    from ropewalk.cli.progress import Display, StageWatcher
    from ropewalk.release.lifecycle import repair
    from ropewalk.workflow import driver
    from ropewalk.workflow.dag import plan_recipe
    from ropewalk.workflow.folder import StageFolder
    from ropewalk.workflow.outcome import metrics_of, read_outcome
    from ropewalk.workflow.staleness import assess

    project = context.obj
    pipeline = plan_recipe(project, recipe, overrides or (), until)
    steps = assess(pipeline, project)
    stale = [StageFolder.of(project, step.job) for step in steps if not step.cached]
    err.print(f"Running {len(stale)} of {len(steps)} stages." if stale else "Every stage is up to date.")
    with Display() as display:
        driver.run(
            project, pipeline, steps, context.meta[_SNAKEMAKE_OPTIONS], StageWatcher(stale, display).tick
        )

    outcome, ledger = read_outcome(project, pipeline), repair(project)
    if as_json:
        result = outcome and {
            "release": outcome.release,
            "passed": outcome.verdict.passed,
            "failures": outcome.verdict.failures,
            "metrics": metrics_of(outcome.verdict),
        }
        print_json({"stages": _stages(project, steps)} | (result or {"release": None, "passed": None}))
    elif outcome:
        _print_results(outcome)
        if outcome.release:
            ref = "latest" if ledger.resolve("latest") == outcome.release else outcome.release[:SHORT]
            verdict = "passed" if outcome.verdict.passed else "failed"
            print(f"Release {outcome.release[:SHORT]} {verdict} its gates.")
            if outcome.verdict.passed:
                step = "export live DIR" if ledger.live == outcome.release else f"promote {ref}"
                print(f"Next: {command_line(project, step)}")
    if outcome and not outcome.verdict.passed:
        raise typer.Exit(1)


def _print_results(outcome: "Outcome") -> None:
    evaluation = outcome.evaluation
    cells = zip(
        outcome.baseline.routed, evaluation.routed, evaluation.alone[max(evaluation.alone)], strict=True
    )
    print_table(
        ("length", "perplexity", "× base", "passkeys", "base's", "export × base", "export passkeys"),
        [
            (
                format_length(cell.length),
                f"{cell.perplexity:.2f}",
                f"{cell.perplexity / base.perplexity:.3f}",
                cell.found,
                base.found,
                f"{alone.perplexity / base.perplexity:.3f}",
                alone.found,
            )
            for base, cell, alone in cells
        ],
    )
    print()
    for failure in outcome.verdict.failures:
        print(f"Failed: {failure}.")
