import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier

from torchfeat import NearestNeighbors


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
