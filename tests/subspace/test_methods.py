"""LDA, ICA, NMF and CCA against scikit-learn and plain definitions, in float64."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import cross_decomposition, datasets, decomposition
from sklearn.covariance import oas
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from torch.testing import assert_close

from tests.memory import largest_tensor
from torchfeat import CCA, ICA, LDA, NMF


def assert_same_but_for_signs(ours, theirs, **tolerances):
    ours, theirs = ours.cpu(), torch.as_tensor(theirs)
    assert_close(ours, theirs * (ours * theirs).sum(0).sign(), **tolerances)


def classes(count, features, number=4):
    labels = torch.randperm(count) % 7 % number * 3 - 2
    return torch.randn(count, features).double() + torch.randn(20, features)[labels + 2], labels


@given(st.sampled_from([datasets.load_wine, datasets.load_iris]), st.integers(5, 200))
def test_lda_is_scikit_learns_for_any_batches(device, load, length):
    x, labels = map(torch.from_numpy, load(return_X_y=True))
    peer = LinearDiscriminantAnalysis(solver="eigen").fit(x, labels)
    ours = LDA().fit(list(zip(x.to(device).split(length), labels.split(length), strict=True)))
    assert_same_but_for_signs(ours(x.to(device)), peer.transform(x - x.mean(0)), atol=1e-6, rtol=0)
    assert_close(
        (ours.separation / ours.separation.sum()).cpu(), torch.from_numpy(peer.explained_variance_ratio_.copy())
    )


@given(st.integers(14, 30), st.integers(8, 50), st.sampled_from([None, 0.1, 1.0]))
def test_shrunk_lda_solves_its_eigenproblem(device, count, features, shrinkage):
    x, labels = classes(count, features)
    means = torch.stack([x[labels == label].mean(0) for label in labels])
    within, between = ((each.T @ each / count).numpy() for each in (x - means, means - x.mean(0)))
    # Rotated to as many rows as it has degrees of freedom, the spread within the classes is a plain sample.
    degrees = torch.linalg.svd((labels[:, None] == labels.unique()).double()).U[:, 4:].T @ x
    share = shrinkage or oas(degrees, assume_centered=True)[1]
    values, vectors = scipy.linalg.eigh(
        between, (1 - share) * within + share * within.trace() / features * np.eye(features)
    )
    ours = LDA(shrinkage=shrinkage).fit(x.to(device), labels)
    assert_same_but_for_signs(ours.components.T, vectors[:, :-4:-1].copy(), atol=1e-6, rtol=0)
    assert_close(ours.separation.cpu(), torch.from_numpy(values[:-4:-1].copy()))


def test_lda_works_with_far_more_features_than_samples(device):
    x, labels = classes(60, 3000)
    lda = LDA()
    assert largest_tensor(lambda: lda.fit(x[:30].to(device), labels[:30])) <= x.numel()
    y = lda(x.to(device)).cpu()
    assert labels[torch.cdist(y[30:], y[:30]).argmin(1)].equal(labels[30:])
    assert LDA().fit(x[:3], torch.arange(3))(x).isfinite().all()  # One sample a class.


def test_lda_takes_a_label_for_each_position(device):
    x, labels = classes(60, 5)
    maps = x.view(3, 4, 5, 5).movedim(3, 1).to(device)
    assert_close(LDA().fit(maps, labels.view(3, 4, 5)).components.cpu(), LDA().fit(x, labels).components)


def test_lda_of_many_classes_gets_no_matrix_of_their_pairs():
    x, labels = torch.rand(4000, 3), torch.arange(4000) // 2
    assert largest_tensor(lambda: LDA().fit(x, labels)) < 10 * x.numel()


def test_ica_finds_scikit_learns_sources(device):
    sources = torch.cat([torch.rand(3000, 2), torch.distributions.Laplace(0, 1).sample((3000, 2))], 1).double()
    x = sources @ torch.randn(4, 7).double() + 50
    theirs = torch.from_numpy(decomposition.FastICA(4, tol=1e-14, random_state=0).fit_transform(x))
    ica = ICA(tol=1e-14).fit(x.to(device))
    ours = ica(x.to(device))
    assert_same_but_for_signs(ours, theirs[:, (ours.cpu().T @ theirs).abs().argmax(1)], atol=1e-5, rtol=0)
    assert_close(ica.inverse(ours).cpu(), x)
    assert_close(ICA(tol=1e-14, seed=1).fit(x.to(device))(x.to(device)), ours, atol=1e-5, rtol=0)


def test_ica_says_when_it_has_not_converged(caplog):
    ICA(max_iter=2).fit(torch.randn(200, 8))
    assert "raise max_iter" in caplog.text


@pytest.mark.filterwarnings("ignore:Maximum number of iterations")
@pytest.mark.parametrize("count", [2, 12, 50])
def test_nmf_reaches_scikit_learns_error(device, count):
    x = torch.from_numpy(datasets.load_digits().data[:400]).to(device)
    nmf = NMF(count).fit(x)
    assert min(nmf.components.min(), nmf(x).min()) >= 0
    peer = decomposition.NMF(count, random_state=0).fit(x.cpu())
    assert (nmf.inverse(nmf(x)) - x).norm() < 1.01 * peer.reconstruction_err_


@given(st.integers(1, 6), st.sampled_from([1e-12, 1.0, 1e12]))
def test_nmf_weights_are_non_negative_least_squares_at_any_scale(device, count, scale):
    x = torch.rand(30, 15).double() ** 3
    nmf = NMF(count, max_iter=20).fit(x.to(device) * scale)
    expected = np.array([scipy.optimize.nnls(nmf.components.T.cpu(), row)[0] for row in x[:5] - 0.1])
    assert_close(nmf((x[:5] - 0.1).to(device) * scale).cpu() / scale, torch.from_numpy(expected), atol=1e-5, rtol=0)


def test_nmf_finds_parts_that_do_not_overlap_and_survives_spare_components(device):
    parts = torch.eye(4, device=device).repeat_interleave(4, 1) / 2
    x = (torch.rand(200, 4, device=device) - 0.4).relu() @ parts
    assert (NMF(4).fit(x).components @ parts.T).amax(0).min() > 0.999
    for data in (x, x * 0, x * 0 + 1):
        spare = NMF(9).fit(data)
        assert_close(spare.inverse(spare(data)), data, atol=0.01, rtol=0)


@given(st.integers(2, 6), st.integers(2, 4))
def test_cca_is_scikit_learns_and_regresses_by_least_squares(device, features, outputs):
    x = torch.randn(60, features).double()
    y = x @ torch.randn(features, outputs).double() + torch.randn(60, outputs) * torch.arange(1, outputs + 1)
    cca = CCA().fit(x.to(device), y)
    theirs = cross_decomposition.CCA(min(features, outputs), tol=1e-16, max_iter=9999).fit_transform(x, y)
    ours = cca(x.to(device)), cca.project_targets(y.to(device))
    for mine, peer in zip(ours, theirs, strict=True):
        assert_same_but_for_signs(mine, peer / peer.std(0, ddof=1), atol=1e-4, rtol=0)
    assert_close((ours[0] * ours[1]).sum(0) / 59, cca.correlations)
    if features >= outputs:
        assert_close(cca.predict(x.to(device)).cpu(), torch.from_numpy(LinearRegression().fit(x, y).predict(x)))


def test_cca_regresses_an_angle_and_a_length_from_long_vectors(device):
    poses = torch.rand(80, 2) * torch.tensor([360, 5])
    poses[-2:, 0] = torch.tensor([2, 358])
    angles = poses[:, 0].deg2rad()
    x = (torch.stack([angles.cos(), angles.sin(), poses[:, 1]], 1) @ torch.randn(3, 500)).to(device)
    x += torch.randn_like(x) / 20
    errors = CCA(periods=(360, None)).fit(x[:60], poses[:60]).predict(x[60:]).cpu() - poses[60:]
    assert (errors.abs().amax(0) < torch.tensor([2, 0.2])).all()


@pytest.mark.parametrize(
    ("stage", "x", "labels", "message"),
    [
        (LDA(), torch.eye(4), [5] * 4, "two classes, got only the label 5"),
        (LDA(2), torch.eye(4), [0, 0, 1, 1], "at most 1 components in 2 classes"),
        (LDA(shrinkage=0), torch.eye(4), [0, 0, 1, 1], "too few for shrinkage=0"),
        (LDA(), torch.ones(4, 2), [0, 0, 1, 1], "samples that differ"),
        (LDA(), torch.eye(4), None, "needs labels"),
        (LDA(), torch.eye(2), [0.5, 1], "whole numbers"),
        (ICA(4), torch.eye(4), None, "at most 3 components"),
        (NMF(2), torch.eye(4) - 0.5, None, "without negative values, got -0.5"),
        (NMF(5), torch.eye(4), None, "at most 4 components"),
        (CCA(2), torch.eye(4), [1, 2, 3, 4], "at most 1 components"),
        (CCA(), torch.eye(2), [1, torch.nan], "NaN"),
        (CCA(periods=(360, None)), torch.eye(2), [1, 2], "periods has 2 entries"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(stage, x, labels, message):
    with pytest.raises(ValueError, match=message):
        stage.fit(x, labels)
