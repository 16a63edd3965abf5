"""The subspace methods against scikit-learn. Both sides have their default settings, and get the same float32 data."""

import functools
import logging
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import Row, on_all_cores, photographs, race, require
from torchfeat import ICA, LDA, NMF, PCA, BatchPCA

_GAUSSIAN_LOG_COSH = 0.374567


def pca(device: torch.device) -> Iterator[Row]:
    from sklearn import decomposition

    images = _crops(2400, 96, 84)
    ours, theirs, rows = _race_fits("PCA, 100 of 2,400 x 8,064", PCA(100), decomposition.PCA(100), device, images)
    centered = (images - images.mean(0)).double()
    captured = [_captured(centered, axes) for axes in (ours.components.cpu(), torch.from_numpy(theirs.components_))]
    require(captured[0] >= captured[1], "as much variance as scikit-learn captures")
    yield rows[0]._replace(remark=f"variance captured: {captured[0]:.3%} against {captured[1]:.3%}")

    far = _normal(200_000, 128) * torch.linspace(2, 0.5, 128) @ torch.linalg.qr(_normal(128, 128)).Q + 1000
    ours, theirs, rows = _race_fits("PCA, 64 of 200,000 x 128", PCA(64), decomposition.PCA(64), device, far, rounds=9)
    exact = decomposition.PCA(64, svd_solver="full").fit(far.double().numpy()).explained_variance_
    errors = [
        np.abs(each / exact - 1).max() for each in (ours.explained_variance.cpu().numpy(), theirs.explained_variance_)
    ]
    require(errors[0] < 1e-5, "the variances of a float64 SVD")
    yield rows[0]._replace(
        remark=f"1,000 from the origin, variances are off by {errors[0]:.0e} against {errors[1]:.0e}"
    )


def batch_pca(device: torch.device) -> Iterator[Row]:
    from sklearn import decomposition
    from threadpoolctl import threadpool_limits

    sets = _crops(256, 112, 112).view(256, 14, 8, 14, 8).transpose(2, 3).reshape(256, 196, 64)
    ours = functools.partial(BatchPCA(16), sets.to(device))

    def one(rows: np.ndarray) -> np.ndarray:
        return decomposition.PCA(16).fit_transform(rows)

    def threaded() -> list[np.ndarray]:
        with threadpool_limits(1):
            return on_all_cores(one, sets.numpy())

    expected = torch.from_numpy(np.stack([one(each) for each in sets.double().numpy()]))
    require((ours().cpu().std(1) / expected.std(1) - 1).abs().max() < 1e-3, "scikit-learn's deviations")
    peers = {"scikit-learn, in a loop": lambda: list(map(one, sets.numpy())), "scikit-learn, on all cores": threaded}
    yield from race("256 PCAs, 16 of 196 x 64", ours, peers, 5)


def lda(device: torch.device) -> Iterator[Row]:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    for count, features, classes in ((60_000, 256, 10), (400, 10_304, 40)):
        labels = torch.arange(count) % classes
        x = _normal(count, features) + _normal(classes, features, seed=1)[labels] / 4
        work = f"LDA, {count:,} x {features:,}, {classes} classes"
        ours, theirs, rows = _race_fits(work, LDA(), LinearDiscriminantAnalysis(), device, x, labels)
        new = _normal(2000, features, seed=2) + _normal(classes, features, seed=1)[torch.arange(2000) % classes] / 4
        parted = [
            _separation(y, classes) for y in (ours(new.to(device)).cpu(), torch.from_numpy(theirs.transform(new)))
        ]
        require(parted[0] > 0.999 * parted[1], "classes that are parted as well as by scikit-learn")
        yield rows[0]._replace(remark=f"Fisher's criterion on new samples: {parted[0]:.4g} against {parted[1]:.4g}")


def ica(device: torch.device) -> Iterator[Row]:
    from sklearn import decomposition

    sources = _normal(100_000, 32) * _normal(100_000, 32, seed=1)
    for name, x, count in (("mixtures", sources @ _normal(32, 32), 32), ("patches", _crops(20_000, 12, 12), 64)):
        work, peer = f"ICA, {count} of {len(x):,} x {x.shape[1]} {name}", decomposition.FastICA(count, random_state=0)
        ours, theirs, rows = _race_fits(work, ICA(count), peer, device, x)
        found = ours(x.to(device)).cpu(), torch.from_numpy(theirs.transform(x))
        contrasts = [(y.double().cosh().log().mean(0) - _GAUSSIAN_LOG_COSH).square().sum() for y in found]
        require(contrasts[0] > 0.99 * contrasts[1], "sources as far from Gaussian as scikit-learn's")
        yield rows[0]._replace(remark=f"contrast: {contrasts[0]:.4f} against {contrasts[1]:.4f}")


def nmf(device: torch.device) -> Iterator[Row]:
    from sklearn import decomposition

    for x, count in ((_crops(1000, 56, 46), 40), (_crops(20_000, 12, 12), 24)):
        work, peer = f"NMF, {count} of {len(x):,} x {x.shape[1]:,}", decomposition.NMF(count, random_state=0)
        ours, theirs, rows = _race_fits(work, NMF(count), peer, device, x)
        error = (ours.inverse(ours(x.to(device))).cpu() - x).double().norm()
        require(error <= theirs.reconstruction_err_, "an error as low as scikit-learn's")
        yield rows[0]._replace(remark=f"error: {error:.2f} against {theirs.reconstruction_err_:.2f}")


def _race_fits(
    work: str, ours: Any, theirs: Any, device: torch.device, *data: Tensor, rounds: int = 3
) -> tuple[Any, Any, list[Row]]:
    mine: Callable[[], Any] = functools.partial(ours.to(device).fit, *(each.to(device) for each in data))
    logging.disable(logging.WARNING)  # On patches, both sides use all of their passes, and say so.
    try:
        with warnings.catch_warnings(action="ignore"):
            peer = functools.partial(theirs.fit, *(each.numpy() for each in data))
            return ours, theirs, race(work, mine, {"scikit-learn": peer}, rounds)
    finally:
        logging.disable(logging.NOTSET)


def _crops(count: int, height: int, width: int) -> Tensor:
    return photographs(count, height, width).flatten(1) / 255


def _normal(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def _captured(centered: Tensor, axes: Tensor) -> float:
    return ((centered @ axes.double().T).square().sum() / centered.square().sum()).item()


def _separation(y: Tensor, classes: int) -> float:
    """Return the trace of W^-1 B, where the labels of `y` repeat in order."""
    groups = y.double().view(-1, classes, y.shape[1])
    return torch.linalg.solve((groups - groups.mean(0)).flatten(0, 1).T.cov(), groups.mean(0).T.cov()).trace().item()


CASES = (pca, batch_pca, lda, ica, nmf)
