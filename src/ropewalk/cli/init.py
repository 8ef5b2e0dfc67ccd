"""`init`."""

from typing import Annotated

import typer

from ropewalk.cli.options import AsJson, FieldName, Model, Window, length_option

app = typer.Typer()


@app.command()
def init(
    context: typer.Context,
    model: Model,
    corpus: Annotated[
        list[str], typer.Option(metavar="P", help="A file, folder or glob (repeatable), or a dataset's name.")
    ],
    target: Annotated[int, length_option(help="The window to reach, such as 128k.")],
    revision: Annotated[str, typer.Option(help="The model's branch, tag or commit.")] = "main",
    window: Window = None,
    field: FieldName = "text",
    subset: Annotated[str | None, typer.Option(help="Of a dataset.")] = None,
    split: Annotated[str | None, typer.Option(help="Of a dataset. Default: train.")] = None,
    limit: Annotated[int | None, typer.Option(help="A dataset's records to read. Default: 20,000.")] = None,
    join: Annotated[bool, typer.Option("--join", help="Join short documents to reach the target.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing ropewalk.yaml.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a recipe that fits a model, its text and this machine."""
    from ropewalk.cli.forecast import Forecast
    from ropewalk.cli.output import command_line, print_json
    from ropewalk.contracts.lengths import format_length
    from ropewalk.contracts.recipe_file import DEFAULT_RECIPE
    from ropewalk.corpus.finding import count_hidden
    from ropewalk.workflow.scaffold import Wishes, scaffold

    project = context.obj
    given = {"subset": subset, "split": split, "limit": limit}
    dataset = {key: value for key, value in given.items() if value is not None}
    recipe, pipeline = scaffold(
        project, Wishes(model, corpus, target, revision, window, field, join, dataset), force
    )
    forecast, hidden = Forecast(pipeline, project), count_hidden(recipe.corpus.paths)
    if as_json:
        print_json({"recipe": project.root / DEFAULT_RECIPE, "hidden": hidden} | forecast.as_json())
        return
    rungs = " and ".join(f"{rung.steps} steps for {format_length(rung.length)}" for rung in recipe.ladder)
    print(f"Wrote {project.root / DEFAULT_RECIPE}: {rungs}.")
    if hidden:
        print(f"{hidden} hidden file(s) in the corpus will not be read.")
    if recipe.corpus.limit:
        print(f"It reads the dataset's first {recipe.corpus.limit:,} records. Raise corpus.limit for more.")
    print(*forecast.summary(), f"Next: {command_line(project, 'run')}", sep="\n")
