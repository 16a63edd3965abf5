"""Peaks of score maps, by the rules of scikit-image's Hough peaks.

A peak is above a threshold, and no value within a window around it is higher. Peaks that touch count as one, at their
middle. They are then taken from the highest down, and each removes the others in its window.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.checks import check_int

MAX_PEAKS = 1 << 19

_AROUND = tuple(itertools.product((-1, 0, 1), repeat=2))


class Peak(NamedTuple):
    """A place in a stack of maps, with its value."""

    score: float
    plane: int
    y: int
    x: int


def check_limit(max_detections: int | None) -> int | None:
    """Return the most detections that a caller wants from one image."""
    return None if max_detections is None else check_int("max_detections", max_detections)


def local_peaks(maps: Tensor, reach: tuple[int, int], threshold: float) -> list[Peak]:
    """Return the peaks of `(P, H, W)` whose windows extend by `reach` rows and columns, in reading order."""
    planes = (maps.flatten(1).amax(1) > threshold).nonzero()[:, 0]
    maps = maps if len(planes) == len(maps) else maps[planes]

    def is_highest(maps: Tensor) -> Tensor:
        return maps >= _running_max(_running_max(maps, -2, reach[0]), -1, reach[1]).clamp_(min=least)

    least = maps.new_tensor(threshold).nextafter(maps.new_tensor(torch.inf))
    marks = map_chunks(is_highest, maps, floats_each=4 * maps.shape[1] * maps.shape[2])
    if (count := int(marks.count_nonzero())) > MAX_PEAKS:
        raise ValueError(
            f"an image may have {MAX_PEAKS:,} places that tie for a peak, got {count:,}; if it is no thin edge map, "
            "put EdgeMap before the detector, and otherwise make the threshold stricter"
        )
    where = marks.nonzero()
    scores = maps[where.unbind(1)]
    where[:, 0] = planes[where[:, 0]]
    waiting = {tuple(at): score for at, score in zip(where.tolist(), scores.tolist(), strict=True)}
    peaks = []
    for first, score in list(waiting.items()):
        if waiting.pop(first, None) is None:
            continue
        plateau = [first]
        for plane, y, x in plateau:
            near = [(plane, y + down, x + right) for down, right in _AROUND]
            plateau += [each for each in near if waiting.pop(each, None) is not None]
        peaks.append(Peak(score, *(round(sum(axis) / len(plateau)) for axis in zip(*plateau, strict=True))))
    return peaks


def _running_max(x: Tensor, dim: int, reach: int) -> Tensor:
    """Take the maximum over `reach` places to each side, by doubling the span that it covers."""
    reach, span = min(reach, x.shape[dim]), 1
    x = F.pad(x, [0, 0] * (-1 - dim) + [reach, reach], value=-torch.inf)
    while step := min(span, 2 * reach + 1 - span):
        x, span = x.narrow(dim, 0, x.shape[dim] - step).maximum(x.narrow(dim, step, x.shape[dim] - step)), span + step
    return x


def separate(
    peaks: Sequence[Peak],
    size: Sequence[int],
    reach: tuple[int, int],
    limit: int | None,
    twins: Callable[[int, int], Iterable[tuple[int, int]]] = lambda y, x: (),
) -> list[Peak]:
    """Keep the peaks that have no higher one within `reach` in any plane, highest first. The later one wins a tie.

    `twins` gives the places beyond the map's border that mean the same as one inside.
    """
    taken, kept = np.zeros(size, bool), list[Peak]()
    for peak in sorted(peaks, key=lambda peak: peak.score)[::-1]:
        if len(kept) == limit:
            break
        if not taken[peak.y, peak.x]:
            kept.append(peak)
            for y, x in [(peak.y, peak.x), *twins(peak.y, peak.x)]:
                taken[_window(y, reach[0]), _window(x, reach[1])] = True
    return kept


def _window(middle: int, reach: int) -> slice:
    return slice(max(middle - reach, 0), max(middle + reach + 1, 0))


def as_columns(peaks: Sequence[Peak], like: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the scores in the type of `like`, and the planes, rows and columns, on its device."""
    places = torch.tensor([peak[1:] for peak in peaks], dtype=torch.int64, device=like.device).view(-1, 3)
    return like.new_tensor([peak.score for peak in peaks]), places[:, 0], places[:, 1], places[:, 2]
