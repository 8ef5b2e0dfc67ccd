"""The report's charts, each as SVG text."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatter

from ropewalk.contracts.dossier import Dossier
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.results import perplexity_of
from ropewalk.contracts.settings import Method
from ropewalk.rope.formulas import factors_of, formula_map

_RELEASE: dict[str, Any] = {"color": "#1b6ca8", "lw": 2.4}
_BASE: dict[str, Any] = {"color": "#444", "ls": ":"}
_YARN: dict[str, Any] = {"color": "#d9822b"}
_FORMULAS: dict[Method, tuple[str, str]] = {
    "pi": ("PI", "#444"),
    "ntk": ("NTK", "#4c9a52"),
    "yarn": ("YaRN", "#d9822b"),
}


class Charts:
    """By title. A chart that would be empty is left out."""

    def __init__(self, dossier: Dossier) -> None:
        self.drawn: dict[str, str] = {}
        baseline, evaluation = dossier.baseline, dossier.evaluation
        cells = (evaluation.routed, baseline.routed, baseline.yarn)
        self._perplexity(
            "Perplexity by length", "length", [{cell.length: cell.loss for cell in each} for each in cells]
        )
        self._perplexity(
            "Perplexity by position",
            "position",
            [evaluation.by_position, baseline.by_position, baseline.yarn_by_position],
        )
        self._factors(dossier)
        self._curves(dossier, "Searches", "candidate", "best objective so far", "best_loss")
        self._curves(dossier, "Training loss", "update", "loss", "loss", "finetune-")
        self._curves(dossier, "Short context during training", "update", "loss on dev", "short_dev_loss")

    @contextmanager
    def _chart(self, title: str, x: str, y: str) -> Iterator[Any]:
        figure = Figure(figsize=(4.8, 3.2))
        figure.subplots_adjust(left=0.14, right=0.97, bottom=0.15, top=0.9)
        axes = figure.subplots()
        axes.set(title=title, xlabel=x, ylabel=y)
        axes.spines[["top", "right"]].set_visible(False)
        yield axes
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False, fontsize="small")
            with matplotlib.rc_context({"svg.hashsalt": title}):  # the same bytes every time
                figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
            self.drawn[title] = text.getvalue()

    def _perplexity(self, title: str, x: str, losses: Sequence[dict[int, float]]) -> None:
        with self._chart(title, x, "perplexity") as axes:
            for row, name, style in zip(
                losses,
                ("release", "base, in windows", "base under YaRN"),
                (_RELEASE, _BASE, _YARN),
                strict=True,
            ):
                if points := sorted((end, perplexity_of(loss)) for end, loss in row.items() if loss < 700):
                    axes.plot(
                        *zip(*points, strict=True), label=name, marker="o" if x == "length" else "", **style
                    )
            if x == "length":
                axes.set_xscale("log", base=2)
            ends = sorted(losses[0])
            ticks = ends[:: -math.ceil(len(ends) / 6)] if x == "length" else ends[3::4]
            axes.set_xticks(ticks, map(format_length, ticks))
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(LogFormatter())
            axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))

    def _factors(self, dossier: Dossier) -> None:
        position = dossier.manifest.position_contract
        with self._chart("Factors", "rotary pair, fastest first", "λ") as axes:
            for regime in reversed(position.regimes):
                style = (
                    _RELEASE
                    if regime == position.target
                    else {"color": _RELEASE["color"], "ls": "--", "alpha": 0.6}
                )
                axes.plot(factors_of(regime.map), label=f"up to {format_length(regime.limit)}", **style)
            for method, (name, colour) in _FORMULAS.items():
                factors = factors_of(formula_map(method, position.geometry, position.target.limit))
                axes.plot(factors, label=name, color=colour, lw=1)
            axes.set_yscale("log", base=2)
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axes.xaxis.get_major_locator().set_params(integer=True)

    def _curves(self, dossier: Dossier, title: str, x: str, y: str, metric: str, prefix: str = "") -> None:
        with self._chart(title, x, y) as axes:
            for stage in dossier.stages:
                points = dossier.curves.stages.get(stage, {}).get(metric)
                if points and stage.startswith(prefix):
                    axes.plot(
                        *zip(*points, strict=True),
                        label=stage,
                        lw=1.2,
                        marker="." if len(points) < 20 else "",
                    )
            axes.xaxis.get_major_locator().set_params(integer=True)
