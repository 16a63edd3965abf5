"""What there is to choose from: tasks, and the files of each config group. It imports nothing heavy."""

import itertools
import re
import textwrap
from collections.abc import Iterable
from difflib import SequenceMatcher
from importlib import resources
from pathlib import Path
from typing import NamedTuple

PACKAGE = "torchfeat.conf"
BUILT_IN = Path(str(resources.files(PACKAGE)))


class Task(NamedTuple):
    """The module with the function of a task's name, and whether ranks share its images. If not, rank 0 runs it."""

    module: str
    is_shared: bool
    summary: str


TASKS = {
    "train": Task("train", True, "Fit a recogniser on labelled images, and test it"),
    "predict": Task("predict", True, "Label images with a saved model"),
    "train_detector": Task("detectors", True, "Fit a sliding-window detector on crops or boxes, and test it"),
    "detect": Task("detectors", True, "Find objects with a saved detector"),
    "inspect": Task("inspection", True, "Learn what good images look like, and find the defects in others"),
    "extract": Task("extraction", False, "Write each image's features, and go on where an earlier run stopped"),
    "search": Task("retrieval", False, "Rank a folder's images by their distance from each query"),
    "apply": Task("apply", False, "Run any pipeline on images, and draw what each stage makes of them"),
}

_DESCRIBED = ("pipeline", "experiment", "data")
_ALIKE = 0.72


def groups(own: Path | None = None) -> dict[str, dict[str, Path]]:
    """Return the file of each choice of each group. One in the user's `own` folder replaces a built-in one."""
    found: dict[str, dict[str, Path]] = {}
    for folder in filter(None, (BUILT_IN, own)):
        for file in sorted(folder.glob("*/*.yaml")):
            found.setdefault(file.parent.name, {})[file.stem] = file
    return found


def overview(own: Path | None = None) -> str:
    """List the tasks, pipelines, experiments and data sets with a line each, and the choices of each slot."""
    choices = groups(own)
    described = {"task": {name: task.summary for name, task in TASKS.items()}}
    described |= {group: {name: _summary(file) for name, file in choices.pop(group).items()} for group in _DESCRIBED}
    blocks = [
        "\n".join([f"{group}=", *(f"  {name:<22}{summary}".rstrip() for name, summary in lines.items())])
        for group, lines in described.items()
    ]
    slots = [
        textwrap.fill(", ".join(names), 110, initial_indent=f"  {group + '=':<22}", subsequent_indent=" " * 24)
        for group, names in choices.items()
    ]
    return "\n\n".join([*blocks, "\n".join(["the slots of pipelines:", *slots])])


def hint(typed: str, names: Iterable[str], otherwise: str = "") -> str:
    """Return the end of a message about a wrong name: the names that resemble it, or the other remedy."""
    names, typed = list(names), typed.lower()
    likeness = {name: _likeness(typed, name.lower()) for name in names}
    best = max(names, key=likeness.__getitem__, default="")
    close = [name for name in names if typed in re.split("[._=]", name.lower())][:4]
    close = close or ([best] if likeness.get(best, 0) >= _ALIKE else [])
    return f"did you mean {' or '.join(close)}?" if close else otherwise


def _likeness(typed: str, name: str) -> float:
    """Compare the last parts of two dotted names, letters that are swapped too. Among equals the rest decides."""
    ends = [re.split("[.=]", each)[-1] for each in (typed, name)]
    share = 0.9 if sorted(ends[0]) == sorted(ends[1]) else 0
    return max(share, SequenceMatcher(None, ends[0], ends[1]).ratio()) + SequenceMatcher(None, typed, name).ratio() / 10


def _summary(file: Path) -> str:
    """Return the first sentence of a file's opening comment, without its citations."""
    comment = itertools.takewhile(lambda line: line.startswith("#"), file.read_text("utf-8-sig", "replace").split("\n"))
    text = " ".join(line.lstrip("# ").rstrip() for line in comment if "@package" not in line)
    return textwrap.shorten(re.sub(r" \([^()]*\d{4}\)", "", text).split(". ")[0].rstrip("."), 96, placeholder=" ...")
