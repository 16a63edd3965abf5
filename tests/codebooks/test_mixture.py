import numpy as np
import pytest
import torch
from sklearn import mixture
from torch.testing import assert_close

from torchfeat import GaussianMixture


def blobs(count=1500):
    which = torch.multinomial(torch.tensor([0.5, 0.3, 0.2]), count, replacement=True)
    return (2 * torch.eye(3, 5)[which] + torch.randn(count, 5) * (torch.rand(3, 5) * 0.6 + 0.3)[which]).double()


def test_scores_match_scikit_learn(device):
    rows = blobs()
    peer = mixture.GaussianMixture(3, covariance_type="diag", random_state=0).fit(rows.numpy())
    ours, x = GaussianMixture.from_components(peer.weights_, peer.means_, peer.covariances_).to(device), rows.to(device)
    np.testing.assert_allclose(ours.log_likelihood(x).cpu(), peer.score_samples(rows.numpy()))
    np.testing.assert_allclose(ours.posteriors(x).cpu(), peer.predict_proba(rows.numpy()), atol=1e-10)
    np.testing.assert_equal(ours.predict(x).cpu().numpy(), peer.predict(rows.numpy()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_fit_reaches_scikit_learns(device, dtype):
    rows = blobs(9000)  # In two parts.
    peer = mixture.GaussianMixture(3, covariance_type="diag", tol=1e-9, reg_covar=0, random_state=0).fit(rows.numpy())
    ours = GaussianMixture(3, regularization=0, tol=0, max_iter=60).fit(rows.to(device, dtype)).cpu()
    mine, theirs = ours.weights.argsort(), peer.weights_.argsort()
    np.testing.assert_allclose(ours.weights[mine], peer.weights_[theirs], atol=1e-3)
    np.testing.assert_allclose(ours.centers[mine], peer.means_[theirs], atol=1e-3)
    np.testing.assert_allclose(ours.variances[mine], peer.covariances_[theirs], atol=1e-3)


def test_no_pass_lowers_the_likelihood(device):
    rows = blobs(400).to(device)
    fits = [GaussianMixture(6, regularization=0, max_iter=passes, tol=0).fit(rows) for passes in (1, 2, 3, 8)]
    assert torch.stack([each.log_likelihood(rows).mean() for each in fits]).diff().min() > 0


def test_the_fit_follows_the_scale_of_the_data(device):
    rows = blobs(400).to(device, torch.float32)
    small, large = (GaussianMixture(3).fit(rows * scale) for scale in (2**-12, 2**12))
    assert_close(small.variances * 2**48, large.variances, rtol=1e-3, atol=0)


@pytest.mark.parametrize("points", [[[0, 0]] * 4, [[7, 7]] * 4, [[0, 5], [0, 5], [0, 5], [1, 5]]])
def test_equal_points_and_constant_features_stay_finite(device, points):
    rows = torch.tensor(points, dtype=torch.float32, device=device)
    fitted = GaussianMixture(3).fit(rows)
    assert all(value.isfinite().all() for value in fitted.state_dict().values())
    assert fitted.log_likelihood(rows + 1).isfinite().all()
    assert_close(fitted.centers[fitted.predict(rows)], rows)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianMixture(5).fit(torch.rand(3, 2)), "as its 5 words, got 3"),
        (lambda: GaussianMixture.from_components([1.0], [[0.0, 0.0]], torch.eye(2)[None]), "diagonal variances"),
        (lambda: GaussianMixture.from_components([1.0], [[0.0]], [[0.0]]), "above 0"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
