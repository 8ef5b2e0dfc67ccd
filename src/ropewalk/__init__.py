"""Ropewalk extends a RoPE language model's context window, and releases the result."""

from typing import TYPE_CHECKING, Any

from ropewalk.contracts.errors import Refusal

if TYPE_CHECKING:
    from ropewalk.api.load import load
    from ropewalk.release.rollout import Gateway

__all__ = ["Gateway", "Refusal", "load"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and most commands never need it.
    if name == "load":
        from ropewalk.api.load import load

        return load
    if name == "Gateway":
        from ropewalk.release.rollout import Gateway

        return Gateway
    raise AttributeError(f"module 'ropewalk' has no attribute {name!r}")
