"""Tuned code on disk: a folder for each piece, which appears whole or not at all, and is checked before it is used."""

import functools
import os
import shutil
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Protocol

from torchfeat._runtime.report import log, report_slow_path, summary

_CHECKSUM = "checksum"


class Recipe(Hashable, Protocol):
    """The description of one piece of tuned code. It is pickled for the process that builds it."""

    @property
    def label(self) -> str:
        """What the log and the cache call it."""

    @property
    def needs_compiler(self) -> bool:
        """Whether it takes a C++ compiler, and a process of its own, to build it."""

    def fingerprint(self) -> str:
        """Return a digest of all that the code depends on."""

    def build(self, folder: Path) -> None:
        """Write the code into an empty folder."""

    def load(self, folder: Path | None) -> Callable[..., Any]:
        """Return the code that `build` has written. With None, code that needs no compiler is built in memory."""


class NotBuiltError(Exception):
    """The code of a recipe is not in the cache."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe


class UnavailableError(Exception):
    """This process will get no code for a recipe. The reason has been reported."""


loaded: dict[Recipe, Callable[..., Any] | None] = {}
"""The code in use, or None for that which is unavailable."""


def root() -> Path:
    """Return the folder that holds all tuned code."""
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike `Path.expanduser`, this does not raise for a user who has no home.
    return Path(os.path.expanduser(os.environ.get("TORCHFEAT_CACHE") or f"{base}/torchfeat")).absolute()  # noqa: PTH111


def folder_of(recipe: Recipe) -> Path:
    """Return where the code of a recipe is, or will be."""
    return root() / _name_of(recipe)


@functools.cache
def _name_of(recipe: Recipe) -> str:
    return f"{recipe.label}-{recipe.fingerprint()}"


def code_of(recipe: Recipe) -> Callable[..., Any]:
    """Return the code of a recipe, or raise `NotBuiltError` or `UnavailableError`."""
    if recipe not in loaded:
        try:
            if is_built(folder := folder_of(recipe)):
                loaded[recipe] = recipe.load(folder)
        except Exception as error:
            give_up(recipe, f"compiled code cannot be loaded ({summary(error)})")
    if recipe not in loaded:
        raise NotBuiltError(recipe)
    if (code := loaded[recipe]) is None:
        raise UnavailableError
    return code


def give_up(recipe: Recipe, cause: str) -> None:
    """Do without the code of a recipe for the rest of this process, and say why."""
    loaded[recipe] = None
    report_slow_path(cause)


def is_built(folder: Path) -> bool:
    """Tell whether a folder holds intact code. Damaged code is removed, so that it is built again."""
    if not os.path.isdir(folder):  # noqa: PTH112 - `Path.is_dir` raises where there is no permission.
        return False
    try:
        if (folder / _CHECKSUM).read_bytes() == _checksum(folder):
            return True
    except OSError:
        pass
    log.info("The compiled code in %s is damaged, and is discarded", folder)
    shutil.rmtree(folder, ignore_errors=True)
    return False


def store(recipe: Recipe, scratch: Path) -> None:
    """Build a recipe in a scratch folder inside the cache, and move the result into its place."""
    built, folder = scratch / "built", folder_of(recipe)
    built.mkdir()
    recipe.build(built)
    (built / _CHECKSUM).write_bytes(_checksum(built))
    try:
        built.rename(folder)
    except OSError:
        if not is_built(folder):  # Otherwise another process has just built the same.
            raise


def _checksum(folder: Path) -> bytes:
    files = sorted(file for file in folder.iterdir() if file.name != _CHECKSUM and not file.name.startswith("."))
    return "".join(f"{zlib.crc32(file.read_bytes()):08x} {file.name}\n" for file in files).encode()
