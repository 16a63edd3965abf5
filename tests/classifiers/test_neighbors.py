import pytest
import torch
from sklearn.covariance import oas
from sklearn.neighbors import KNeighborsClassifier
from torch.testing import assert_close

import torchfeat
from tests.memory import largest_tensor
from torchfeat import NearestNeighbors
from torchfeat.classifiers import neighbors as module
from torchfeat.functional import pairwise

BENT = torch.tensor([[0.0, 1, 2, 0.5]])


@pytest.mark.parametrize("measure", ["euclidean", "l1", "cosine"])
@pytest.mark.parametrize("neighbors", [1, 5, 15])
def test_votes_match_scikit_learn(device, measure, neighbors):
    x, labels, queries = torch.randn(200, 12), torch.randint(2, (200,)) * 5 - 1, torch.randn(50, 12)
    expected = KNeighborsClassifier(neighbors, metric=measure).fit(x, labels).predict(queries).tolist()
    ours = NearestNeighbors(neighbors, measure).fit(x.to(device), labels)
    assert ours.predict(queries.to(device)).tolist() == ours.classify(queries.to(device))[0].tolist() == expected


def test_a_tie_goes_to_the_nearer_class(device):
    x = torch.tensor([[0.0], [1]], device=device)
    assert NearestNeighbors(2).fit(x, torch.tensor([3, 8])).predict(0.4 + 0.2 * x).tolist() == [3, 8]


@pytest.mark.parametrize("neighbors", [1, 2])
def test_a_query_beyond_the_greatest_distance_is_unknown(device, neighbors):
    x, queries = (
        torch.tensor([[0.0], [1], [9]], device=device),
        torch.tensor([[3.0], [3.1], [torch.nan]], device=device),
    )
    nearest = NearestNeighbors(neighbors, max_distance=2, unknown=-7).fit(x, torch.tensor([3, 3, 8]))
    assert nearest.predict(queries).tolist() == nearest.classify(queries)[0].tolist() == [3, -7, -7]


@pytest.mark.parametrize("measure", ["euclidean", "chi2"])
def test_reject_is_the_share_of_new_views_that_is_turned_away(device, measure, tmp_path):
    x, labels = torch.rand(3000, 4, device=device), torch.arange(1000) % 5
    torchfeat.save(NearestNeighbors(measure=measure, reject=0.1).fit(x[:1000], labels), tmp_path / "model")
    nearest = torchfeat.load(tmp_path / "model", device)
    assert nearest.predict(x[1000:]).eq(-1).float().mean().item() == pytest.approx(0.1, abs=0.03)
    assert nearest.predict(x[:9] + 2).eq(-1).all()
    assert nearest.calibrate(x[1000:1099] + 1).predict(x[1000:1099] + 1).eq(-1).sum() == 9


def test_mistakes_in_rejecting_are_named():
    with pytest.raises(ValueError, match="each has one; give max_distance"):
        NearestNeighbors(reject=0.1).fit(torch.eye(2), torch.tensor([0, 1]))
    with pytest.raises(ValueError, match="-1 stands for a rejected query"):
        NearestNeighbors(max_distance=1).fit(torch.eye(2), torch.tensor([-1, 1]))
    with pytest.raises(ValueError, match="exclude each other"):
        NearestNeighbors(max_distance=1, reject=0.1)
    with pytest.raises(ValueError, match="pass reject"):
        NearestNeighbors().fit(torch.eye(2), torch.tensor([0, 1])).calibrate(torch.eye(2))


@pytest.mark.parametrize("neighbors", [1, 3])
@pytest.mark.parametrize("given", [False, True])
def test_mahalanobis_takes_or_estimates_its_covariance_and_keeps_it(device, tmp_path, neighbors, given):
    x, labels = torch.randn(90, 5) @ torch.randn(5, 5), torch.randint(2, (60,))
    covariance = x.T.cov() if given else torch.from_numpy(oas(x[:60])[0])
    ours = NearestNeighbors(neighbors, "mahalanobis", covariance=covariance if given else None).fit(x[:60], labels)
    torchfeat.save(ours, tmp_path / "model")
    peer = KNeighborsClassifier(neighbors, metric="mahalanobis", metric_params={"V": covariance.double().numpy()})
    predicted = torchfeat.load(tmp_path / "model", device).predict(x[60:].to(device))
    assert predicted.tolist() == peer.fit(x[:60], labels).predict(x[60:]).tolist()


@pytest.mark.parametrize("diagonal", [False, True])
def test_mahalanobis_scores_are_those_of_pairwise_far_from_the_origin(device, diagonal):
    x = (torch.randn(40, 5) @ (torch.eye(5) + torch.rand(5, 5)) + 1e4).to(device)
    covariance = x.var(0) if diagonal else x.double().T.cov()
    ours = NearestNeighbors(measure="mahalanobis", covariance=covariance).fit(x[:30], torch.arange(30))
    assert_close(ours(x[30:]), -pairwise(x[30:], x[:30], "mahalanobis", covariance=covariance))
    with pytest.raises(ValueError, match="must cover the 4 features"):
        ours.fit(x[:, :4], torch.arange(40))


def test_many_training_vectors_are_taken_a_block_at_a_time(device, monkeypatch):
    monkeypatch.setattr(module, "BLOCK", 64)
    x, queries, labels = torch.rand(1000, 2, device=device), torch.rand(50, 2, device=device), torch.arange(1000) // 200
    nearest = NearestNeighbors().fit(x, labels)
    assert_close(nearest(queries), -pairwise(queries, x).view(50, 5, 200).amin(2))
    assert largest_tensor(lambda: nearest(queries)) <= 50 * 64


def test_a_training_vector_that_the_measure_cannot_take_is_named_by_fit():
    with pytest.raises(ValueError, match="a histogram is empty"):
        NearestNeighbors(measure="emd").fit(torch.tensor([[1.0, 0], [0, 0]]), torch.arange(2))


def test_long_vectors_get_a_diagonal_covariance():
    x = torch.rand(6, 5000) * (torch.arange(5000) % 2)
    nearest = NearestNeighbors(measure="mahalanobis").fit(x, torch.arange(6))
    assert nearest.whitener.shape == (5000,)
    assert nearest.predict(x + 0.01).tolist() == list(range(6))


@pytest.mark.parametrize(("ground", "nearest"), [(None, 0), ("circle", 1), ((BENT - BENT.T).abs(), 1)])
def test_emd_gets_its_ground_distance(ground, nearest):
    model = NearestNeighbors(measure="emd", ground=ground).clone().fit(torch.eye(4)[[2, 3]], torch.arange(2))
    assert model.predict(torch.eye(4)[:1]).item() == nearest
    with pytest.raises(ValueError, match="ground"):
        NearestNeighbors(ground="circle")
