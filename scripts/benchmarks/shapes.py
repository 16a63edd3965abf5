"""Edges, distances, chamfer matching and the Hough transforms."""

from collections.abc import Iterator

import numpy as np
import torch

import torchfeat as tf
from benchmarks.harness import Row, on_all_cores, photographs, race, require


def _masks(count: int, sigma: float) -> tuple[torch.Tensor, np.ndarray]:
    """Return the edges of photographs, for torchfeat and for a peer."""
    with tf.fusion("off"):
        masks = tf.EdgeMap(sigma)(photographs(count, 480, 640, color=True)).bool()
    return masks, masks[:, 0].numpy().astype(np.uint8)


def edges(device: torch.device) -> Iterator[Row]:
    import cv2
    from kornia.filters import canny

    pixels, stage = photographs(16, 480, 640), tf.EdgeMap().to(device)
    images = pixels.to(device) / 255

    def opencv(image: np.ndarray) -> np.ndarray:
        return cv2.Canny(cv2.GaussianBlur(image, (5, 5), 1), 25.5, 51, L2gradient=True)

    ours, planes = stage(images), pixels[:, 0].numpy()
    require(ours.ne(canny(images)[1]).float().mean() < 1e-3, "kornia's edges, but for ties")
    require(ours[0, 0].cpu().bool().ne(torch.from_numpy(opencv(planes[0]) > 0)).float().mean() < 0.05, "OpenCV's too")
    peers = {"kornia": lambda: canny(images), "OpenCV, in 8 bits": lambda: on_all_cores(opencv, planes)}
    yield from race("Canny, 16 x 480 x 640", lambda: stage(images), peers, 5)


def distances(device: torch.device) -> Iterator[Row]:
    import cv2
    from scipy.ndimage import distance_transform_edt

    def opencv(background: np.ndarray) -> np.ndarray:
        return cv2.distanceTransform(background, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    stage = tf.DistanceTransform().to(device)
    for name, masks in (("edges", _masks(16, 2)[0]), ("1% random sites", torch.rand(16, 1, 480, 640) < 0.01)):
        backgrounds, on_device = (~masks[:, 0]).numpy().astype(np.uint8), masks.to(device)
        with tf.fusion("on"):
            ours = stage(on_device)[0, 0].cpu()
        require(np.allclose(ours, distance_transform_edt(backgrounds[0]), rtol=2e-7), "SciPy's distances")
        require(np.allclose(ours, opencv(backgrounds[0]), atol=1e-3), "OpenCV's distances")
        peers = {"OpenCV": lambda each=backgrounds: on_all_cores(opencv, each)}
        yield from race(f"Distance transform of {name}, 16 x 480 x 640", lambda x=on_device: stage(x), peers)


def chamfer(device: torch.device) -> Iterator[Row]:
    import cv2

    masks, planes = _masks(2, 2)
    matcher = tf.ChamferMatcher(masks[0, 0, 200:281, 300:381], angles=[0, 90, 180, 270]).to(device)
    kernels = [np.float32(each / each.sum()) for each in (np.rot90(planes[0, 200:281, 300:381], k) for k in range(4))]
    edges = masks.to(device)

    def opencv(plane: np.ndarray) -> list[np.ndarray]:
        distances = cv2.distanceTransform(1 - np.pad(plane, 40), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return [cv2.matchTemplate(distances, kernel, cv2.TM_CCORR) for kernel in kernels]

    require(np.allclose(matcher(edges)[1].cpu(), opencv(planes[1]), atol=1e-3), "OpenCV's scores")
    peers = {"OpenCV": lambda: on_all_cores(opencv, planes)}
    yield from race("Chamfer scores, 81 x 81 at 4 angles, 2 x 480 x 640", lambda: matcher(edges), peers)


def hough(device: torch.device) -> Iterator[Row]:
    from skimage import transform

    (masks, planes), radii = _masks(4, 2), range(15, 35)
    edges, lines, circles = masks.to(device), tf.HoughLines(), tf.HoughCircles(radii, threshold=0.301)

    def their_lines(plane: np.ndarray) -> np.ndarray:
        return transform.hough_line_peaks(*transform.hough_line(plane))[0]

    def their_circles(plane: np.ndarray) -> np.ndarray:
        return transform.hough_circle_peaks(transform.hough_circle(plane, radii), radii, 15, 15, 0.301)[0]

    for name, stage, peer in (("lines", lines, their_lines), ("circles of 20 radii", circles, their_circles)):
        ours, theirs = stage.detect(edges)[0]["scores"].cpu(), peer(planes[0])
        require(len(ours) == len(theirs) > 0 and np.allclose(ours, theirs), f"the same {name}")
        peers = {"scikit-image": lambda peer=peer: on_all_cores(peer, planes)}
        yield from race(f"Hough {name}, to the peaks, 4 x 480 x 640", lambda s=stage: s.detect(edges), peers, 5)


CASES = (edges, distances, chamfer, hough)
