"""Visual words, shown by the patches that are nearest to each."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchfeat import BagOfWords, Keypoints, Pipeline
from torchfeat.core.layout import to_rows
from torchfeat.experiments.report import pictures
from torchfeat.experiments.report.page import Gallery, Section
from torchfeat.viz.shades import visible

_MOST_WORDS, _ACROSS, _CROP, _LEAST_SIDE, _MOST_DESCRIPTORS = 30, 3, 128, 16, 30_000


def visual_words(model: Pipeline, images: Iterable[Tensor]) -> Iterator[Section]:
    """Show words from the commonest to the rarest that the middles of some images `(1, C, H, W)` have."""
    stages = list(model)
    end = next((index for index, stage in enumerate(stages) if isinstance(stage, BagOfWords)), 0)
    start = next((index for index, stage in enumerate(stages[:end]) if _is_local(stage)), None)
    if start is None:
        return
    extractor: Any = stages[start]
    side = max(_LEAST_SIDE, 2 * round(torch.tensor(getattr(extractor, "offset", 0)).max().item()))
    crops: list[Tensor] = []
    described = []
    for image in images:
        if (pixels := _middle(model[:start](image), max(_CROP, 3 * side))).shape[1] not in (1, 3):
            return
        rows, places = _located(model[start:end](pixels), extractor, pixels)
        described.append((rows, F.pad(places.round().long(), (1, 0), value=len(crops))))
        crops.append(F.pad(visible(pixels[0]), [side // 2] * 4, mode="replicate"))
        if sum(len(rows) for rows, _ in described) >= _MOST_DESCRIPTORS:
            break
    rows, places = map(torch.cat, zip(*described, strict=True))
    codebook = model.get_submodule(f"{list(model.arguments())[end]}.encoder.codebook")
    shown = []
    for word, members in _nearest_members(codebook, rows):
        patches = [crops[image][:, y : y + side, x : x + side] for image, x, y in places[members].tolist()]
        shown.append(pictures.tile(_mosaic(patches), f"Word {word}"))
    note = (
        f"{len(shown)} of the {codebook.n_clusters:,} words, from common to rare. Each is shown by the patches of "
        f"{side} x {side} pixels that are nearest to it in {len(crops)} of the images."
    )
    yield Gallery("Visual words", shown, note, 88)


def _is_local(stage: object) -> bool:
    return hasattr(stage, "offset") or hasattr(stage, "max_keypoints")


def _middle(images: Tensor, side: int) -> Tensor:
    top, left = (max(0, (length - side) // 2) for length in images.shape[2:])
    return images[:, :, top : top + side, left : left + side]


def _located(x: Tensor | Keypoints, extractor: Any, image: Tensor) -> tuple[Tensor, Tensor]:
    """Return one image's descriptors `(N, D)`, and the (x, y) of the pixel that each is centred on."""
    last = torch.tensor([image.shape[3] - 1, image.shape[2] - 1], device=image.device)
    if isinstance(x, Keypoints):
        return x.rows(), (x.positions[0].T[x.weights[0] != 0] * last).clamp(min=0).minimum(last)
    rows = to_rows(x)
    index = torch.arange(len(rows), device=x.device)
    grid = torch.stack([index % x.shape[-1], index // x.shape[-1] % x.shape[-2]], 1)
    stride, offset = (rows.new_tensor(each).expand(2).flip(0) for each in (extractor.stride, extractor.offset))
    return rows, (grid * stride + offset).minimum(last)


def _nearest_members(codebook: Any, rows: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield words that are evenly spread over the ranks of frequency, each with its nearest rows."""
    if not len(rows):
        return
    words = codebook.nearest(rows, 1)[:, 0]
    distances = (codebook.embed(rows) - codebook.embed(codebook.centers[words])).square().sum(1)
    counts, ranked = words.bincount().sort(descending=True, stable=True)
    ranked = ranked[counts >= min(_ACROSS**2, int(counts[: _MOST_WORDS // 3].min().clamp(min=1)))]
    for word in ranked[torch.linspace(0, len(ranked) - 1, min(_MOST_WORDS, len(ranked))).long()].tolist():
        members = (words == word).nonzero()[:, 0]
        yield word, members[distances[members].argsort()[: _ACROSS**2]]


def _mosaic(patches: list[Tensor]) -> Tensor:
    """Lay patches `(C, S, S)` out in a square, with white between them."""
    framed = F.pad(torch.stack(patches), (0, 1, 0, 1, 0, 0, 0, _ACROSS**2 - len(patches)), value=1)
    return framed.unflatten(0, (_ACROSS, _ACROSS)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)[:, :-1, :-1]
