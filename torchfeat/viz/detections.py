"""Boxes on an image, and a detector's curve."""

from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from torchfeat.detection.evaluation import Curve
from torchfeat.viz.canvas import panels, show_image

_FOUND, _TRUE = "#ffb000", "#00c8ff"


def boxes(image: Tensor, detections: Mapping[str, Tensor], truth: Tensor | None = None) -> Figure:
    """Show an image `(C, H, W)` with what `detect` found in orange, and any true boxes `(N, 4)` dashed in blue."""
    figure, (axes,) = panels([""], image.shape[-2], image.shape[-1], inches=7)
    show_image(axes, image)
    for each, color, style in ((truth, _TRUE, "--"), (detections["boxes"], _FOUND, "-")):
        for left, top, right, bottom in [] if each is None else each.tolist():
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, ec=color, ls=style, lw=1.5))
    label = {"facecolor": _FOUND, "edgecolor": "none", "pad": 1}
    for (left, top), score in zip(
        detections["boxes"][:, :2].relu().tolist(), detections["scores"].tolist(), strict=True
    ):
        axes.text(left, top, f"{score:.2f}", va="top", size=9, bbox=label, clip_on=True)
    return figure


def precision_recall(curves: Mapping[str, Curve]) -> Figure:
    """Plot curves under their names, with the average precision of each."""
    figure = Figure((5, 5), dpi=120, layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1.01), ylim=(0, 1.01), xlabel="Recall", ylabel="Precision", aspect="equal")
    for name, curve in curves.items():
        recall, precision = [0, *curve.recall.tolist()], [1, *curve.precision.tolist()]
        axes.step(recall, precision, label=f"{name} (AP {curve.average_precision:.1%})")
    axes.grid(alpha=0.3)
    for text in axes.legend(loc="lower left").get_texts():
        text.set_parse_math(False)
    return figure
