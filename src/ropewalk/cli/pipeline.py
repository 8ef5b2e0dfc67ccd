"""`plan` and `run`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ropewalk.cli.options import AsJson
from ropewalk.cli.output import command_line, err, print_json, print_table
from ropewalk.cli.pace import format_duration
from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.project import Project

if TYPE_CHECKING:
    from ropewalk.contracts.jobs import Job, Pipeline
    from ropewalk.workflow.outcome import Outcome
    from ropewalk.workflow.staleness import Step

app = typer.Typer()

RecipeName = Annotated[
    str | None,
    typer.Argument(metavar="[RECIPE]", help="A YAML file or a built-in name. Default: ropewalk.yaml."),
]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="K=V", help="Override a recipe key.")]
_SNAKEMAKE_OPTIONS = "ropewalk.snakemake"
_DRY_RUN = {"-n", "--dry-run", "--dryrun"}
_ELSEWHERE = ("-e", "--executor", "--profile", "--workflow-profile")
"""Snakemake's options that can send stages to other machines."""
_ASK_SECONDS = 3600


class PassesOptionsOn(TyperCommand):
    """Keeps what follows `--` from being read as the optional RECIPE."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_SNAKEMAKE_OPTIONS] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])


@app.command()
def plan(
    context: typer.Context, recipe: RecipeName = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Show which stages would run and why, and the memory, disk and time that they need."""
    from ropewalk.cli.forecast import Forecast
    from ropewalk.workflow.dag import plan_recipe

    forecast = Forecast(plan_recipe(context.obj, recipe, overrides or ()), context.obj)
    if as_json:
        print_json(forecast.as_json())
        return
    forecast.print_stages()
    for line in forecast.summary():
        print(f"\n{line}")


@app.command(cls=PassesOptionsOn)
def run(
    context: typer.Context,
    recipe: RecipeName = None,
    overrides: Overrides = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Redo over an hour of training without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run what is stale, and register the release. Options after -- go to Snakemake."""
    from ropewalk.cli.forecast import stage_list
    from ropewalk.cli.progress import Display, StageWatcher
    from ropewalk.release.lifecycle import repair
    from ropewalk.workflow import driver
    from ropewalk.workflow.dag import plan_recipe
    from ropewalk.workflow.folder import StageFolder
    from ropewalk.workflow.outcome import metrics_of, read_outcome
    from ropewalk.workflow.staleness import assess

    project = context.obj
    options = context.meta[_SNAKEMAKE_OPTIONS]

    def assessed(until: str | None, ask: bool) -> tuple["Pipeline", list["Step"]]:
        steps = assess(pipeline := plan_recipe(project, recipe, overrides or (), until), project)
        _admit([step.job for step in steps if not step.cached], pipeline, project, options, yes or not ask)
        return pipeline, steps

    def drive(pipeline: "Pipeline", steps: list["Step"]) -> None:
        stale = [StageFolder.of(project, step.job) for step in steps if not step.cached]
        err.print(f"Running {len(stale)} of {len(steps)} stages." if stale else "Every stage is up to date.")
        with Display() as display:
            driver.run(project, pipeline, steps, options, StageWatcher(stale, display).tick)

    pipeline, steps = assessed(until, ask=True)
    undecided = any(step.job.name == "precision" and not step.cached for step in steps)
    if undecided and _DRY_RUN.isdisjoint(options):
        drive(*assessed("precision", ask=False))  # every later stage's memory and time depend on it
        pipeline, steps = assessed(until, ask=False)
    drive(pipeline, steps)

    outcome, ledger = read_outcome(project, pipeline), repair(project)
    if as_json:
        result = outcome and {
            "release": outcome.release,
            "passed": outcome.verdict.passed,
            "failures": outcome.verdict.failures,
            "metrics": metrics_of(outcome.verdict),
        }
        print_json({"stages": stage_list(project, steps)} | (result or {"release": None, "passed": None}))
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


def _admit(stale: list["Job"], pipeline: "Pipeline", project: Project, options: list[str], yes: bool) -> None:
    from ropewalk.workflow.admission import require_room
    from ropewalk.workflow.redoing import redone_training

    if _DRY_RUN.intersection(options):
        return
    require_room(stale, pipeline, project, any(each.startswith(_ELSEWHERE) for each in options))
    redone = redone_training(stale, project)
    if yes or (seconds := sum(each.seconds for each in redone)) <= _ASK_SECONDS:
        return
    names = ", ".join(each.name for each in redone)
    warning = f"This would redo {format_duration(seconds)} of training ({names}). `plan` says why."
    for name, key, _ in [each for each in redone if each.key][-1:]:
        warning += f" To keep the result of {name}, give its rung `pin: {{key: '{key}'}}`."
    if not sys.stdin.isatty():
        raise Refusal(f"{warning} To go on, add --yes.")
    typer.confirm(f"{warning}\nGo on?", abort=True, err=True)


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
