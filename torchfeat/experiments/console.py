"""What the program shows in a terminal. Names from users' files are always plain text."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

_messages = Console(stderr=True, markup=False, highlight=False, emoji=False)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _messages.print(_plain(prefix + record.getMessage()), soft_wrap=True)


@contextmanager
def logging_to_terminal() -> Iterator[None]:
    """Show the library's log lines on standard error, above any progress bar."""
    log, handler = logging.getLogger("torchfeat"), _Handler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar if there is a terminal that shows the log, and yield the function that sets how much is done."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    is_shown = _messages.is_terminal and logging.getLogger("torchfeat").isEnabledFor(logging.INFO)
    with Progress(*columns, console=_messages, transient=True, disable=not is_shown) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.update(task, completed=done)


def show_table(rows: Sequence[Mapping[str, object]], title: str | None = None) -> None:
    """Print rows under their keys, with fractions as percentages."""
    table = Table(title=title, box=None, title_justify="left")
    for name, value in rows[0].items():
        table.add_column(_plain(name), justify="left" if isinstance(value, str) else "right", overflow="fold")
    for row in rows:
        table.add_row(*(_plain(f"{value:.1%}" if isinstance(value, float) else str(value)) for value in row.values()))
    terminal = Console()
    (terminal if terminal.is_terminal else Console(width=1000)).print(table)  # A log file has no edge to fold at.


def _plain(text: str) -> Text:
    return Text("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text))
