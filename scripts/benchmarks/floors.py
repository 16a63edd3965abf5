"""Each stage against the least time that its bytes and its matrix products need on this device."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch.utils.flop_counter import FlopCounterMode

import torchfeat as tf
from benchmarks.harness import Row, photographs, race, require, seconds
from torchfeat.core.numerics import linear
from torchfeat.distances.search import search


def _stages() -> dict[str, tuple[tf.Stage, str]]:
    """Return each stage with the kind of its input."""
    pyramid = tf.SpatialPyramid()
    return {
        "Resize": (tf.Resize(128), "color"),
        "YC1C2": (tf.YC1C2(), "color"),
        "GaussianDerivatives": (tf.GaussianDerivatives(sigma=2), "gray"),
        "FilterBank": (tf.FilterBank("mr8"), "gray"),
        "Histogram": (tf.Histogram(), "color"),
        "BackProjection": (tf.BackProjection(), "color"),
        "HOG": (tf.HOG.preset("opencv"), "gray"),
        "DenseSIFT": (tf.DenseSIFT(), "gray"),
        "Patches": (tf.Patches(), "gray"),
        "GIST": (tf.GIST(), "gray"),
        "Normalize": (tf.Normalize("power"), "maps"),
        "PCA": (tf.PCA(64), "maps"),
        "BatchPCA": (tf.BatchPCA(8), "tokens"),
        "KMeans": (tf.KMeans(200), "maps"),
        "SpatialPyramid": (pyramid, "maps"),
        "BagOfWords, soft": (tf.BagOfWords(tf.SoftAssignment(tf.KMeans(200)), pyramid), "maps"),
        "KernelMap": (tf.KernelMap(), "vectors"),
        "SVM, intersection": (tf.SVM("intersection"), "vectors"),
        "NearestNeighbors": (tf.NearestNeighbors(), "vectors"),
    }


def floors(device: torch.device) -> Iterator[Row]:
    count = 256 if device.type == "cuda" else 16
    inputs = {name: photographs(count, 256, 256, color=name == "color").to(device) / 255 for name in ("gray", "color")}
    inputs["maps"] = tf.DenseSIFT()(inputs["gray"])
    inputs["tokens"], inputs["vectors"] = (
        inputs["maps"].flatten(2).mT[..., :64],
        inputs["maps"][..., 0].mT.flatten(0, 1)[:4096],
    )
    a_byte, an_operation = _peaks(device)
    for name, (stage, kind) in _stages().items():
        x = inputs[kind].contiguous()
        stage.to(device).fit(x, torch.arange(len(x)) % 4)
        y, leaf = stage(x), x.clone().requires_grad_()

        def both(stage: tf.Stage = stage, leaf: torch.Tensor = leaf, direction: torch.Tensor = y) -> None:
            stage(leaf).backward(direction)
            leaf.grad = None

        for passes, call, moved in (
            ("forward", functools.partial(stage, x), x.nbytes + y.nbytes),
            ("forward and backward", both, 3 * x.nbytes + 2 * y.nbytes),
        ):
            with FlopCounterMode(display=False) as counter:
                call()
            limits = {"bytes": moved * a_byte, "products": counter.get_total_flops() * an_operation}
            (row,), bound = race(f"{name}, {tuple(x.shape)}, {passes}", call, {}, 3), max(limits, key=limits.get)
            yield row._replace(peer=f"the floor of its {bound}", theirs=limits[bound])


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


def _peaks(device: torch.device) -> tuple[float, float]:
    """Return the seconds for a byte in a large copy, and for an operation in a large float32 product."""
    side = 8192 if device.type == "cuda" else 2048
    source, square = torch.rand(16 * side * side, device=device), torch.rand(side, side, device=device)
    target = source.clone()

    def best(call: Callable[[], object]) -> float:
        return min(seconds(call) for _ in range(7))

    return best(lambda: target.copy_(source)) / (2 * source.nbytes), best(lambda: linear(square, square)) / (
        2 * side**3
    )
