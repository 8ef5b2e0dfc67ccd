"""Token counts as people write them: 16384, 16k or 2M, with k = 1024."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

MIN_LENGTH = 2
MAX_LENGTH = 2048 * 1024
_UNITS = {"": 1, "k": 1024, "m": 1024 * 1024}
_PATTERN = r"^\s*([0-9][0-9_]{0,15})\s*([kKmM]?)\s*$"


def parse_length(value: Any) -> int:
    match = re.match(_PATTERN, str(value)) if isinstance(value, int | str) else None
    if not match:
        raise ValueError("write a length as 16384, 16k or 2M")
    length = int(match[1].replace("_", "")) * _UNITS[match[2].lower()]
    if not MIN_LENGTH <= length <= MAX_LENGTH:
        raise ValueError(f"a length must be from {MIN_LENGTH} to {format_length(MAX_LENGTH)} tokens")
    return length


def format_length(length: int) -> str:
    return f"{length // 1024}k" if length % 1024 == 0 else str(length)


Length = Annotated[
    int,
    BeforeValidator(parse_length),
    WithJsonSchema({"anyOf": [{"type": "integer"}, {"type": "string", "pattern": _PATTERN}]}),
]


def format_bytes(size: float) -> str:
    for unit, scale, digits in (("TiB", 2**40, 1), ("GiB", 2**30, 1), ("MiB", 2**20, 0)):
        if size >= scale:
            return f"{size / scale:.{digits}f} {unit}"
    return f"{size / 2**10:.0f} KiB"
