"""Starting builds, and waiting for them. Each runs in a process of its own, under the script `supervisor`."""

import logging
import multiprocessing.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from torchfeat._runtime import cache, policy, private, supervisor
from torchfeat._runtime.cache import Recipe
from torchfeat._runtime.report import log, report_slow_path, summary

_PROCESS_SECONDS, _RECIPE_SECONDS = 0.5, 0.02
"""A background build starts once the process has lost the first of these times, and the second on that recipe."""

_RETRY_SECONDS = 30.0
"""The further loss after which it starts again, in case another process had taken it over and was killed."""

_FAILURE_SECONDS = 24 * 3600
"""How long a failed build is remembered, unless the compiler changes."""

_lost: defaultdict[Recipe | None, float] = defaultdict(float)
"""The seconds spent without each piece of code, and under None without any."""

_started: dict[Recipe, subprocess.Popen[bytes]] = {}
"""The supervisors of background builds."""

_children: list[subprocess.Popen[bytes]] = []
"""Those of all builds."""

_announced: set[Recipe] = set()
_awaited: set[Recipe] = set()


def charge(recipe: Recipe, seconds: float) -> None:
    """Count time that was spent without a recipe's code, and build it in the background once that adds up."""
    _lost[recipe] += seconds
    _lost[None] += seconds
    if _lost[None] < _PROCESS_SECONDS:
        return
    for slow, lost in list(_lost.items()):
        if slow and lost >= _RECIPE_SECONDS and slow not in cache.loaded:
            _lost[slow] = -_RETRY_SECONDS
            if start(slow):
                log.info("Compiling %s in the background; later calls and later runs will use it", slow.label)


@contextmanager
def making_room() -> Iterator[None]:
    """Leave a core to any background build, which at its low priority would starve beside torch's spinning threads."""
    threads = torch.get_num_threads()
    if threads < max(2, policy.usable_cores()) or not any(map(_is_running, list(_started))):
        yield
        return
    torch.set_num_threads(threads - 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def start(recipe: Recipe) -> bool:
    """Build a recipe at low priority, without waiting. Tell whether that has started a process."""
    if _is_running(recipe) or (process := _launch(recipe, is_awaited=False)) is None:
        return False
    _started[recipe] = process
    return True


def wait(recipe: Recipe) -> None:
    """Build a recipe, after starting all others that the job will need. Its code is then there, or unavailable."""
    is_local = not recipe.needs_compiler and not _is_running(recipe)
    process = None if is_local else _launch(recipe, is_awaited=True)
    try:
        if is_local or process:
            _rehearse(recipe)
        if process:
            process.wait()
    except BaseException:
        for other in list(_started.values()):
            _stop(other)
        raise
    finally:
        if process:
            _stop(process)
    if cache.is_built(cache.folder_of(recipe)):
        return
    if not recipe.needs_compiler:
        _build_here(recipe)
    elif recipe not in cache.loaded:
        cache.give_up(recipe, _obstacle(recipe) or f"compiling {recipe.label} was interrupted")


def finish() -> bool:
    """Wait for all the builds that this process has started. Tell whether there were any."""
    recipes = list(_started)
    for recipe in recipes:
        if not cache.is_built(cache.folder_of(recipe)):
            wait(recipe)
        del _started[recipe]
    return bool(recipes)


def _rehearse(awaited: Recipe) -> None:
    """Start the other builds of the running job, and say what it waits for."""
    running, is_announced = policy.current_job(), awaited in _announced
    _announced.add(awaited)
    if running and (rehearsal := running.rehearsal):
        running.rehearsal = None
        _awaited.add(awaited)
        try:
            with policy.rehearsing():
                rehearsal()
        except Exception:  # Too little data for some stage. What that stage needs is built when the job gets there.
            log.debug("the rehearsal of the job stopped early", exc_info=True)
        finally:
            _awaited.discard(awaited)
    if not is_announced:
        recipes = [awaited, *filter(_is_running, list(_started))]
        _announced.update(recipes)
        # Python shows only warnings unless logging is configured, and a wait that nobody asked for must be explained.
        is_expected = policy.current_mode() == "on" or log.isEnabledFor(logging.INFO)
        log.log(
            logging.INFO if is_expected else logging.WARNING,
            "Waiting while %s compiled for this machine; later runs will find the code in %s",
            _subject(list(dict.fromkeys(recipe.label for recipe in recipes))),
            cache.root(),
        )


def _subject(labels: list[str]) -> str:
    return f"{labels[0]} is" if len(labels) == 1 else f"{', '.join(labels[:-1])} and {labels[-1]} are"


def _is_running(recipe: Recipe) -> bool:
    return recipe in _awaited or (recipe in _started and _started[recipe].poll() is None)


def _build_here(recipe: Recipe) -> None:
    """Build in this process, and do without the cache if that cannot be written."""
    try:
        try:
            with _scratch() as scratch:
                cache.store(recipe, Path(scratch))
        except OSError as error:
            report_slow_path(_unwritable(error))
        cache.loaded[recipe] = recipe.load(None)
    except Exception as error:
        cache.give_up(recipe, f"compiling {recipe.label} failed ({summary(error)})")


def _scratch() -> tempfile.TemporaryDirectory[str]:
    cache.root().mkdir(parents=True, exist_ok=True, mode=0o700)
    return tempfile.TemporaryDirectory(dir=cache.root())


def _unwritable(error: OSError) -> str:
    return f"it cannot write to {cache.root()} ({error.strerror}); name another folder in TORCHFEAT_CACHE"


def _launch(recipe: Recipe, *, is_awaited: bool) -> subprocess.Popen[bytes] | None:
    """Start the supervisor of a build, or report why there can be none."""
    if not (cause := _obstacle(recipe)):
        try:
            return _supervise(recipe, is_awaited)
        except OSError as error:
            cause = f"it cannot start a compiler ({summary(error)})"
    if recipe.needs_compiler:
        cache.give_up(recipe, cause)
    else:  # A job can still build it in memory, so that its result does not depend on the cache.
        report_slow_path(cause)
    return None


def _supervise(recipe: Recipe, is_awaited: bool) -> subprocess.Popen[bytes]:
    paths = str(cache.folder_of(recipe)), str(_failure_log(recipe))
    process = subprocess.Popen(
        [sys.executable, "-P", supervisor.__file__, *paths, "awaited" if is_awaited else "background"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "TORCHFEAT_CACHE": str(cache.root())},
        process_group=supervisor.OWN_GROUP,
    )
    _children.append(process)
    _send(process, pickle.dumps(recipe).hex().encode())
    if not is_awaited:  # Unlike `atexit`, this also runs at the end of a DataLoader's worker.
        multiprocessing.util.Finalize(None, _release, [process], exitpriority=0)
    return process


def _send(process: subprocess.Popen[bytes], line: bytes) -> None:
    assert process.stdin
    process.stdin.write(line + b"\n")
    process.stdin.flush()


def _obstacle(recipe: Recipe) -> str | None:
    """Return why a recipe cannot be built, if that is known beforehand."""
    if recipe.needs_compiler and not private.can_load_libraries():
        return "this version of torch cannot load its compiled code"
    if recipe.needs_compiler and shutil.which(_compiler()) is None:
        return f"there is no C++ compiler named {_compiler()!r}; install one, or name yours in CXX"
    try:
        with _scratch() as scratch:
            Path(scratch, "probe").write_bytes(bytes(1 << 20))
    except OSError as error:
        return _unwritable(error)
    with suppress(OSError):
        if time.time() - (failure := _failure_log(recipe)).stat().st_mtime < _FAILURE_SECONDS:
            return f"compiling failed; see the logs in {failure.parent}, and delete them to try again"
    return None


def _compiler() -> str:
    return os.environ.get("CXX") or {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")


def _failure_log(recipe: Recipe) -> Path:
    """Return the file that remembers a failed build. Its name changes with the compiler."""
    status = Path(shutil.which(_compiler()) or sys.executable).stat()
    return cache.root() / "failed" / f"{cache.folder_of(recipe).name}-{status.st_size:x}-{status.st_mtime_ns:x}.log"


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a build that is still running. Its supervisor does that when its standard input closes."""
    _hang_up(process)
    process.wait()


def _hang_up(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    with suppress(OSError):
        process.stdin.close()


def _release(process: subprocess.Popen[bytes]) -> None:
    """Let a background build outlive a process that ends normally, or a short script would never get its code."""
    if not hasattr(sys, "last_value"):  # An uncaught exception, such as Ctrl-C, has set that.
        with suppress(OSError, ValueError):
            _send(process, supervisor.FINISH)


def _forget_builds() -> None:
    """Leave the parent's builds to the parent, after a fork."""
    for process in _children:
        _hang_up(process)
    _started.clear()
    _awaited.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_builds)
