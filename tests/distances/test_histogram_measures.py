import math

import cv2
import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import distance
from torch.testing import assert_close

from tests.memory import largest_tensor, saved_bytes
from torchfeat import NearestNeighbors
from torchfeat._runtime import splitting
from torchfeat.distances.measures import MEASURES
from torchfeat.functional import nearest, paired, pairwise

BINS = 12
PLACES = torch.arange(BINS, dtype=torch.float64)
LINE = (PLACES[:, None] - PLACES).abs()
COVARIANCE = 0.5**LINE


def opencv(method):
    return lambda p, q: cv2.compareHist(np.float32(p), np.float32(q), method)


EXACT = {
    "chi2": ("chi2", {}, lambda p, q: opencv(cv2.HISTCMP_CHISQR_ALT)(p, q) / 4),
    "intersection": ("intersection", {}, lambda p, q: 1 - opencv(cv2.HISTCMP_INTERSECT)(p, q)),
    "hellinger": ("hellinger", {}, opencv(cv2.HISTCMP_HELLINGER)),
    "bhattacharyya": ("bhattacharyya", {}, lambda p, q: -math.log(max(np.sqrt(p * q).sum(), 1e-10))),
    "kl": ("kl", {}, opencv(cv2.HISTCMP_KL_DIV)),
    "jeffreys": ("jeffreys", {}, lambda p, q: opencv(cv2.HISTCMP_KL_DIV)(p, q) + opencv(cv2.HISTCMP_KL_DIV)(q, p)),
    "full": ("mahalanobis", {"covariance": COVARIANCE}, lambda p, q: distance.mahalanobis(p, q, COVARIANCE.inverse())),
    "diagonal": ("mahalanobis", {"covariance": PLACES + 1}, lambda p, q: distance.seuclidean(p, q, PLACES + 1)),
    "line": ("emd", {}, lambda p, q: stats.wasserstein_distance(PLACES, PLACES, p, q)),
    "circle": ("emd", {"ground": "circle"}, lambda p, q: ot.emd2(p, q, LINE.minimum(BINS - LINE).numpy())),
}
EVERY = [(name, {}) for name in ("euclidean", "l1", "cosine")] + [each[:2] for each in EXACT.values()]


def histograms(count, bins=BINS, filled=0.6, device="cpu"):
    x = torch.rand(count, bins, dtype=torch.float64) * (torch.rand(count, bins) < filled)
    x[torch.arange(count), torch.randint(bins, (count,))] += 0.1
    return (x / x.sum(1, keepdim=True)).to(device)


def test_every_measure_is_covered():
    assert {name for name, _ in EVERY} == MEASURES.keys()


@pytest.mark.parametrize(("measure", "options", "peer"), EXACT.values(), ids=EXACT)
@given(st.integers(1, 5), st.integers(1, 5), st.floats(0, 1))
def test_equals_its_peer(device, measure, options, peer, n, m, filled):
    a, b = histograms(n, filled=filled), histograms(m, filled=filled)
    expected = torch.tensor([[float(peer(p, q)) for q in b.numpy()] for p in a.numpy()])
    assert_close(
        pairwise(a.float().to(device), b.float().to(device), measure, **options).cpu(), expected, atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize(("measure", "options"), [*EVERY, ("emd", {"ground": LINE.sqrt()})])
def test_matched_rows_search_and_the_classifier_agree(device, monkeypatch, measure, options):
    a, b = histograms(7, device=device), histograms(7, device=device)
    every = pairwise(a, b, measure, **options)
    monkeypatch.setattr(splitting, "_FLOATS_PER_CORE", 100)
    assert_close(paired(a, b, measure, **options), every.diagonal())
    assert_close(paired(a, b[:1], measure, **options), every[:, 0])
    assert_close(every.gather(1, nearest(a, b, 2, measure, **options)), every.sort().values[:, :2])
    assert_close(NearestNeighbors(measure=measure, **options).fit(b, torch.arange(7))(a), -every)
    assert pairwise(a, a, measure, **options).diagonal().max() < 1e-6
    assert pairwise(a[:0], b, measure, **options).shape == (0, 7)


@pytest.mark.parametrize(("measure", "options"), EVERY)
def test_gradients_are_right_and_finite_on_empty_bins(device, measure, options):
    def compare(a, b):
        return pairwise(a, b, measure, **options)

    assert torch.autograd.gradcheck(compare, [histograms(2, filled=1, device=device).requires_grad_() for _ in "ab"])
    sparse = histograms(4, filled=0.2, device=device).float().requires_grad_()
    assert torch.autograd.grad(compare(sparse, sparse).sum(), sparse)[0].abs().max() < 1e6


@pytest.mark.parametrize(("measure", "options"), EVERY)
def test_no_measure_builds_all_terms(measure, options):
    a, b = (histograms(600).float().requires_grad_() for _ in "ab")
    assert largest_tensor(lambda: pairwise(a, b, measure, **options).sum().backward()) < 600 * 600 * BINS / 4
    assert saved_bytes(lambda: pairwise(a, b, measure, **options)) < 600 * 600 * BINS * 4 * 0.6


@pytest.mark.parametrize("measure", ["intersection", "hellinger", "bhattacharyya", "kl", "jeffreys"])
def test_an_empty_histogram_is_never_the_nearest(measure):
    a = torch.cat([histograms(5, filled=1), torch.zeros(1, BINS)])
    every = pairwise(a, a, measure)
    assert every.isfinite().all()
    assert_close(pairwise(a * 1e-9, a * 1e-9, measure), every)
    assert min(every[5].min(), every[:, 5].min()) > every[:5, :5].max()


GRID = torch.cartesian_prod(torch.arange(5.0), torch.arange(6.0)).double()
GROUNDS = {
    "plane": torch.cdist(GRID, GRID),
    "squared": torch.cdist(GRID, GRID) ** 2 * 1e3,
    "arbitrary": torch.rand(30, 30, generator=torch.Generator().manual_seed(0)).double(),
}


@pytest.mark.parametrize("ground", GROUNDS.values(), ids=GROUNDS)
@pytest.mark.parametrize("filled", [0.1, 1])
def test_sinkhorn_is_within_a_percent_of_the_exact_distance(device, ground, filled):
    a = histograms(4, 30, filled)
    b = torch.cat([histograms(3, 30, filled), 0.99 * a[:1] + 0.01 * a[1:2]])
    exact = torch.tensor([[ot.emd2(p, q, ground.numpy()) for q in b.numpy()] for p in a.numpy()])
    ratio = pairwise(a.to(device), 7 * b.to(device), "emd", ground=ground).cpu() / exact
    assert 0.99 <= ratio.min() <= ratio.max() <= 1 + 1e-6


def test_sinkhorns_gradient_is_that_of_the_exact_distance():
    a, b = (histograms(6, filled=1).requires_grad_() for _ in "ab")
    exact, approximate = (torch.autograd.grad(paired(a, b, "emd", ground=g).sum(), (a, b)) for g in ("line", LINE))
    assert torch.cosine_similarity(torch.cat(exact), torch.cat(approximate)).mean() > 0.97


@pytest.mark.parametrize(
    ("a", "measure", "options", "message"),
    [
        ([0.0, 0.0], "emd", {}, "empty"),
        ([1.0, -1.0], "kl", {}, "negative"),
        ([1.0, 1.0], "mahalanobis", {}, "needs a covariance"),
        ([1.0, 1.0], "mahalanobis", {"covariance": torch.ones(2, 2)}, "positive definite"),
        ([1.0, 1.0], "mahalanobis", {"covariance": torch.eye(3)}, "the 2 features"),
        ([1.0, 1.0], "emd", {"ground": "ring"}, "'circle'"),
        ([1.0, 1.0], "emd", {"ground": -torch.eye(2)}, "not negative"),
        ([1.0, 1.0], "l1", {"ground": "line"}, "no options"),
    ],
)
def test_what_a_measure_cannot_take_is_named(a, measure, options, message):
    with pytest.raises(ValueError, match=message):
        pairwise(torch.tensor([a]), torch.ones(1, 2), measure, **options)
