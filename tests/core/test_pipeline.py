import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from tests.cases import CASES, whole_chain
from torchfeat import PCA, SVM, Concat, Flatten, KMeans, NearestNeighbors, NotFittedError, Pipeline, Stage
from torchfeat.core import streams


class Counting(Stage):
    samples = 0

    def forward(self, x):
        self.samples += len(x)
        return x


def test_names_slices_and_omitted_stages():
    model = Pipeline(pixels=Flatten(), skipped=None, reduce=PCA(2), classifier=SVM())
    assert len(model) == 3
    assert model[1] is model["reduce"] is model.reduce is model[:-1][-1]
    assert list(model[1:].arguments()) == ["reduce", "classifier"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Pipeline(reduce=PCA), "instance"),
        (lambda: Pipeline(fit=PCA()), "another name"),
        (lambda: Pipeline(Flatten()).predict(torch.rand(1, 2)), "classifier or a codebook"),
        (lambda: Concat(Flatten(), nn.Identity())(torch.rand(1, 2, 3)), "axis 1 only"),
        (lambda: Pipeline(PCA(2), KMeans(2)).fit(iter([torch.rand(9, 3)])), "only once"),
        (lambda: SVM().fit(torch.rand(4, 2)), "needs labels"),
        (lambda: SVM().fit(torch.rand(4, 2), torch.arange(3)), "one label for each"),
        (lambda: SVM().fit(torch.rand(2, 2), ["cat", "dog"]), "by its index"),
        (lambda: SVM().fit(torch.rand(2, 2), torch.tensor([0.5, 1])), "whole numbers"),
        (lambda: PCA().fit([torch.rand(9, 3), torch.rand(9, 4)]), "expects 3 features"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_each_stage_is_fitted_on_the_output_of_those_before(device):
    x = torch.rand(50, 6, device=device)
    model = Pipeline(PCA(3), KMeans(4)).fit(x)
    assert_close(model[1].centers, KMeans(4).fit(PCA(3).fit(x)(x)).centers)


@pytest.mark.parametrize(("budget", "passes"), [(1 << 20, 1), (100, 3)])
def test_features_are_computed_once_if_they_fit_in_memory(monkeypatch, budget, passes):
    monkeypatch.setattr(streams, "REPLAY_BYTES", budget)
    loader = DataLoader(TensorDataset(torch.rand(40, 6), torch.arange(40) % 2), batch_size=16, shuffle=True)
    assert Pipeline(Counting(), PCA(3), KMeans(4), SVM()).fit(loader)[0].samples == 40 * passes


def test_a_loader_may_reuse_its_buffer():
    x, labels = torch.rand(12, 4), torch.arange(12)

    class Reusing:
        def __iter__(self):
            buffer = torch.empty(3, 4)
            return ((buffer.copy_(rows), y) for rows, y in zip(x.split(3), labels.split(3), strict=True))

    assert Pipeline(PCA(), NearestNeighbors()).fit(Reusing()).predict(x).equal(labels)


def test_foreign_modules_are_fitted_around_and_left_alone():
    network = nn.Sequential(nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.Dropout())
    model = Pipeline(network=network, reduce=PCA(2)).fit(torch.rand(8, 1, 9, 9))
    assert model.is_fitted
    assert network.training
    assert network[1].num_batches_tracked == 0


def test_keep_leaves_a_fitted_part():
    model, (x, labels) = CASES["pipeline"].fitted(), CASES["pipeline"].training()
    centers, mean = model.words.encoder.codebook.centers.clone(), model.reduce.mean.clone()
    model.fit(x[:20], labels[:20], keep=["words.encoder.codebook"])
    assert model.words.encoder.codebook.centers.equal(centers)
    assert not model.reduce.mean.equal(mean)
    with pytest.raises(NotFittedError):
        whole_chain(False).fit(x, labels, keep="reduce")


@pytest.mark.parametrize("what", ["pixels", "centers"])
def test_gradient_descent_through_the_whole_chain_lowers_the_loss(device, what):
    model, images = CASES["pipeline"].fitted(device, trainable=True), CASES["pipeline"].inputs(4, device)
    free = images.requires_grad_() if what == "pixels" else model.words.encoder.codebook.centers
    optimizer, losses = torch.optim.Adam([free], lr=0.01), []
    for _ in range(25):
        loss = nn.functional.cross_entropy(5 * model(images), torch.tensor([0, 1, 2, 0], device=device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 3
