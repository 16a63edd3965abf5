import pytest
import torch
from sklearn.kernel_approximation import AdditiveChi2Sampler
from torch.testing import assert_close

from torchfeat import KernelMap

KERNELS = {
    "additive_chi2": lambda a, b: 2 * a * b / (a + b),
    "intersection": torch.minimum,
    "hellinger": lambda a, b: (a * b).sqrt(),
}


@pytest.mark.parametrize(
    ("kernel", "order", "error"),
    [
        ("additive_chi2", 1, 0.04),
        ("additive_chi2", 3, 0.01),
        ("intersection", 1, 0.2),
        ("intersection", 8, 0.05),
        ("hellinger", 1, 1e-6),
    ],
)
def test_dot_products_approximate_the_kernel(device, kernel, order, error):
    values = torch.logspace(-5, 0, 60, device=device)[:, None]
    mapped = KernelMap(kernel, order)(values)
    assert (mapped @ mapped.T - KERNELS[kernel](values, values.T)).abs().max() < error


def test_matches_scikit_learn_given_its_interval(device):
    x = torch.randn(6, 5, dtype=torch.float64).relu()
    expected = AdditiveChi2Sampler(sample_steps=3, sample_interval=0.4).fit_transform(x)
    assert_close(KernelMap("additive_chi2", 2, interval=0.4)(x.to(device)).cpu(), torch.from_numpy(expected))
    assert_close(KernelMap()(-x), -KernelMap()(x))
