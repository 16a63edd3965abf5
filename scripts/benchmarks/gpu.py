"""Work that is only timed on a GPU."""

import functools
from collections.abc import Iterator

import torch

import torchfeat as tf
from benchmarks.harness import Row, photographs, race, require
from torchfeat.distances.search import search


def fused_search(device: torch.device) -> Iterator[Row]:
    """This decides whether the Triton kernel may join `PROVEN`."""
    if device.type != "cuda":
        return
    queries, words = torch.rand(1 << 20, 128, device=device), torch.rand(1000, 128, device=device)

    def by(mode: str, k: int) -> torch.Tensor:
        with tf.fusion(mode):
            return search(queries, words, k)

    for k in (1, 5):
        require(by("on", k).eq(by("off", k)).float().mean() > 0.999, "the same words, but for ties")
        work = f"{k} nearest of 1,000 words, 1,048,576 x 128, by the Triton kernel"
        yield from race(work, functools.partial(by, "on", k), {"torch": functools.partial(by, "off", k)})


def flash_kmeans(device: torch.device) -> Iterator[Row]:
    if device.type != "cuda":
        return
    from flash_kmeans import batch_kmeans_Euclid

    rows = tf.DenseSIFT(step=4)(photographs(282, 256, 256).to(device)).movedim(1, -1).flatten(0, 2)[: 1 << 20]
    start = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:1000]]

    def theirs(steps: int) -> torch.Tensor:
        return batch_kmeans_Euclid(rows[None], 1000, max_iters=steps, tol=0.0, init_centroids=start[None].clone())[1][0]

    def ours(**options: object) -> torch.Tensor:
        with tf.fusion("on"):
            return tf.KMeans(1000, max_samples=len(rows), **options).fit(rows).centers

    def error(centers: torch.Tensor) -> float:
        return (rows - centers[search(rows, centers)[:, 0]]).square().sum(1).mean().item()

    lloyd = functools.partial(ours, algorithm="lloyd", init=start, max_iter=20, tol=0)
    goal, peers = error(theirs(20)), {"flash-kmeans": lambda: theirs(20)}
    require(max(error(lloyd()), error(ours())) < 1.015 * goal, "the error of flash-kmeans")
    yield from race("20 Lloyd steps in float32, 1,048,576 x 128, K = 1,000", lloyd, peers, 3)
    yield from race("KMeans(1000), to within 1.5% of that error", ours, peers, 3)


def large_pca(device: torch.device) -> Iterator[Row]:
    if device.type != "cuda":
        return
    rows = torch.randn(10_000_000, 128, device=device) * torch.linspace(1, 0.1, 128, device=device)
    variances = tf.PCA(64).fit(rows).explained_variance
    require(torch.allclose(variances, rows.var(0)[:64], rtol=0.01), "the variances of the features")
    yield from race("PCA(64) of 10,000,000 x 128", lambda: tf.PCA(64).fit(rows), {"its product": lambda: rows.T @ rows})
