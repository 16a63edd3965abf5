"""What the labs share: windows of the sample photographs, and drawing."""

import argparse
import io
from pathlib import Path

import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from torchfeat import viz
from torchfeat.data.samples import sample_photograph
from torchfeat.viz.canvas import show_image

PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png")


def windows(size, step):
    """Return the squares `(N, 3, size, size)` of the photographs on a grid, without those that are nearly flat."""
    grids = [sample_photograph(file).unfold(1, size, step).unfold(2, size, step) for file in PHOTOGRAPHS]
    squares = torch.cat([grid.flatten(1, 2).transpose(0, 1) for grid in grids])
    return squares[squares.mean(1).std((1, 2)) > 0.06]


def canvas(width, height):
    return Figure((width, height), dpi=110, layout="constrained")


def bare(axes, title):
    axes.set(xticks=[], yticks=[], aspect="equal")
    axes.set_title(title, fontsize=11)
    return axes


def show(axes, image, title=""):
    show_image(bare(axes, title), image)


def show_hog(axes, image, descriptor, title, width):
    """Draw the strokes of `viz.hog` into a panel of another figure."""
    (strokes,) = viz.hog(image, descriptor).axes[1].collections
    axes.add_collection(LineCollection(strokes.get_segments(), colors=strokes.get_colors(), linewidths=width))
    bare(axes, title).set(xlim=(0, image.shape[2]), ylim=(image.shape[1], 0), facecolor="black")


def main(experiment, draw, name):
    """Run a lab, and write its figure as a small file."""
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="where to write the picture")
    path = parser.parse_args().folder / name
    draw(results := experiment()).savefig(rendered := io.BytesIO())
    picture = Image.open(rendered).convert("RGB")
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=85, subsampling=0, optimize=True)
    print(f"The picture is in {path}")
    return results
