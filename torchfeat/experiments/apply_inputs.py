"""What `task=apply` takes beside its images: a template, masks, examples to fit on, and a collection of scenes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor

from torchfeat.applications import Completions, describe_scenes
from torchfeat.applications.completion import check_hole
from torchfeat.applications.poisson import bounds
from torchfeat.core.checks import check_int
from torchfeat.data import read_image, samples
from torchfeat.data.images import ImageOnDisk
from torchfeat.detection.stencils import MAX_REACH
from torchfeat.experiments.outputs import expanded
from torchfeat.experiments.reading import Reader
from torchfeat.filters.edges import EdgeMap

log = logging.getLogger("torchfeat")


def template(path: object, root: object, edges: EdgeMap) -> Tensor:
    """Return the edges of a template's image, without their empty frame. Only the samples need none to be named."""
    if path is None and root is not None:
        raise ValueError("pipeline=chamfer needs apply.template=, an image of the shape to look for")
    found = edges((samples.sample_template() if path is None else read_image(str(path), "gray"))[None])[0, 0]
    return found[bounds(found > 0, 0)] if found.any() else found


def radii(min_radius: int, max_radius: int) -> list[int]:
    """Return the whole numbers from one to the other."""
    low = check_int("min_radius", min_radius, high=MAX_REACH)
    return list(range(low, check_int("max_radius", max_radius, low, MAX_REACH) + 1))


def sample_images(names: str | Sequence[str], reader: Reader) -> list[ImageOnDisk]:
    """List some of the photographs that scikit-image ships."""
    return [reader.find(samples.sample_file(str(name)))[0] for name in ([names] if isinstance(names, str) else names)]


class Masks:
    """One mask for all images, a folder with one for each, or the mask that goes with the samples."""

    def __init__(self, setting: object, reader: Reader, sample: Callable[[tuple[int, int]], Tensor] | None = None):
        self._sample, self._folder = sample, None if setting is None or expanded(setting).is_file() else setting
        self._files = [] if setting is None else reader.find(setting)
        self._by_stem = {_stem(file): file for file in self._files}

    def without_own(self, images: Sequence[ImageOnDisk]) -> list[ImageOnDisk]:
        """Leave out the masks, which may lie among their images."""
        own = {file.path.resolve() for file in self._files}
        if not (others := [image for image in images if image.path.resolve() not in own]):
            raise ValueError("apply.mask names the images themselves; give it white-on-black masks of them")
        return others

    def of(self, image: ImageOnDisk) -> Tensor:
        """Return where an image's mask `(H, W)` is bright."""
        if not self._files and self._sample:
            return self._sample(image.size)
        file = self._files[0] if self._folder is None else self._by_stem.get(_stem(image))
        if file is None:
            raise ValueError(f"{self._folder} has no mask for {image.name}; name each mask like its image")
        if file.size != image.size:
            raise ValueError(
                "the mask {} must have the size of {}, {} x {}, got {} x {}; draw it on a copy of the image".format(
                    file.name, image.name, *image.size, *file.size
                )
            )
        values = file.read("gray")[0]
        return values > values.max() / 2  # So it may be saved as 0 and 1, as 0 and 255, or with a JPEG's ripples.


class Examples:
    """The batches that a pipeline is fitted on: images alone, or with their masks."""

    def __init__(self, batches: Any, masks: Masks | None) -> None:
        self._batches, self._masks, self.dataset = batches, masks, batches.dataset

    def __iter__(self) -> Iterator[Tensor | tuple[Tensor, Tensor]]:
        for pixels, positions in self._batches:
            if self._masks:
                yield pixels, torch.stack([self._masks.of(self.dataset[at]) for at in positions]).to(pixels.device)
            else:
                yield pixels


def examples(
    config: DictConfig, images: Sequence[ImageOnDisk], reader: Reader
) -> tuple[list[ImageOnDisk], Masks | None]:
    """Return what to fit on, and any masks of the object in those images."""
    settings = config.apply
    if settings.examples is None and settings.mask is None and settings.get("sample_skin"):
        log.info("Learning skin from one sample face; apply.examples= names patches of skin in your own light")
        return sample_images(samples.FACE, reader), Masks(None, reader, samples.sample_skin)
    found = list(images) if settings.examples is None else reader.find(settings.examples)
    masks = None if settings.mask is None else Masks(settings.mask, reader)
    found = masks.without_own(found) if masks else found
    most = check_int("extraction.fit_images", config.extraction.fit_images)
    chosen = torch.randperm(len(found), generator=torch.Generator().manual_seed(config.seed))[:most]
    return [found[index] for index in sorted(chosen.tolist())], masks


class Completer:
    """Fills the hole of each image from one collection, which is described once. No image is filled from itself."""

    def __init__(
        self, complete: Callable[..., Completions], config: DictConfig, images: Sequence[ImageOnDisk], reader: Reader
    ) -> None:
        mask, folder = config.apply.mask, config.apply.collection
        if config.data.root is not None and None in (mask, folder):
            raise ValueError(
                "pipeline=completion needs apply.mask=, an image that is white in the hole, and apply.collection=, "
                "a folder of scenes"
            )
        self._complete, self._color, self._masks = complete, reader.color, Masks(mask, reader, samples.sample_hole)
        for image in images:
            hole = self._masks.of(image)
            with naming(image):
                check_hole(hole, image.size)
        scenes = sample_images(samples.SCENES, reader) if folder is None else reader.find(folder)
        scenes = self._masks.without_own(scenes)
        batches = list(reader.apply(describe_scenes, scenes, "Describing the collection"))
        self._scenes = [scenes[position] for positions, _ in batches for position in positions]
        if not batches:
            raise ValueError(f"no image in {folder} can be decoded")
        self._descriptors = torch.cat([descriptors for _, descriptors in batches])
        self._paths = [scene.path.resolve() for scene in self._scenes]

    def __call__(self, pixels: Tensor, image: ImageOnDisk) -> tuple[Completions, list[str]]:
        """Return the completions of an image `(C, H, W)`, and the names of the collection that they index."""
        own = image.path.resolve()
        if not (others := [index for index, path in enumerate(self._paths) if path != own]):
            raise ValueError("the collection holds only this image; add other scenes to it")
        scenes = [self._scenes[index] for index in others]
        found = self._complete(
            pixels, self._masks.of(image), _Decoded(scenes, self._color), descriptors=self._descriptors[others]
        )
        return found, [scene.name for scene in scenes]


@contextmanager
def naming(image: ImageOnDisk) -> Iterator[None]:
    """Put an image's name into any error about its values."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{image.name}: {error}") from error


class _Decoded(Sequence[Tensor]):
    """Images that are read as they are indexed."""

    def __init__(self, images: Sequence[ImageOnDisk], color: str) -> None:
        self._images, self._color = images, color

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        return self._images[index].read(self._color)


def _stem(image: ImageOnDisk) -> PurePosixPath:
    return PurePosixPath(image.name).with_suffix("")
