import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from torch.testing import assert_close
from torchvision.ops import box_iou

from tests.kernels import with_kernels
from tests.scenes import rings, training_scenes
from torchfeat import (
    HOG,
    PCA,
    SVM,
    DenseSIFT,
    NearestNeighbors,
    NotFittedError,
    Patches,
    Pipeline,
    SlidingWindowDetector,
)
from torchfeat.detection.resampling import Octaves
from torchfeat.detection.scoring import correlate

PEOPLE = cv2.HOGDescriptor_getDefaultPeopleDetector().ravel()


def ring_detector(features=None, scorer=None, **options):
    return SlidingWindowDetector(features or HOG(4), scorer, window=32, scale_step=1.15, **options)


@pytest.fixture(scope="module")
def trained():
    return ring_detector().fit(*training_scenes())


def assert_finds(detector, places, device="cpu", least=0.6):
    image, truth = rings(places, (110, 150), seed=99)
    (found,) = detector.detect(image[None].to(device))
    assert len(found["boxes"]) == len(places)
    assert box_iou(found["boxes"].cpu(), truth).amax(0).min() > least


@pytest.mark.parametrize(("stride", "padding"), [(8, 0), (4, 0), (8, None)])
@pytest.mark.parametrize("photograph", [data.astronaut, data.camera])
def test_the_people_detector_gives_the_window_scores_of_opencv(device, photograph, stride, padding):
    image, peer = photograph()[50:253, 100:251].copy(), cv2.HOGDescriptor()
    peer.setSVMDetector(PEOPLE)
    corners, expected = peer.detect(image, hitThreshold=-99, winStride=(stride, stride))
    features, scorer = HOG.preset("opencv", step=stride), SVM.from_weights(PEOPLE[:-1], PEOPLE[-1])
    detector = SlidingWindowDetector(features, scorer, dilation=8 // stride, padding=padding).to(device)
    scores = detector(torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1)[None].to(device))[0].flatten().tolist()
    ours = dict(zip(map(tuple, detector.boxes(203, 151)[0].flatten(0, 1)[:, :2].tolist()), scores, strict=True))
    inside = (corners > 0).all(1) | (padding == 0)  # On the border, padding changes the gradient.
    assert len(ours) == len(corners) or padding is None
    assert np.abs([ours[x, y] for x, y in corners[inside].tolist()] - expected.ravel()[inside]).max() < 2e-3


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_correlation_is_a_convolution_layer(device, height, width, dilation, differentiable):
    maps, template = (
        torch.rand(2, 5, 11, 13, device=device).double(),
        torch.rand(5, height, width, device=device).double(),
    )
    result = correlate(maps.requires_grad_(differentiable), template, dilation=dilation)
    assert_close(result, F.conv2d(maps, template[None], dilation=dilation))


def test_views_interpolate_and_keep_their_geometry(device):
    image = torch.rand(1, 2, 40, 60, device=device)
    assert_close(Octaves(image).view((25, 50), (0, 0), (1.6, 1.2)), F.interpolate(image, (25, 50), mode="bilinear"))
    assert_close(Octaves(image).view((10, 15), (0, 0), (4, 4)), F.avg_pool2d(image, 4))
    assert_close(Octaves(image).view((44, 60), (-3, 0), (1, 1)), F.pad(image, (0, 0, 3, 1), "replicate"))


def test_any_scorer_sees_the_windows_that_a_template_does(trained):
    other = ring_detector(scorer=Pipeline(trained.scorer))
    assert_close(other(rings([(9, 9, 40)])[0][None]), trained(rings([(9, 9, 40)])[0][None]))


@pytest.mark.parametrize(
    "places", [[(10, 60, 34), (70, 15, 70)], [(0, 0, 36), (106, 66, 44)], [(-6, 40, 40), (70, 76, 40)]]
)
def test_objects_are_found_at_any_scale_and_on_the_border(trained, places):
    assert_finds(trained, places)


def test_detections_are_as_torchvisions_for_any_batch(trained):
    images = [rings([(-6, 9, 40), (60, 30, 50)])[0], rings([], (50, 70))[0], torch.rand(1, 9, 300)]
    found = trained.detect(images)
    assert [len(each["labels"]) for each in found] == [2, 0, 0]
    assert [each["boxes"].shape[1] for each in found] == [4, 4, 4]
    assert found[0]["boxes"].min() == 0
    assert found[0]["scores"].diff() <= 0
    assert_close(trained.detect(torch.stack([images[0].flip(1), images[0]]))[1], found[0])
    assert_close(trained.detect(images, max_detections=1)[0]["boxes"], found[0]["boxes"][:1])
    with pytest.raises(ValueError, match="at least 24 x 24"):
        trained(images[2][None])


def test_training_from_crops_of_any_size_and_from_a_loader(device):
    objects = torch.stack([rings([(0, 0, 40)], (40, 40), seed)[0] for seed in range(6)])
    background = torch.stack([rings([], seed=seed)[0] for seed in range(4)])
    detector = ring_detector().to(device).fit([(objects, torch.ones(6)), (background, [0] * 4)])
    assert_finds(detector, [(20, 30, 50)], device)


def test_small_crops_and_a_scorer_of_distances():
    crops = torch.stack([rings([(0, 0, 16)] * (seed % 2), (16, 16), seed)[0] for seed in range(12)])
    detector = ring_detector(scorer=NearestNeighbors(), padding=0).fit(crops, torch.arange(12) % 2)
    found = detector.detect(F.interpolate(crops[:4], 32, mode="bilinear"))
    assert [len(each["scores"]) for each in found] == [0, 1, 0, 1]


def test_a_margin_is_context_and_not_part_of_the_box():
    detector = SlidingWindowDetector(HOG(4), window=40, margin=4, scale_step=1.15).fit(*training_scenes())
    assert_finds(detector, [(20, 28, 32)], least=0.95)


@pytest.mark.parametrize("features", [Pipeline(DenseSIFT(3, 4), PCA(12)), Patches(4, 2, normalize=True)])
def test_other_features_serve_too(features):
    assert_finds(ring_detector(features).fit(*training_scenes()), [(20, 30, 43)])


def test_mining_removes_false_detections():
    images, boxes = training_scenes()

    def false_detections(rounds):
        found = ring_detector(mining_rounds=rounds, max_negatives=10).fit(images, boxes).detect(images, -0.7)
        return sum((box_iou(each["boxes"], true) < 0.3).all(1).sum() for each, true in zip(found, boxes, strict=True))

    assert false_detections(3) < false_detections(0) / 2


def test_mirroring_makes_the_template_symmetric():
    crops, labels = torch.rand(12, 1, 32, 32), torch.arange(12) % 2
    template = ring_detector(mining_rounds=0).fit(crops, labels).template().unflatten(0, (2, 2, 9))
    assert_close(template, template.flip(1, 2, 4))


def test_crowds_are_not_mined_as_background():
    (images, boxes), (crowded, crowd) = training_scenes(), rings([(5, 5, 40), (60, 30, 40)], seed=7)
    targets = [{"boxes": each} for each in boxes] + [{"boxes": crowd, "iscrowd": [1, 1]}] * 5
    assert len(ring_detector().fit([*images, *[crowded] * 5], targets).detect([crowded])[0]["boxes"]) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ring_detector().detect(torch.rand(1, 1, 9, 9)), "not fitted"),
        (lambda: ring_detector().fit(torch.rand(2, 1, 32, 32)), "needs labels"),
        (lambda: ring_detector().fit(torch.rand(2, 1, 32, 32), [1, 1]), "empty of background"),
        (lambda: ring_detector().fit(torch.rand(2, 1, 32, 32), [0, 2]), "label 1 for an object"),
        (lambda: ring_detector().fit(torch.rand(1, 1, 32, 32), [[[9, 9, 4, 4]]]), "x1 < x2"),
        (lambda: ring_detector(HOG(vector=True)), "needs a map"),
        (lambda: SlidingWindowDetector(window=8), "at least 16 pixels"),
        (lambda: SlidingWindowDetector(scale_step=1), "scale_step"),
        (lambda: SlidingWindowDetector(scorer=SVM.from_weights(PEOPLE))(torch.rand(1, 1, 128, 64)), "any bias apart"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, NotFittedError), match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
@given(
    st.integers(0, 3), st.integers(1, 9), st.integers(1, 9), st.integers(1, 3), st.integers(0, 60), st.floats(0.3, 5)
)
def test_the_kernels_equal_their_torch_forms(threads, count, rows, columns, dilation, spare, scale):
    maps = torch.rand(count, 3, rows * dilation + spare, columns * dilation + spare)
    template = torch.randn(3, rows, columns)

    def both():
        return correlate(maps, template, dilation=dilation), Octaves(maps).view(
            (rows, spare + 1), (-2.5, 1), (scale, scale)
        )

    expected = both()
    with with_kernels(threads):
        assert_close(both(), expected, atol=2e-5, rtol=1e-5)
