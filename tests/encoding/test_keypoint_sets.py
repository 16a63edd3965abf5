import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from torchfeat import (
    LLC,
    PCA,
    VLAD,
    BagOfWords,
    Concat,
    FisherVector,
    Flatten,
    GaussianMixture,
    HardAssignment,
    Keypoints,
    KMeans,
    Normalize,
    Pipeline,
    SoftAssignment,
    SpatialPyramid,
)

BAGS = {
    "hard": lambda: (HardAssignment(KMeans(4)), "sum"),
    "soft": lambda: (SoftAssignment(KMeans(4), 2), "max"),
    "soft_all": lambda: (SoftAssignment(KMeans(4), None), "sum"),
    "llc": lambda: (LLC(KMeans(4), 3), "max"),
    "vlad": lambda: (VLAD(KMeans(4)), "sum"),
    "netvlad": lambda: (VLAD(KMeans(4), soft=True), "sum"),
    "fisher": lambda: (FisherVector(GaussianMixture(2, max_iter=2)), "sum"),
}


def padded(device, counts, length=24):
    """Return keypoints with random weights, and NaN for padding."""
    weights = (torch.rand(len(counts), length) + 0.5) * (torch.arange(length) < torch.tensor(counts)[:, None])
    values = torch.rand(len(counts), 5, length).masked_fill(weights[:, None] == 0, torch.nan)
    return Keypoints(values, torch.rand(len(counts), 2, length), weights).to(device)


@pytest.mark.parametrize("parts", BAGS.values(), ids=BAGS)
def test_every_encoder_takes_keypoints(device, parts):
    (encoder, reduce), points = parts(), padded(device, [24, 0, 3, 17])
    bag = BagOfWords(encoder, SpatialPyramid((1, 2, (3, 1)), reduce)).fit(points)
    points.values.requires_grad_()
    vectors = bag(points)
    assert_close(vectors, bag.pool(bag.encoder(points._replace(values=points.values.nan_to_num()))))
    assert_close(vectors[2:3], bag(Keypoints(*[each[2:3, ..., :3] for each in points])))
    assert not vectors[1].any()
    assert not bag(Keypoints(*[each[..., :0] for each in points])).any()
    if vectors.requires_grad:
        assert torch.autograd.grad(vectors.square().sum(), points.values)[0].isfinite().all()


@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from([1, 2, 4]), st.sampled_from(["sum", "max"]))
def test_keypoints_on_a_grid_are_pooled_as_a_map_is(device, height, width, level, reduce):
    x, pool = torch.randn(2, 3, height, width, device=device), SpatialPyramid((level, (1, 3)), reduce)
    centers = torch.meshgrid([(torch.arange(side) + 0.5) / side for side in (width, height)], indexing="xy")
    points = Keypoints(x.flatten(2), torch.stack(centers).flatten(1).expand(2, -1, -1), torch.ones(2, height * width))
    assert_close(pool(points.to(device)), pool(x))


def test_a_weight_of_two_counts_twice(device):
    points = padded(device, [24])
    twice = Keypoints(*[torch.cat([each, each[..., :5]], -1) for each in points])
    heavier = points._replace(weights=points.weights * (1 + (torch.arange(24, device=device) < 5)))
    bag = BagOfWords(VLAD(KMeans(3)), SpatialPyramid()).fit(points)
    assert_close(bag(heavier), bag(twice))


def test_a_pipeline_fits_without_the_padding(device):
    batches = [padded(device, [0, 0]), padded(device, [20, 9]), padded(device, [24])]
    model = Pipeline(PCA(3), Normalize(), BagOfWords(SoftAssignment(KMeans(4)))).fit(batches)
    assert_close(model[0].mean, torch.cat([each.rows() for each in batches]).mean(0))
    assert_close(model(batches[1]).sum(1), torch.ones(2, device=device))
    assert model[:2](batches[1]).positions is batches[1].positions


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda points: Pipeline(Flatten())(points), "put BagOfWords before it"),
        (lambda points: Concat(Pipeline(Normalize()))(points), "end each in BagOfWords"),
        (lambda points: SpatialPyramid()(points._replace(positions=points.positions.mT)), r"positions \(B, 2, N\)"),
        (lambda points: KMeans(2).fit(points._replace(weights=points.weights * 0)), "no training image has a keypoint"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(padded("cpu", [24]))
