import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition
from torch.testing import assert_close

from tests.memory import largest_tensor
from torchfeat import PCA
from torchfeat.subspace import solvers


@given(st.integers(5, 40), st.integers(3, 40), st.integers(1, 40), st.booleans())
def test_matches_scikit_learn_for_any_shape_and_batches(device, count, features, length, whiten):
    x = torch.randn(count, features, dtype=torch.float64)
    ours, theirs = (
        PCA(3, whiten=whiten).fit(x.to(device).split(length)),
        decomposition.PCA(3, whiten=whiten, svd_solver="full").fit(x),
    )
    y, restored = ours(x.to(device)), torch.from_numpy(theirs.inverse_transform(theirs.transform(x)))
    assert_close(y.cpu(), torch.from_numpy(theirs.transform(x)))
    assert_close(ours.explained_variance.cpu(), torch.from_numpy(theirs.explained_variance_))
    assert_close(ours.inverse(y).cpu(), restored)
    assert_close(ours.residual(x.to(device)).cpu(), (x - restored).norm(dim=1))


def test_a_direction_without_variance_outputs_zero(device):
    line = torch.tensor([[0.0, 0], [1, 1], [2, 2]], device=device)
    assert_close(PCA(2, whiten=True).fit(line)(line), line.new_tensor([[-1, 0], [0, 0], [1, 0]]))
    rounded = torch.randn(500, 2, device=device) @ torch.randn(2, 6, device=device) + 100
    assert not PCA(whiten=True).fit(rounded)(rounded)[:, 2:].any()


def test_a_small_feature_beside_a_large_one_is_not_taken_for_rounding(device):
    x = torch.randn(500, 2, device=device) * torch.tensor([1e3, 1e-3], device=device)
    assert_close(PCA(whiten=True).fit(x)(x).std(0), x.new_ones(2))


def test_data_far_from_the_origin(device):
    pca = PCA(1).fit(torch.tensor([[10_001.0, 10_000], [10_000, 10_001]], device=device))
    assert_close(pca.components.cpu(), torch.tensor([[1.0, -1]]) / 2**0.5)
    assert_close(pca.explained_variance.cpu(), torch.ones(1))


def test_long_vectors_get_no_square_matrix():
    x = torch.rand(10, 5000)
    assert largest_tensor(lambda: PCA(3).fit(x)) <= x.numel()


def test_too_many_components_are_refused():
    with pytest.raises(ValueError, match="at most 4 components"):
        PCA(5).fit(torch.rand(4, 9))
    with pytest.raises(ValueError, match=r"at most 2 components .* after the first 2, but 3"):
        PCA(3, drop=2).fit(torch.rand(4, 9))
    with pytest.raises(ValueError, match="drop=3 leaves none"):
        PCA(drop=3).fit(torch.rand(9, 3))
    with pytest.raises(ValueError, match="between 0 and 1"):
        PCA(1.0)


@given(st.integers(5, 30), st.integers(5, 30), st.integers(1, 4))
def test_the_mean_reconstruction_error_is_the_sum_of_the_dropped_eigenvalues(device, count, features, kept):
    x = torch.randn(count, features, dtype=torch.float64, device=device)
    dropped = torch.linalg.eigvalsh(x.T.cov(correction=0))[:-kept].sum()
    assert_close(PCA(kept).fit(x).residual(x).square().mean(), dropped)


@given(st.sampled_from([(30, 8), (8, 30)]), st.floats(0.05, 0.99))
def test_a_share_of_the_variance_keeps_what_scikit_learn_keeps(device, shape, share):
    x = torch.randn(shape, dtype=torch.float64)
    expected = decomposition.PCA(share, svd_solver="full").fit(x).explained_variance_ratio_
    assert_close(PCA(share).fit(x.to(device)).explained_variance_ratio.cpu(), torch.from_numpy(expected))


def test_dropping_leaves_the_later_components(device):
    x = torch.randn(20, 9, device=device)
    assert_close(PCA(3, drop=2, whiten=True).fit(x)(x), PCA(5, whiten=True).fit(x)(x)[:, 2:])


def test_distances_in_the_eigenspace_are_those_of_its_gaussian(device):
    maps = torch.randn(9, 6, 2, 3, dtype=torch.float64, device=device)
    pca, rows = PCA(4).fit(maps), maps.movedim(1, 3).flatten(0, 2)
    values, vectors = torch.linalg.eigh(rows.T.cov())
    squares = ((rows - rows.mean(0)) @ vectors).square()
    assert_close(pca.mahalanobis(maps).flatten(), (squares / values)[:, 2:].sum(1).sqrt())
    values[:2] = values[:2].mean()
    assert_close(pca.distance(maps).flatten(), (squares * values[0] / values).sum(1).sqrt())


def test_components_of_few_samples_are_orthonormal_even_without_variance(device):
    components = PCA().fit(torch.rand(3, 20, device=device).repeat(2, 1)).components
    assert_close(components @ components.T, torch.eye(6, device=device))


@pytest.mark.parametrize("kept", [20, 25])
def test_many_rows_of_low_rank_keep_their_variances_and_their_zeros(device, kept):
    x = with_spectrum(torch.logspace(0, -2, 20), 50_000, 100, device)
    expected = torch.linalg.eigvalsh(x.double().T.cov()).flip(0)[:kept].float()
    assert_close(
        PCA(kept).fit(x).explained_variance, expected * (torch.arange(kept, device=device) < 20), atol=0, rtol=1e-4
    )


def with_spectrum(deviations, count, features, device, dtype=torch.float32):
    left, right = (torch.linalg.qr(torch.randn(side, len(deviations)).double()).Q for side in (count, features))
    return ((left * deviations * count**0.5) @ right.T + 5).to(device, dtype)


@pytest.fixture
def lanczos_results(monkeypatch):
    """Let small matrices take the randomised method, and list whether each result was trusted."""
    results, method = [], solvers.leading_eigenvectors

    def noted(*arguments):
        results.append((found := method(*arguments)) is not None)
        return found

    monkeypatch.setattr(solvers, "_LARGE", 100)
    monkeypatch.setattr(solvers, "leading_eigenvectors", noted)
    return results


@pytest.mark.parametrize("shape", [(300, 700), (700, 300), (1300, 300)], ids=["wide", "held", "streamed"])
@pytest.mark.parametrize("wanted", [12, 0.6])
def test_the_randomised_method_finds_the_exact_axes_for_any_batches(device, lanczos_results, shape, wanted):
    x = with_spectrum(torch.arange(1, 251) ** -0.6, *shape, device)
    fast, exact = PCA(wanted).fit(x), PCA(wanted, solver="exact").fit(x)
    assert_close(fast.state_dict(), exact.state_dict(), atol=1e-3, rtol=0)
    assert_close(fast.explained_variance, exact.explained_variance, atol=0, rtol=1e-4)
    assert_close(PCA(wanted).fit(x.split(77)).state_dict(), fast.state_dict())
    assert lanczos_results == [True, True]


@pytest.mark.parametrize(
    "deviations",
    [torch.tensor([1.0] * 45 + [0.5] * 100), torch.tensor([1e3, *torch.linspace(0.02, 0.01, 99)]), torch.ones(3)],
    ids=["repeated", "faint", "low rank"],
)
def test_a_spectrum_that_misleads_the_randomised_method_still_comes_out_right(device, lanczos_results, deviations):
    x = with_spectrum(deviations, 400, 500, device)
    expected = PCA(50, solver="exact").fit(x).explained_variance
    assert_close(PCA(50).fit(x).explained_variance, expected, atol=0, rtol=1e-3)
    assert len(lanczos_results) == 1
