import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.memory import largest_tensor, saved_bytes
from torchfeat import (
    VLAD,
    BagOfWords,
    FisherVector,
    GaussianMixture,
    KMeans,
    Normalize,
    Pipeline,
    SoftAssignment,
    SpatialPyramid,
)

grids = st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=3)


def mixture(centers, **options):
    weights = torch.rand_like(centers[:, 0]) + 0.5
    return GaussianMixture.from_components(weights, centers, torch.rand_like(centers) / 5 + 0.05, **options)


ENCODERS = {
    "hard": lambda centers, **options: VLAD(KMeans.from_centers(centers, **options)),
    "soft": lambda centers, **options: VLAD(KMeans.from_centers(centers, measure="cosine", **options), soft=True),
    "fisher": lambda centers, **options: FisherVector(mixture(centers, **options)),
}
each_encoder = pytest.mark.parametrize("encoder", ENCODERS.values(), ids=ENCODERS)


@pytest.mark.parametrize("soft", [False, True])
def test_vlad_matches_vlfeat(device, vlfeat, soft):
    rows, words = torch.rand(500, 16), KMeans.from_centers(torch.rand(9, 16))
    shares = SoftAssignment(words, None)(rows).numpy() if soft else None
    expected = torch.from_numpy(vlfeat.vlad(rows.numpy(), words.centers.numpy(), shares))
    result = BagOfWords(VLAD(words, soft), SpatialPyramid((1,), normalize=False)).to(device)(rows.T[None].to(device))
    assert_close(result[0].cpu(), expected, atol=1e-4, rtol=1e-4)


def test_fisher_vectors_match_vlfeat(device, vlfeat):
    rows, words = torch.rand(500, 16), mixture(torch.rand(9, 16))
    components = (each.numpy() for each in (words.weights, words.centers, words.variances))
    expected = torch.from_numpy(vlfeat.fisher_vector(rows.numpy(), *components))
    assert_close(BagOfWords(FisherVector(words)).to(device)(rows.T[None].to(device))[0].cpu(), expected)


def test_a_fisher_vector_is_the_scaled_gradient_of_the_likelihood(device):
    x, words = torch.rand(1, 4, 50, device=device), mixture(torch.rand(3, 4, device=device), trainable=True)
    by_means, by_variances = torch.autograd.grad(words.log_likelihood(x).mean(), [words.centers, words.log_variances])
    scaled = torch.stack([by_means * words.variances.sqrt(), by_variances * 2**0.5]) / words.weights.sqrt()[:, None]
    assert_close(BagOfWords(FisherVector(words))(x)[0], scaled.flatten())


@pytest.mark.parametrize("keys", [["conv.bias"], []])
def test_netvlad_follows_the_paper(device, keys):
    shapes = {"centroids": (5, 8), "conv.weight": (5, 8, 1, 1)} | dict.fromkeys(keys, (5,))
    state, x = {key: torch.randn(shape).to(device) for key, shape in shapes.items()}, torch.randn(2, 8, 4, 3).to(device)
    unit = F.normalize(x, dim=1).flatten(2)
    logits = state["conv.weight"].flatten(1) @ unit + state.get("conv.bias", x.new_zeros(5))[:, None]
    sums = (logits.softmax(1)[:, :, None] * (unit[:, None] - state["centroids"][..., None])).sum(3)
    head = Pipeline(Normalize(), BagOfWords(VLAD.from_netvlad(state, trainable=True), normalize="words"), Normalize())
    assert_close(head(x), F.normalize(F.normalize(sums, dim=2).flatten(1)))
    assert len(list(head.parameters())) == 3


@each_encoder
@given(grids, st.integers(1, 9), st.integers(1, 9), st.sampled_from([(), (2,)]))
def test_the_bag_is_the_pool_of_the_codes(device, encoder, levels, height, width, scales):
    x = torch.rand(2, 4, *scales, height, width, device=device, requires_grad=True)
    bag = BagOfWords(encoder(torch.rand(3, 4, device=device)), SpatialPyramid(levels))
    result, expected = bag(x), bag.pool(bag.encoder(x))
    assert_close(result, expected)
    assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (result, expected)), atol=1e-4, rtol=1e-4)


@each_encoder
def test_the_bag_holds_no_code_map_and_no_map_of_shares(encoder, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # A chunk grows with the threads.
    x, shares = torch.rand(1, 8, 200, 200, requires_grad=True), 200 * 200 * 512
    bag = BagOfWords(encoder(torch.rand(512, 8), trainable=True), SpatialPyramid((1, 2)))
    sizes = []
    assert saved_bytes(lambda: sizes.append(largest_tensor(lambda: bag(x)))) < 4 * shares / 10
    assert sizes[0] < shares / 10


@pytest.mark.parametrize("build", [lambda: VLAD(KMeans(3), soft=True), lambda: FisherVector(GaussianMixture(3))])
def test_data_far_from_the_origin_keeps_its_precision(device, build):
    x = (torch.rand(2, 4, 300, device=device) * 1024).round() / 1024
    near, far = (BagOfWords(build()).fit(each)(each) for each in (x, x + 1024))
    assert_close(far, near, atol=3e-3, rtol=0)


def test_cells_can_be_normalised(device):
    x = torch.rand(2, 4, 6, 6, device=device)
    bag = BagOfWords(VLAD(KMeans(3)), SpatialPyramid((1, 2)), "cells").fit(x)
    assert_close(bag(x).view(2, 5, 12), F.normalize(bag.pool(bag.encoder(x)).view(2, 5, 12), dim=2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FisherVector(KMeans(3)), "expects a GaussianMixture"),
        (lambda: VLAD(KMeans(3), trainable=True), "set soft=True"),
        (lambda: VLAD.from_netvlad({"pool.centroids": torch.eye(2)}), "remove their prefix"),
        (lambda: BagOfWords(VLAD(KMeans(3)), SpatialPyramid(reduce="max")), "pooled by sums"),
        (lambda: BagOfWords(SoftAssignment(KMeans(3)), normalize="words"), "use 'cells'"),
        (lambda: BagOfWords(FisherVector(mixture(torch.eye(2))), SpatialPyramid())(torch.rand(1, 2, 9)), "need a map"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
