"""The CPU kernels behind `lines._accumulate`. They keep one direction's votes in cache."""

import numba
import numpy as np
import torch
from torch import Tensor

from torchfeat._runtime.kernels import portion, threaded
from torchfeat.detection.lines import coordinates, rho_count

_RUN = 2048


def accumulate(values: Tensor, normals: Tensor) -> Tensor:
    """Do what `lines._accumulate` does, from the pixels that are not 0."""
    votes = values.new_zeros(len(values), len(normals), rho_count(values))
    for image, own in zip(values.flatten(1), votes, strict=True):
        pixels = image.bool().nonzero()[:, 0]
        _hough_votes(image[pixels], *coordinates(pixels, values.shape[2]), normals, own)
    return votes


def spread(gradient: Tensor, values: Tensor, normals: Tensor) -> Tensor:
    """Return the gradient of `values`: for each pixel, the sum of the gradients of the cells that it votes for."""
    sums = values.new_zeros(values.shape)
    _hough_adjoint(gradient, *coordinates(torch.arange(values[0].numel()), values.shape[2]), normals, sums.flatten(1))
    return sums


@threaded()
def _hough_votes(
    thread: int, threads: int, values: np.ndarray, x: np.ndarray, y: np.ndarray, normals: np.ndarray, votes: np.ndarray
) -> None:
    """Add the `values` `(N,)` of the points (x, y) to `votes` `(bins, rhos)`."""
    cells, (start, end) = np.empty(len(x), np.uint32), portion(len(normals), thread, threads)
    for direction in range(start, end):
        _nearest_rhos(x, y, normals[direction, 0], normals[direction, 1], votes.shape[1] // 2, cells)
        _add(values, cells, votes[direction])


@threaded()
def _hough_adjoint(
    thread: int, threads: int, votes: np.ndarray, x: np.ndarray, y: np.ndarray, normals: np.ndarray, sums: np.ndarray
) -> None:
    """Add to `sums` `(B, N)` the entries of `votes` `(B, bins, rhos)` that each point votes for."""
    for start in range(thread * _RUN, len(x), threads * _RUN):
        _spread(votes, x[start : start + _RUN], y[start : start + _RUN], normals, start, sums)


@numba.njit(nogil=True)
def _spread(votes: np.ndarray, x: np.ndarray, y: np.ndarray, normals: np.ndarray, start: int, sums: np.ndarray) -> None:
    cells = np.empty(len(x), np.uint32)
    for direction in range(len(normals)):
        _nearest_rhos(x, y, normals[direction, 0], normals[direction, 1], votes.shape[2] // 2, cells)
        for image in range(len(votes)):
            line, run = votes[image, direction], sums[image, start:]
            for point in range(len(cells)):
                run[point] += line[cells[point]]


@numba.njit(nogil=True)
def _nearest_rhos(x: np.ndarray, y: np.ndarray, cos: float, sin: float, reach: int, cells: np.ndarray) -> None:
    for point in range(len(x)):
        rho = x[point] * cos + y[point] * sin
        cells[point] = np.int32(rho + (0.5 if rho > 0 else -0.5)) + reach


@numba.njit(nogil=True)
def _add(values: np.ndarray, cells: np.ndarray, votes: np.ndarray) -> None:
    for point in range(len(cells)):
        votes[cells[point]] += values[point]
