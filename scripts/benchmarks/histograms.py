"""Filters, histograms and their measures."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.harness import Row, on_all_cores, photographs, race, require
from torchfeat import FilterBank, GaussianDerivatives, Histogram
from torchfeat.filters.smoothing import gaussian_taps
from torchfeat.functional import pairwise


def filters(device: torch.device) -> Iterator[Row]:
    bank = FilterBank("lm").to(device)
    if device.type == "cuda":
        images = (photographs(32, 256, 256).to(device) / 255).requires_grad_()

        def convolved(x: torch.Tensor) -> torch.Tensor:
            return F.conv2d(F.pad(x, [24] * 4, "reflect"), bank.weight[:, None])

        require((bank(images) - convolved(images)).abs().max() < 2e-3, "the responses of conv2d, in its TF32")
        work = "48 filters of 49 x 49, 32 x 256², forward and backward"
        yield from race(work, _both_passes(bank, images), {"conv2d": _both_passes(convolved, images)})
        return
    import cv2

    for count, height, width in ((8, 256, 256), (1, 100, 100), (1, 1080, 1920)):
        images = photographs(count, height, width) / 255
        pairs = [(image, kernel) for image in images[:, 0].numpy() for kernel in bank.weight.numpy()]
        peer = functools.partial(on_all_cores, lambda pair: cv2.filter2D(pair[0], -1, pair[1]), pairs)
        require(np.abs(bank(images).flatten(0, 1).numpy() - peer()).max() < 1e-5, "OpenCV's responses")
        work = f"48 filters of 49 x 49, {count} x {height} x {width}"
        yield from race(work, functools.partial(bank, images), {"OpenCV": peer}, 5)


def derivatives(device: torch.device) -> Iterator[Row]:
    import cv2
    from scipy import ndimage

    images, ours = photographs(16, 480, 640) / 255, GaussianDerivatives(sigma=2)
    taps = [np.float32(gaussian_taps(2, order, 4)) for order in (0, 1)]

    def by_scipy(image: np.ndarray) -> list[np.ndarray]:
        return [ndimage.gaussian_filter(image, 2, order) for order in ((0, 1), (1, 0))]

    def by_opencv(image: np.ndarray) -> list[np.ndarray]:
        return [cv2.sepFilter2D(image, -1, *pair, borderType=cv2.BORDER_REFLECT) for pair in (taps[::-1], taps)]

    call, arrays = functools.partial(ours, images.to(device)), images[:, 0].numpy()
    peers = {"SciPy": lambda: on_all_cores(by_scipy, arrays), "OpenCV": lambda: on_all_cores(by_opencv, arrays)}
    rows = race("Dx and Dy at sigma 2, 16 x 480 x 640", call, peers)
    first = call()[0].cpu().numpy()
    require(np.abs(first / 2 - by_scipy(arrays[0])).max() < 1e-6, "SciPy's derivatives")
    require(np.abs(first - by_opencv(arrays[0])).max() < 1e-6, "OpenCV's derivatives")
    yield from rows


def hard(device: torch.device) -> Iterator[Row]:
    import cv2

    ours = Histogram(8, kernel="hard", normalize=False)
    for count, height, width, name in ((32, 480, 640, "uint8"), (256, 64, 64, "uint8"), (32, 480, 640, "float32")):
        images, top = photographs(count, height, width, color=True), 256 if name == "uint8" else 1
        images = images if name == "uint8" else (images + 0.5) / 256
        arrays = images.permute(0, 2, 3, 1).contiguous().numpy()

        def by_opencv(image: np.ndarray, top: int = top) -> np.ndarray:
            return cv2.calcHist([image], [0, 1, 2], None, [8] * 3, [0, top] * 3).ravel()

        call, peer = functools.partial(ours, images.to(device)), functools.partial(on_all_cores, by_opencv, arrays)
        rows = race(f"Hard 8 x 8 x 8 histogram, {count} x {height} x {width} {name}", call, {"OpenCV": peer})
        require(np.array_equal(call().cpu().numpy(), peer()), "OpenCV's counts")
        yield from rows


def soft(device: torch.device) -> Iterator[Row]:
    from kornia.enhance import histogram

    # Values keep clear of the ends, where kornia loses mass.
    values = (photographs(4, 224, 224, color=True).to(device) / 255 * 0.9 + 0.05).view(12, 1, -1).requires_grad_()
    gaussian = Histogram(256, kernel="gaussian", sigma=1).to(device)

    def by_kornia(x: torch.Tensor) -> torch.Tensor:
        return histogram(x[:, 0], gaussian.centers[0], x.new_tensor(1 / 256))

    with torch.no_grad():
        require((gaussian(values) - by_kornia(values)).abs().max() < 1e-6, "kornia's histogram")
    peer = _both_passes(by_kornia, values)
    theirs = _peak_bytes(peer, device)
    for name, ours in (("Gaussian", gaussian), ("Linear", Histogram(256).to(device))):
        call = _both_passes(ours, values)
        (row,) = race(f"{name} histogram, 256 bins, 12 x 224², forward and backward", call, {"kornia": peer}, 3)
        remark = f"{_peak_bytes(call, device) / 1e6:.0f} MB against {theirs / 1e6:,.0f}"
        yield row._replace(remark=remark if ours is gaussian else f"{remark}; kornia's kernel is Gaussian")


def measures(device: torch.device) -> Iterator[Row]:
    import faiss
    from sklearn.metrics.pairwise import additive_chi2_kernel

    a, b = F.normalize(torch.rand(2, 1000, 4200, generator=torch.Generator().manual_seed(0)) ** 4, 1, 2)
    strips = np.array_split(a.numpy(), 20)
    peers = {
        "chi2": ("scikit-learn", lambda: np.vstack(on_all_cores(lambda x: additive_chi2_kernel(x, b), strips)) / -2),
        "intersection": ("faiss's L1", lambda: faiss.pairwise_distances(a.numpy(), b.numpy(), faiss.METRIC_L1) / 2),
    }
    for measure, (name, peer) in peers.items():
        call = functools.partial(pairwise, a.to(device), b.to(device), measure)
        rows = race(f"Pairwise {measure}, 1,000 x 1,000 x 4,200", call, {name: peer}, 3)
        require(np.abs(call().cpu().numpy() - peer()).max() < 1e-5, f"the distances of {name}")
        yield from rows


def _both_passes(function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> Callable[[], object]:
    direction = torch.randn_like(function(x.detach()))
    return lambda: torch.autograd.grad(function(x), x, direction)


def _peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """Return the most that torch holds at once during `call`, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return int(np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max())
