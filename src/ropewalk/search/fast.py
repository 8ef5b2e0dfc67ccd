"""The default search: a coarse sweep, a trust region on four knobs, then ever finer groups of pairs.

It takes no gradients, since a backward pass does not fit at the longest lengths.
"""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np
from scipy.optimize import minimize

from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.settings import FastSearch
from ropewalk.rope import formulas
from ropewalk.rope.formulas import Vector
from ropewalk.search.evolution import START_TOKENS
from ropewalk.search.problem import Anchor
from ropewalk.search.ramp import Ramp, coarse_ramps, nearest_ramp
from ropewalk.search.trials import Trials

_KNOB_STEPS = np.array(Ramp(end=0.7, log_width=0.35, top=0.15, attention=0.05))
_KNOB_SHARE = 0.6
"""Of the budget that the sweep leaves. The rest is for refinement."""
_PAIR_STEP, _ATTENTION_STEP = 0.035, 0.015
_FINEST = 1 / 8
_WORTH_A_TRY = 1e-4


class _Space:
    """A point is the log of every factor, followed by the log of the attention factor."""

    def __init__(self, cap: float) -> None:
        self._log_cap = math.log(cap)

    def point(self, rope_map: RopeMap) -> Vector:
        log_factors = np.clip(np.log(formulas.factors_of(rope_map)), 0, self._log_cap)
        return np.append(log_factors, math.log(rope_map.attention_factor))

    def map(self, point: Vector, start_tokens: int = 0) -> RopeMap:
        """Factors are monotone and within the cap. Rounding lets near-equal candidates share a score."""
        factors = np.exp(np.sort(np.clip(point[:-1], 0, self._log_cap)))
        factors = np.minimum(factors.round(3), math.exp(self._log_cap))
        return formulas.to_map(factors, round(math.exp(point[-1]), 3), start_tokens)


def fast_search(trials: Trials, settings: FastSearch, cap: float) -> None:
    problem, space = trials.problem, _Space(cap)
    anchor = problem.anchor or Anchor(problem.geometry.identity, problem.geometry.window)
    origin = space.point(anchor.map)
    if problem.length > anchor.length:
        _fit_ramp(trials, space, origin, anchor)
    else:
        # The anchor already reaches this far. A shorter length may want only a part of it.
        parts = [1.0] if problem.length == anchor.length else [0.0, 0.25, 0.5, 0.75, 1.0]
        trials.score([space.map(part * origin) for part in parts])
    if settings.start_tokens:
        _choose_start_tokens(trials)
    _refine(trials, space)


def _fit_ramp(trials: Trials, space: _Space, origin: Vector, anchor: Anchor) -> None:
    """Find the ramp that best carries `origin` from the anchor's length to the problem's."""
    geometry = trials.problem.geometry
    log_turns = np.log(formulas.turns(geometry))
    growth = trials.problem.length / anchor.length
    top, attention = math.log(growth), math.log(formulas.longrope_attention(growth, anchor.length))

    def to_map(ramp: Ramp) -> RopeMap:
        return space.map(origin + np.append(ramp.log_factors(log_turns), ramp.attention))

    ramps = coarse_ramps(log_turns, top, attention)
    if trials.problem.anchor:
        ramps.insert(0, nearest_ramp(log_turns, origin[:-1], top, attention))
    losses = trials.score([to_map(ramp) for ramp in ramps])
    start = np.array(ramps[int(np.argmin(losses))])

    def objective(step: Vector) -> float:
        # The log flattens the cliffs where a pair leaves its trained range, which no quadratic fits.
        (loss,) = trials.score([to_map(Ramp(*(start + step * _KNOB_STEPS)))])
        return math.log(min(max(loss, 1e-9), 1e9))

    options = {
        "maxfev": 1 + int(_KNOB_SHARE * trials.evaluations_left),
        "initial_tr_radius": 1.0,
        "final_tr_radius": 0.3,
    }
    minimize(objective, np.zeros(len(start)), method="COBYQA", bounds=[(-8, 8)] * len(start), options=options)


def _choose_start_tokens(trials: Trials) -> None:
    """Every third of the paper's values, and then the best one's neighbours."""

    def attempt(values: tuple[int, ...]) -> None:
        best = trials.best()[0]
        trials.score([best.model_copy(update={"start_tokens": value}) for value in values])

    attempt(START_TOKENS[2::3])
    index = START_TOKENS.index(trials.best()[0].start_tokens)
    attempt(START_TOKENS[max(index - 1, 0) : index + 2])


def _refine(trials: Trials, space: _Space) -> None:
    """Line searches along groups of neighbouring pairs, which halve each round until they are single."""
    pairs = trials.problem.geometry.pairs
    scale = 1.0
    for level in count(2):
        before = trials.best()[1]
        knots = min(2**level, pairs)
        for direction in _directions(pairs, knots):
            _line_search(trials, space, scale * direction)
        if knots == pairs and not before - trials.best()[1] > 1e-3 * abs(before):  # also for NaN
            scale /= 2
            if scale < _FINEST:
                return


def _directions(pairs: int, knots: int) -> Iterator[Vector]:
    places = np.linspace(0, pairs - 1, knots)
    for unit in np.eye(knots)[::-1]:
        yield np.append(_PAIR_STEP * np.interp(np.arange(pairs), places, unit), 0)
    yield np.append(np.zeros(pairs), _ATTENTION_STEP)


def _line_search(trials: Trials, space: _Space, direction: Vector) -> None:
    """Probe both ways, then try the bottom of the parabola through the three losses."""
    best, here = trials.best()
    point = space.point(best)

    def at(step: float) -> RopeMap:
        return space.map(point + step * direction, best.start_tokens)

    down, up = trials.score([at(-1), at(1)])
    curvature = down + up - 2 * here
    if math.isfinite(curvature) and down != up:
        step = (down - up) / (2 * curvature) if curvature > 0 else math.copysign(math.inf, down - up)
        step = float(np.clip(step, -3, 3))
        predicted = here + step * (up - down) / 2 + step**2 * curvature / 2
        if predicted < min(down, here, up) * (1 - _WORTH_A_TRY):
            trials.score([at(step)])
