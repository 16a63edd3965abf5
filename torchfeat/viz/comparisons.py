"""One figure of several runs, side by side."""

import textwrap
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter


def comparison(runs: Sequence[str], series: Mapping[str, Sequence[float]], name: str, percent: bool = True) -> Figure:
    """Plot a row for each run, with a dot for each series, such as the accuracy in validation and in the test."""
    labels = ["\n".join(textwrap.wrap(each, 48, max_lines=3)) for each in runs]
    height = 0.16 + 0.16 * max(each.count("\n") + 1 for each in labels)
    figure = Figure((8, 1 + height * len(runs)), dpi=120, layout="constrained")
    axes = figure.add_subplot(ylim=(len(runs) - 0.5, -0.5))
    for number, (label, values) in enumerate(series.items(), 1):
        rings = len(series) - number  # All but the last are rings, so that equal values hide nothing.
        axes.plot(values, range(len(runs)), "o", label=label, ms=6 + 4 * rings, mfc="none" if rings else None)
    axes.set_yticks(range(len(runs)), labels, parse_math=False, size=9)
    axes.set_xlabel(name, parse_math=False)
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    if len(series) > 1:
        figure.legend(loc="outside upper right", ncols=len(series), frameon=False)
    return figure
