"""The base of every validated value and every stored file."""

import difflib
import json
from pathlib import Path
from typing import Any, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ropewalk.contracts.digests import canonical
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import read_text, write_bytes

FORMAT: Final = 1


class Strict(BaseModel):
    """Immutable, finite, and with no unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        ser_json_inf_nan="strings",
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(str(key).lower(), cls.model_fields, n=1)
                hint = f"did you mean '{near[0]}'?" if near else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key '{key}'; {hint}")
        return data

    @classmethod
    def parse(cls, data: Any, source: object) -> Self:
        """Validate `data`, or refuse it with a message that names `source` and each bad key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            faults = [
                ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
                for fault in error.errors()[:5]
            ]
            raise Refusal(f"{source}: {'; '.join(faults).replace('Value error, ', '')}") from None


def optional(default: Any) -> Any:
    """A field that is not written while it has its default, so that stored keys and digests stay valid."""
    return Field(default, exclude_if=lambda value: value == default)


class Document(Strict):
    """A value that is stored as a file of its own."""

    format: Literal[1] = FORMAT
    """The version of this file's format."""

    @classmethod
    def parse(cls, data: Any, source: object) -> Self:
        found = data.get("format", FORMAT) if isinstance(data, dict) else FORMAT
        if isinstance(found, int) and found > FORMAT:
            raise Refusal(f"{source} has format {found}, and this Ropewalk reads up to {FORMAT}. Upgrade it.")
        return super().parse(data, source)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_json(path), path)

    def write(self, path: Path, *, exclusive: bool = False) -> None:
        write_bytes(path, canonical(self), exclusive=exclusive)


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str | bytes, source: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{source} is not valid JSON: {error}") from None
