import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import box_iou

from tests.memory import largest_tensor
from tests.scenes import rings
from torchfeat import HOG, PCA, EigenspaceScorer, Patches, Pipeline, SlidingWindowDetector


def crops(count=30):
    return torch.stack([rings([(0, 0, 32)], (32, 32), seed)[0] for seed in range(count)])


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(
    ("features", "window", "dilation", "channels"),
    [(Patches(1, 1), (14, 11), 1, 1), (Patches(1, 1), 5, 2, 3), (HOG(4, step=2), (16, 20), 2, 1)],
    ids=["pixels", "colour", "hog"],
)
def test_correlations_give_the_scores_of_the_windows_themselves(
    device, features, window, dilation, channels, normalize
):
    options = {"window": window, "dilation": dilation, "scale_step": 1.5}
    detector = SlidingWindowDetector(features, EigenspaceScorer(PCA(4), normalize=normalize), **options).to(device)
    detector.fit(torch.rand(12, channels, 20, 20))
    images = torch.rand(2, channels, 40, 50, device=device)
    images[:, :, :20, :20] = 0.8
    cutting = SlidingWindowDetector(features, Pipeline(detector.scorer), **options)
    assert_close(detector(images), cutting(images), atol=2e-4, rtol=0)


def test_it_finds_what_it_has_seen_only_crops_of_at_any_scale_and_exposure(device):
    detector = SlidingWindowDetector(Patches(1, 1), EigenspaceScorer(), 16, min_scale=2, scale_step=1.05).fit(crops())
    image, truth = rings([(10, 60, 34), (70, 15, 70)], (110, 150), seed=99)
    for found in detector.to(device).detect(torch.stack([image, image / 4 + 0.1]).to(device), threshold=-0.3):
        assert len(found["boxes"]) == 2
        assert box_iou(found["boxes"].cpu(), truth).amax(0).min() > 0.85


def test_no_window_is_cut_out():
    detector = SlidingWindowDetector(Patches(1, 1), EigenspaceScorer(PCA(3)), 32, max_scale=1).fit(crops(9))
    assert largest_tensor(lambda: detector(torch.rand(1, 1, 200, 200))) < 12 * 200 * 200
    with pytest.raises(ValueError, match="fitted on 1 features a position, but there are 3"):
        detector(torch.rand(1, 3, 50, 50))


def test_reject_is_the_share_of_new_objects_that_is_missed_and_a_flat_window_is_none(device):
    windows = (torch.randn(1500, 3) @ torch.randn(3, 40) + torch.randn(1500, 40) / 3).to(device)
    scorer = EigenspaceScorer(PCA(3), reject=0.2).fit(windows[:500])
    assert scorer.predict(windows[500:]).float().mean().item() == pytest.approx(0.8, abs=0.05)
    assert not scorer.predict(torch.ones_like(windows[:1])).item()
