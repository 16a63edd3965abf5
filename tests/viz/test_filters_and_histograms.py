import pytest
import torch

from torchfeat import FilterBank, GaussianDerivatives, Histogram, viz


def test_a_bank_and_its_responses_get_a_panel_each():
    bank, image = FilterBank("schmid"), torch.rand(3, 20, 30)
    assert [axes.images[0].get_array().tolist() for axes in viz.bank(bank).axes] == bank.weight.tolist()
    stage = GaussianDerivatives(sigma=[1, 2])
    assert [axes.images[0].get_array().tolist() for axes in viz.responses(image, stage).axes] == stage(image[None])[
        0
    ].tolist()


def test_histograms_lie_on_their_ranges():
    x = torch.tensor([[0.1, 0.1, 0.1, 0.9], [7.0, 7, 7, 7]])
    stage = Histogram([2, 4], [(0, 1), (0, 8)], "hard", group=1)
    values, edges, _ = viz.histogram(x, stage).axes[1].patches[0].get_data()
    assert (values.tolist(), edges.tolist()) == ([0, 0, 0, 1], [0, 2, 4, 6, 8])
    axes = viz.histogram(x, Histogram([2, 4], [(0, 1), (0, 8)], "hard"), ["$a", "b"]).axes[0]
    assert axes.images[0].get_array()[3].tolist() == [0.75, 0.25]
    assert (axes.get_xlim(), axes.get_ylim(), axes.get_xlabel()) == ((0, 1), (0, 8), "$a")
    with pytest.raises(ValueError, match="group=1 or 2"):
        viz.histogram(torch.rand(3, 9), Histogram())


def test_neighbours_come_nearest_first():
    images = [torch.rand(1, 9, side) for side in (5, 9, 20)]
    figure = viz.neighbors(images[0], images, torch.tensor([0.5, 0.75, 0.25]), k=2, names=["a", "b", "c"])
    assert [axes.get_title() for axes in figure.axes] == ["Query", "c: 0.25", "a: 0.5"]
