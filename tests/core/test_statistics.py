import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from torchfeat.core.statistics import moments, sample


@given(st.integers(2, 60), st.integers(1, 9), st.sampled_from([0.0, 1e6]))
def test_moments_are_the_covariance_for_any_batches(device, count, length, offset):
    rows = torch.rand(count, 3, dtype=torch.float64, device=device)
    result = moments((rows + offset).split(length))
    assert result.samples == count
    assert_close(result.scatter, rows.T.cov() * (count - 1))
    assert_close(moments((rows + offset).split(length), diagonal=True).scatter, result.scatter.diagonal())


@pytest.mark.parametrize("length", [7, 1000, 50_000])
def test_a_sample_of_sorted_data_is_uniform_whatever_the_batches(device, length):
    rows = torch.arange(20_000.0, device=device)[:, None]
    drawn = sample(rows.split(length), 2000, seed=3)
    assert drawn.equal(sample([rows], 2000, seed=3))
    assert len(drawn.unique()) == 2000
    assert ((drawn[:, 0] // 2000).long().bincount() - 200).abs().max() < 50
