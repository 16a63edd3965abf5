import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.covariance import oas
from torch.testing import assert_close

from torchfeat._runtime import splitting
from torchfeat.core.statistics import gram, moments, sample, shrunk_covariance
from torchfeat.core.streams import Stream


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


@pytest.mark.parametrize("count", [3, 200])
def test_a_shrunk_covariance_is_scikit_learns(device, count):
    rows = torch.randn(count, 8).double() @ torch.randn(8, 8).double()
    assert_close(shrunk_covariance(moments([rows.to(device)])).cpu(), torch.from_numpy(oas(rows)[0]))


@pytest.mark.parametrize("diagonal", [False, True])
def test_a_shrunk_covariance_of_constant_features_is_positive(diagonal):
    for rows in (torch.ones(5, 3), torch.eye(3)[[0, 1]]):
        covariance = shrunk_covariance(moments([rows], diagonal=diagonal))
        assert (covariance if diagonal else torch.linalg.eigvalsh(covariance)).min() > 0.01


@pytest.mark.parametrize("change", ["none", "low rank", "late jump", "late burst", "late feature"])
def test_float32_products_are_taken_only_where_no_direction_suffers(change):
    rows = torch.randn(60_000, 130)
    if change == "low rank":
        rows[:, 1:] = rows[:, :1] + rows[:, 1:] * 1e-3
    rows[:40_000, 5] *= change != "late feature"
    rows[40_000:] += {"late jump": 1e4, "late burst": 1e4 * torch.randn(20_000, 1)}.get(change, 0)
    rows += 1000
    expected = torch.linalg.eigvalsh(rows.double().T.cov() * 59_999)
    assert_close(torch.linalg.eigvalsh(moments(rows.split(7001)).scatter), expected, atol=0, rtol=1e-5)


@given(st.integers(1, 9), st.sampled_from([3, 128, 200, 600]))
def test_a_gram_matrix_in_strips_is_the_product(device, count, features):
    rows = torch.randn(count, features, dtype=torch.float64, device=device)
    assert_close(gram(rows), rows.T @ rows)


def test_a_mapped_file_is_read_in_pieces(tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((4000, 50), np.float32))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")[::-1]
    monkeypatch.setattr(splitting, "_FLOATS_PER_CORE", 100)
    pieces = list(Stream.of(rows).rows())
    assert max(each.untyped_storage().nbytes() for each in pieces) < rows.nbytes / 10
    assert np.array_equal(torch.cat(pieces), rows)
