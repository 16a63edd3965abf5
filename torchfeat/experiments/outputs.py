"""A run's output folder. Each file appears whole, and no earlier result is lost."""

import csv
import io
import itertools
import json
import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from torchfeat.core.files import write_atomically
from torchfeat.data.folders import RESULTS, results_in
from torchfeat.experiments import mistakes
from torchfeat.experiments.report import pictures
from torchfeat.experiments.report.page import MOST_PICTURES, Report
from torchfeat.experiments.timing import Clock

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("torchfeat")

CONFIG, MODEL, METRICS, PREDICTIONS = "config.yaml", "model.safetensors", "metrics.json", "predictions.csv"
REPORT, PICTURES = "report.html", "pictures"

_LOCK, _MOVING = f"{RESULTS}.lock", f"{RESULTS}.earlier"


class Output:
    """The folder that the user names, or a new one under `runs`, which one run has to itself inside a `with` block.

    Leaving the block writes the report, also after an error. A folder that was made in vain is removed again.
    """

    def __init__(self, folder: str | Path | None, title: str, command: str, clock: Clock | None = None) -> None:
        self.report, self._clock, self._has_begun = Report(title, command), clock, False
        if folder is None:
            self.folder, self._is_new = _new_folder(Path("runs"), time.strftime("%Y-%m-%d_%H-%M-%S")), True
        else:
            self.folder = expanded(folder)
            self._is_new = not self.folder.exists()
            self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.folder / _LOCK, blocking=False)

    def __enter__(self) -> Self:
        try:
            self._lock.acquire()  # It also fails before the work, not after, if the folder cannot be written to.
        except Timeout:
            raise FileExistsError(f"another run is writing to {self.folder}; wait, or choose another output") from None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._has_begun and error is None:
                self._write_report()
            elif self._has_begun and isinstance(error, Exception):
                self.report.problems.insert(0, f"The run ended with an error: {mistakes.one_line(error)}")
                with suppress(OSError):  # The first error is the one to tell of.
                    self._write_report()
        finally:
            self._lock.release()
            with suppress(OSError):
                (self.folder / _LOCK).unlink(missing_ok=True)
                if self._is_new:
                    self.folder.rmdir()

    def reserve(self, names: Iterable[str]) -> None:
        """Say, before the work, what will be written. A file of such a name that is not a result is never touched."""
        self._names, results = [*dict.fromkeys([*names, REPORT])], results_in(self.folder)
        if foreign := [name for name in self._names if (self.folder / name).exists() and name not in results]:
            raise FileExistsError(f"{self.folder / foreign[0]} is not from an earlier run; choose another output")

    def announce(self, summary: str) -> None:
        """Say what the run is about to do, in the log and at the top of the report."""
        self.report.summary = summary
        log.info("%s", summary)

    def begin(self, config: DictConfig | None = None) -> None:
        """Move earlier results of the reserved names into a folder of their own, and write the resolved config."""
        self.reserve(self._names)  # The work so far may have taken hours.
        earlier, moving = [name for name in self._names if (self.folder / name).exists()], self.folder / _MOVING
        archive = next(_free_names(self.folder, "earlier")) if earlier or moving.exists() else None
        # Written first, so that nothing moves if the disk is full.
        listed = results_in(self.folder) | {*self._names} | ({archive.name} if archive else set())
        self.write(RESULTS, "\n".join(sorted(listed)))
        if archive:  # If the run is killed on the way, the next one moves the rest to the same place.
            moving.mkdir(exist_ok=True)
            for name in sorted(earlier, key=lambda name: name == MODEL):
                (self.folder / name).rename(moving / name)
            moving.rename(archive)
            log.info("Moved the earlier results to %s", archive)
        self._has_begun = True
        if config is not None:
            self.report.settings = OmegaConf.to_yaml(OmegaConf.to_container(config, resolve=True))
            self.write(CONFIG, self.report.settings)

    def write(self, name: str, content: str | bytes) -> None:
        """Write a file, in subfolders if the name has any. Text is UTF-8, where a name's stray bytes become escapes."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        encoded = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        write_atomically(self.folder / name, encoded)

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

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Write `metrics.json`. The report has them even if the run then ends with an error."""
        self.report.metrics = metrics
        self.write_json(METRICS, metrics)

    def draw(self, name: str, make: "Callable[[], Figure]", caption: str = "", title: str = "Pictures") -> None:
        """Write a figure as a PNG file, and show it in the report under a title. A failure to draw is a warning."""
        content = io.BytesIO()
        with self.report.drawing(name):
            make().savefig(content, format="png")
            if len(shown := self.report.figures(title)) < MOST_PICTURES:
                shown.append(pictures.figure(content.getvalue(), caption))
        if content.tell():
            self.write(name, content.getvalue())

    def _write_report(self) -> None:
        page = None
        with self.report.drawing(REPORT):
            page = self.report.render(self._clock.seconds() if self._clock else {})
        if page:
            self.write(REPORT, page)
        log.info("The results are in %s%s", self.folder, f"; open {self.folder / REPORT}" if page else "")


def expanded(path: object) -> Path:
    """Return a setting as a path, with `~` for the home folder."""
    return Path(str(path)).expanduser()


def spread(total: int, count: int) -> list[int]:
    """Return up to `count` positions that are evenly spread below `total`."""
    count = min(count, total)
    return [number * total // count for number in range(count)]


def pictured(names: Sequence[str], count: int) -> dict[int, str]:
    """Choose up to `count` of some images, evenly spread, and name the file of each one's picture."""
    chosen = {index: names[index] for index in spread(len(names), count)}
    stems = {index: re.sub(r"\W+", "_", name.rpartition(".")[0] or name)[-50:] for index, name in chosen.items()}
    return {index: f"{PICTURES}/{index}_{stem}.png" for index, stem in stems.items()}


def _as_text(value: object) -> object:
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"-\d+", value)
    return f"'{value}" if is_formula else value


def _new_folder(parent: Path, name: str) -> Path:
    """Make a folder that no other process has, by numbering the name if need be."""
    parent.mkdir(parents=True, exist_ok=True)
    for folder in _free_names(parent, name):
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _free_names(parent: Path, name: str) -> Iterator[Path]:
    folders = (parent / (name if number == 1 else f"{name}_{number}") for number in itertools.count(1))
    return (folder for folder in folders if not (folder.exists() or folder.is_symlink()))
