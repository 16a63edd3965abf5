"""Rings among bars, for a detector to find."""

import torch


def rings(places, size=(96, 128), seed=0):
    """Return a noisy grey image with a ring in each (x, y, side), and their boxes."""
    random = torch.Generator().manual_seed(seed)
    y, x = torch.meshgrid(torch.arange(size[0]) + 0.5, torch.arange(size[1]) + 0.5, indexing="ij")
    image = 0.3 + 0.03 * torch.rand(size, generator=random)
    for top, left, height, width in (torch.rand(6, 4, generator=random) * torch.tensor([*size, 40, 40])).int().tolist():
        image[top : top + height, left : left + width] += 0.1
    for left, top, side in places:
        radius = (x - left - side / 2).hypot(y - top - side / 2) / side
        image = image + 0.4 * (-(((radius - 0.36) / 0.05) ** 2)).exp()
    boxes = [[left, top, left + side, top + side] for left, top, side in places]
    return image.clamp(0, 1)[None], torch.tensor(boxes, dtype=torch.float32).view(-1, 4)


def training_scenes(count=10):
    """Return images, of which every fifth is background, and their boxes."""
    places = [[(7 * i % 60, 5 * i % 40, 32 + 2 * (i % 10))] if i % 5 else [] for i in range(count)]
    images, boxes = zip(*(rings(each, seed=seed) for seed, each in enumerate(places)), strict=True)
    return torch.stack(images), list(boxes)
