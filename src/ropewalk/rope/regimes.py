"""Which map serves a request."""

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Position, Regime, RopeMap
from ropewalk.rope.formulas import dynamic_ntk, ratio


def regime_for(position: Position, length: int) -> Regime:
    for regime in position.regimes:
        if length <= regime.limit:
            return regime
    raise Refusal(f"{length:,} tokens exceed this release's window of {position.target.limit:,}.")


def map_for(position: Position, length: int) -> RopeMap:
    """The map of a request whose prompt and reserved output come to `length` tokens."""
    regime = regime_for(position, length)
    if regime.dynamic_factor is None:
        return regime.map
    return dynamic_ntk(position.geometry, ratio(position.geometry, length), regime.dynamic_factor)
