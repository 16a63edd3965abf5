import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import pairwise as peer
from torch.testing import assert_close

from tests.kernels import with_kernels
from tests.memory import largest_tensor
from torchfeat.distances import search
from torchfeat.distances.ranking import smallest
from torchfeat.functional import nearest, pairwise

PEERS = {
    "euclidean": peer.euclidean_distances,
    "l1": peer.manhattan_distances,
    "cosine": peer.cosine_distances,
    "chi2": lambda a, b: -peer.additive_chi2_kernel(a, b) / 2,
}
sizes = st.integers(1, 40)


@pytest.mark.parametrize("measure", PEERS)
@given(sizes, sizes, sizes)
def test_measures_match_scikit_learn_on_sparse_histograms(device, measure, n, m, d):
    a, b = (torch.randn(count, d, dtype=torch.float64).relu() for count in (n, m))
    expected = torch.from_numpy(PEERS[measure](a.numpy(), b.numpy()))
    assert_close(pairwise(a.to(device), b.to(device), measure).cpu(), expected)


@pytest.mark.parametrize("measure", PEERS)
def test_gradients_are_finite_on_empty_bins_and_equal_vectors(device, measure):
    a = torch.tensor([[0.0, 0], [1, 0], [0.5, 0.5]], device=device, requires_grad=True)
    assert torch.autograd.grad(pairwise(a, a, measure).sum(), a)[0].abs().max() < 100


def test_chi_square_is_symmetric():
    both = torch.tensor([[1.0, 0], [0.5, 0.5]])
    assert_close(pairwise(both, both, "chi2"), torch.tensor([[0, 1 / 3], [1 / 3, 0]]))


@pytest.mark.parametrize("measure", PEERS)
@given(sizes, st.integers(20, 60), st.integers(2, 20), st.integers(1, 20), st.sampled_from([7, 8192]))
def test_nearest_are_the_smallest_distances(device, monkeypatch, measure, n, m, d, k, block):
    monkeypatch.setattr(search, "BLOCK", block)
    a, b = torch.rand(n, d, device=device), torch.rand(m, d, device=device)
    distances, found = pairwise(a, b, measure), nearest(a, b, k, measure)
    assert_close(distances.gather(1, found), distances.sort(1).values[:, :k])
    assert found.sort(1).values.diff(dim=1).all()


@pytest.mark.parametrize("rows", [1, 26, 300])
@pytest.mark.parametrize("features", [1, 32])
def test_nothing_cancels_far_from_the_origin(device, rows, features):
    centers = torch.tensor([[10_000.0], [10_001.0]], device=device).repeat(1, features)
    queries = centers[1:].repeat(rows, 1)
    assert nearest(queries, centers).eq(1).all()
    assert_close(pairwise(queries, centers)[-1], queries.new_tensor([features**0.5, 0]))


@given(sizes, st.integers(12, 200), st.integers(2, 12), st.sampled_from([1, 2]), st.sampled_from([2, 1000]))
def test_the_kernel_finds_what_topk_does(n, m, k, threads, values):
    scores = torch.randint(-values, values, (n, m)).float()
    with with_kernels(threads):
        found = smallest(scores, k=k)
        assert smallest(scores * torch.nan, k=k).max() < m
    assert scores.gather(1, found).equal(scores.topk(k, largest=False).values)
    assert found.sort(1).values.diff(dim=1).all()


def test_no_whole_distance_matrix_is_held():
    a, b = torch.rand(100_000, 128), torch.rand(1024, 128)
    assert largest_tensor(lambda: nearest(a, b, 2)) <= a.numel()
    few = a[:500].clone()
    assert largest_tensor(lambda: pairwise(few, b, "chi2")) < 500 * 1024 * 128 / 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pairwise(torch.rand(2, 3), torch.rand(2, 4)), "with one D"),
        (lambda: pairwise(torch.rand(2, 3), torch.rand(2, 3), "l3"), "must be one of"),
        (lambda: nearest(torch.rand(2, 3), torch.rand(2, 3), 3), "number of references, 2"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
