"""Labels, parts and poses from a CSV file, with a row for each image."""

import csv
import io
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from torchfeat.data.dataset import Image, Record, is_pose

log = logging.getLogger("torchfeat")

_COLUMNS = {
    **dict.fromkeys(("path", "file", "filename", "file_name", "image"), "path"),
    **dict.fromkeys(("label", "class"), "label"),
    "part": "part",
}


def read_records(file: Path, root: Path, images: Sequence[Image]) -> list[Record]:
    """Match each row of a table to one of the images, which lie in `root`. Images without a row are passed over."""
    by_ending: defaultdict[str, list[int]] = defaultdict(list)
    for index, image in enumerate(images):
        name = unicodedata.normalize("NFC", image.name)
        for ending in {name, name.rpartition("/")[2]}:
            by_ending[ending].append(index)
    records: dict[int, Record] = {}
    for line, cells in _rows(file):
        place, name = f"line {line} of {file}", _relative(cells.pop("path"), root)
        found = by_ending.get(name, [])
        found = [index for index in found if unicodedata.normalize("NFC", images[index].name) == name] or found
        if len(found) != 1:
            cause = f"{len(found)} images of that name; give its folder too" if found else "no such image"
            raise ValueError(f"{place} names {name!r}, but {root} has {cause}")
        record = Record.of(images[found[0]], cells, place)
        if records.setdefault(found[0], record) != record:
            raise ValueError(f"{place} says something else of {name!r} than an earlier line does")
    if not records:
        raise ValueError(f"{file} has no rows below its header")
    if others := [image.name for index, image in enumerate(images) if index not in records]:
        log.warning("passed over %d images that %s does not list, such as %r", len(others), file.name, others[0])
    _warn_of_lookalikes({record.label for record in records.values()}, file)
    return [records[index] for index in sorted(records)]


def _warn_of_lookalikes(labels: set[str], file: Path) -> None:
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            log.warning("%s has the labels %r and %r, which count as two classes", file.name, first, label)


def _rows(file: Path) -> list[tuple[int, dict[str, str]]]:
    """Return the line number and the known cells of each row below the header."""
    try:
        text = unicodedata.normalize("NFC", file.read_bytes().decode("utf-8-sig"))
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            names = next(filter(_is_header, ([_column(cell) for cell in row] for row in reader)), None)
            if names:
                rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
                return [(line, _cells(names, row, f"line {line} of {file}")) for line, row in rows if any(row)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{file} is not a CSV file in UTF-8 ({error}); save it as 'CSV UTF-8'") from None
    raise ValueError(
        f"{file} needs a header with the columns path and label, or path and pose, parted by commas, semicolons or "
        "tabs and in UTF-8"
    )


def _column(cell: str) -> str:
    """Return the name that a column goes by here, or nothing for one that is not used."""
    name = re.sub(r"[\s_-]+", "_", cell.strip().lower())
    return name if is_pose(name) else _COLUMNS.get(name, "")


def _is_header(names: list[str]) -> bool:
    return "path" in names and any(name == "label" or is_pose(name) for name in names)


def _cells(names: list[str], row: list[str], place: str) -> dict[str, str]:
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"{place} lies under two columns for the {repeated[0]}; rename one of them")
    if any(row[len(names) :]):
        raise ValueError(f"{place} has more cells than the header; put quotes around a value that holds the separator")
    cells = zip(names, [*row, *[""] * len(names)], strict=False)
    # The program's own tables put an apostrophe before what looks like a formula.
    return {name: re.sub(r"^'(?=[=+\-@])", "", cell) for name, cell in cells if name}


def _relative(name: str, root: Path) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    inside = [base for base in (root.absolute().as_posix(), root.resolve().as_posix()) if path.is_relative_to(base)]
    return str(path.relative_to(inside[0]) if inside else path)
