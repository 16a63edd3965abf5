import pytest
import torch
from torch.testing import assert_close

from torchfeat import Histogram, HistogramLoss
from torchfeat.functional import paired

MEASURES = ["euclidean", "l1", "cosine", "chi2", "intersection", "hellinger", "bhattacharyya", "kl", "jeffreys", "emd"]


def descend(loss, x, target, steps=150, rate=0.02):
    optimizer = torch.optim.Adam([x.requires_grad_()], rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(x, target).backward()
        optimizer.step()
    return x.detach()


@pytest.mark.parametrize("measure", MEASURES)
def test_is_the_mean_distance_over_channels(device, measure):
    histogram = Histogram(8, group=1)
    x, target = torch.rand(3, 2, 9, 9, device=device) * 0.8 + 0.1, torch.rand(1, 2, 40, device=device) * 0.4 + 0.3
    each = paired(histogram(x).view(6, 8), histogram(target).view(2, 8).repeat(3, 1), measure).view(3, 2).mean(1)
    result = HistogramLoss(histogram, measure, reduction="none")(x, target)
    assert_close(result, each / (8 if measure == "emd" else 1), atol=1e-5, rtol=1e-5)
    assert HistogramLoss(histogram, measure)(x * 3, x.flip(2) * 3) < 1e-6


@pytest.mark.parametrize("measure", ["chi2", "emd"])
@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_values_that_left_the_range_come_back(measure, kernel):
    x, target = (
        torch.cat([torch.rand(1, 1, 50) + 1.2, torch.rand(1, 1, 50) - 1.2], 2),
        torch.rand(1, 1, 500) * 0.8 + 0.1,
    )
    x = descend(HistogramLoss(Histogram(16, kernel=kernel), measure), x, target)
    assert 0 <= x.min() < x.max() <= 1


def test_the_default_transfers_colours():
    target = torch.rand(1, 3, 400) * 0.2 + torch.tensor([0.7, 0.1, 0.4])[:, None]
    x = descend(HistogramLoss(), torch.rand(1, 3, 400), target, rate=0.01)
    assert (x.sort().values - target.sort().values).abs().mean() < 0.01


@pytest.mark.parametrize("measure", MEASURES)
def test_masks_select_and_an_empty_one_costs_nothing(device, measure):
    x, target = (torch.rand(2, 1, 30, device=device) * 1.2 for _ in range(2))
    mask, loss = (
        torch.stack([torch.arange(30) < 20, torch.zeros(30) > 0]),
        HistogramLoss(None, measure, reduction="none"),
    )
    x[:, :, 20:] = torch.nan
    result = loss(x.requires_grad_(), target, mask, torch.arange(30)[None] >= 5)
    assert_close(result, torch.cat([loss(x[:1, :, :20], target[:1, :, 5:]), result.new_zeros(1)]))
    gradient = torch.autograd.grad(result.sum(), x)[0]
    assert gradient.isfinite().all()
    assert not gradient[1].any()


def test_joint_and_circular_transport_count_in_shares_of_the_range():
    x = torch.rand(1, 2, 200) * 0.2 + 0.15
    moved = x + torch.tensor([0.3, 0.4])[:, None]
    assert HistogramLoss(Histogram(10), "emd")(x, moved).item() == pytest.approx(0.5, rel=0.01)
    assert HistogramLoss(Histogram(10, circular=True))(x[:, :1], x[:, :1] + 0.9).item() == pytest.approx(0.1, rel=1e-4)


def test_joint_histograms_are_compared_bin_by_bin_unless_asked():
    x, target = torch.rand(2, 2, 3, 50)
    assert HistogramLoss(Histogram())(x, target) == HistogramLoss(Histogram(), "chi2")(x, target)
    with pytest.raises(ValueError, match="up to 1,024 bins"):
        HistogramLoss(Histogram(), "emd")(x, target)


def test_misfits_are_named():
    with pytest.raises(ValueError, match="no gradient"):
        HistogramLoss(Histogram(kernel="hard"))
    with pytest.raises(ValueError, match="each image or one for all"):
        HistogramLoss()(torch.rand(3, 1, 9), torch.rand(2, 1, 9))
