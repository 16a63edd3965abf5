"""The kinds of section that a report has, and the page that holds them. Each is bounded, however large the run."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple, ParamSpec

import jinja2
import torch

from torchfeat._runtime.policy import fusion
from torchfeat.experiments import launch, timing
from torchfeat.experiments.metrics import worded
from torchfeat.experiments.report.pictures import Picture

P = ParamSpec("P")
log = logging.getLogger("torchfeat")

MOST_ROWS, MOST_PICTURES = 50, 24


class Link(NamedTuple):
    """A table's cell that leads to another file."""

    text: str
    target: str


class Table(NamedTuple):
    """Rows under their keys."""

    title: str
    rows: Sequence[Mapping[str, object]]
    note: str = ""


class Bars(NamedTuple):
    """Amounts by name, each with the text beside its bar."""

    title: str
    bars: Sequence[tuple[str, float, str]]
    note: str = ""


class Gallery(NamedTuple):
    """Pictures in a grid whose columns are at least `width` pixels wide. With 0 each has its own width."""

    title: str
    pictures: list[Picture]
    note: str = ""
    width: int = 112


class Confusion(NamedTuple):
    """How many images of each class got each answer. The first answers are the classes, in the same order."""

    title: str
    classes: Sequence[str]
    answers: Sequence[str]
    counts: Sequence[Sequence[int]]
    note: str = ""


Section = Table | Bars | Gallery | Confusion


@dataclass
class Report:
    """What a run has to show, in the order in which it was added."""

    title: str
    command: str
    summary: str = ""
    metrics: dict[str, Any] = field(default_factory=dict)
    """Its numbers and texts head the page."""
    sections: list[Section] = field(default_factory=list)
    model: str = ""
    settings: str = ""
    problems: list[str] = field(default_factory=list)

    def add(self, make: Callable[P, Iterable[Section]], *args: P.args, **kwargs: P.kwargs) -> None:
        """Add the sections that a function yields. If it fails, the run goes on without the rest of them."""
        if launch.ranks().rank == 0:
            with self.drawing(make.__name__.strip("_").replace("_", " ")):
                self.sections.extend(make(*args, **kwargs))

    def table(self, title: str, rows: Sequence[Mapping[str, object]], note: str = "") -> None:
        """Add a table, or its first rows if it is long."""
        cut = f"These are the first {MOST_ROWS} of {len(rows):,} rows." if len(rows) > MOST_ROWS else ""
        if rows:
            self.sections.append(Table(title, rows[:MOST_ROWS], f"{note} {cut}".strip()))

    def figures(self, title: str) -> list[Picture]:
        """Return the list of the large pictures under a title, which is begun if need be."""
        if not any(isinstance(each, Gallery) and each.title == title for each in self.sections):
            self.sections.append(Gallery(title, [], width=0))
        return next(each.pictures for each in self.sections if isinstance(each, Gallery) and each.title == title)

    @contextmanager
    def drawing(self, what: str) -> Iterator[None]:
        """Draw without gradients or compiling, and turn any failure into a warning."""
        try:
            with timing.spent("Pictures and this report"), timing.clocked(None), torch.no_grad(), fusion("off"):
                yield
        except Exception as error:
            self.problems.append(f"could not draw {what}: {type(error).__name__}: {error}")
            log.warning("%s", self.problems[-1])

    def render(self, seconds: Mapping[str, float]) -> str:
        """Return the page, with the time that each activity took. All that goes into it is escaped."""
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.globals |= {"worded": worded, "kind": lambda value: type(value).__name__}
        files = resources.files(__package__)
        return environment.from_string((files / "page.html").read_text("utf-8")).render(
            report=self,
            style=(files / "page.css").read_text("utf-8"),
            figures={name: value for name, value in self.metrics.items() if isinstance(value, int | float | str)},
            sections=[*self.sections, *_time_by_stage(seconds)],
        )


def _time_by_stage(seconds: Mapping[str, float]) -> Iterator[Bars]:
    if total := sum(seconds.values()):
        longest = sorted(seconds.items(), key=lambda item: -item[1])
        parts = {name: each for name, each in longest if each >= total / 100 and name != timing.REST}
        parts[timing.REST] = total - sum(parts.values())
        note = f"{total:.1f} s in all, after the program had started, with any compiling."
        if torch.cuda.is_initialized():
            note += " A GPU works while the program goes on, so its time counts where the program next waits for it."
        yield Bars("Time by stage", [(name, each, f"{each:.2f} s") for name, each in parts.items()], note)
