"""`search`, `perplexity` and `compare`: the commands that need no recipe."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ropewalk.cli.options import AsJson, FieldName, Model, Window, length_option
from ropewalk.cli.output import print_json, print_table
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.settings import (
    EvolutionSearch,
    FastSearch,
    LongRope2Search,
    Objective,
    Precision,
    Searched,
)

app = typer.Typer()

Corpus = Annotated[
    list[str], typer.Option(metavar="P", help="A file, folder or glob of text, JSONL or Parquet. Repeatable.")
]
Length = Annotated[int, length_option(help="Tokens in each sequence, such as 16k.")]
PrecisionName = Annotated[Precision, typer.Option()]
ObjectiveName = Annotated[Objective | None, typer.Option(help="Default: perplexity; needle for longrope2.")]
Passes = Annotated[float | None, typer.Option(help="The fast search's budget in full passes. Default: 24.")]
Documents = Annotated[int | None, typer.Option(help="How many documents to search on.")]
Seed = Annotated[int, typer.Option(min=0)]
Devices = Annotated[int, typer.Option(min=1, help="GPUs, or CPU processes, that score side by side.")]

_STRATEGIES: dict[str, type[Searched]] = {
    "fast": FastSearch,
    "evolution": EvolutionSearch,
    "longrope2": LongRope2Search,
}


def _settings(strategy: str, **options: Any) -> Any:
    kind = _STRATEGIES[strategy]
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    if foreign := sorted(given.keys() - kind.model_fields.keys()):
        raise Refusal(f"--{foreign[0].replace('_', '-')} does not apply to the {strategy} strategy.")
    return kind.parse(({"objective": "perplexity"} if kind is FastSearch else {}) | given, "Options")


def _note_sliding_window(size: int | None) -> None:
    if size:
        print(f"Maps were scored without the model's sliding window of {size:,} tokens.")


def _prepare_output(path: Path) -> None:
    """Fail before the work, not after it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        raise Refusal(f"{path} is a folder. Name a file.")


@app.command()
def search(
    context: typer.Context,
    model: Model,
    corpus: Corpus,
    length: Length,
    out: Annotated[Path, typer.Option(metavar="MAP", help="The map file to write.")],
    objective: ObjectiveName = None,
    strategy: Literal["fast", "evolution", "longrope2"] = "fast",
    passes: Passes = None,
    minutes: Annotated[float | None, typer.Option(help="The fast search's budget in time.")] = None,
    start_tokens: Annotated[bool, typer.Option("--start-tokens", help="Search n̂ too.")] = False,
    documents: Documents = None,
    seed: Seed = 0,
    devices: Devices = 1,
    window: Window = None,
    precision: PrecisionName = "float32",
    field: FieldName = "text",
    as_json: AsJson = False,
) -> None:
    """Search a map for one length. The same command resumes after a kill."""
    settings = _settings(
        strategy,
        objective=objective,
        passes=passes,
        minutes=minutes,
        start_tokens=start_tokens,
        documents=documents,
    )
    _prepare_output(out)
    from ropewalk.api.search import search_map
    from ropewalk.api.subject import Subject
    from ropewalk.cli.progress import Display

    subject = Subject(model, precision, window)
    sequences = subject.shuffled(corpus, length, seed, field)
    with Display() as display:
        traces, report = context.obj.work / "searches", display.reporter("search")
        result = search_map(subject, sequences, settings, seed, traces=traces, report=report, devices=devices)
    result.write(out)
    if as_json:
        print_json(result)
        return
    cost = result.cost
    print(f"Wrote {out}: {cost.evaluations} candidates, {cost.passes:.1f} passes, {cost.seconds:.0f} s.")
    _note_sliding_window(result.removed_sliding_window)
    if result.replaced_by:
        print(f"The formula '{result.replaced_by}' beat the search, so the file holds its map.")


@app.command()
def perplexity(
    model: Model,
    corpus: Corpus,
    length: Length,
    map_name: Annotated[
        str | None, typer.Option("--map", metavar="MAP", help="A map file, or a formula.")
    ] = None,
    sliding: Annotated[
        int | None, length_option(help="Read in half-overlapping windows of this size.")
    ] = None,
    window: Window = None,
    precision: PrecisionName = "float32",
    field: FieldName = "text",
    as_json: AsJson = False,
) -> None:
    """Score the first N tokens of each document that has as many."""
    from ropewalk.api import perplexity as scoring
    from ropewalk.api.subject import Subject
    from ropewalk.cli.progress import Display

    subject = Subject(model, precision, window)
    rope_map = subject.read_map(map_name, length) if map_name else None
    sequences = list(subject.openings(corpus, length, field))
    with Display() as display:
        result = scoring.perplexity(subject, sequences, rope_map, sliding, display.reporter("scoring"))
    if as_json:
        print_json(result)
        return
    print(
        f"Perplexity {result.perplexity:.3f} over {result.tokens:,} tokens of {result.documents} document(s)."
    )
    _note_sliding_window(result.removed_sliding_window)


@app.command()
def compare(
    context: typer.Context,
    model: Model,
    corpus: Corpus,
    length: Length,
    held_out: Annotated[
        list[str] | None, typer.Option(metavar="P", help="Text to judge on. Default: part of the corpus.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png, .svg or .pdf. Default: DIR/compare.png.")] = None,
    objective: ObjectiveName = None,
    passes: Passes = None,
    documents: Documents = None,
    judged: Annotated[int, typer.Option(min=1, help="The most held-out documents to score.")] = 5,
    needles: Annotated[int, typer.Option(min=0, help="Passkey items for each method.")] = 10,
    seed: Seed = 0,
    devices: Devices = 1,
    window: Window = None,
    precision: PrecisionName = "float32",
    field: FieldName = "text",
    as_json: AsJson = False,
) -> None:
    """Score every formula, and the search with and without start tokens, on held-out text."""
    settings = _settings("fast", objective=objective, passes=passes, documents=documents)
    plot = plot or context.obj.root / "compare.png"
    if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise Refusal(f"--plot must end in .png, .svg or .pdf, and {plot} does not.")
    _prepare_output(plot)
    from ropewalk.api import compare as comparing
    from ropewalk.api.subject import Subject
    from ropewalk.cli.progress import Display
    from ropewalk.report.comparison import plot_comparison

    subject = Subject(model, precision, window)
    others = subject.shuffled(held_out, length, seed, field) if held_out else None
    searched, held = comparing.hold_out(
        subject.shuffled(corpus, length, seed, field), others, settings.documents
    )
    with Display() as display:
        result = comparing.compare(
            subject,
            searched,
            held[:judged],
            settings,
            needles=needles,
            seed=seed,
            traces=context.obj.work / "searches",
            reporter=display.reporter,
            devices=devices,
        )
    plot_comparison(result, plot)
    if as_json:
        print_json({**dict(result), "plot": plot})
        return
    steps = {name: step for step, name in result.ablation.items()}
    rows = [
        (
            each.name,
            f"{each.perplexity:.2f}",
            f"{each.by_position[-1]:.2f}",
            *(
                ("", "")
                if each.needle_loss is None
                else (f"{each.needle_accuracy:.0%}", f"{each.needle_loss:.2f}")
            ),
            f"{each.cost.passes:.0f} passes, {each.cost.seconds:.0f} s" if each.cost.evaluations else "",
            steps.get(each.name, ""),
        )
        for each in result.methods
    ]
    print_table(("method", "perplexity", "at the end", "needles", "needle loss", "cost", "ablation"), rows)
    print(
        f"\nSearched on {result.search_documents} document(s), judged on {result.held_out_documents}."
        f"\nThe plot is {plot}"
    )
    _note_sliding_window(result.removed_sliding_window)
