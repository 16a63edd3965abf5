"""What the runtime tells the user. A fault of a compiler or a cache costs speed and one log line, never the job."""

import logging

log = logging.getLogger("torchfeat")

reported: set[str] = set()
"""The causes so far."""


def report_slow_path(cause: str) -> None:
    """Warn, once for each cause, that tuned code cannot be used."""
    if cause not in reported:
        reported.add(cause)
        log.warning("torchfeat runs more slowly than it could: %s", cause)


def summary(error: BaseException) -> str:
    """Return an error's type and the first line of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
