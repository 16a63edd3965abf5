"""A run's output folder. Each file appears whole, and no earlier result is lost."""

import csv
import io
import itertools
import json
import logging
import re
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from omegaconf import DictConfig, OmegaConf

from torchfeat.core.files import write_atomically
from torchfeat.data.folders import RESULTS, results_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("torchfeat")

CONFIG, MODEL, METRICS, PREDICTIONS = "config.yaml", "model.safetensors", "metrics.json", "predictions.csv"
PICTURES = "pictures"


class Output:
    """The folder that the user names, or a new one under `runs`. A folder made in vain is removed again."""

    def __init__(self, folder: str | Path | None) -> None:
        if folder is None:
            self.folder, self._is_new = _new_folder(Path("runs"), time.strftime("%Y-%m-%d_%H-%M-%S")), True
        else:
            self.folder = Path(str(folder)).expanduser()
            self._is_new = not self.folder.exists()
            self.folder.mkdir(parents=True, exist_ok=True)
        try:
            tempfile.TemporaryFile(dir=self.folder).close()  # To fail before the work, not after.
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.folder)) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_new:
            with suppress(OSError):
                self.folder.rmdir()

    def reserve(self, names: Iterable[str]) -> None:
        """Say, before the work, what will be written. A file of such a name that is not a result is never touched."""
        self._names = [*names]
        if foreign := [
            name for name in self._names if (self.folder / name).exists() and name not in results_in(self.folder)
        ]:
            raise FileExistsError(f"{self.folder / foreign[0]} is not from an earlier run; choose another output")

    def begin(self, config: DictConfig | None = None) -> None:
        """Move earlier results of the reserved names into a folder of their own, and write the resolved config."""
        results = results_in(self.folder) | {*self._names}
        if earlier := [self.folder / name for name in self._names if (self.folder / name).exists()]:
            archive = _new_folder(self.folder, "earlier")
            results.add(archive.name)
            for file in earlier:
                file.rename(archive / file.name)
            log.info("Moved the earlier results to %s", archive)
        self.write(RESULTS, "\n".join(sorted(results)))
        if config is not None:
            self.write(CONFIG, OmegaConf.to_yaml(OmegaConf.to_container(config, resolve=True)))

    def write(self, name: str, text: str) -> None:
        """Write a text file in UTF-8. Bytes of a file name that are not text appear as escapes."""
        write_atomically(self.folder / name, text.encode(errors="backslashreplace"))

    def write_json(self, name: str, value: object) -> None:
        """Write a JSON file."""
        self.write(name, json.dumps(value, indent=2, allow_nan=False) + "\n")

    def write_rows(self, name: str, columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
        """Write a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
        text = io.StringIO()
        csv.writer(text).writerows(map(_as_text, row) for row in itertools.chain([columns], rows))
        self.write(name, text.getvalue())

    def write_table(self, name: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Write rows under their keys as a CSV file."""
        self.write_rows(name, rows[0] if rows else (), (row.values() for row in rows))

    def write_figure(self, name: str, figure: "Figure") -> None:
        """Write a PNG file, in a subfolder if the name has one."""
        content = io.BytesIO()
        figure.savefig(content, format="png")
        (self.folder / name).parent.mkdir(exist_ok=True)
        write_atomically(self.folder / name, content.getvalue())


def pictured(names: Sequence[str], count: int) -> dict[int, str]:
    """Choose up to `count` of some images, evenly spread, and name the file of each one's picture."""
    count = min(count, len(names))
    chosen = {index: names[index] for index in (number * len(names) // count for number in range(count))}
    stems = {index: re.sub(r"\W+", "_", name.rpartition(".")[0] or name)[-50:] for index, name in chosen.items()}
    return {index: f"{PICTURES}/{index}_{stem}.png" for index, stem in stems.items()}


def _as_text(value: object) -> object:
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"-\d+", value)
    return f"'{value}" if is_formula else value


def _new_folder(parent: Path, name: str) -> Path:
    """Make a folder that no other process has, by numbering the name if need be."""
    for number in itertools.count(1):
        folder = parent / (name if number == 1 else f"{name}_{number}")
        if not (folder.exists() or folder.is_symlink()):
            parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                folder.mkdir()
                break
    return folder
