"""Finding the images in a folder, and their classes in its layout."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from torchfeat.core.checks import check_pattern
from torchfeat.data.dataset import PARTS, Dataset, Record, is_pose
from torchfeat.data.images import ImageOnDisk, NotAnImageError, UnreadableImageError, inspect_image
from torchfeat.data.tables import read_records

log = logging.getLogger("torchfeat")

RESULTS = ".torchfeat"
"""The file in which the program lists what it has written to a folder. Those results are never read as data."""

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db"}
_NOTES = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".info", ".log"}
_PICTURES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".pbm", ".pgm", ".ppm", ".pnm", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".exr", ".tga", ".cr2", ".cr3", ".nef", ".arw"),
}
"""A file with one of these endings is meant as an image, so it is an error if it cannot be read."""


def read_images(
    root: str | os.PathLike[str], *, exclude: str | None = None, skip_unreadable: bool = False
) -> list[ImageOnDisk]:
    """Check and list, by name, the images in and below a folder, or one image file. Linked folders are followed.

    Hidden files, the clutter of operating systems, and files that are not images are passed over and counted. An
    image that cannot be read is an error, or with `skip_unreadable` a warning. Files in whose paths the regular
    expression `exclude` is found are not looked at.
    """
    root = Path(root).expanduser()
    if root.is_file():
        return [inspect_image(root, root.name)]
    if not root.is_dir():
        raise FileNotFoundError(f"there is no folder {root}")
    images, problems, passed = [], [], 0
    unwanted = None if exclude is None else check_pattern("data.exclude", exclude)
    for name, is_clutter in _files(root, "", {root.resolve()}):
        if unwanted and unwanted.search(unicodedata.normalize("NFC", name)):
            continue
        path, suffix = root / name, os.path.splitext(name)[1].lower()  # noqa: PTH122
        try:
            if not is_clutter:
                images.append(inspect_image(path, name))
                continue
        except UnreadableImageError as error:
            if suffix in _PICTURES or not (suffix in _NOTES or isinstance(error, NotAnImageError) or not path.exists()):
                problems.append(str(error))
                continue
        passed += 1
    if passed:
        log.info("Passed over %d files or folders that are hidden or not images", passed)
    if problems and not skip_unreadable:
        raise UnreadableImageError(f"{summarize(problems)} (data.skip_unreadable=true goes on without such files)")
    for problem in problems:
        log.warning("skipped: %s", problem)
    if not images:
        raise ValueError(f"there are no images in {root}")
    return images


def read_classes(
    root: str | os.PathLike[str],
    *,
    pattern: str | None = None,
    table: str | os.PathLike[str] | None = None,
    exclude: str | None = None,
    skip_unreadable: bool = False,
) -> Dataset:
    """Read a folder with a subfolder for each class, either directly or inside `train`, `val` and `test`.

    Without `test`, the `val` folder takes its place.

    Args:
        root: The folder.
        pattern: In place of class folders, a regular expression that finds the group `label` in each file's path below
            `root`. It may also find a `part`, and a `pose` or several named `pose_*`.
        table: Or a CSV file with a column `path`, and columns of those names.
        exclude: A regular expression. Images in whose paths it is found are left out.
        skip_unreadable: Warn of an image that cannot be read, and go on.
    """
    if pattern is not None and table is not None:
        raise ValueError("data.pattern and data.labels exclude each other; set one of them to null")
    found = read_images(root, exclude=exclude, skip_unreadable=skip_unreadable)
    if pattern is not None:
        return _by_pattern(found, pattern)
    if table is not None:
        return Dataset.of_records(read_records(Path(table).expanduser(), Path(root).expanduser(), found))
    # macOS stores accents apart from their letters, and other systems do not.
    folders = [unicodedata.normalize("NFC", image.name).split("/")[:-1] for image in found]
    parts = _parts(folders)
    depth = 1 if parts else 0
    used = [index for index, path in enumerate(folders) if len(path) > depth and (not parts or path[0] in parts)]
    if not used:
        raise ValueError(f"{root} has images but no classes; put the images of each class into a subfolder")
    for folder in parts.keys() - {folders[index][0] for index in used}:
        log.warning("%r has no subfolder for each class, so its images are not used", folder)
    if len(used) < len(found):
        example = found[min(set(range(len(found))).difference(used))].name
        log.warning("passed over %d images outside the class folders, such as %r", len(found) - len(used), example)
    return Dataset.of_records(
        [Record(found[index], folders[index][depth], parts.get(folders[index][0], "train")) for index in used]
    )


def results_in(folder: Path) -> set[str]:
    """Return the names that the program has written to a folder."""
    return set((folder / RESULTS).read_text().splitlines()) if (folder / RESULTS).is_file() else set()


def summarize(problems: list[str]) -> str:
    """Put the first few of many problems on one line."""
    return "; ".join(problems[:3]) + (f"; and {len(problems) - 3} more" if len(problems) > 3 else "")


def _by_pattern(images: list[ImageOnDisk], pattern: str) -> Dataset:
    expression = check_pattern("data.pattern", pattern)
    if not any(name == "label" or is_pose(name) for name in expression.groupindex):
        raise ValueError(f"data.pattern needs a group named label, as in (?P<label>[a-z]+)_, got {pattern!r}")
    records = []
    for image in images:
        if not (match := expression.search(unicodedata.normalize("NFC", image.name))):
            raise ValueError(
                f"data.pattern is {pattern!r}, which finds no label in {image.name!r}; data.exclude can leave that out"
            )
        records.append(Record.of(image, match.groupdict(), f"data.pattern, in {image.name!r},"))
    return Dataset.of_records(records)


def _parts(folders: list[list[str]]) -> dict[str, str]:
    """Map top folders to parts, unless they are classes: `train` may be a vehicle, beside `bus` and `car`."""
    tops = {path[0] for path in folders if path}
    parts = {top: PARTS[top.lower()] for top in tops if top.lower() in PARTS}
    has_classes = any(len(path) > 1 and parts.get(path[0]) == "train" for path in folders)
    if not has_classes and len(set(parts.values())) > 1 and len(parts) == len(tops):
        raise ValueError(f"the folders {sorted(parts)} need a subfolder for each class, as in train/cat/1.jpg")
    return parts if has_classes and (len(parts) > 1 or len(tops) == 1) else {}


def _files(root: Path, prefix: str, ancestors: set[Path]) -> Iterator[tuple[str, bool]]:
    """Yield each file's name below `root`, and whether it is clutter. A folder of clutter counts as one file."""
    with os.scandir(root / prefix) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    results = results_in(root / prefix)
    for entry in entries:
        name = prefix + entry.name
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER or entry.name in results:
            yield name, True
        elif not entry.is_dir():
            yield name, not entry.is_file() and Path(entry).exists()  # A pipe would block; a broken link is reported.
        elif (real := Path(entry).resolve()) not in ancestors:
            yield from _files(root, f"{name}/", ancestors | {real})
