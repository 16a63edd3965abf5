"""Pictures of subspaces: their components as images, their spectrum, reconstructions, manifolds and anomaly maps."""

from collections.abc import Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from torch import Tensor

from torchfeat.core.checks import check_int, check_ints
from torchfeat.core.layout import to_float
from torchfeat.subspace.parametric import ParametricEigenspace
from torchfeat.subspace.pca import PCA
from torchfeat.subspace.projection import Subspace
from torchfeat.viz import shades
from torchfeat.viz.canvas import panels, show_image, wrapped

_COLUMNS = 8


@torch.no_grad()
def eigenimages(subspace: Subspace, shape: Sequence[int], count: int = 15) -> Figure:
    """Show the mean and the first components of a `PCA`, `LDA`, `ICA`, `NMF` or `CCA` of flattened images.

    Args:
        subspace: It must be fitted.
        shape: That of the images, (H, W) or (C, H, W).
        count: The most components to show. In a signed one, 0 is mid-grey.
    """
    subspace.check_fitted()
    return _gallery(shades.components(subspace, shape, check_int("count", count)))


@torch.no_grad()
def spectrum(pca: PCA) -> Figure:
    """Plot the variance of each component, and the share of the total that the first ones explain together."""
    shares, variances = pca.explained_variance_ratio.cpu(), pca.explained_variance.cpu()
    numbers = torch.arange(len(shares)) + pca.drop + 1
    figure = Figure((9, 3.6), dpi=120, layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.plot(numbers[variances > 0], variances[variances > 0], marker=".")
    left.set(yscale="log", xlabel="Component", ylabel="Variance")
    right.plot(numbers, shares.cumsum(0), marker=".")
    right.set(ylim=(0, 1.02), xlabel="Components", ylabel="Variance explained")
    right.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (left, right):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


@torch.no_grad()
def reconstructions(pca: PCA, image: Tensor, counts: Sequence[int] | None = None) -> Figure:
    """Show an image `(C, H, W)` rebuilt from ever more components, and then itself.

    Args:
        pca: It must be fitted on flattened images of that shape.
        image: As the PCA gets it, after any resizing and normalising.
        counts: The numbers of components. By default they go from none to all in seven steps.
    """
    pixels = to_float(image)
    weights = pca(pixels.flatten()[None].to(pca.mean.device))
    total = weights.shape[1]
    steps = [0, *sorted({round(total ** (step / 5)) for step in range(6)})] if counts is None else counts
    used = torch.tensor(check_ints("counts", steps, 0, total), device=weights.device)
    rebuilt = pca.inverse(weights * (torch.arange(total, device=weights.device) < used[:, None]))
    images = shades.stretched(shades.as_images(torch.cat([rebuilt, pixels.flatten()[None].to(rebuilt)]), image.shape))
    return _gallery(dict(zip([*(str(count or "Mean") for count in steps), "Image"], images, strict=True)))


@torch.no_grad()
def manifolds(model: ParametricEigenspace, labels: Sequence[int] | None = None, views: Tensor | None = None) -> Figure:
    """Draw objects' manifolds in the first three dimensions of their subspace.

    Each is a curve along the first parameter, or several such curves for several values of the second.

    Args:
        model: It must be fitted, with three dimensions or more.
        labels: The objects to draw. The default is the first five.
        views: Vectors `(N, D)` to mark as dots.
    """
    model.check_fitted()
    classes = model.classes.tolist()
    labels = classes[:5] if labels is None else list(labels)
    if model.weights.shape[2] < 3 or not set(labels) <= set(classes):  # type: ignore[index]
        raise ValueError(f"expected a subspace of three dimensions or more, and labels among {classes}, got {labels}")
    low, high = model.get_buffer("bounds")[:, :, None]
    curves = 1 if low.shape[2] == 1 else 5
    shares = low.new_full((curves, 400, low.shape[2]), 0.5)
    shares[..., 0] = torch.linspace(0, 1, 400)
    shares[..., 1:2] = torch.linspace(0, 1, curves)[:, None, None]
    points = model.manifold(low.lerp(high, shares.flatten(0, 1)))[..., :3].unflatten(1, (curves, -1)).cpu()

    figure = Figure((6, 5.4), dpi=120)
    axes = figure.add_subplot(projection="3d", xlabel="Component 1", ylabel="Component 2", zlabel="Component 3")
    for number, label in enumerate(labels):
        for index, curve in enumerate(points[classes.index(label)]):
            axes.plot(*curve.T, color=f"C{number}", label=None if index else f"Object {label}")
    if views is not None:
        axes.plot(*model.subspace(views)[:, :3].T.cpu(), "k.", markersize=4)
    axes.legend(loc="upper left")
    return figure


def anomaly(image: Tensor, heat: Tensor, threshold: float | Tensor | None = None, mask: Tensor | None = None) -> Figure:
    """Show an image `(C, H, W)` beside its anomaly map `(1, H', W')`.

    What exceeds the `threshold` is outlined in orange, and a true `mask` in blue. With a threshold, all maps of one
    model get the same colours.
    """
    if heat.ndim != 3 or len(heat) != 1:
        raise ValueError(f"expected one map (1, H, W), got shape {tuple(heat.shape)}; index the batch")
    values, (height, width) = heat[0].detach().cpu().float(), image.shape[-2:]
    limit = None if threshold is None else float(threshold)
    verdict = "" if limit is None else f", {'above' if values.max() > limit else 'within'} {limit:.3g}"
    figure, (left, right) = panels(["Image", f"Score {values.max():.3g}{verdict}"], height, width, inches=3.5)
    show_image(left, image)
    right.imshow(values.numpy(), "magma", vmin=0, vmax=1.5 * limit if limit else None, extent=(0, width, height, 0))
    if mask is not None:
        _outline(left, mask[0].cpu().float(), 0.5, "#00c8ff", image)
    if limit is not None:
        _outline(left, values, limit, "#ffb000", image)
    return figure


def _outline(axes: Axes, values: Tensor, level: float, color: str, image: Tensor) -> None:
    if values.min() < level < values.max():
        y, x = (
            (torch.arange(count) + 0.5) * side / count
            for count, side in zip(values.shape, image.shape[1:], strict=True)
        )
        axes.contour(x.numpy(), y.numpy(), values.numpy(), [level], colors=color, linewidths=1.2)


def _gallery(images: dict[str, Tensor]) -> Figure:
    height, width = next(iter(images.values())).shape[1:]
    scale = 1.3 / max(height, width)
    figure, grid = wrapped(len(images), _COLUMNS, width * scale + 0.1, height * scale + 0.35)
    for axes, (title, image) in zip(grid, images.items(), strict=True):
        axes.set_title(title)
        show_image(axes, image)
        axes.set_axis_off()
    return figure
