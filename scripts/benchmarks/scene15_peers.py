"""Scene-15 from files to accuracy with VLFeat, faiss and scikit-learn: `python -m benchmarks.scene15_peers ROOT`.

With `soft` after the folder it does the work of torchfeat's default pipeline: PCA to 64 dimensions, and each descriptor
shared among its five nearest words. Every step runs on all cores, and each image is decoded and described once.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC

from benchmarks import vlfeat

WORDS, COMPONENTS, NEIGHBORS, LEVELS = 200, 64, 5, {1: 0.25, 2: 0.25, 4: 0.5}


def describe(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        image.draft("L", None)  # A colour JPEG then decodes its luma alone.
        return vlfeat.dense_sift(np.asarray(image.convert("L"), np.float32) / 255, bin_size=4, step=8)


def pyramid(words: np.ndarray, shares: np.ndarray | None) -> np.ndarray:
    """Pool the words `(H, W, k)` of an image, with their flattened shares."""
    levels, (height, width, _) = [], words.shape
    for cells, weight in LEVELS.items():
        down, across = ((2 * np.arange(size) + 1) * cells // (2 * size) for size in (height, width))
        slots = (down[:, None] * cells + across)[..., None] * WORDS + words
        levels.append(np.bincount(slots.ravel(), shares, cells * cells * WORDS) * (weight / (height * width)))
    return np.concatenate(levels).astype(np.float32)


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return 1 - faiss.pairwise_distances(a, b, metric=faiss.METRIC_L1) / 2


def main(root: Path, is_soft: bool) -> None:
    train, test = (sorted(root.glob(f"{part}/*/*.jpg")) for part in ("train", "test"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        maps = list(pool.map(describe, train))
        random = np.random.default_rng(0)
        sample = np.concatenate([random.choice(each.reshape(-1, 128), 35, replace=False) for each in maps])
        if is_soft:
            pca = faiss.PCAMatrix(128, COMPONENTS)
            pca.train(sample)
            sample = pca.apply(sample)
        kmeans = faiss.Kmeans(sample.shape[1], WORDS, niter=20)
        kmeans.train(sample)
        sharpness = 2 / np.median(kmeans.index.search(kmeans.centroids, 2)[0][:, 1])

        def encode(maps: list[np.ndarray]) -> list[np.ndarray]:
            rows = np.concatenate([each.reshape(-1, 128) for each in maps])
            ends, shares = np.cumsum([each.size // 128 for each in maps[:-1]]), [None] * len(maps)
            distances, words = (
                kmeans.index.search(pca.apply(rows), NEIGHBORS) if is_soft else kmeans.index.search(rows, 1)
            )
            if is_soft:
                nearness = np.exp(sharpness * (distances[:, :1] - distances))
                shares = np.split((nearness / nearness.sum(1, keepdims=True)).ravel(), ends * NEIGHBORS)
            parts = zip(np.split(words, ends), shares, maps, strict=True)
            return [pyramid(part.reshape(*each.shape[:2], -1), share) for part, share, each in parts]

        known = np.concatenate([encode(maps[start : start + 32]) for start in range(0, len(train), 32)])
        groups = (list(pool.map(describe, test[start : start + 256])) for start in range(0, len(test), 256))
        queries = np.concatenate([encode(maps[i : i + 32]) for maps in groups for i in range(0, len(maps), 32)])
    svm = SVC(C=10, kernel="precomputed").fit(intersection(known, known), [path.parent.name for path in train])
    print(balanced_accuracy_score([path.parent.name for path in test], svm.predict(intersection(queries, known))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] == ["soft"])
