import pytest
import torch
from torch.testing import assert_close

from torchfeat import NMF, PCA, Flatten, ParametricEigenspace
from torchfeat.viz import subspace


def shown(figure):
    return {axes.get_title(): torch.tensor(axes.images[0].get_array().data)[..., 0] for axes in figure.axes}


def test_eigenimages_are_the_mean_and_the_components_about_grey():
    x = torch.rand(9, 20)
    pca = PCA(3).fit(x)
    images = shown(subspace.eigenimages(pca, (4, 5)))
    assert list(images) == ["Mean", "1", "2", "3"]
    assert_close(images["Mean"].flatten(), x.mean(0))
    assert_close(images["2"].flatten(), 0.5 + pca.components[1] / pca.components[1].max() / 2)
    assert list(shown(subspace.eigenimages(NMF(2).fit(x), (1, 4, 5)))) == ["1", "2"]
    with pytest.raises(ValueError, match="with 20 values"):
        subspace.eigenimages(pca, (5, 5))


def test_reconstructions_and_the_spectrum_end_at_the_whole():
    x = torch.rand(30, 1, 4, 5)
    pca = PCA(whiten=True).fit(x.flatten(1))
    images = shown(subspace.reconstructions(pca, x[0]))
    assert_close([images[name] for name in ("Mean", "20", "Image")], [x.mean(0)[0], x[0, 0], x[0, 0]])
    variances, shares = (torch.tensor(axes.lines[0].get_ydata()) for axes in subspace.spectrum(pca).axes)
    assert_close(shares, variances.cumsum(0) / x.var(0).sum())


def test_a_manifold_is_drawn_closed_and_through_its_views():
    x = torch.randn(8, 4)
    model = ParametricEigenspace(Flatten(), periods=8).fit(x, poses=torch.arange(8))
    curve, dots = (
        torch.stack([*map(torch.tensor, line.get_data_3d())], 1)
        for line in subspace.manifolds(model, views=x).axes[0].lines
    )
    assert_close(curve[0], curve[-1])
    assert torch.cdist(dots.float(), curve.float()).amin(1).max() < 0.05


def test_an_anomaly_is_outlined_where_it_lies_in_the_image():
    heat = torch.zeros(1, 10, 20)
    heat[0, 2, 15] = 2
    left, right = subspace.anomaly(torch.rand(3, 40, 80), heat, 1.0).axes
    assert left.collections[0].get_paths()[0].get_extents().extents.tolist() == [60, 8, 64, 12]
    assert right.get_title() == "Score 2, above 1"
