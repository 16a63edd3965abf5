"""Tables as spreadsheets save them, whose rows say something of images: labels, parts and poses, or boxes."""

import csv
import io
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from torchfeat.data.dataset import Image, Record, is_pose

log = logging.getLogger("torchfeat")

CORNERS = ("x1", "y1", "x2", "y2")

_COLUMNS = {
    **dict.fromkeys(("path", "file", "filename", "file_name", "image"), "path"),
    **dict.fromkeys(("label", "class"), "label"),
    **{name: name for name in ("part", *CORNERS)},
    **dict(zip(("xmin", "ymin", "xmax", "ymax", "x_min", "y_min", "x_max", "y_max"), CORNERS * 2, strict=True)),
}

Row = tuple[int, dict[str, str], str]
"""The position of an image, the known cells of a row that names it, and where that row is."""


def read_records(file: Path, root: Path, images: Sequence[Image]) -> list[Record]:
    """Return what a table with a row for each image says of the images, which lie in `root`."""
    records: dict[int, Record] = {}
    for index, cells, place in read_rows(file, root, images, _has_labels, "path and label, or path and pose"):
        record = Record.of(images[index], cells, place)
        if records.setdefault(index, record) != record:
            raise ValueError(f"{place} says something else of {record.image.name!r} than an earlier line does")
    _warn_of_lookalikes({record.label for record in records.values()}, file)
    return [records[index] for index in sorted(records)]


def read_rows(
    file: Path, root: Path, images: Sequence[Image], is_header: Callable[[list[str]], bool], columns: str
) -> Iterator[Row]:
    """Match each row below a header with some `columns` to one of the images. Those without a row are passed over."""
    by_ending: defaultdict[str, list[int]] = defaultdict(list)
    for index, image in enumerate(images):
        name = unicodedata.normalize("NFC", image.name)
        for ending in {name, name.rpartition("/")[2]}:
            by_ending[ending].append(index)
    listed, bases = set(), (root.absolute().as_posix(), root.resolve().as_posix())
    _check_decimal_marks(rows := _rows(file, is_header, columns), file)
    for line, cells in rows:
        place, name = f"line {line} of {file}", _relative(cells.pop("path"), bases)
        found = by_ending.get(name, [])
        found = [index for index in found if unicodedata.normalize("NFC", images[index].name) == name] or found
        if len(found) != 1:
            cause = f"{len(found)} images of that name; give its folder too" if found else "no such image"
            raise ValueError(f"{place} names {name!r}, but {root} has {cause}")
        listed.add(found[0])
        yield found[0], cells, place
    if not listed:
        raise ValueError(f"{file} has no rows below its header")
    if others := [image.name for index, image in enumerate(images) if index not in listed]:
        log.warning("passed over %d images that %s does not list, such as %r", len(others), file.name, others[0])


def _check_decimal_marks(rows: list[tuple[int, dict[str, str]]], file: Path) -> None:
    """Refuse 1.200 in a table that also has 12,5, since there it may well mean 1200."""
    numbers = [(line, cell) for line, row in rows for name, cell in row.items() if name in CORNERS or is_pose(name)]
    if any("," in cell for _, cell in numbers):
        for line, cell in numbers:
            if re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", cell):
                raise ValueError(
                    f"line {line} of {file} gives {cell!r}, whose point may mark decimals or thousands, since other "
                    "numbers have commas; write them all alike, without a mark for thousands"
                )


def _warn_of_lookalikes(labels: set[str], file: Path) -> None:
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            log.warning("%s has the labels %r and %r, which count as two classes", file.name, first, label)


def _rows(file: Path, is_header: Callable[[list[str]], bool], columns: str) -> list[tuple[int, dict[str, str]]]:
    """Return the line number and the known cells of each row below the header."""
    try:
        text = unicodedata.normalize("NFC", file.read_bytes().decode("utf-8-sig"))
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            lines = ([_column(cell) for cell in row] for row in reader)
            if names := next((names for names in lines if "path" in names and is_header(names)), None):
                rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
                return [(line, _cells(names, row, f"line {line} of {file}")) for line, row in rows if any(row)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{file} is not a CSV file in UTF-8 ({error}); save it as 'CSV UTF-8'") from None
    raise ValueError(
        f"{file} needs a header with the columns {columns}, parted by commas, semicolons or tabs, in UTF-8"
    )


def _column(cell: str) -> str:
    """Return the name that a column goes by here, or nothing for one that is not used."""
    name = re.sub(r"[\s_-]+", "_", cell.strip().lower())
    return name if is_pose(name) else _COLUMNS.get(name, "")


def _has_labels(names: list[str]) -> bool:
    return any(name == "label" or is_pose(name) for name in names)


def _cells(names: list[str], row: list[str], place: str) -> dict[str, str]:
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"{place} lies under two columns for the {repeated[0]}; rename one of them")
    if any(row[len(names) :]):
        raise ValueError(f"{place} has more cells than the header; put quotes around a value that holds the separator")
    cells = zip(names, [*row, *[""] * len(names)], strict=False)
    # The program's own tables put an apostrophe before what looks like a formula.
    return {name: re.sub(r"^'(?=[=+\-@])", "", cell) for name, cell in cells if name}


def _relative(name: str, bases: Sequence[str]) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    inside = [base for base in bases if path.is_relative_to(base)]
    return str(path.relative_to(inside[0]) if inside else path)
