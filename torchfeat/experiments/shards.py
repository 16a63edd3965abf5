"""Features on disk, as numbered `.npz` files that each appear whole or not at all.

A file holds `features` `(n, ...)` in float32 or better, the images' `paths` `(n,)` below their folder, and `stamps`
`(n, 2)`: each image's size in bytes and time of change, by which a later run tells that its features still hold.
"""

import io
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from torchfeat.core.files import write_atomically

Stamp = tuple[int, int]

_MOST_BYTES, _MOST_IMAGES, _MOST_SECONDS = 64 << 20, 1024, 10.0
"""A file is written as soon as it reaches one of these. So memory is bounded, and so is the work that a kill undoes."""


def stamp_of(path: Path) -> Stamp:
    """Return what changes when a file does."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class Shards:
    """The files of features in a folder. Leaving a `with` block, also by an error, writes what has been added."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._waiting: dict[str, tuple[np.ndarray, Stamp]] = {}
        self._since = time.monotonic()
        self._next = max((int(file.stem) + 1 for file in self.files()), default=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._flush()

    def files(self) -> list[Path]:
        """List the files in the order in which they were written."""
        return sorted(self.folder.glob("[0-9]" * 6 + ".npz"))

    def read(self, *keys: str) -> Iterator[tuple[Path, list[np.ndarray]]]:
        """Yield each file with some of its arrays."""
        for file in self.files():
            yield file, _read(file, keys)

    def add(self, names: Sequence[str], features: np.ndarray, stamps: Mapping[str, Stamp]) -> None:
        """Take the features of some images."""
        self._waiting |= {name: (row, stamps[name]) for name, row in zip(names, features, strict=True)}
        is_full = len(self._waiting) >= min(_MOST_IMAGES, _MOST_BYTES / max(1, features[0].nbytes))
        if is_full or time.monotonic() - self._since >= _MOST_SECONDS:
            self._flush()

    def drop_changed(self, stamps: Mapping[str, Stamp]) -> set[str]:
        """Remove the features of images that have changed since, and return the names of all that remain."""
        remaining: set[str] = set()
        for file, (paths, then) in self.read("paths", "stamps"):
            holds = np.array(
                [stamps.get(name, tuple(old)) == tuple(old) for name, old in zip(paths, then, strict=True)]
            )
            remaining.update(paths[holds].tolist())
            if not holds.any():
                file.unlink()
            elif not holds.all():
                _write(file, _read(file, ["features"])[0][holds], paths[holds], then[holds])
        return remaining

    def _flush(self) -> None:
        if self._waiting:
            names = sorted(self._waiting)
            rows, stamps = zip(*map(self._waiting.__getitem__, names), strict=True)
            _write(self.folder / f"{self._next:06}.npz", np.stack(rows), np.array(names), np.array(stamps))
            self._waiting, self._next = {}, self._next + 1
        self._since = time.monotonic()


def _write(file: Path, features: np.ndarray, paths: np.ndarray, stamps: np.ndarray) -> None:
    content = io.BytesIO()
    np.savez(content, features=features, paths=paths, stamps=stamps)
    write_atomically(file, content.getvalue())


def _read(file: Path, keys: Sequence[str]) -> list[np.ndarray]:
    try:
        with file.open("rb") as content, np.load(content) as arrays:
            return [arrays[key] for key in keys]
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{file} is damaged ({error}); delete it, and its images are described again") from error
