"""Ropewalk extends a RoPE language model's context window, and releases the result."""

from typing import TYPE_CHECKING, Any

from ropewalk.contracts.errors import Refusal

if TYPE_CHECKING:
    from ropewalk.api.load import load

__all__ = ["Refusal", "load"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and most commands never need it.
    if name == "load":
        from ropewalk.api.load import load

        return load
    raise AttributeError(f"module 'ropewalk' has no attribute {name!r}")
