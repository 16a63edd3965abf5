import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition
from torch.testing import assert_close

from tests.memory import largest_tensor
from torchfeat import PCA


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
