"""From the `data` settings to what a recogniser or an inspection is trained and tested on."""

from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from torchfeat.core.checks import check_choice, check_float, check_seed
from torchfeat.data import Dataset, read_classes, sample_crops
from torchfeat.data.defects import InspectionData, read_mvtec, scratched_textures
from torchfeat.data.mnist import read_mnist
from torchfeat.data.published import read_published
from torchfeat.experiments import timing
from torchfeat.experiments.outputs import expanded
from torchfeat.experiments.reading import LISTING


@timing.spent(LISTING)
def read_dataset(data: DictConfig, *, for_poses: bool = False) -> Dataset:
    """Read labelled images. Only `for_poses` is one class enough."""
    if data.name is not None:
        if data.root is None:
            raise ValueError(f"data={data.name} needs data.root=, the folder in which torchvision keeps its data sets")
        options = {"download": data.download, "partition": data.partition, "skip_unreadable": data.skip_unreadable}
        return read_published(data.name, expanded(data.root), **options)
    root = root_of(data)
    if root is None:
        return sample_crops()
    if check_choice("data.format", data.format, ("folders", "mnist")) == "mnist":
        return read_mnist(root)
    dataset = labelled(root, data)
    if dataset.poses is not None:
        dataset = replace(dataset, poses=dataset.poses * check_float("data.pose_scale", data.pose_scale))
    if len(dataset.classes) < 2 and not for_poses:
        raise ValueError(
            f"{root} has only the class {dataset.classes[0]!r}; it needs a subfolder or a label for several"
        )
    return dataset


@timing.spent(LISTING)
def read_inspection_data(config: DictConfig) -> InspectionData:
    """Read a category in the layout of MVTec AD, or without a folder draw scratches on a sample texture."""
    if (root := root_of(config.data)) is None:
        return scratched_textures(config.data.category or "brick", check_seed(config.seed))
    folder = root if config.data.category is None else root / str(config.data.category)
    return read_mvtec(folder, skip_unreadable=config.data.skip_unreadable)


def labelled(root: Path, data: DictConfig) -> Dataset:
    """Read a folder whose classes come from its subfolders, its names or a table."""
    options = {"pattern": data.pattern, "table": data.labels, "exclude": data.exclude}
    return read_classes(root, **options, skip_unreadable=data.skip_unreadable)


def root_of(data: DictConfig) -> Path | None:
    """Return the folder of the data. If an experiment's is missing, say where it comes from."""
    root = None if data.root is None else expanded(data.root)
    if data.source and not (root and root.exists()):
        missing = f"there is no folder {root}" if root else "this experiment needs data.root"
        raise FileNotFoundError(f"{missing}. {data.source}")
    return root
