"""Dense SIFT, k-means, the nearest words, and the pipeline that they make."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F

import torchfeat
from benchmarks import vlfeat
from benchmarks.harness import Row, data_set, on_all_cores, photographs, race, require
from torchfeat import PCA, SVM, BagOfWords, DenseSIFT, KMeans, Pipeline, SoftAssignment, SpatialPyramid
from torchfeat.functional import nearest

_WORDS = 1024


def sift(device: torch.device) -> Iterator[Row]:
    images = photographs(32, 256, 256) / 255
    on_device, arrays = images.to(device), images[:, 0].numpy()
    for step in (8, 4):
        peer = functools.partial(vlfeat.dense_sift, bin_size=4, step=step)
        with torchfeat.fusion("off"):
            plain = DenseSIFT.preset("vlfeat", step=step)(images[:1])[0].movedim(0, -1)
            expected = DenseSIFT(step=step)(images)
        require(F.cosine_similarity(plain, torch.from_numpy(peer(arrays[0])), -1).min() > 0.999, "VLFeat's descriptors")
        ours = functools.partial(DenseSIFT(step=step), on_device)
        rows = race(
            f"Dense SIFT, 32 x 256², step {step}", ours, {"VLFeat": functools.partial(on_all_cores, peer, arrays)}
        )
        require((ours().cpu() - expected).abs().max() < 1e-5, "the same descriptors, compiled or not")
        yield from rows


def sift_kornia(device: torch.device) -> Iterator[Row]:
    from kornia.feature import DenseSIFTDescriptor

    images = (photographs(256 if device.type == "cuda" else 32, 256, 256) / 255).to(device)
    ours, theirs = DenseSIFT(), DenseSIFTDescriptor(spatial_bin_size=4, stride=8, rootsift=False).to(device)
    with torch.no_grad():
        rows = race(
            f"Dense SIFT, {len(images)} x 256², step 8", lambda: ours(images), {"kornia": lambda: theirs(images)}, 3
        )
    yield rows[0]._replace(remark="kornia's descriptor has another window, so values are not compared")


def kmeans(device: torch.device) -> Iterator[Row]:
    import faiss
    import superkmeans
    from sklearn import cluster

    rows = _descriptors()
    array, on_device, centers = rows.numpy(), rows.to(device), {}

    def by_faiss() -> np.ndarray:
        model = faiss.Kmeans(128, _WORDS, niter=20)
        model.train(array)
        return model.centroids

    fits = {
        "torchfeat": lambda: KMeans(_WORDS).fit(on_device).centers.cpu(),
        "faiss": by_faiss,
        "scikit-learn": lambda: (
            cluster.KMeans(_WORDS, init="random", n_init=1, max_iter=20).fit(array).cluster_centers_
        ),
        "SuperKMeans": lambda: superkmeans.SuperKMeans(_WORDS, 128).train(array),
    }
    calls = {name: lambda name=name: centers.update({name: torch.as_tensor(fits[name]())}) for name in fits}
    results = race("KMeans(1024), 200,000 SIFT descriptors", calls.pop("torchfeat"), calls, rounds=3)
    errors = {name: (rows - each[nearest(rows, each)[:, 0]]).square().sum(1).mean() for name, each in centers.items()}
    require(errors["torchfeat"] < 1.015 * errors["faiss"], "an error within 1.5% of faiss's")
    for row in results:
        yield row._replace(remark=f"error {errors['torchfeat']:.4f} against {errors[row.peer]:.4f}")


def search(device: torch.device) -> Iterator[Row]:
    import faiss

    rows = _descriptors()
    centers = KMeans(_WORDS).fit(rows).centers
    index = faiss.IndexFlatL2(128)
    index.add(centers.numpy())
    queries, words = rows.to(device), centers.to(device)

    def product() -> None:
        for piece in queries.split(2048 if device.type == "cpu" else 1 << 18):
            piece @ words.T

    for k in (1, 5):
        found = (rows[:5000, None] - centers[nearest(queries[:5000], words, k).cpu()]).square().sum(2)
        require(np.allclose(found, index.search(rows[:5000].numpy(), k)[0], atol=1e-5), "faiss's distances")
        peers = {"faiss": functools.partial(index.search, rows.numpy(), k), "the bare product": product}
        yield from race(
            f"{k} nearest of 1,024 words, 200,000 descriptors", functools.partial(nearest, queries, words, k), peers
        )


def pipeline(device: torch.device) -> Iterator[Row]:
    count = 1024 if device.type == "cuda" else 32
    training = (photographs(1500, 256, 256).to(device), torch.arange(1500) % 15)
    words = BagOfWords(SoftAssignment(KMeans(200)), SpatialPyramid())
    model = Pipeline(DenseSIFT(), PCA(64), words, SVM("intersection", tol=0.1)).to(device).fit(*training)
    features, pixels = model[:-1], training[0][:count]
    row = race(f"The default pipeline's features, {count} x 256²", lambda: features(pixels), {})[0]
    yield row._replace(remark=f"{count / row.ours:,.0f} images a second")
    images = (pixels / 255).requires_grad_()
    for name, stages in (("pipeline", model), ("pipeline's features", features)):
        both = race(
            f"The default {name}, forward and backward",
            lambda stages=stages: torch.autograd.grad(stages(images).square().sum(), images),
            {"its forward pass": functools.partial(stages, images.detach())},
        )[0]
        yield both._replace(remark=f"{both.ours / both.theirs:.1f} forward passes")


@functools.cache
def _descriptors() -> torch.Tensor:
    """Return 200,000 descriptors of Scene-15's training images."""
    from torchfeat.data import read_image

    files = sorted(data_set("scene15").glob("train/*/*.jpg"))[::7]
    with torchfeat.fusion("off"):
        maps = [DenseSIFT.preset("vlfeat")(read_image(file, "gray")[None]) for file in files]
    return torch.cat([each[0].flatten(1).T for each in maps])[:200_000]
