"""The same work in other libraries. Each gets its input in the layout that it prefers."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import vlfeat
from benchmarks.harness import on_all_cores
from torchfeat.filters.smoothing import gaussian_taps

Job = Callable[[], Any]


class Peer(NamedTuple):
    """`forward(stage, x, training)` and `fit(x, y)` prepare a job. `agrees(ours, theirs, x, y)` compares results."""

    name: str
    forward: Callable[..., Job]
    agrees: Callable[..., bool]
    fit: Callable[..., Job] | None = None


def _cv2() -> Any:
    return importlib.import_module("cv2")


def _by_image(name: str, function: Callable[[Any, np.ndarray], Any], agrees: Callable[..., bool], **how: Any) -> Peer:
    """Wrap `function(stage, image)`, for images `(H, W, C)`. With `bytes`, they are converted beforehand."""

    def forward(stage: Any, x: torch.Tensor, _: object) -> Job:
        _cv2()  # Its import is not safe on several threads at once.
        x = (x * 255).round().byte() if how.get("bytes") and x.is_floating_point() else x
        images = x.permute(0, 2, 3, 1).contiguous().squeeze(3).numpy()
        if len(images) == 1:
            return lambda: [function(stage, images[0])]
        return lambda: on_all_cores(lambda image: function(stage, image), images)

    return Peer(name, forward, lambda ours, theirs, *_: agrees(ours[0], theirs[0]))


def _near(tolerance: float, view: Callable[[torch.Tensor], torch.Tensor] = lambda x: x) -> Callable[..., bool]:
    """Allow a mean error of this share of the mean value."""

    def agrees(ours: torch.Tensor, theirs: Any) -> bool:
        expected = np.asarray(theirs, np.float64).ravel()
        return np.abs(view(ours).numpy().ravel() - expected).mean() <= tolerance * np.abs(expected).mean()

    return agrees


def _floats(image: np.ndarray) -> np.ndarray:
    return _cv2().multiply(image, (1 / 255,) * 4, dtype=_cv2().CV_32F) if image.dtype == np.uint8 else image


def _luma(image: np.ndarray) -> np.ndarray:
    return _cv2().cvtColor(image, _cv2().COLOR_RGB2GRAY) if image.ndim == 3 else image


def _gray(image: np.ndarray) -> np.ndarray:
    return _floats(_luma(image))


def _resize(stage: Any, image: np.ndarray) -> np.ndarray:
    from PIL import Image

    return _floats(np.asarray(Image.fromarray(image).resize(stage.size[::-1], Image.Resampling.BILINEAR)))


def _derivatives(stage: Any, image: np.ndarray) -> list[np.ndarray]:
    taps, gray = [np.float32(gaussian_taps(stage.sigma[0], order, 4)) for order in (0, 1)], _gray(image)
    return [_cv2().sepFilter2D(gray, -1, *pair, borderType=_cv2().BORDER_REFLECT) for pair in (taps[::-1], taps)]


def _filters(stage: Any, image: np.ndarray) -> list[np.ndarray]:
    gray = _gray(image)
    return [_cv2().filter2D(gray, -1, kernel) for kernel in stage.weight.numpy()]


def _canny(_: Any, image: np.ndarray) -> np.ndarray:
    return _cv2().Canny(_cv2().GaussianBlur(_luma(image), (5, 5), 1), 25.5, 51, L2gradient=True)


def _distances(_: Any, edges: np.ndarray) -> np.ndarray:
    return _cv2().distanceTransform(255 - edges, _cv2().DIST_L2, _cv2().DIST_MASK_PRECISE)


def _axes(image: np.ndarray) -> tuple[list[int], list[float]]:
    channels = image[0, 0].size
    return [*range(channels)], [0, 256 if image.dtype == np.uint8 else 1.000001] * channels


def _histogram(stage: Any, image: np.ndarray) -> np.ndarray:
    channels, ranges = _axes(image)
    return _cv2().calcHist([image], channels, None, stage.bins * len(channels), ranges)


def _back_projection(stage: Any, image: np.ndarray) -> np.ndarray:
    (channels, ranges), counts = _axes(image), stage.counts[1].numpy()
    table = _cv2().Mat(counts.reshape([32] * len(channels)), wrap_channels=False)
    scale = (255 if image.dtype == np.uint8 else 1) / counts.max()
    return _floats(_cv2().calcBackProject([image], channels, table, ranges, scale))


def _hog(_: Any, image: np.ndarray) -> np.ndarray:
    window = image.shape[1] // 8 * 8, image.shape[0] // 8 * 8
    return _cv2().HOGDescriptor(window, (16, 16), (8, 8), (8, 8), 9).compute(image)


def _felzenszwalb(_: Any, image: np.ndarray) -> np.ndarray:
    return vlfeat.felzenszwalb_hog(np.atleast_3d(_floats(image)).transpose(2, 0, 1), 8)


def _chamfer(stage: Any, edges: np.ndarray) -> list[np.ndarray]:
    side = max(stage.template.shape)
    margins = [((side - each) // 2,) * 2 for each in stage.template.shape]
    kernel, distances = np.pad(np.float32(stage.template), margins), _distances(None, np.pad(edges, side // 2))
    turned = [np.rot90(kernel / kernel.sum(), round(angle / 90)).copy() for angle in stage.angles]
    return [_cv2().matchTemplate(distances, each, _cv2().TM_CCORR) for each in turned]


def _transform() -> Any:
    return importlib.import_module("skimage.transform")


RESIZE = _by_image("Pillow", _resize, _near(0.01, lambda x: x.movedim(0, 2)), bytes=True)
GRAY = _by_image("OpenCV", lambda _, image: _gray(image), _near(0.005))
DERIVATIVES = _by_image("OpenCV", _derivatives, _near(0.05))
FILTERS = _by_image("OpenCV", _filters, _near(0.05))
CANNY = _by_image("OpenCV", _canny, _near(0.3, lambda x: 255 * x), bytes=True)
DISTANCES = _by_image("OpenCV", _distances, _near(1e-5), bytes=True)
HISTOGRAM = _by_image("OpenCV", _histogram, _near(1e-3))
BACK_PROJECTION = _by_image("OpenCV", _back_projection, _near(0.02))
HOG = _by_image("OpenCV", _hog, _near(0.01, lambda x: x.unflatten(0, (2, 2, 9)).permute(4, 3, 1, 0, 2)), bytes=True)
FELZENSZWALB = _by_image("VLFeat", _felzenszwalb, _near(0.01))
DENSE_SIFT = _by_image(
    "VLFeat",
    lambda stage, image: vlfeat.dense_sift(_gray(image), stage.bin_size, stage.step),
    _near(0.06, lambda x: x.movedim(0, 2)),
)
SIFT = _by_image(
    "OpenCV, at its own keypoints",
    lambda stage, image: _cv2().SIFT_create(stage.max_keypoints).detectAndCompute(image, None)[1],
    lambda ours, theirs: ours.shape[1] == theirs.shape[1],
    bytes=True,
)
MOMENTS = _by_image("OpenCV", lambda _, image: _cv2().HuMoments(_cv2().moments(_gray(image))), _near(0.005))
CHAMFER = _by_image("OpenCV", _chamfer, _near(1e-4), bytes=True)
LINES = _by_image("scikit-image", lambda _, edges: _transform().hough_line(edges)[0], _near(0))
CIRCLES = _by_image("scikit-image", lambda stage, edges: _transform().hough_circle(edges, stage.radii), _near(1e-4))


def same_values(ours: torch.Tensor, theirs: np.ndarray, *_: object) -> bool:
    return _near(1e-4)(ours, theirs)


def same_products(ours: torch.Tensor, theirs: np.ndarray, *_: object) -> bool:
    return _near(0.02)(ours[:50] @ ours[:50].T, theirs[:50] @ theirs[:50].T)


def same_span(ours: torch.Tensor, theirs: np.ndarray, *_: object) -> bool:
    """Tell whether a linear map of our features explains nearly all of theirs."""
    inputs = np.column_stack([ours.double().numpy(), np.ones(len(ours))])
    residual = theirs - inputs @ np.linalg.lstsq(inputs, theirs)[0]
    return residual.var(0).sum() <= 0.15 * theirs.var(0).sum() + 1e-12


def as_tight(ours: torch.Tensor, theirs: np.ndarray, x: torch.Tensor, _: object) -> bool:
    """Tell whether our clusters scatter at most 3% more than theirs."""

    def scatter(labels: torch.Tensor) -> float:
        return sum(x[labels == each].var(0, correction=0).sum() * (labels == each).sum() for each in labels.unique())

    return scatter(ours) <= 1.03 * scatter(torch.from_numpy(theirs))


def as_accurate(ours: torch.Tensor, theirs: np.ndarray, _: object, y: torch.Tensor) -> bool:
    return len(y) == 1 or ours.eq(y).float().mean() >= (theirs == y.numpy()).mean() - 0.02


def scikit(path: str, agrees: Callable[..., bool] = same_values, method: str = "transform", **options: Any) -> Peer:
    """Wrap an estimator of scikit-learn."""

    def fit(x: torch.Tensor, y: torch.Tensor) -> Job:
        module, name = path.split(".")
        estimator = getattr(importlib.import_module(f"sklearn.{module}"), name)(**options)
        estimator.set_params(**{key: 0 for key in estimator.get_params() if key == "random_state"})
        return lambda: estimator.fit(x.numpy(), y.numpy())

    def forward(_: Any, x: torch.Tensor, training: tuple[torch.Tensor, torch.Tensor]) -> Job:
        apply = getattr(fit(*training)(), method)
        return lambda: apply(x.numpy())

    return Peer("scikit-learn", forward, agrees, fit)
