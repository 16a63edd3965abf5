"""Any stage as a scikit-learn transformer. This module needs scikit-learn, and `import torchfeat` does not load it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from torchfeat._runtime import map_chunks
from torchfeat.core.checks import check_choice, check_ints
from torchfeat.core.stage import Stage


class StageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Apply a stage or a `Pipeline` to NumPy arrays, and give one flat row of features a sample.

    As everywhere in torchfeat, `uint8` and `uint16` values are scaled to [0, 1]. Other integers become float64. The
    stage's arguments are parameters too, at any depth, as in `stage__reduce__n_components`.

    Args:
        stage: `fit` works on a copy of it.
        shape: That of one sample as the stage takes it. With `(1, 28, 28)`, rows of 784 pixels are grey images.
        keep: Names of fitted parts of the stage that `fit` leaves as they are.
        device: Where the stage runs.

    Attributes:
        stage_: The fitted stage, which `torchfeat.save` takes.

    Example:
        >>> hog = StageTransformer(HOG(), shape=(1, 16, 16)).set_params(stage__bins=6)
        >>> hog.fit_transform(np.zeros((5, 256))).shape
        (5, 24)
    """

    def __init__(
        self, stage: Stage, *, shape: Sequence[int] | None = None, keep: Sequence[str] = (), device: str = "cpu"
    ) -> None:
        self.stage, self.shape, self.keep, self.device = stage, shape, keep, device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a copy of the stage. Labels that are not numbers are replaced by their index in sorted order."""
        if not isinstance(self.stage, Stage):
            raise TypeError(f"stage must be a torchfeat stage, got {self.stage!r}; put other modules in a Pipeline")
        x = self._samples(X, reset=True)
        self.stage_ = copy.deepcopy(self.stage).to(self.device).fit(x, _labels(y), keep=self.keep)
        self._n_features_out = self._features(x[:1]).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the features `(N, F)`."""
        check_is_fitted(self, "stage_")
        x = self._samples(X, reset=False)
        return map_chunks(self._features, x, floats_each=x[0].numel()).numpy()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, and with `deep` the arguments of the stage and its parts."""
        return super().get_params(deep) | dict(_nested("stage", self.stage) if deep else ())

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One of the stage's builds a new stage, so its constructor checks it."""
        own, nested = _by_part(params)
        super().set_params(**own)
        for name, changes in nested.items():
            self.stage = _rebuilt(getattr(self, check_choice("a parameter with parts", name, ["stage"])), changes)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _samples(self, X: Any, *, reset: bool) -> Tensor:
        types = [np.float64, np.float32, np.uint8, np.uint16]
        x = torch.from_numpy(
            validate_data(self, X, reset=reset, dtype=types, allow_nd=True, order="C", force_writeable=True)
        )
        if self.shape is None:
            return x
        if np.prod(check_ints("shape", self.shape)) != x[0].numel():
            raise ValueError(f"shape {self.shape} must hold the {x[0].numel()} values of a sample; correct it")
        return x.view(len(x), *self.shape)

    @torch.no_grad()
    def _features(self, x: Tensor) -> Tensor:
        features = self.stage_.eval()(x.to(self.device))
        if not isinstance(features, Tensor):
            raise TypeError(f"the stage must give one tensor, got {type(features).__name__}; end it in BagOfWords")
        return features.reshape(len(x), -1).to("cpu", copy=True)


def _labels(y: Any) -> Tensor | None:
    if y is None:
        return None
    values = np.array(np.asarray(y).tolist())  # This finds the numbers in an array of objects.
    return torch.from_numpy(values if values.dtype.kind in "biuf" else np.unique(values, return_inverse=True)[1])


def _nested(path: str, part: object) -> Iterator[tuple[str, Any]]:
    for name, value in part.arguments().items() if isinstance(part, Stage) else ():
        yield f"{path}__{name}", value
        yield from _nested(f"{path}__{name}", value)


def _by_part(params: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the plain parameters, and those named `part__rest` by their part."""
    nested: dict[str, dict[str, Any]] = {}
    for path, value in params.items():
        if "__" in path:
            part, rest = path.split("__", 1)
            nested.setdefault(part, {})[rest] = value
    return {name: value for name, value in params.items() if "__" not in name}, nested


def _rebuilt(stage: object, changes: Mapping[str, Any]) -> Stage:
    """Return a stage with some arguments replaced. It shares the parts that do not change, fitted or not."""
    if not isinstance(stage, Stage):
        raise ValueError(f"only a stage has parameters such as {', '.join(changes)}, got {stage!r}")
    arguments, (own, nested) = stage.arguments(), _by_part(changes)
    for name in own | nested:
        check_choice(f"a parameter of {type(stage).__name__}", name, arguments)
    arguments |= own
    return type(stage)(**arguments | {name: _rebuilt(arguments[name], each) for name, each in nested.items()})
