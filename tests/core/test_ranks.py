"""Fits over three real processes on loopback. One launch serves all checks, since it takes seconds."""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import torchfeat
from tests.cases import CASES, whole_chain
from torchfeat import LDA, PCA, KMeans, NearestNeighbors, Normalize, TfIdf
from torchfeat.core.ranks import Ranks
from torchfeat.core.shards import Rows
from torchfeat.core.statistics import sample

pytestmark = pytest.mark.slow

SHARDS = [slice(0, 0), slice(0, 7), slice(7, None)]
"""Rank 0, whose state all end with, has no data."""


def data(count, features):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(count) * 4 // count
    x = torch.randn(count, features, generator=generator) * torch.linspace(1, 3, features)
    return x + 4 * torch.randn(4, features, generator=generator)[labels] + 100, labels


EXACT = {
    "pca": (lambda: PCA(5), data(500, 12)),
    "wide_pca": (lambda: PCA(5), data(20, 300)),
    "lda": (LDA, data(500, 12)),
    "wide_lda": (LDA, data(20, 300)),
    "standardize": (lambda: Normalize("standardize"), data(50, 3)),
    "tfidf": (TfIdf, (data(50, 3)[0].sub(100).relu(), data(50, 3)[1])),
}


def on_shards(stage, x, labels, **options):
    shard = SHARDS[dist.get_rank()]
    return stage.fit(x[shard], labels[shard], distributed=True, **options)


def error_of(call):
    with pytest.raises((ValueError, TypeError)) as caught:
        call()
    return str(caught.value)


def gradients(stage, x):
    stage(x).square().sum(1).mean().backward()
    return [each.grad for each in stage.parameters()]


def trainable_chain():
    return whole_chain(True).fit(*CASES["pipeline"].training()), CASES["pipeline"].inputs(6)


def work():
    """Return what this rank gets from each fit."""
    rank, (x, labels) = dist.get_rank(), data(3000, 8)
    results = {name: on_shards(build(), *pair).state_dict() for name, (build, pair) in EXACT.items()}
    results["every"] = {
        name: on_shards(case.build(False), *case.training()).state_dict() for name, case in CASES.items()
    }
    dealt = CASES["anomaly"].training()[0][rank::3]
    results["dealt"] = CASES["anomaly"].build(False).fit(dealt, distributed=True).threshold
    results["kmeans"] = on_shards(KMeans(20, max_samples=2000), x, labels).centers
    points = torch.tensor([[[0.0], [1.0]], [[10.0], [11.0]], [[0.0], [0.0]]])[rank][: 2 * (rank < 2)]
    results["two"] = KMeans(2).fit(points, distributed=True).centers.flatten().sort().values
    weights = torch.tensor([3.0, 1.0])[: len(points)]
    results["weighted"] = KMeans(2).fit(points, sample_weight=weights, distributed=True).centers.flatten().sort().values
    numbers = torch.arange(40_000.0)[:, None].split([0, 4000, 36_000])[rank]
    results["sample"] = sample(Rows([numbers] if rank else [], Ranks.of(True)), 2000, 0)
    dataset = TensorDataset(torch.arange(10.0)[:, None], torch.arange(10))
    loader = DataLoader(dataset, 3, sampler=DistributedSampler(dataset))
    results["padded"] = NearestNeighbors().fit(loader, distributed=True).vectors.flatten().sort().values
    flawed = x.index_fill(0, torch.tensor(3), torch.nan)
    results["errors"] = [
        *(
            error_of(lambda stage=stage: on_shards(stage, flawed, labels))
            for stage in (PCA(), KMeans(2), NearestNeighbors())
        ),
        error_of(lambda: PCA().fit(x[:0], distributed=True)),
        error_of(lambda: PCA().fit(x[:, : 2 + rank], distributed=True)),
    ]
    chain, images = trainable_chain()
    results["ddp"] = gradients(torch.nn.parallel.DistributedDataParallel(chain), images.chunk(3)[rank])
    return results


def die():
    if dist.get_rank() == 1:
        os._exit(9)
    with pytest.raises(ConnectionError, match="another rank has stopped"):
        PCA().fit(torch.rand(9, 2), distributed=True)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TORCHFEAT_FUSION": "off", "GLOO_SOCKET_IFNAME": "lo"}
    processes = [
        subprocess.Popen([sys.executable, "-m", "tests.core.test_ranks", str(rank), str(folder)], env=environment)
        for rank in range(3)
    ]
    try:
        statuses = [process.wait(240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return statuses, [torch.load(folder / f"{rank}.pt") for rank in range(3)]


def test_fits_over_uneven_and_empty_shards(launch):
    statuses, results = launch
    errors, result = [each.pop("errors") for each in results], results[0]
    assert statuses == [0, 9, 0], "the ranks that outlive one must get an error"
    assert_close(results[1:], [result] * 2, atol=0, rtol=0)
    for name, (build, pair) in EXACT.items():
        assert_close(result[name], build().fit(*pair).state_dict(), atol=1e-5, rtol=1e-4)
    for name, case in CASES.items():
        stage = case.build(False)
        stage.load_state_dict(result["every"][name])
        assert stage(case.inputs()).isfinite().all()

    x, _ = data(3000, 8)
    together, alone = KMeans.from_centers(result["kmeans"]), KMeans(20, max_samples=2000).fit(x)
    assert together(x).amin(1).square().mean() < 1.02 * alone(x).amin(1).square().mean()
    assert_close(result["dealt"], CASES["anomaly"].fitted().threshold)
    assert result["two"].tolist() == [0.5, 10.5]
    assert result["weighted"].tolist() == [0.25, 10.25]
    assert len(result["sample"].unique()) == 2000
    assert 160 < (result["sample"] < 4000).sum() < 240
    assert result["sample"].mean().item() == pytest.approx(20_000, rel=0.04)
    assert result["padded"].tolist() == list(range(10))
    assert_close(result["ddp"], gradients(*trainable_chain()), atol=1e-5, rtol=1e-3)
    for messages in errors:
        assert all(cause in text for cause, text in zip(["NaN"] * 3 + ["empty", "all ranks"], messages, strict=True))


def test_a_missing_process_group_is_named():
    with pytest.raises(ValueError, match="init_process_group"):
        torchfeat.PCA().fit(torch.eye(3), distributed=True)


if __name__ == "__main__":
    dist.init_process_group("gloo", f"file://{sys.argv[2]}/store", rank=int(sys.argv[1]), world_size=3)
    torch.save(work(), f"{sys.argv[2]}/{sys.argv[1]}.pt")
    dist.barrier()
    die()
