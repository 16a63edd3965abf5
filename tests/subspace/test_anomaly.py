import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from torchfeat import PCA, KMeans, Patches, Pipeline, SubspaceAnomaly


def cloth(count, device="cpu"):
    y, x = torch.meshgrid(torch.arange(40), torch.arange(56), indexing="ij")
    waves = (x + torch.rand(count, 1, 1, 1) * 9).sin() + (0.7 * y + torch.rand(count, 1, 1, 1) * 9).sin()
    return (0.5 + waves / 9 + torch.randn(count, 1, 40, 56) / 100).to(device)


@pytest.mark.parametrize(
    "features", [None, Patches(5, 3), torch.nn.AvgPool2d(2), Pipeline(Patches(4, 2), KMeans(9))], ids=str
)
def test_a_map_peaks_on_the_defect(device, features):
    model, image = SubspaceAnomaly(features).to(device).fit(cloth(10, device)), cloth(1, device)
    image[..., 11:16, 37:42] = 1.5
    maps, scores, defective = model.inspect(image)
    assert divmod(maps.argmax().item(), 56) == pytest.approx((13, 39), abs=2)
    assert (scores.item(), defective.item()) == (maps.max().item(), True)


def test_unsmoothed_at_stride_one_the_map_is_near_the_residual_of_each_patch(device):
    model = SubspaceAnomaly(Patches(3, 1), PCA(3), inside=False, sigma=0).fit(cloth(6, device))
    image, taps = cloth(1, device), torch.arange(-3.0, 4, device=device).square().mul(-2).softmax(0)
    residuals = model.subspace.residual(F.unfold(image, 3)).view(1, 1, 38, 54)
    assert_close(model(image)[..., 4:-4, 4:-4], F.conv2d(residuals, taps.outer(taps)[None, None]), atol=1e-4, rtol=0)


def test_only_the_distance_inside_finds_a_shadow(device):
    good = cloth(20, device) + torch.randn(20, 1, 1, 1, device=device) / 30
    for inside in (True, False):
        model = SubspaceAnomaly(subspace=PCA(5), inside=inside).fit(good)
        assert (model.score(good[:1] - 0.4).item() > 1.2 * model.threshold) == inside


@pytest.mark.parametrize("channels", [1, 3])
def test_a_texture_that_fills_every_direction_still_shows_a_defect(device, channels):
    noise = (0.5 + torch.randn(12, 1, 40, 40, device=device) / 30).repeat(1, channels, 1, 1)
    noise[-1, :, 20, 5:35] = 0.9
    model = SubspaceAnomaly().fit(noise[:-1])
    assert model.score(noise[-1:]).item() > 1.2 * model.threshold


def test_reject_is_the_share_of_new_good_images_that_fail(device):
    small = cloth(1500, device)[..., :10, :10]
    model = SubspaceAnomaly(reject=0.2).fit(iter(small[:1000].split(64)))
    assert model.predict(small[1000:]).float().mean().item() == pytest.approx(0.2, abs=0.07)
    assert model.predict(small[:1] * torch.nan).item()


def test_held_out_images_are_not_learnt_from_unless_the_subspace_is_kept():
    good, others = cloth(5), cloth(3) * 2
    model = SubspaceAnomaly().fit(good)
    assert_close(model.subspace.mean, PCA().fit(Patches(8, 2)(good[[0, 2, 3, 4]])).mean)
    assert_close(model.threshold, model.score(good[1:2])[0])
    assert_close(model.fit(others, keep="subspace").threshold, model.score(others).max())


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="at least two good images"):
        SubspaceAnomaly().fit(cloth(1))
    with pytest.raises(ValueError, match="takes all 64 directions"):
        SubspaceAnomaly(subspace=PCA(), inside=False).fit(cloth(2))
    with pytest.raises(ValueError, match="features that are a map"):
        SubspaceAnomaly(torch.nn.Flatten()).fit(cloth(3))
