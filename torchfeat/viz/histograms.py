"""Histograms, and the matches that they lead to."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from torch import Tensor

from torchfeat.histograms.histogram import Histogram
from torchfeat.viz.canvas import panels, show_image, wrapped

MAX_GROUPS = 24


def histogram(x: Tensor, stage: Histogram | None = None, names: Sequence[str] | None = None) -> Figure:
    """Show each group's histogram of an image or map `(C, ...)`, over all cells: as bars, or for two channels flat.

    Args:
        x: What the stage takes, without the batch axis.
        stage: The default is one histogram of 32 bins a channel.
        names: A label for each channel.
    """
    stage = Histogram(32, kernel="hard", group=1) if stage is None else stage
    counts, layout = stage(x[None]).detach().cpu().float(), stage.axes(len(x))
    names = [f"channel {index}" for index in range(len(x))] if names is None else names
    if layout.group > 2 or len(x) > layout.group * MAX_GROUPS or len(names) != len(x):
        raise ValueError(
            f"expected up to {MAX_GROUPS} histograms of one or two channels, and a name for each channel, got "
            f"{len(x)} channels in groups of {layout.group} and {len(names)} names; use group=1 or 2"
        )
    limits = stage.limits_for(len(x), x.device).tolist()
    figure, grid = wrapped(len(layout.sizes()), 3, 3.6, 3)
    groups = counts.view(-1, sum(layout.sizes())).sum(0).split(layout.sizes())
    for axes, values, shape, first in zip(grid, groups, layout.shapes(), range(0, len(x), layout.group), strict=True):
        axes.set_xlabel(names[first], parse_math=False)
        if layout.group == 1:
            axes.stairs(values.numpy(), np.linspace(limits[first][0], limits[first][1], shape[0] + 1), fill=True)
            axes.set_ylabel("share" if stage.normalize else "count")
        else:
            extent = (*limits[first], *limits[first + 1])
            shown = axes.imshow(
                values.view(shape).T.numpy(), "magma", PowerNorm(0.5, 0), origin="lower", extent=extent, aspect="auto"
            )
            axes.set_ylabel(names[first + 1], parse_math=False)
            figure.colorbar(shown)
    return figure


def neighbors(
    query: Tensor, images: Sequence[Tensor] | Tensor, distances: Tensor, k: int = 5, names: Sequence[str] | None = None
) -> Figure:
    """Show a query `(C, H, W)` beside the `k` nearest of `images`, given its `distances` `(M,)` to them all."""
    if distances.shape != (len(images),):
        raise ValueError(f"expected a distance to each of {len(images)} images, got shape {tuple(distances.shape)}")
    order = distances.argsort(stable=True)[:k].tolist()
    titles = [f"{names[index] if names else f'#{index}'}: {distances[index].item():.3g}" for index in order]
    figure, row = panels(["Query", *titles], query.shape[-2], query.shape[-1], inches=2)
    for axes, image in zip(row, [query, *(images[index] for index in order)], strict=True):
        show_image(axes, image)
        axes.set(xlim=(0, image.shape[2]), ylim=(image.shape[1], 0))
    return figure
