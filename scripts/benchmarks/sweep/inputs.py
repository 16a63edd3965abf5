"""Inputs that nothing was tuned on."""

import functools

import torch

import torchfeat as tf
from benchmarks.harness import photographs

SIZES = ("small", "odd", "large")

_IMAGES = {"small": (1, 61, 83), "odd": (21, 203, 317), "large": (1, 3000, 4000)}
"""One small grey image, a batch in colour and floating point, and a 12-megapixel colour photograph in bytes."""

_VECTORS = {"small": (1, 300), "odd": (2_003, 300), "large": (20_030, 300)}
_CLASSES = 7


@functools.cache
def data(kind: str, size: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return samples and their labels."""
    with tf.fusion("off"):
        x = _samples(kind, size).contiguous()
    return x, torch.arange(len(x)) % _CLASSES


def _samples(kind: str, size: str) -> torch.Tensor:
    if kind == "images":
        images = photographs(*_IMAGES[size], color=size != "small")
        return images if size == "large" else images / 255
    if kind == "edges":
        return tf.EdgeMap(2)(data("images", size)[0])
    if kind == "maps":
        return tf.DenseSIFT(step=16 if size == "large" else 8)(data("images", size)[0])
    if kind == "tokens":
        return (
            data("vectors", "large")[0]
            .view(-1)[: {"small": 1, "odd": 21, "large": 210}[size] * 48 * 301]
            .view(-1, 48, 301)
        )
    (count, length), random = _VECTORS[size], torch.Generator().manual_seed(0)
    kinds, mixing = torch.randn(_CLASSES, 24, generator=random), torch.randn(24, length, generator=random) / 8
    causes = 0.6 * kinds[torch.arange(count) % _CLASSES] + torch.randn(count, 24, generator=random)
    return (causes @ mixing + 0.3 * torch.randn(count, length, generator=random)).softmax(1)
