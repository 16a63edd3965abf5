"""Normalisation of feature vectors."""

import torch
from torch import Tensor

from torchfeat.core.checks import check_bool, check_choice, check_features, check_float
from torchfeat.core.layout import map_features, to_float
from torchfeat.core.numerics import safe_divide, signed_power, unit_length
from torchfeat.core.stage import Stage
from torchfeat.core.statistics import moments
from torchfeat.core.streams import Stream


def without_mean(x: Tensor, dim: int) -> Tensor:
    """Subtract the mean along `dim`. Constant values give exactly 0, which their rounded mean would not."""
    shifted = x - x.narrow(dim, 0, 1)
    return shifted - shifted.mean(dim, keepdim=True)


class Normalize(Stage):
    """Normalise the features on axis 1 of vectors, sets or maps. Zero vectors stay zero.

    Args:
        method: `"l1"` or `"l2"` scale each vector to norm 1. `"power"` takes sign(x) |x|^power and then the L2 norm,
            which evens out bursts of one visual word. `"contrast"` subtracts each vector's own mean and then takes the
            L2 norm, which removes an image's brightness and contrast. `"standardize"` gives each feature mean 0 and
            variance 1 on the training data, and needs `fit`; a feature that is constant there is only centred.
        power: The exponent of `"power"`.
        trainable: Make the `mean` and `scale` of `"standardize"` parameters.

    Example:
        >>> Normalize("l2")(torch.tensor([[3.0, 4.0]]))
        tensor([[0.6000, 0.8000]])
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, method: str = "l2", *, power: float = 0.5, trainable: bool = False) -> None:
        super().__init__()
        self.method = check_choice("method", method, ("l1", "l2", "power", "contrast", "standardize"))
        self.power = check_float("power", power, high=1)
        self.trainable = check_bool("trainable", trainable)
        if method == "standardize":
            self.register_fitted("mean", trainable=trainable)
            self.register_fitted("scale", trainable=trainable)
        elif trainable:
            raise ValueError(f"only 'standardize' has anything to train, got trainable=True with {method!r}")

    def forward(self, x: Tensor) -> Tensor:
        self.check_fitted()
        check_features(self, x, len(self.mean) if self.method == "standardize" else None)
        return map_features(self._normalized, x, floats_a_feature=4)

    def _normalized(self, x: Tensor) -> Tensor:
        values = to_float(x, self.working_type(x))
        if self.method == "standardize":
            values = ((values.movedim(1, -1) - self.mean) / self.scale).movedim(-1, 1)
        elif self.method == "l1":
            values = safe_divide(values, values.abs().sum(1, keepdim=True))
        elif self.method == "contrast":
            values = unit_length(without_mean(values, 1), 1)
        else:
            values = unit_length(signed_power(values, self.power) if self.method == "power" else values, 1)
        return values.to(self.result_type(x))

    def _fit(self, stream: Stream) -> None:
        samples, mean, scatter, dtype = moments(stream.rows(), diagonal=True)
        deviation = (scatter / samples).clamp(min=0).sqrt()
        constant = deviation <= torch.finfo(dtype).eps * mean.abs()
        self.set_fitted(mean=mean.to(dtype), scale=torch.where(constant, 1.0, deviation).to(dtype))
