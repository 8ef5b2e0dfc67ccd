"""Options and arguments that several commands share."""

from typing import Annotated, Any

import typer

from ropewalk.contracts.lengths import parse_length


def length_option(*names: str, help: str) -> Any:
    def parse(value: str) -> int:
        try:
            return parse_length(value)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(*names, parser=parse, metavar="N", help=help)


AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Ref = Annotated[str, typer.Argument(metavar="REF", help="latest, live, base, or a digest or its prefix.")]
RefOrPath = Annotated[
    str, typer.Argument(metavar="REF", help="latest, live, base, a digest or its prefix, or a folder.")
]
Model = Annotated[str, typer.Option(metavar="M", help="A Hugging Face name, or a folder.")]
Window = Annotated[int | None, length_option(help="The model's own window, if its config's is not it.")]
FieldName = Annotated[str, typer.Option(help="The key or column that holds a record's text.")]
