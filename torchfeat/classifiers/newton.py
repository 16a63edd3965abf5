"""The SVM solver: Newton's method with conjugate gradients, for all classes at once.

For each column it minimises a' K a / 2 + sum of cost * max(0, 1 - y (K a + b))^2 over coefficients a that sum to zero,
and a free bias b. Lengths are measured by K, as in Keerthi and DeCoste (2005), so an iteration is one product with K,
whether that is a stored matrix or X X'. Since a sums to zero, K need only be conditionally positive definite.
"""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from torchfeat.core.numerics import is_checkpoint

log = logging.getLogger("torchfeat")

Gram = Callable[[Tensor], Tensor]

_MOST_STEPS, _MOST_INNER_STEPS, _SEARCH_STEPS = 200, 250, 8


def squared_hinge(gram: Gram, signs: Tensor, costs: Tensor, tol: float) -> tuple[Tensor, Tensor]:
    """Return a `(N, C)` and b `(C,)`, for float64 `signs` `(N, C)` and `costs` `(N, C or 1)`.

    The objective ends within the fraction `tol` of its least value.
    """
    coefficients, outputs, bias = torch.zeros_like(signs), torch.zeros_like(signs), torch.zeros_like(signs[0])
    for _ in range(_MOST_STEPS):
        slack = 1 - signs * (outputs + bias)
        curvature = 2 * costs * (slack > 0)
        share = curvature / curvature.sum(0).clamp(min=1e-300)
        # The best bias for the samples now inside the margin is eliminated, so the gradient sums to zero too.
        misfit = signs * slack
        shift = _dot(share, misfit)
        descent = curvature * (misfit - shift) - coefficients
        image = gram(descent)
        # The objective is 1-strongly convex, so the squared gradient bounds what is left to gain.
        left = (_dot(descent, image) + curvature.sum(0) * shift**2) / 2
        objective = (_dot(coefficients, outputs) + _dot(curvature, slack.square())) / 2
        if (left <= tol * objective).all():
            break
        step, step_image = _conjugate_gradients(gram, descent, image, curvature, share, tol * objective)
        bias_step = shift - _dot(share, step_image)
        slope, bend = _dot(coefficients, step_image), _dot(step, step_image)
        length = _line_search(slope, bend, slack, signs * (step_image + bias_step), costs)
        coefficients, outputs = coefficients + length * step, outputs + length * step_image
        bias = bias + length * bias_step
    else:
        log.warning("the SVM stopped before it converged; lower C, or standardise features of very different scales")
    return coefficients, bias


def _conjugate_gradients(
    gram: Gram, residual: Tensor, image: Tensor, curvature: Tensor, share: Tensor, enough: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a Newton step, solved until the residual is a tenth as long, and its product with K."""
    step, step_image = torch.zeros_like(residual), torch.zeros_like(residual)
    direction, direction_image, size = residual, image, _dot(residual, image)
    enough = torch.maximum(enough / 2, size / 100)
    for iteration in range(_MOST_INNER_STEPS):
        product = direction.addcmul(curvature, direction_image - _dot(share, direction_image))
        bend = _dot(product, direction_image)
        going = (size > enough) & (bend > 0)
        if is_checkpoint(iteration, residual.device) and not going.any():
            break
        length = torch.where(going, size / bend, 0.0)
        step.addcmul_(length, direction)
        step_image.addcmul_(length, direction_image)
        residual = residual.addcmul(-length, product)
        image = gram(residual)
        previous, size = size, _dot(residual, image)
        memory = torch.where(going, size / previous, 0.0)
        direction, direction_image = residual.addcmul(memory, direction), image.addcmul(memory, direction_image)
    return step, step_image


def _line_search(slope: Tensor, bend: Tensor, slack: Tensor, gain: Tensor, costs: Tensor) -> Tensor:
    """Minimise slope t + bend t^2 / 2 + sum of cost * max(0, slack - t gain)^2, by Newton steps within a bracket."""
    length, low, high = torch.ones_like(slope), torch.zeros_like(slope), torch.full_like(slope, 4.0)
    pull = 2 * costs * gain
    push = pull * gain
    for _ in range(_SEARCH_STEPS):
        remaining = slack.addcmul(-length, gain).relu_()
        derivative = slope + bend * length - _dot(pull, remaining)
        low, high = torch.where(derivative <= 0, length, low), torch.where(derivative >= 0, length, high)
        guess = length - derivative / (bend + _dot(push, remaining.sign_()))
        length = torch.where((guess >= low) & (guess <= high), guess, (low + high) / 2)
    return length


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)
