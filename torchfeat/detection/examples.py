"""The forms in which a detector's training data may come, brought to one."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchfeat._runtime import chunks
from torchfeat.core.checks import check_images
from torchfeat.core.layout import to_float
from torchfeat.core.streams import in_turn


class Annotation(NamedTuple):
    """The boxes `(N, 4)` of an image's objects, and of regions that count as neither object nor background."""

    boxes: Tensor
    ignored: Tensor

    @classmethod
    def of(cls, target: Any) -> "Annotation":
        """Check boxes, or a dictionary of `"boxes"` and optionally `"iscrowd"`."""
        if isinstance(target, Annotation):
            return target
        target = target if isinstance(target, Mapping) else {"boxes": target}
        boxes = torch.as_tensor(target.get("boxes", 0), dtype=torch.float32).cpu().as_subclass(Tensor)
        boxes = boxes if boxes.numel() else boxes.reshape(0, 4)
        if boxes.ndim != 2 or boxes.shape[1] != 4:
            raise ValueError(f"an image's boxes must have shape (N, 4), got {tuple(boxes.shape)}")
        if not (right := (boxes[:, 2:] > boxes[:, :2]).all(1) & boxes.isfinite().all(1)).all():
            raise ValueError(
                f"boxes must be (x1, y1, x2, y2) with x1 < x2 and y1 < y2, got {boxes[~right][0].tolist()}"
            )
        crowd = torch.as_tensor(target.get("iscrowd", [0] * len(boxes))).bool().cpu()
        return cls(boxes[~crowd], boxes[crowd])


class Examples(NamedTuple):
    """Floating point images of one size, which are either windows on an object or annotated scenes."""

    images: Tensor
    annotations: list[Annotation] | None
    """None for windows on an object. Background is a scene without boxes."""


def are_images(data: Any) -> bool:
    """Tell a batch or a list of images from a source of pairs (images, labels)."""
    return isinstance(data, Tensor) or (isinstance(data, list) and bool(data) and isinstance(data[0], Tensor))


def read_examples(data: Any, labels: Any, device: torch.device | None) -> Iterator[Examples]:
    """Make one pass over what `SlidingWindowDetector.fit` was given."""
    if isinstance(data, Iterator):
        raise TypeError(
            "a detector reads its data several times, which an iterator cannot be; pass a list or DataLoader"
        )
    if labels is None and are_images(data):
        raise ValueError("a detector needs labels: 0 or 1 for each crop, or the boxes of each image")
    for item in in_turn(data) if labels is None else [(data, labels)]:
        if not isinstance(item, tuple | list) or len(item) != 2 or item[1] is None:
            raise ValueError(f"each batch must be a pair (images, labels or boxes), got {type(item).__name__}")
        images, targets = item
        if len(images) != len(targets):
            raise ValueError(f"expected a label or boxes for each of {len(images)} images, got {len(targets)}")
        if not len(images):
            continue
        pieces: Iterable[tuple[Tensor]] = ((image[None],) for image in in_turn(images))
        start = 0
        for (chunk,) in chunks(images, floats_each=images[0].numel()) if isinstance(images, Tensor) else pieces:
            check_images("SlidingWindowDetector", chunk)
            pixels = to_float(chunk.detach().to(device))
            if not pixels.sum().isfinite():
                raise ValueError("the training data holds NaN or infinity; remove or repair those samples")
            yield from _sorted(pixels, targets[start : start + len(chunk)])
            start += len(chunk)


def _sorted(images: Tensor, targets: Any) -> Iterator[Examples]:
    if isinstance(targets[0], Mapping | Annotation) or torch.as_tensor(targets[0]).ndim:
        yield Examples(images, [Annotation.of(target) for target in targets])
        return
    labels = torch.as_tensor(targets).to(images.device)
    if not ((labels == 0) | (labels == 1)).all():
        raise ValueError(f"crops need the label 1 for an object and 0 for background, got {labels.unique().tolist()}")
    objects, background = images[labels == 1], images[labels == 0]
    if len(objects):
        yield Examples(objects, None)
    if len(background):
        yield Examples(background, [Annotation.of([])] * len(background))
