"""Segmentation and moments against OpenCV."""

import functools
import statistics
from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.harness import Row, photographs, race, require
from torchfeat.applications import PixelFeatures, segment_kmeans

_SEEDS = range(7)


def error_of(rows: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> float:
    return float(np.square(rows - centers[labels.ravel()]).sum(dtype=np.float64))


def opencv_kmeans(rows: np.ndarray, clusters: int, passes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    import cv2

    cv2.setRNGSeed(seed)
    return cv2.kmeans(rows, clusters, None, (cv2.TERM_CRITERIA_MAX_ITER, passes, 0), 1, cv2.KMEANS_PP_CENTERS)[1:]


def segmentation(device: torch.device) -> Iterator[Row]:
    """OpenCV gets the same features, and the fewest passes with which its median error is within 0.5% of ours."""
    image = photographs(1, 480, 640, color=True).to(device)
    for name, cues, clusters in (
        ("intensity", PixelFeatures(color=0), 3),
        ("colour", PixelFeatures(), 4),
        ("colour and position", PixelFeatures(position=1), 16),
    ):
        features = cues.to(device)(image)
        rows = features[0].flatten(1).T.contiguous().cpu().numpy()
        results = (segment_kmeans(features, clusters, seed=seed)[0] for seed in _SEEDS)
        ours = statistics.median(error_of(rows, *(part.cpu().numpy() for part in each)) for each in results)
        for passes in (2, 3, 4, 6, 8, 12, 16, 24, 32):
            theirs = statistics.median(error_of(rows, *opencv_kmeans(rows, clusters, passes, seed)) for seed in _SEEDS)
            if theirs <= 1.005 * ours:
                break
        require(ours <= 1.03 * theirs, "an error within 3% of OpenCV's")
        (row,) = race(
            f"k-means segmentation, 640 x 480, {name}, K = {clusters}",
            functools.partial(segment_kmeans, features, clusters),
            {f"OpenCV, {passes} passes": functools.partial(opencv_kmeans, rows, clusters, passes)},
            rounds=5,
        )
        yield row._replace(remark=f"error {ours / theirs - 1:+.2%} of OpenCV's")


CASES = (segmentation,)
