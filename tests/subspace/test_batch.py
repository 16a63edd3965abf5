import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition
from torch.testing import assert_close

from tests.memory import largest_tensor
from torchfeat import BatchPCA


@given(st.integers(4, 20), st.integers(3, 20), st.booleans())
def test_each_set_gets_scikit_learns_pca(device, count, features, whiten):
    sets = torch.randn(2, count, features, dtype=torch.float64) + 1000
    stage = BatchPCA(3, whiten=whiten)
    for index, x in enumerate(sets):
        peer = decomposition.PCA(3, whiten=whiten, svd_solver="full").fit(x)
        ours = [each[index].cpu() for each in (*stage.decompose(sets.to(device))[:3], stage(sets.to(device)))]
        theirs = peer.mean_, peer.components_, peer.explained_variance_, peer.transform(x)
        assert_close(ours, [torch.as_tensor(each) for each in theirs])


@pytest.mark.parametrize("shape", [(1, 6, 3), (1, 4, 5)])
def test_all_parts_have_right_gradients_twice_over(device, shape):
    x = torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(BatchPCA(2).decompose, x)
    assert torch.autograd.gradgradcheck(BatchPCA(2).decompose, x, fast_mode=True)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("features", [3, 9])
@pytest.mark.parametrize("scales", [(3, 0, 0), (1, 1, 1), (2, 2, 0), (0, 0, 0)], ids=str)
def test_gradients_are_bounded_at_repeated_and_zero_values(device, scales, features, whiten):
    axes = torch.tensor(scales).diag().float() @ torch.linalg.qr(torch.randn(features, 3)).Q.T
    x = torch.cat([axes, -axes])[None].to(device).requires_grad_()
    y = BatchPCA(3, whiten=whiten)(x)
    assert y[0].ne(0).any(0).tolist() == [scale > 0 for scale in scales]
    assert torch.autograd.grad((y * torch.randn_like(y)).sum(), x)[0].abs().max() < 100


def test_a_line_has_its_own_axis(device):
    x = torch.tensor([[[-1.0, 0, 0], [0, 0, 0], [1, 0, 0]]], device=device) * 3**0.5
    _, components, variances, _ = BatchPCA().decompose(x)
    assert_close((components[0, 0], variances[0]), (x.new_tensor([1, 0, 0]), x.new_tensor([3, 0, 0])))


def test_the_gradient_of_a_reconstruction_is_exact_at_a_repeated_value(device):
    axes = torch.tensor([2.0, 2, 1], dtype=torch.float64, device=device).diag()

    def reconstruct(x):
        parts = BatchPCA(2).decompose(x)
        return parts.projections @ parts.components

    assert torch.autograd.gradcheck(reconstruct, torch.cat([axes, -axes])[None].requires_grad_())


def test_long_vectors_get_no_square_matrix_and_too_many_components_are_refused():
    x = torch.rand(2, 5, 3000)
    assert largest_tensor(lambda: BatchPCA(2)(x)) <= x.numel()
    with pytest.raises(ValueError, match="at most 5 components"):
        BatchPCA(6)(x)
