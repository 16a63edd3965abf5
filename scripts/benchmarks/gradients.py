"""HOG, and detection with it."""

import functools
from collections.abc import Iterator

import numpy as np
import torch

import torchfeat
from benchmarks.harness import Row, on_all_cores, photographs, race, require, seconds
from torchfeat import HOG, SVM, SlidingWindowDetector


def hog(device: torch.device) -> Iterator[Row]:
    import cv2

    ours = HOG.preset("opencv")
    for color in (False, True):
        for count, height, width in ((256, 128, 64), (16, 480, 640)):
            images = photographs(count, height, width, color=color)
            peer, arrays = cv2.HOGDescriptor((width, height), (16, 16), (8, 8), (8, 8), 9), _arrays(images)
            call, name = functools.partial(ours, images.to(device)), "colour" if color else "grey"
            peers = {"OpenCV": functools.partial(on_all_cores, peer.compute, arrays)}
            rows = race(f"HOG, {count} x {height} x {width} {name}", call, peers)
            error = np.abs(ours.flatten(call())[0].cpu().numpy() - peer.compute(arrays[0]).ravel()).max()
            require(error < 1e-3, "OpenCV's descriptor")
            yield from rows


def hog_skimage(device: torch.device) -> Iterator[Row]:
    from skimage import feature

    images = photographs(256, 128, 64)
    arrays, call = images[:, 0].numpy(), functools.partial(HOG.preset("skimage", vector=True), images.to(device))
    rows = race("HOG, 256 x 128 x 64 grey", call, {"scikit-image": lambda: on_all_cores(feature.hog, arrays)}, 3)
    require(np.abs(call()[:16].cpu().numpy() - list(map(feature.hog, arrays[:16]))).max() < 1e-5, "its descriptor")
    yield from rows


def hog_backward(device: torch.device) -> Iterator[Row]:
    count, ours = (256 if device.type == "cuda" else 16), HOG.preset("opencv")
    images = (photographs(count, 480, 640).to(device) / 255).requires_grad_()
    direction = torch.randn_like(ours(images.detach()))

    def both() -> None:
        torch.autograd.grad(ours(images), images, direction)

    def uncompiled() -> None:
        with torchfeat.fusion("off"):
            both()

    peers = {"its forward pass": lambda: ours(images.detach()), "itself, uncompiled": uncompiled}
    forward, plain = race(f"HOG, {count} x 480 x 640 grey, forward and backward", both, peers, 3)
    remark = f"{forward.ours / forward.theirs:.1f} forward passes"
    if device.type == "cuda":  # A copy reads and writes each byte, and HOG's floor is to read pixels and write blocks.
        floor = min(seconds(images.detach().clone) for _ in range(9)) * (1 + direction.nbytes / images.nbytes) / 2
        remark += f"; the forward pass takes {forward.theirs / floor:.1f} times the memory floor"
    yield from (forward._replace(remark=remark), plain)


def detection(device: torch.device) -> Iterator[Row]:
    import cv2

    weights, peer = cv2.HOGDescriptor_getDefaultPeopleDetector().ravel(), cv2.HOGDescriptor()
    peer.setSVMDetector(weights)
    scorer = SVM.from_weights(weights[:-1], weights[-1])
    ours = SlidingWindowDetector(HOG.preset("opencv"), scorer, scale_step=1.05, padding=0).to(device)
    frames = photographs(8, 480, 640, color=True)
    arrays, on_device = _arrays(frames), frames.to(device)
    expected = peer.detect(arrays[0], hitThreshold=-99, winStride=(8, 8))[1].ravel()
    require(np.abs(ours(on_device[:1])[0].flatten().cpu().numpy() - expected).max() < 2e-3, "OpenCV's window scores")
    for count in (8, 1):
        yield from race(
            f"People at all scales, {count} x 480 x 640 colour",
            functools.partial(ours.detect, on_device[:count]),
            {
                "OpenCV": lambda count=count: [
                    peer.detectMultiScale(a, winStride=(8, 8), scale=1.05) for a in arrays[:count]
                ]
            },
        )


def _arrays(images: torch.Tensor) -> np.ndarray:
    return images.permute(0, 2, 3, 1).contiguous().numpy()
