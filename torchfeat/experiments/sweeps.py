"""The tables that compare the runs of a sweep."""

import re
from collections.abc import Sequence
from typing import Any

from torchfeat.experiments.console import show_table
from torchfeat.experiments.outputs import Output

TABLE = "sweep.csv"

_COMPARED = re.compile(
    r"(validation_|strangers_)?(accuracy|auc|average_precision|recall_|rejected|pose_|\w+auroc).*(?<!_std)"
)
_RANKED_BY = ("validation_accuracy", "validation_average_precision")


def compare(runs: Sequence[tuple[dict[str, str], Any]], output: Output) -> None:
    """Write and show a row for each run that gave metrics. Only figures of the validation images may rank them."""
    rows = [
        {"run": str(number), **settings, **{name: metrics[name] for name in filter(_COMPARED.fullmatch, metrics)}}
        for number, (settings, metrics) in enumerate(runs)
        if isinstance(metrics, dict)
    ]
    if not rows:
        return
    ranked = sorted(rows, key=_rank)
    ranked = [{name: row.get(name, "") for each in ranked for name in each} for row in ranked]
    output.write_table(TABLE, ranked)
    is_ranked = any(name.startswith("validation_") for name in ranked[0])
    print(
        "Ranked on the validation images" if is_ranked else "Not ranked, since no images were held out to validate on"
    )
    show_table([{name: _shown(name, value) for name, value in row.items()} for row in ranked])
    if len(settings := list(runs[0][0])) == 2 and "accuracy" in ranked[0]:
        print(f"Accuracy on the test images, by {settings[0]} and {settings[1]}")
        show_table(_two_way(rows, *settings))


def _rank(row: dict[str, Any]) -> tuple[float, float]:
    """Put the best recognition first, and among equals the least error in the pose."""
    errors = [value for name, value in row.items() if name.startswith("validation_pose")]
    return -max(row.get(name, -1) for name in _RANKED_BY), sum(errors)


def _shown(name: str, value: object) -> object:
    """Keep the error of a pose from being shown as a percentage."""
    return f"{value:.3g}" if isinstance(value, float) and name.endswith(("_degrees", "_error")) else value


def _two_way(rows: Sequence[dict[str, Any]], down: str, across: str) -> list[dict[str, object]]:
    accuracies = {(row[down], row[across]): row.get("accuracy", "") for row in rows}
    lines, columns = (dict.fromkeys(values) for values in zip(*accuracies, strict=True))
    return [{down: line, **{column: accuracies.get((line, column), "") for column in columns}} for line in lines]
