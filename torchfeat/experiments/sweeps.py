"""The tables and the plot that compare the runs of a sweep."""

import math
import re
from collections.abc import Sequence
from typing import Any

from torchfeat import viz
from torchfeat.experiments.console import show_table
from torchfeat.experiments.metrics import worded
from torchfeat.experiments.outputs import REPORT, Output
from torchfeat.experiments.report.page import MOST_ROWS, Link

_TABLE, _PLOT = "sweep.csv", "sweep.png"
RESULTS = (_TABLE, _PLOT, "multirun.yaml")

_COMPARED = re.compile(
    r"(validation_|strangers_)?(accuracy|auc|average_precision|recall_|rejected|pose_|\w+auroc).*(?<!_std)"
)
_RANKED_BY = ("validation_accuracy", "validation_average_precision")
_PLOTTED = re.compile(r"accuracy|average_precision\w*|image_auroc|pose.*_mean_\w+")


def compare(runs: Sequence[tuple[dict[str, str], Any]], output: Output) -> None:
    """Write and show a row for each run that gave metrics. Only figures of the validation images may rank them."""
    rows = [
        {"run": str(number), **settings, **_compared(metrics)}
        for number, (settings, metrics) in enumerate(runs)
        if isinstance(metrics, dict)
    ]
    output.report.metrics = {"runs": len(runs)} | ({"failed": len(runs) - len(rows)} if len(rows) < len(runs) else {})
    if not rows:
        return
    settings, ranked = list(runs[0][0]), sorted(rows, key=_rank)
    ranked = [{name: row.get(name, "") for each in ranked for name in each} for row in ranked]
    output.write_table(_TABLE, ranked)
    is_ranked = any(name.startswith("validation_") for name in ranked[0])
    order = "Ranked on the validation images" if is_ranked else "Not ranked, since no images were held out for that"
    print(order)
    show_table([{name: worded(name, value) for name, value in row.items()} for row in ranked])
    linked = [row | {"run": Link(row["run"], f"{row['run']}/{REPORT}")} for row in ranked]
    output.report.table("Runs", linked, f"{order}. A run's number leads to its own report.")
    if len(settings) == 2 and "accuracy" in ranked[0]:
        print(f"Accuracy on the test images, by {settings[0]} and {settings[1]}")
        show_table(_two_way(rows, *settings))
    if len(ranked) > 1:
        _plot(ranked[:MOST_ROWS], settings, output)


def _compared(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the scores, or of a task that has none its counts."""
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    return {name: value for name, value in numbers.items() if _COMPARED.fullmatch(name)} or numbers


def _plot(rows: Sequence[dict[str, Any]], settings: Sequence[str], output: Output) -> None:
    figures = [name for name in rows[0] if name not in ("run", *settings)]
    if (name := next(filter(_PLOTTED.fullmatch, figures), figures[-1] if figures else None)) is None:
        return
    columns = {"validation": f"validation_{name}", "test": name}
    series = {part: [row[key] for row in rows] for part, key in columns.items() if key in figures}
    series = {part: [math.nan if each == "" else each for each in values] for part, values in series.items()}
    labels = [f"{row['run']}: " + ", ".join(f"{key}={row[key]}" for key in settings) for row in rows]
    percent = worded(name, 1.0).endswith("%")
    output.draw(_PLOT, lambda: viz.comparison(labels, series, name.replace("_", " "), percent), title="Comparison")


def _rank(row: dict[str, Any]) -> tuple[float, float]:
    """Put the best recognition first, and among equals the least error in the pose."""
    errors = [value for name, value in row.items() if name.startswith("validation_pose")]
    return -max(row.get(name, -1) for name in _RANKED_BY), sum(errors)


def _two_way(rows: Sequence[dict[str, Any]], down: str, across: str) -> list[dict[str, object]]:
    accuracies = {(row[down], row[across]): row.get("accuracy", "") for row in rows}
    lines, columns = (dict.fromkeys(values) for values in zip(*accuracies, strict=True))
    return [{down: line, **{column: accuracies.get((line, column), "") for column in columns}} for line in lines]
