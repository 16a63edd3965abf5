"""Residual encodings, mixtures and large dictionaries."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import torch

import torchfeat
from benchmarks import vlfeat
from benchmarks.harness import Row, data_set, on_all_cores, race, require, seconds
from torchfeat import PCA, VLAD, BagOfWords, DenseSIFT, FisherVector, GaussianMixture, HashedCodebook, KMeans
from torchfeat.data import read_image
from torchfeat.functional import nearest

_SIZES = ((64, 64), (256, 80))
"""Words and dimensions."""


def vlad(device: torch.device) -> Iterator[Row]:
    for words, dimension in _SIZES:
        sets = _sets(dimension)
        kmeans = KMeans(words).fit(sets)
        centers = kmeans.centers.numpy()
        yield from _against_vlfeat(VLAD(kmeans), sets, lambda x, c=centers: vlfeat.vlad(x, c) / len(x), device)


def fisher(device: torch.device) -> Iterator[Row]:
    for words, dimension in _SIZES:
        sets = _sets(dimension)
        fitted = GaussianMixture(words, max_iter=20).fit(sets)
        components = [each.numpy() for each in (fitted.weights, fitted.centers, fitted.variances)]
        yield from _against_vlfeat(
            FisherVector(fitted), sets, lambda x, c=components: vlfeat.fisher_vector(x, *c), device
        )


def mixture(device: torch.device) -> Iterator[Row]:
    from sklearn import mixture

    rows = _sets(64).transpose(1, 2).flatten(0, 1)[:100_000]
    on_device, ours, theirs = rows.to(device), GaussianMixture(64), mixture.GaussianMixture(64, covariance_type="diag")
    theirs.set_params(random_state=0, reg_covar=1e-5)
    (row,) = race("GaussianMixture(64), 100,000 x 64", lambda: ours.fit(on_device), {}, rounds=3)
    peer = seconds(lambda: theirs.fit(rows.numpy()))
    mine, other = ours.log_likelihood(on_device).mean().item(), theirs.score(rows.double().numpy())
    require(mine > other - 0.05, f"scikit-learn's log-likelihood of {other:.2f}, not {mine:.2f}")
    yield row._replace(peer="scikit-learn", theirs=peer, remark=f"log-likelihood {mine:.2f} against {other:.2f}")


def dictionaries(device: torch.device) -> Iterator[Row]:
    training, queries = _descriptors("train", 1).to(device), _descriptors("test", 60)[:40_000].to(device)
    tree = torchfeat.VocabularyTree(16, 4).fit(training)
    words = tree.centers

    def error(found: torch.Tensor) -> float:
        return (queries - words[found.flatten()]).square().sum(1).mean().item()

    least, codebooks = error(nearest(queries, words)), (tree, HashedCodebook(KMeans.from_centers(words)))
    rivals = {type(each).__name__: functools.partial(each.predict, queries) for each in codebooks}
    with torchfeat.fusion("on"):
        errors = {name: error(call()) for name, call in rivals.items()}
    for row in race("", functools.partial(nearest, queries, words), rivals, rounds=3):
        work = f"{row.peer}, 65,536 words, 40,000 new descriptors"
        yield Row(work, row.theirs, "exact search", row.ours, f"squared error {errors[row.peer] / least - 1:+.1%}")


def _against_vlfeat(
    encoder: VLAD | FisherVector, sets: torch.Tensor, peer: Callable[[np.ndarray], np.ndarray], device: torch.device
) -> list[Row]:
    vlfeat.use_one_thread()
    bag, on_device, arrays = BagOfWords(encoder).to(device), sets.to(device), sets.transpose(1, 2).numpy()
    expected = torch.from_numpy(np.stack(on_all_cores(peer, arrays)))
    differences = (bag(on_device).cpu() - expected).norm(dim=1) / expected.norm(dim=1)
    require(differences.median() < 1e-3, "VLFeat's vectors")  # A tie between two words may go either way.
    count, dimension, length = sets.shape
    work = f"{type(encoder).__name__}, {encoder.codebook.n_clusters} words, {count} x {length:,} x {dimension}"
    return race(work, lambda: bag(on_device), {"VLFeat": lambda: on_all_cores(peer, arrays)}, rounds=5)


@functools.cache
def _sets(dimension: int) -> torch.Tensor:
    """Return 32 sets `(32, dimension, 4000)` of Scene-15's descriptors, after PCA."""
    rows = _descriptors("train", 10)[:128_000]
    return PCA(dimension).fit(rows)(rows).view(32, -1, dimension).transpose(1, 2)


@functools.cache
def _descriptors(part: str, every: int) -> torch.Tensor:
    """Return the RootSIFT descriptors of some of Scene-15's images."""
    files, sift = sorted(data_set("scene15").glob(f"{part}/*/*.jpg"))[::every], DenseSIFT(root=True, damping=0)
    with torchfeat.fusion("off"):
        return torch.cat([sift(read_image(file, "gray")[None])[0].flatten(1).T for file in files])


CASES = (vlad, fisher, mixture, dictionaries)
