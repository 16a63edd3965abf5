"""Kernel machines on a CPU, by sequential minimal optimisation (Platt 1998) on a stored matrix.

A step reads two rows of the matrix, where one of `newton` reads all. So this is far quicker where few samples become
support vectors. It reaches the same objective within the same tolerance, or gives up and leaves the work to `newton`.
"""

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat._runtime.kernels import threaded

_STEPS_A_SAMPLE, _STEPS_A_CHECK = 40, 32


def against_the_rest(
    matrix: Tensor, columns: Tensor, costs: Tensor, targets: Tensor, *, tol: float
) -> tuple[Tensor, Tensor] | None:
    """Do what `svm._kernel_machines` does."""
    solved = _solve(matrix, columns, costs, targets[:, None].expand(-1, 2), tol)
    return solved and (solved[0][:, targets], solved[1])


def in_pairs(matrix: Tensor, columns: Tensor, costs: Tensor, *, tol: float) -> tuple[Tensor, Tensor] | None:
    """Do what `pairs.fit_pairs` does."""
    count = int(columns.max()) + 1
    pairs, bias = torch.triu_indices(count, count, 1, device="cpu"), matrix.new_zeros(count, count)
    if not (solved := _solve(matrix, columns, costs, pairs.T, tol)):
        return None
    bias[pairs[0], pairs[1]] = solved[1]
    return solved[0].abs(), bias - bias.T


def _solve(
    matrix: Tensor, columns: Tensor, costs: Tensor, contests: Tensor, tol: float
) -> tuple[Tensor, Tensor] | None:
    """Solve `contests` `(M, 2)` for samples that are sorted by class, or return None.

    A contest is two classes, of which the first is positive, or one class twice, against the rest. The result is each
    sample's coefficient `(N, C)` by the other class of a pair, or by the class against the rest, and the biases `(M,)`.
    """
    starts = F.pad(columns.bincount().cumsum(0), (1, 0))
    weight, biases = matrix.new_zeros(len(matrix), len(starts) - 1), matrix.new_full((len(contests),), torch.nan)
    _svm_solver(matrix, starts, contests, costs, float(tol), weight, biases)
    return None if biases.isnan().any() else (weight, biases)


@threaded()
def _svm_solver(
    thread: int,
    threads: int,
    matrix: np.ndarray,
    starts: np.ndarray,
    contests: np.ndarray,
    costs: np.ndarray,
    tol: float,
    weight: np.ndarray,
    biases: np.ndarray,
) -> None:
    """Fill `weight` `(N, C)` and a bias for each of `contests` `(M, 2)`. A machine that takes too long leaves its NaN.

    Class c has the samples from `starts[c]` to `starts[c + 1]`. A contest is two classes, or one twice for the rest.
    """
    for machine in range(thread, len(contests), threads):
        first, second = contests[machine]
        biases[machine] = _contest(matrix, starts, first, second, costs, tol, weight)
        if np.isnan(biases[machine]):
            break


@numba.njit(nogil=True)
def _contest(
    matrix: np.ndarray, starts: np.ndarray, first: int, second: int, costs: np.ndarray, tol: float, weight: np.ndarray
) -> float:
    start, end, other = starts[first], starts[first + 1], starts[second]
    count = len(matrix) if first == second else end - start + starts[second + 1] - other
    samples, signs, ridge, coefficients = np.empty(count, np.uint32), np.empty(count), np.empty(count), np.empty(count)
    for place in range(count):
        sample = place if first == second else start + place if place < end - start else other + place - (end - start)
        samples[place], signs[place] = sample, 1.0 if start <= sample < end else -1.0
        ridge[place], coefficients[place] = 0.5 / costs[sample], 0.0
    bias = _optimize(matrix, samples, signs, ridge, tol, coefficients)
    for place, sample in enumerate(samples):
        weight[sample, second if signs[place] > 0 else first] = coefficients[place]
    return bias


@numba.njit(nogil=True, error_model="numpy")
def _optimize(
    matrix: np.ndarray, samples: np.ndarray, signs: np.ndarray, ridge: np.ndarray, tol: float, a: np.ndarray
) -> float:
    """Minimise a' (K + ridge) a / 2 - signs' a, over a that sum to 0 and have those signs. Return the bias."""
    # The last two are infinite for a coefficient whose sign bars it from rising, or from falling.
    gradient, cannot_rise, cannot_fall = np.empty(len(a)), np.empty(len(a)), np.empty(len(a))
    rising = falling = 0
    for place in range(len(a) - 1, -1, -1):  # Loops build several times faster than NumPy's functions do.
        gradient[place] = -signs[place]
        if signs[place] > 0:
            rising, cannot_rise[place], cannot_fall[place] = place, 0, np.inf
        else:
            falling, cannot_rise[place], cannot_fall[place] = place, np.inf, 0
    for step in range(_STEPS_A_SAMPLE * len(a) + 1000):
        up, down, gain = matrix[samples[rising]], matrix[samples[falling]], gradient[falling] - gradient[rising]
        if step % _STEPS_A_CHECK == 1 or gain <= 0:
            bias, gap = _bias_and_gap(gradient, signs, ridge, a)
            if gap <= tol or gain <= 0:
                return bias
        bend = up[samples[rising]] + down[samples[falling]] - 2 * up[samples[falling]]
        length = gain / (max(bend, 0) + ridge[rising] + ridge[falling])
        length = min(length, -a[rising] if signs[rising] < 0 else np.inf, a[falling] if signs[falling] > 0 else np.inf)
        for place, change in ((rising, length), (falling, -length)):
            a[place] += change
            gradient[place] += ridge[place] * change
            cannot_rise[place] = 0 if signs[place] > 0 or a[place] < 0 else np.inf
            cannot_fall[place] = 0 if signs[place] < 0 or a[place] > 0 else np.inf
        least, most = np.inf, -np.inf
        for place in range(len(a)):
            gradient[place] = slope = gradient[place] + length * (up[samples[place]] - down[samples[place]])
            if slope + cannot_rise[place] < least:
                least, rising = slope, place
            if slope - cannot_fall[place] > most:
                most, falling = slope, place
    return np.nan


@numba.njit(nogil=True, error_model="numpy")
def _bias_and_gap(gradient: np.ndarray, signs: np.ndarray, ridge: np.ndarray, a: np.ndarray) -> tuple[float, float]:
    """Return the bias, and the share by which the objective is at most above its least value."""
    bias, mass, primal, dual = 0.0, 0.0, 0.0, 0.0
    for place in range(len(a)):
        bias, mass = bias - gradient[place] * abs(a[place]), mass + abs(a[place])
    bias /= mass
    for place in range(len(a)):
        output = gradient[place] + signs[place] - ridge[place] * a[place]
        primal += (a[place] * output + max(1 - signs[place] * (output + bias), 0) ** 2 / ridge[place]) / 2
        dual += a[place] * (signs[place] - gradient[place]) / 2
    return bias, (primal - dual) / primal
