"""`task=extract`: write the features of a folder's images, and go on where an earlier run stopped."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from torchfeat.core.checks import check_int, check_seed
from torchfeat.core.classifier import Classifier
from torchfeat.core.pipeline import Pipeline
from torchfeat.core.saving import describe, load, save
from torchfeat.core.stage import Stage
from torchfeat.data import ImageBatches
from torchfeat.data.images import ImageOnDisk
from torchfeat.experiments import timing
from torchfeat.experiments.models import build_model, load_model
from torchfeat.experiments.outputs import CONFIG, MODEL, Output, expanded
from torchfeat.experiments.reading import Reader
from torchfeat.experiments.report.learned import show_model
from torchfeat.experiments.shards import Shards, stamp_of
from torchfeat.subspace.cca import CCA

log = logging.getLogger("torchfeat")

FEATURES = "features"
_PATHS, _SOURCE = f"{FEATURES}/paths.csv", f"{FEATURES}/source.json"


def extract(config: DictConfig, output: Output) -> dict[str, Any]:
    """Write the features of each image in and below `data.root`. Return how many there are, and how many are new."""
    extraction = Extraction.of(config)
    shards, new = extraction.run(config, output)
    count = sum(len(paths) for _, (paths,) in shards.read("paths"))
    print(f"The features of {count} images are in {shards.folder}")
    show_model(output.report, extraction.features, extraction.images, extraction.reader)
    extraction.reader.check_failures()
    return {"images": count, "new_images": new, "shape": " x ".join(map(str, extraction.shape or ()))}


@dataclass
class Extraction:
    """A folder's images, and what describes them: a saved model or the config's pipeline, less any classifier."""

    images: Sequence[ImageOnDisk]
    features: Pipeline
    classifier: nn.Module | None
    reader: Reader
    shape: tuple[int, ...] | None = None
    """Of one image's features, once that is known."""

    @classmethod
    def of(cls, config: DictConfig) -> "Extraction":
        """Check the settings and the images."""
        if config.data.root is None:
            raise ValueError(f"task={config.task} needs data.root=, a folder of images")
        is_saved = config.model is not None
        model = load_model(config, Stage) if is_saved else build_model(config, check_seed(config.seed), Pipeline)
        reader = Reader.of(config, model)
        stages = (model if isinstance(model, Pipeline) else Pipeline(model)).to(reader.device).eval()
        features, last = (stages[:-1], stages[-1]) if isinstance(stages[-1], Classifier | CCA) else (stages, None)
        images = reader.find(config.data.root)
        reader.check_sizes(features, images)
        return cls(images, features, last, reader)

    def run(self, config: DictConfig, output: Output, others: Sequence[str] = ()) -> tuple[Shards, int]:
        """Bring the features in `output` up to date, and make room for `others`. Also return how many are new."""
        output.reserve((CONFIG, FEATURES, *others))
        source = {"folder": str(expanded(config.data.root).resolve()), "model": self._digest()}
        record, model = output.folder / _SOURCE, output.folder / FEATURES / MODEL
        if record.is_file() and json.loads(record.read_text()) == source:
            self.features = timing.watched(load(model, self.reader.device).eval())
            output.reserve((CONFIG, *others))
            output.begin(config)
        else:
            self._fit(config)
            output.begin(config)
            save(self.features, model, self.reader.notes)
            output.write_json(_SOURCE, source)
        shards = Shards(model.parent)
        new = self._fill(shards)
        rows = ((name, file.name, row) for file, (paths,) in shards.read("paths") for row, name in enumerate(paths))
        output.write_rows(_PATHS, ("path", "file", "row"), rows)
        return shards, new

    def describe(self, images: Sequence[ImageOnDisk], description: str) -> Iterator[tuple[list[str], Tensor]]:
        """Yield the names and the features of batches of images. One that cannot be decoded is noted and left out."""
        for positions, features in self.reader.apply(self._features, images, description):
            yield [images[index].name for index in positions], features

    def _features(self, pixels: Tensor) -> Tensor:
        features = self.features(pixels)
        if not isinstance(features, Tensor):
            raise TypeError(f"the pipeline must give a tensor, got {type(features).__name__}; end it in BagOfWords")
        self.shape = self.shape or tuple(features.shape[1:])
        if features.shape[1:] != self.shape:
            raise ValueError(
                f"its features have shape {tuple(features.shape[1:])}, and those of other images {self.shape}; "
                "begin the pipeline with Resize, or end it in a pool"
            )
        return features

    def _fit(self, config: DictConfig) -> None:
        """Fit what is not fitted on a sample of the images, without labels."""
        if self.features.is_fitted:
            return
        most = check_int("extraction.fit_images", config.extraction.fit_images)
        random = np.random.default_rng(config.seed)
        images = [self.images[index] for index in np.sort(random.permutation(len(self.images))[:most])]
        log.info("Fitting the pipeline on %d of the images; model= takes one that is fitted", len(images))
        with self.reader.fitting(self.features, images, None, "Fitting", go_on=True) as batches:
            self.features.fit(_Unlabelled(batches))

    def _fill(self, shards: Shards) -> int:
        """Describe the images that the files lack, and return their number."""
        stamps = {image.name: stamp_of(image.path) for image in self.images}
        done = shards.drop_changed(stamps)
        missing = [image for image in self.images if image.name not in done]
        if done:
            self.shape = next(shards.read("features"))[1][0].shape[1:]
            log.info("%d images are described already, and %d are not", len(self.images) - len(missing), len(missing))
        if gone := done - stamps.keys():
            log.warning("keeping the features of %d images that are no longer there, such as %r", len(gone), min(gone))
        new = 0
        with shards:
            for names, features in self.describe(missing, "Describing"):
                shards.add(names, features.to(torch.promote_types(features.dtype, torch.float32)).cpu().numpy(), stamps)
                new += len(names)
        return new

    def _digest(self) -> str:
        """Return a text that changes with anything that decides the features, other than the images."""
        digest = hashlib.sha256(json.dumps([describe(self.features), self.reader.notes]).encode())
        for tensor in self.features.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()


class _Unlabelled:
    """The images of batches alone, so that no stage takes their positions for classes."""

    def __init__(self, batches: ImageBatches) -> None:
        self.batches, self.dataset = batches, batches.dataset

    def __iter__(self) -> Iterator[Tensor]:
        return (pixels for pixels, _ in self.batches)
