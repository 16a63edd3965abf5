"""Lines, circles and placed templates on an image, as `detect` gives them."""

import math
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor

from torchfeat.detection.chamfer import ChamferMatcher
from torchfeat.viz.canvas import panels, show_image

_FOUND, _MOST = "#ffb000", 200


def lines(image: Tensor, found: Mapping[str, Tensor], votes: Tensor | None = None) -> Figure:
    """Show an image `(C, H, W)` with the lines of `HoughLines`, beside any votes `(1, rhos, bins)`."""
    figure, axes = _beside(image, f"Lines: {len(found['rhos'])}", votes, "Votes")
    rhos, thetas = found["rhos"][:_MOST].tolist(), found["thetas"][:_MOST].tolist()
    for rho, theta in zip(rhos, thetas, strict=True):
        x, y = rho * math.cos(theta) + 0.5, rho * math.sin(theta) + 0.5
        axes[0].axline((x, y), (x - math.sin(theta), y + math.cos(theta)), color=_FOUND, linewidth=1)
    if votes is not None:
        reach, half = votes.shape[1] / 2, 90 / votes.shape[2]
        axes[1].images[0].set_extent((-90 - half, 90 - half, reach, -reach))
        axes[1].set(xlim=(-90 - half, 90 - half), ylim=(reach, -reach), xticks=range(-90, 90, 45), aspect="auto")
        axes[1].set(xlabel="theta, in degrees", ylabel="rho", yticks=[round(share * reach) for share in (-0.5, 0, 0.5)])
        axes[1].scatter([math.degrees(theta) for theta in thetas], rhos, 60, "none", edgecolors="#00c8ff")
    return figure


def circles(image: Tensor, found: Mapping[str, Tensor], votes: Tensor | None = None) -> Figure:
    """Show an image `(C, H, W)` with the circles of `HoughCircles`, beside any votes `(radii, H, W)`."""
    best = None if votes is None else votes.amax(0, keepdim=True)
    figure, axes = _beside(image, f"Circles: {len(found['radii'])}", best, "Votes for the best radius")
    for (x, y), radius in zip(found["centers"][:_MOST].tolist(), found["radii"][:_MOST].tolist(), strict=True):
        axes[0].add_patch(Circle((x + 0.5, y + 0.5), radius, fill=False, ec=_FOUND, lw=1.5))
    return figure


def placements(
    image: Tensor, matcher: ChamferMatcher, found: dict[str, Tensor], scores: Tensor | None = None
) -> Figure:
    """Show an image `(C, H, W)` with the template at each match, the best in orange, beside any scores `(P, H, W)`."""
    best = None if scores is None else -scores.amin(0, keepdim=True)
    best = None if best is None else (best - best.median()).relu().square()  # So that the few good places stand out.
    figure, axes = _beside(image, f"Matches: {len(found['scores'])}", best, "Closeness in the best pose")
    for rank, points in reversed([*enumerate(matcher.points({name: each[:_MOST] for name, each in found.items()}))]):
        x, y = (points.T + 0.5).tolist()
        axes[0].scatter(x, y, s=1, color="#00c8ff" if rank else _FOUND, linewidths=0)
    return figure


def _beside(image: Tensor, title: str, heat: Tensor | None, heat_title: str) -> tuple[Figure, list[Axes]]:
    figure, axes = panels([title] if heat is None else [title, heat_title], *image.shape[-2:])
    show_image(axes[0], image)
    if heat is not None:
        axes[1].imshow(heat[0].detach().cpu().float().numpy(), "magma", extent=(0, heat.shape[2], heat.shape[1], 0))
    return figure, axes
