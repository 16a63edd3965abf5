"""Splits by pose: a few views to train on and those between to test on, or near lights and then ever further ones."""

import itertools
from collections.abc import Sequence

import numpy as np

from torchfeat.core.checks import check_float


def on_grid(poses: np.ndarray, step: object) -> np.ndarray:
    """Tell of each pose `(N, P)` whether its parameters are multiples of `step`, or of a list with one for each.

    A step of None lets a parameter have any value.
    """
    steps = _as_list(step, poses.shape[1])
    if len(steps) != poses.shape[1]:
        raise ValueError(f"split.pose_step has {len(steps)} entries, but the poses have {poses.shape[1]}")
    multiples = poses / [np.inf if each is None else check_float("split.pose_step", each) for each in steps]
    return (np.abs(multiples - multiples.round()) < 1e-6).all(1)


def in_bands(poses: np.ndarray, edges: object) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Mark the poses up to the first edge, and by name those above each edge and up to the next.

    Poses are an angle, or an azimuth and an elevation, in degrees. What counts is their angle from (0, 0), rounded.
    """
    values = [check_float("each of split.pose_bands", each, low=0) for each in _as_list(edges, 1)]
    if len(values) < 2 or values != sorted(set(values)) or poses.shape[1] > 2:
        raise ValueError(
            f"split.pose_bands needs two or more rising angles, and poses of one or two; got {edges!r}, and poses of "
            f"{poses.shape[1]}"
        )
    angles = np.degrees(np.arccos(np.cos(np.radians(poses)).prod(1))).round()
    bands = {f"{low:g}_{high:g}": (low < angles) & (angles <= high) for low, high in itertools.pairwise(values)}
    return angles <= values[0], bands


def _as_list(value: object, count: int) -> list[object]:
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value] * count
