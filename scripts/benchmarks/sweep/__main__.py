"""Print a table for each pass, with the worst gap first. A cell is the time, and the ratio to the peer or the floor."""

import argparse
import re
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

import torchfeat as tf
from benchmarks.harness import duration, require, seconds
from benchmarks.sweep.floors import floor
from benchmarks.sweep.inputs import SIZES, data
from benchmarks.sweep.stages import STAGES, Entry

PASSES = {
    "forward": SIZES,
    "backward": ("small", "odd"),
    "fit": ("odd", "large"),
    "uncompiled": ("small", "odd"),
    "network": ("odd",),
}
"""`uncompiled` is a one-off call, and `network` is the forward pass under an outer `torch.compile`."""


class Cell(NamedTuple):
    """Our time, and what it is held against."""

    ours: float
    against: str = ""
    theirs: float | None = None


def measure(entry: Entry, name: str, size: str, device: torch.device) -> Cell | None:
    """Return the cell of one stage in one pass, or None where that pass does not apply."""
    (x, y), stage = data(entry.kind, size), entry.build().to(device)
    peer = entry.peer if device.type == "cpu" else None
    if name == "fit":
        if stage.is_fitted or (size == "large" and entry.kind == "images"):
            return None
        ours = _timed(lambda: stage.fit(x.to(device), entry.labels(x, y)))
        return Cell(ours, peer.name, _timed(peer.fit(x, y))) if peer and peer.fit else Cell(ours)
    training = _training(entry, x)
    if not stage.is_fitted:
        with tf.fusion("off"):
            stage.fit(training[0].to(device), entry.labels(*training))
    x = x.to(device)
    if name == "backward":
        return _backward(entry, stage, x)
    if name == "network":
        return _in_network(entry, stage, x)
    call = _forward(entry, stage, x, compiled=name != "uncompiled")
    with tf.fusion("on" if name == "forward" else "off"):  # This fills the cache for the default mode.
        result = entry.call(stage, x)
    if peer is None:
        return Cell(_timed(call), *floor(lambda: entry.call(stage, x), x, backward=False))
    theirs = peer.forward(stage, x, training)
    require(peer.agrees(result, theirs(), x, y), f"those of {peer.name}")
    return Cell(_timed(call), peer.name, _timed(theirs))


def _training(entry: Entry, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    samples, labels = data(entry.kind, "odd")
    return samples[:, : x.shape[1]], labels


def _forward(entry: Entry, stage: Any, x: torch.Tensor, *, compiled: bool) -> Callable[[], Any]:
    def call() -> Any:
        with tf.fusion("auto" if compiled else "off"):
            return entry.call(stage, x)

    return call


def _in_network(entry: Entry, stage: Any, x: torch.Tensor) -> Cell:
    def network(x: torch.Tensor) -> Any:
        return entry.call(stage, x) if isinstance(stage, tf.HistogramLoss) else stage(x)

    torch.compiler.reset()
    compiled = torch.compile(network)
    with tf.fusion("on"):
        got, expected = (tree_leaves(each(x))[0].float() for each in (compiled, network))
    if isinstance(stage, tf.KeypointSIFT | tf.KeypointPatches):  # Equally strong keypoints may come in any order.
        got, expected = got.sort(2).values, expected.sort(2).values
    require((got - expected).abs().mean() <= 0.01 * expected.abs().mean(), "those of the default mode")
    return Cell(_timed(lambda: compiled(x)), "the default mode", _timed(lambda: network(x)))


def _backward(entry: Entry, stage: Any, x: torch.Tensor) -> Cell | None:
    leaf = x.clone().requires_grad_()

    def outputs() -> list[torch.Tensor]:
        results = entry.call(stage, leaf) if isinstance(stage, tf.HistogramLoss) else stage(leaf)
        return [each for each in tree_leaves(results) if each.requires_grad]

    with tf.fusion("on"):
        if not (directions := [torch.randn_like(each) for each in outputs()]):
            return None
        torch.autograd.grad(outputs(), leaf, directions)
    return Cell(_timed(lambda: torch.autograd.grad(outputs(), leaf, directions)), *floor(outputs, x, backward=True))


def _timed(call: Callable[[], Any]) -> float:
    """Return the median of calls that take about 0.2 s in all, after one that is not counted unless it is long."""
    time.sleep(0.05)  # Lets the last rival's threads stop spinning.
    if (first := seconds(call)) > 1:
        return first
    return statistics.median(seconds(call) for _ in range(max(3, min(200, int(0.2 / first)))))


def _text(cell: Cell | str | None) -> str:
    if not isinstance(cell, Cell):
        return cell or ""
    return duration(cell.ours) + (f", {cell.theirs / cell.ours:.2g}" if cell.theirs else "")


def _table(name: str, pattern: str, device: torch.device) -> None:
    rows = []
    for stage, entry in STAGES.items():
        if not re.search(pattern, stage):
            continue
        cells: list[Cell | str | None] = []
        for size in PASSES[name]:
            try:
                cells.append(measure(entry, name, size, device))
            except (ImportError, AssertionError) as error:
                cells.append(f"not measured: {error}")
        compared = [cell for cell in cells if isinstance(cell, Cell) and cell.theirs]
        against = " or ".join(dict.fromkeys(cell.against for cell in compared))
        # The small input shows only the cost of a call, which is much the same for all.
        gap = min([cell.theirs / cell.ours for cell in compared[PASSES[name][0] == "small" :]], default=torch.inf)
        if any(cells):
            rows.append(
                (
                    {cell.against for cell in compared} <= {"bytes", "products"},
                    gap,
                    [stage, against, *map(_text, cells)],
                )
            )
    print(f"\n| {name} | Against | {' | '.join(PASSES[name])} |\n|---|---|{'--:|' * len(PASSES[name])}")
    for *_, texts in sorted(rows):
        print(f"| {' | '.join(texts)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/sweep", description=__doc__)
    parser.add_argument("stages", nargs="?", default="", help="a regular expression; the default is all")
    parser.add_argument("--passes", nargs="+", choices=PASSES, default=["forward", "backward", "fit"])
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    for name in options.passes:
        _table(name, options.stages, options.device)


if __name__ == "__main__":
    main()
