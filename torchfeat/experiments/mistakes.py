"""Telling a user's mistake from a fault of the program, and wording it in one line."""

from hydra.errors import HydraException, InstantiationException
from omegaconf.errors import OmegaConfBaseException

_KINDS = (ValueError, TypeError, OSError, MemoryError, HydraException, OmegaConfBaseException)
_NAMES = ("NotFittedError", "OutOfMemoryError")
"""These go by name, since importing them takes torch."""


def is_mistake(error: BaseException) -> bool:
    """Tell whether an error is the user's to put right, so that a traceback would only hide its message."""
    return isinstance(error, _KINDS) or type(error).__name__ in _NAMES


def one_line(error: BaseException) -> str:
    """Return an error's message, without what Hydra adds."""
    if isinstance(error, InstantiationException) and error.__cause__:
        return f"{str(error).rpartition('full_key: ')[2].splitlines()[0]}: {one_line(error.__cause__)}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    text = str(error).partition("Config search path:")[0].partition("See https://hydra.cc")[0]
    return " ".join(text.partition("    full_key:")[0].split()) or type(error).__name__
