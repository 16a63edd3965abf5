"""Images with the boxes of their objects: from a COCO file or a table, from crops, or from the UIUC car set."""

import json
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torchfeat.data.dataset import Dataset, Image, parse_number
from torchfeat.data.images import UnreadableImageError, inspect_image
from torchfeat.data.tables import CORNERS, read_rows
from torchfeat.detection.examples import Annotation

log = logging.getLogger("torchfeat")

_BACKGROUND = re.compile(r"neg(ative)?s?|backgrounds?|bg|0|(non?|not)[-_ ].*", re.IGNORECASE)


class Scene(NamedTuple):
    """An image, and its annotation. A crop that is one window on an object has None."""

    image: Image
    annotation: Annotation | None


def read_coco(
    file: str | os.PathLike[str],
    root: str | os.PathLike[str],
    category: object = None,
    *,
    skip_unreadable: bool = False,
) -> list[Scene]:
    """Read the images that a COCO JSON file lists, with the boxes of one category. Those without any are background.

    Args:
        file: Its boxes are [x, y, width, height] in pixels. Those marked `iscrowd` or `ignore` are left alone.
        root: The folder from which its file names count.
        category: A name or an id. It is needed only if the file has boxes of several.
        skip_unreadable: Warn of an image that cannot be read, and go on.
    """
    file, root = Path(file).expanduser(), Path(root).expanduser()
    try:
        content = json.loads(file.read_bytes())
        entries = {str(entry["id"]): entry for entry in content["images"]}
        if len(entries) < len(content["images"]):
            raise ValueError("two images have the same id")
        boxes = _boxes_by_image(content, category)
        if unknown := boxes.keys() - entries.keys():
            raise ValueError(f"there are boxes for the image {min(unknown)}, which is not among its images")
        names = {number: _on_disk(root, entry) for number, entry in entries.items()}
        sizes = {
            number: [float(entry.get(side) or 0) for side in ("height", "width")] for number, entry in entries.items()
        }
    except KeyError as error:
        raise ValueError(f"{file} is not a COCO file: it lacks the key {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{file} cannot be used as a COCO file: {error}") from error
    scenes = []
    for number, name in names.items():
        try:
            image = inspect_image(root / name, name)
        except UnreadableImageError as error:
            if not skip_unreadable:
                raise
            log.warning("skipped: %s", error)
            continue
        if all(sizes[number]) and tuple(sizes[number]) != image.size:
            raise ValueError(
                f"{name} is {image.size[1]} x {image.size[0]} pixels, but {file.name} has boxes for "
                f"{sizes[number][1]:g} x {sizes[number][0]:g}; it was resized or turned after it was annotated"
            )
        corners = [box for box, _ in boxes[number]]
        if any(left >= image.size[1] or top >= image.size[0] for left, top, _, _ in corners):
            raise ValueError(f"{file.name} has a box that lies outside {name}")
        scenes.append(Scene(image, Annotation.of({"boxes": corners, "iscrowd": [crowd for _, crowd in boxes[number]]})))
    return scenes


def _on_disk(root: Path, entry: dict[str, Any]) -> str:
    """Return an image's name as its file has it. macOS stores accents apart from their letters, and others do not."""
    if not isinstance(entry["file_name"], str) or not (name := entry["file_name"].replace("\\", "/")):
        raise ValueError(f"image {entry['id']} has the file_name {entry['file_name']!r}")
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return name if name.isascii() else next((each for each in spellings if (root / each).exists()), name)


def _boxes_by_image(content: dict[str, Any], category: object) -> defaultdict[str, list[tuple[list[float], bool]]]:
    names = {str(each["id"]): str(each["name"]) for each in content.get("categories", [])}
    kinds = [str(each.get("category_id", "")) for each in content["annotations"]]
    present = sorted({names.get(kind, kind) for kind in kinds})
    by_name = str(category) in names.values()
    chosen = {kind for kind in kinds if category is None or str(category) == (names.get(kind) if by_name else kind)}
    if (category is None and len(present) > 1) or (not chosen and kinds):
        raise ValueError(f"data.category must be one of {present}, got {category!r}")
    boxes = defaultdict(list)
    for each, kind in zip(content["annotations"], kinds, strict=True):
        if kind in chosen:
            place = f"a box of image {each['image_id']}"
            left, top, width, height = (parse_number(str(value), "value", place) for value in each["bbox"])
            if min(width, height) == 0:  # A stray click in an annotation tool.
                log.warning("passed over a box of image %s that has no area", each["image_id"])
                continue
            if not (width > 0 and height > 0) or max(left + width, top + height) <= 1:
                raise ValueError(f"{place} is {each['bbox']}, not [x, y, width, height] in pixels")
            crowd = bool(int(each.get("iscrowd") or each.get("ignore") or 0))
            boxes[str(each["image_id"])].append(([left, top, left + width, top + height], crowd))
    return boxes


def read_box_table(file: Path, root: Path, images: Sequence[Image], category: object = None) -> list[Scene]:
    """Read a CSV file with a row `path, x1, y1, x2, y2` for each box, and optionally its `label`.

    An image of background has a row whose corners are empty, or only boxes of another `category`.
    """
    rows = list(read_rows(file, root, images, set(CORNERS).issubset, "path, x1, y1, x2 and y2"))
    boxes: dict[int, list[list[float]]] = {index: [] for index, _, _ in rows}
    rows = [row for row in rows if any(row[1][corner] for corner in CORNERS)]
    present = sorted({cells.get("label", "") for _, cells, _ in rows})
    if len(present) > 1 if category is None else str(category) not in present:
        raise ValueError(f"data.category must be one of the labels {present} in {file}, got {category!r}")
    for index, cells, place in rows:
        if category is None or cells["label"] == str(category):
            left, top, right, bottom = box = [parse_number(cells[corner], corner, place) for corner in CORNERS]
            height, width = images[index].size
            if not (left < min(right, width) and top < min(bottom, height) and min(right, bottom) > 1):
                raise ValueError(f"{place} gives {box}, which are not two corners in {width} x {height} pixels")
            boxes[index] += [box] * (box not in boxes[index])
    return [Scene(images[index], Annotation.of(boxes[index])) for index in sorted(boxes)]


def crops_as_scenes(dataset: Dataset, category: object = None) -> list[Scene]:
    """Take one class as windows on objects, and all others as background. Of `pos` and `neg` it is plain which."""
    candidates = (
        [name for name in dataset.classes if not _BACKGROUND.fullmatch(name)] if category is None else [str(category)]
    )
    if len(candidates) != 1 or candidates[0] not in dataset.classes or len(dataset.classes) < 2:
        raise ValueError(
            f"the classes are {list(dataset.classes)}; a detector needs one of objects, named in data.category, and "
            "one of background, or else a COCO or CSV file in data.boxes"
        )
    wanted, nothing = dataset.classes.index(candidates[0]), Annotation.of([])
    return [
        Scene(image, None if label == wanted else nothing)
        for image, label in zip(dataset.images, dataset.labels, strict=True)
    ]


def read_uiuc_locations(folder: Path, file: Path) -> Sequence[Scene]:
    """Read a test set of the UIUC cars. Its lines are `n: (top,left) ...` or `n: (top,left,width) ...`."""
    scenes = []
    for number, cars in re.findall(r"^\s*(\d+):(.*)$", file.read_text(), re.MULTILINE):
        places = re.findall(r"\((-?\d+),\s*(-?\d+)(?:,\s*(\d+))?\)", cars)
        sized = [(int(left), int(top), int(width or 100)) for top, left, width in places]
        image = inspect_image(folder / f"test-{number}.pgm", f"{folder.name}/test-{number}.pgm")
        scenes.append(Scene(image, Annotation.of([[x, y, x + width, y + 0.4 * width] for x, y, width in sized])))
    return scenes
