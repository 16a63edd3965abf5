"""k-means step by step: no pass raises the error, and where it ends depends on where it starts."""

from typing import NamedTuple

import torch
from lab import bare, canvas, main, sample_photograph, show

from torchfeat import KMeans, Resize

CLUSTERS, PASSES, STARTS, SHOWN = 5, 12, 20, (0, 1, 3, 12)


class Runs(NamedTuple):
    """Vectors `(N, D)`, and for each start the codebook and its mean squared error after each pass."""

    points: torch.Tensor
    codebooks: list[list[KMeans]]
    errors: torch.Tensor


def lloyd(points):
    """Start from random points, again and again, and take one pass at a time."""
    runs = [[KMeans.from_centers(points[torch.randperm(len(points))[:CLUSTERS]])] for _ in range(STARTS)]
    for steps in runs:
        for _ in range(PASSES):
            steps.append(KMeans(CLUSTERS, algorithm="lloyd", init=steps[-1].centers, max_iter=1).fit(points))
    errors = torch.tensor([[step(points).amin(1).square().mean() for step in steps] for steps in runs])
    return Runs(points, runs, errors)


def experiment():
    """Cluster points of the plane, and the colours of a photograph."""
    torch.manual_seed(0)
    middles = torch.tensor([[-3.0, -2.6], [-2.8, 2.4], [0.2, 0], [3.2, 2.8], [3, -2.6]])
    small = Resize(48)(cup()[None])[0]
    return lloyd(middles.repeat(80, 1) + 0.7 * torch.randn(400, 2)), lloyd(small.flatten(1).T)


def cup():
    return sample_photograph("coffee.png")[:, :, 100:500]


def draw(results):
    figure, (plane, colors), photograph = canvas(10.5, 4.3), results, cup()
    rows = figure.subplots(2, len(SHOWN) + 1, width_ratios=[1] * len(SHOWN) + [1.3])
    # The start that has most to gain, among those that end well.
    chosen = [(runs.errors[:, 1] * (runs.errors[:, -1] < 1.02 * runs.errors.min())).argmax() for runs in results]
    for above, below, passes in zip(*rows[:, :-1], SHOWN, strict=True):
        steps = plane.codebooks[chosen[0]][: passes + 1]
        words = steps[-1].predict(plane.points).tolist()
        bare(above, f"After pass {passes}" if passes else "Random start")
        above.scatter(*plane.points.T, s=7, c=[f"C{word}" for word in words], linewidths=0)
        above.plot(*torch.stack([step.centers for step in steps]).movedim(2, 0), "k.-", linewidth=1, markersize=3)
        above.scatter(*steps[-1].centers.T, s=70, c="white", edgecolors="black", zorder=3)
        above.set(xlim=(-6, 6), ylim=(-5.5, 6.5))
        palette = colors.codebooks[chosen[1]][passes]
        show(below, palette.centers[palette.predict(photograph[None])[0]].movedim(2, 0))
    for axes, runs, start in zip(rows[:, -1], results, chosen, strict=True):
        relative = runs.errors / runs.errors.min()
        axes.plot(relative.T, color="0.7", linewidth=0.8)
        axes.plot(relative[start], "k.-")
        axes.set(ylim=(0.8, 5), xticks=range(0, PASSES + 1, 3), ylabel="Error over the least")
    rows[0, -1].set_title(f"{STARTS} starts", fontsize=11)
    rows[1, -1].set_xlabel("Passes")
    return figure


if __name__ == "__main__":
    main(experiment, draw, "kmeans_steps.jpg")
