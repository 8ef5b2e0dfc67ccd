"""The picture that `ropewalk compare` draws."""

from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from ropewalk.contracts.files import staged
from ropewalk.contracts.results import Comparison

_HEADROOM = 8
"""The perplexity axis ends this many times above the best band, so that a collapse hides nothing."""


def plot_comparison(comparison: Comparison, path: Path) -> None:
    """The file's suffix chooses the format."""
    figure = Figure(figsize=(13, 4.8), layout="constrained")
    curves, needles, costs = figure.subplots(1, 3, width_ratios=(3, 1.1, 1.1))
    reference, *methods = comparison.methods
    colours = [colormaps["tab20"](2 * number % 20 + number // 10) for number in range(len(methods))]
    curves.plot(comparison.positions, reference.by_position, "k:", label=reference.name)
    for method, colour in zip(methods, colours, strict=True):
        width = 2.8 if method.cost.evaluations else 1.2
        curves.plot(
            comparison.positions, method.by_position, color=colour, linewidth=width, label=method.name
        )
    curves.axvline(comparison.window, color="grey", linewidth=0.6)
    lowest = min(min(method.by_position) for method in comparison.methods)
    curves.set(title="Perplexity by position", xlabel="position", yscale="log")
    curves.set_ylim(0.9 * lowest, min(curves.get_ylim()[1], _HEADROOM * lowest))
    curves.yaxis.set_major_formatter(LogFormatter())
    curves.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 1)))
    figure.legend(loc="outside lower center", ncols=6, frameon=False)

    names = [method.name for method in methods]
    bars = needles.barh(names, [method.needle_accuracy or 0 for method in methods], color=colours)
    needles.bar_label(bars, fmt="{:.0%}", padding=2)
    needles.set(title=f"Needle accuracy ({comparison.needles} items)", xlim=(0, 1.2), xticks=[0, 0.5, 1])
    bars = costs.barh(names, [method.cost.passes for method in methods], color=colours)
    costs.bar_label(bars, fmt="{:.0f}", padding=2)
    costs.set(title="Cost in passes", yticks=[], xmargin=0.2)
    for axes in (needles, costs):
        axes.invert_yaxis()
    with staged(path) as draft:
        figure.savefig(draft, format=path.suffix[1:], dpi=110)
