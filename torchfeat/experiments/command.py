"""What the user typed: as Hydra's overrides, and as a line that repeats the run."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException

from torchfeat.experiments import catalog

_VERBATIM = {
    *("output", "model", "query", "data.root", "data.boxes", "data.test_boxes", "data.test_root", "data.labels"),
    *("data.pattern", "data.exclude", "data.category", "split.groups"),
    *("apply.template", "apply.mask", "apply.collection", "apply.examples"),
}
"""Settings that are taken as typed. Hydra's grammar would reject or change many ordinary paths."""

_PIPELINE_OF = {"task=train_detector": "detector", "task=inspect": "inspect"}
"""The tasks that cannot use the default pipeline, and the one that each gets unless the user chooses."""


@dataclass(frozen=True)
class Command:
    """The `key=value` arguments, the user's own folder of configs and modules, and whether to sweep."""

    arguments: tuple[str, ...] = ()
    folder: Path | None = None
    is_sweep: bool = False

    def overrides(self) -> list[str]:
        """Return the arguments in Hydra's syntax."""
        is_chosen = any(each.lstrip("+").startswith(("pipeline=", "experiment=")) for each in self.arguments)
        implied = [f"pipeline={name}" for task, name in _PIPELINE_OF.items() if task in self.arguments]
        return [*([] if is_chosen else implied), *map(self._override, self.arguments)]

    def line(self, processes: int = 1) -> str:
        """Return the command for a POSIX shell. It leaves out `output`, so that it writes to a new folder."""
        words = ["torchfeat"] if processes == 1 else ["torchrun", f"--nproc-per-node={processes}", "-m", "torchfeat"]
        words += ["--multirun"] * self.is_sweep + (["--config-dir", str(self.folder)] if self.folder else [])
        words += [each for each in self.arguments if not each.lstrip("+").startswith("output=")]
        return f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join(words)}"

    @contextmanager
    def modules_importable(self) -> Iterator[None]:
        """Let the modules in the user's folder be imported. They hide none that is installed."""
        added = [str(self.folder)] if self.folder else []
        sys.path += added
        try:
            yield
        finally:
            for each in added:
                sys.path.remove(each)

    def _override(self, argument: str) -> str:
        key, equals, value = argument.partition("=")
        if not equals and not key.startswith("~"):
            choices: dict[str, Iterable[str]] = {"task": catalog.TASKS, **catalog.groups(self.folder)}
            known = [f"{group}={name}" for group, names in choices.items() for name in names]
            remedy = catalog.hint(key, known, "quote a path that has spaces, after data.root=")
            remedy = f"did you mean data.root={key}?" if Path(key).exists() else remedy
            raise ValueError(f"expected key=value, got {argument!r}; {remedy}")
        if key.lstrip("+") in _VERBATIM and value != "null":
            if not value:
                raise ValueError(f"{key} is empty; give it a value, or leave it out")
            is_list = self.is_sweep and key in ("data.root", "data.category", "model") and not _exists(value)
            argument = f"{key}={','.join(map(quoted, value.split(',') if is_list else [value]))}"
        try:
            OverridesParser.create().parse_overrides([argument])
        except OverrideParseException as error:
            raise ValueError(f"cannot parse {argument!r}: {str(error).splitlines()[0]}") from error
        return argument


def quoted(text: str) -> str:
    """Return a text as a value that Hydra leaves as it is."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text  # Already in Hydra's quotes.
    if "${" in text and _exists(text):
        text = text.replace("${", r"\${")
    return QuotedString(text, Quote.single).with_quotes()


def _exists(path: str) -> bool:
    return Path(path).expanduser().exists()
