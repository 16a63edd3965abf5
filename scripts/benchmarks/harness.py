"""Timing rivals side by side."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import torchfeat

_POOL = ThreadPoolExecutor(os.cpu_count())


class Row(NamedTuple):
    """One line of the results."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    remark: str = ""


def race(work: str, ours: Callable[[], Any], peers: dict[str, Callable[[], Any]], rounds: int = 9) -> list[Row]:
    """Return the median time of each rival. They take turns, so that a drift in the machine's speed hits all alike."""
    with torchfeat.fusion("on"):  # This fills the cache, from which the default mode then takes its code.
        ours()
    calls = [ours, *peers.values()]
    repeats = [min(20, int(0.1 / seconds(call)) + 1) for call in calls]
    times = [[_in_a_loop(call, count) for call, count in zip(calls, repeats, strict=True)] for _ in range(rounds)]
    mine, *theirs = map(statistics.median, zip(*times, strict=True))
    return [Row(work, mine, *each) for each in zip(peers, theirs, strict=True)] or [Row(work, mine)]


def seconds(call: Callable[[], Any]) -> float:
    """Time one call, to the end of its work on any GPU."""
    start = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _in_a_loop(call: Callable[[], Any], count: int) -> float:
    time.sleep(0.15)  # Lets the last rival's threads stop spinning.
    return statistics.median(seconds(call) for _ in range(count))


def duration(seconds: float) -> str:
    """Word a time in three digits."""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def on_all_cores(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Drive a peer that takes one image at a time from a thread on each core."""
    cores = os.cpu_count() or 1
    shares = [items[len(items) * core // cores : len(items) * (core + 1) // cores] for core in range(cores)]
    return [result for share in _POOL.map(lambda share: list(map(function, share)), shares) for result in share]


def require(condition: object, claim: str) -> None:
    """Stop if rivals do not give the same values."""
    if not condition:
        raise AssertionError(f"values differ: expected {claim}")


def photographs(count: int, height: int, width: int, *, color: bool = False) -> torch.Tensor:
    """Return `uint8` crops `(count, 1 or 3, height, width)` from a mosaic of scikit-image's photographs."""
    from skimage import data

    tiles = [data.astronaut(), data.immunohistochemistry()]
    tiles = tiles if color else [each[..., None] for each in (data.camera(), data.brick(), data.gravel(), data.grass())]
    mosaic = np.tile(np.concatenate(tiles, 1), (height // 512 + 2, width // 512 + 1, 1))
    corners = np.random.default_rng(0).integers(0, np.subtract(mosaic.shape[:2], (height, width)), (count, 2))
    crops = np.stack([mosaic[top : top + height, left : left + width] for top, left in corners])
    return torch.from_numpy(crops).permute(0, 3, 1, 2).contiguous()


def data_set(name: str) -> Path:
    """Return a data set's folder in `TORCHFEAT_DATA`, or raise `FileNotFoundError`."""
    folder = Path(os.environ.get("TORCHFEAT_DATA", "")) / name
    if not folder.is_dir():
        raise FileNotFoundError(f"TORCHFEAT_DATA does not hold {name}")
    return folder.resolve()
