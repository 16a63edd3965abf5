import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfTransformer
from torch.testing import assert_close

from torchfeat import LLC, BagOfWords, KMeans, SpatialPyramid, TfIdf


@given(st.integers(1, 9), st.integers(1, 12), st.sampled_from([1e-4, 0.1]))
def test_llc_matches_one_linear_system_a_descriptor(device, neighbors, dimension, regularization):
    rows, centers = torch.rand(6, dimension).double(), torch.rand(7, dimension).double()
    expected = torch.zeros(6, 7).double()
    for row, code in zip(rows, expected, strict=True):
        words = (centers - row).norm(dim=1).argsort()[:neighbors]
        gram = (centers[words] - row) @ (centers[words] - row).T
        weights = (gram + regularization * gram.trace() * torch.eye(len(words))).inverse().sum(1)
        code[words] = weights / weights.sum()
    encoder = LLC(KMeans.from_centers(centers), neighbors, regularization=regularization).to(device)
    assert_close(encoder(rows.to(device)).cpu(), expected, atol=1e-5, rtol=0)


def test_llc_of_equal_words_at_the_descriptor_is_even(device):
    x = torch.ones(1, 3, device=device, requires_grad=True)
    codes = LLC(KMeans.from_centers(torch.ones(4, 3, device=device)), 4)(x)
    assert_close(codes, torch.full_like(codes, 0.25))
    assert torch.autograd.grad(codes[0, 0], x)[0].isfinite().all()


@given(st.integers(1, 5), st.integers(1, 5), st.sampled_from(["sum", "max"]))
def test_pooling_keeps_negative_weights(device, side, grid, reduce):
    x, words = torch.randn(2, 3, side, side, device=device), KMeans.from_centers(torch.rand(6, 3, device=device))
    bag = BagOfWords(LLC(words, 4), SpatialPyramid((1, grid), reduce))
    assert_close(bag(x), bag.pool(bag.encoder(x)))


def test_tfidf_matches_scikit_learn(device):
    counts = torch.poisson(torch.rand(12).expand(30, -1) * (torch.arange(12) > 0))
    expected = TfidfTransformer(norm=None).fit_transform(counts.numpy()).toarray()
    result = TfIdf().fit(list(counts.to(device).split(7)))(counts.to(device))
    np.testing.assert_allclose(result.cpu(), expected, rtol=1e-5)


def test_plain_idf_ignores_words_that_all_images_have_or_none(device):
    weights = TfIdf(smooth=False).fit(torch.tensor([[1.0, 0, 5], [2, 0, 0]], device=device)).idf
    assert weights.tolist() == pytest.approx([0, 0, np.log(2)])
