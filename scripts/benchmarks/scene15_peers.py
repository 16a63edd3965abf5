"""Scene-15 from files to accuracy with VLFeat, faiss and scikit-learn: `python -m benchmarks.scene15_peers ROOT`.

Every step runs on all cores, and each image is decoded and described once.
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

WORDS, LEVELS = 200, {1: 0.25, 2: 0.25, 4: 0.5}


def describe(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        image.draft("L", None)  # A colour JPEG then decodes its luma alone.
        return vlfeat.dense_sift(np.asarray(image.convert("L"), np.float32) / 255, bin_size=4, step=8)


def pyramid(words: np.ndarray) -> np.ndarray:
    levels = []
    for cells, weight in LEVELS.items():
        down, across = ((2 * np.arange(size) + 1) * cells // (2 * size) for size in words.shape)
        slots = (down[:, None] * cells + across) * WORDS + words
        levels.append(np.bincount(slots.ravel(), minlength=cells * cells * WORDS) * (weight / words.size))
    return np.concatenate(levels).astype(np.float32)


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return 1 - faiss.pairwise_distances(a, b, metric=faiss.METRIC_L1) / 2


def main(root: Path) -> None:
    train, test = (sorted(root.glob(f"{part}/*/*.jpg")) for part in ("train", "test"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        maps = list(pool.map(describe, train))
        random = np.random.default_rng(0)
        sample = np.concatenate([random.choice(each.reshape(-1, 128), 35, replace=False) for each in maps])
        kmeans = faiss.Kmeans(128, WORDS, niter=20)
        kmeans.train(sample)

        def encode(maps: list[np.ndarray]) -> list[np.ndarray]:
            words = kmeans.index.search(np.concatenate([each.reshape(-1, 128) for each in maps]), 1)[1]
            parts = np.split(words, np.cumsum([each.size // 128 for each in maps[:-1]]))
            return [pyramid(part.reshape(each.shape[:2])) for part, each in zip(parts, maps, strict=True)]

        known = np.concatenate([encode(maps[start : start + 32]) for start in range(0, len(train), 32)])
        groups = (list(pool.map(describe, test[start : start + 256])) for start in range(0, len(test), 256))
        queries = np.concatenate([encode(maps[i : i + 32]) for maps in groups for i in range(0, len(maps), 32)])
    svm = SVC(C=10, kernel="precomputed").fit(intersection(known, known), [path.parent.name for path in train])
    print(balanced_accuracy_score([path.parent.name for path in test], svm.predict(intersection(queries, known))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
