import pytest
import torch

from torchfeat import HOG, SVM, HOGCells, SlidingWindowDetector, viz


def brightest_stroke(axes):
    (strokes,) = axes.collections
    start, end = strokes.get_segments()[strokes.get_colors()[:, 3].argmax()]
    return (start + end) / 2, end - start


@pytest.mark.parametrize("descriptor", [HOG(vector=True), HOG(step=4), HOGCells(), *map(HOG.preset, HOG.presets)])
def test_the_brightest_stroke_lies_along_the_edge(descriptor):
    y, x = torch.meshgrid(torch.arange(64), torch.arange(80), indexing="ij")
    image = ((2 * y - x - 20) / 8).clamp(0.1, 1).expand(3, -1, -1)
    (middle_x, middle_y), (dx, dy) = brightest_stroke(viz.hog(image, descriptor).axes[1])
    assert abs(middle_y - (middle_x + 20) / 2) < 10
    assert 0.1 < dy / dx < 0.9


def test_a_templates_weights_are_drawn_in_their_cell_and_on_their_side():
    weights = torch.zeros(3, 3, 2, 2, 9)
    weights[0, 2, 1, 1, 4], weights[2, 0, 0, 0, 0] = 1, -1
    figure = viz.template(SlidingWindowDetector(HOG(), SVM.from_weights(weights.flatten()), 32))
    assert [brightest_stroke(axes)[0].round().tolist() for axes in figure.axes] == [[28, 12], [4, 20]]
