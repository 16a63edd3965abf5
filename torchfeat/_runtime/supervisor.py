"""The script that looks after one build: `python supervisor.py FOLDER FAILURE_LOG awaited|background`.

It keeps other processes from building the same, limits the builds that run in the background, and leaves neither
processes nor files behind. It imports nothing heavy, since many may be waiting for their turn.

Its first line of input is the pickled recipe, in hexadecimal. It stops the build when that input closes, which happens
however its parent dies, unless the parent has first written `FINISH`.
"""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

FINISH, RECIPE = b"finish", "recipe.pickle"

OWN_GROUP = 0 if os.name == "posix" else None
"""Keeps a terminal's signals from a process. In a session of its own, Linux would also ignore its low priority."""

_TIMEOUT_SECONDS = 3600
_BACKGROUND_BUILDS = 2
_BACKGROUND_NICENESS = 10


def main(folder: Path, failure_log: Path, is_awaited: bool) -> None:
    """Build a recipe, unless another process does."""
    from filelock import FileLock, Timeout

    recipe, stopped = bytes.fromhex(sys.stdin.readline()), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    threading.Thread(target=_watch_parent, args=[stopped], daemon=True).start()
    locks = folder.parent / "locks"
    locks.mkdir(exist_ok=True)
    with ExitStack() as held:

        def acquire(*names: str, is_patient: bool = True) -> bool:
            for name in itertools.cycle(names):
                with suppress(Timeout):
                    held.enter_context(FileLock(locks / name).acquire(blocking=False))
                    return True
                if not is_patient or stopped.wait(0.05):
                    break
            return False

        if not is_awaited:
            slots = [f"background-{number}" for number in range(_BACKGROUND_BUILDS)]
            if not (acquire(f"{folder.name}-queued", is_patient=False) and acquire(*slots)):
                return
            if hasattr(os, "nice"):
                os.nice(_BACKGROUND_NICENESS)
        began = time.time()
        if not acquire(folder.name) or folder.exists():
            return
        has_just_failed = failure_log.exists() and failure_log.stat().st_mtime >= began
        if not has_just_failed:
            _build(folder, failure_log, recipe, stopped)


def _watch_parent(stopped: threading.Event) -> None:
    if sys.stdin.readline().strip() != FINISH.decode():
        stopped.set()


def _build(folder: Path, failure_log: Path, recipe: bytes, stopped: threading.Event) -> None:
    scratch = folder.with_name(f"{folder.name}-building")
    shutil.rmtree(scratch, ignore_errors=True)  # What a power cut has left.
    scratch.mkdir()
    temporary = dict.fromkeys(("TMPDIR", "TORCHINDUCTOR_CACHE_DIR"), str(scratch))
    command = [sys.executable, "-P", "-m", "torchfeat._runtime.build", folder.name, str(scratch)]
    try:
        (scratch / RECIPE).write_bytes(recipe)
        with (scratch / "log").open("wb") as output:
            worker = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | temporary,
                process_group=OWN_GROUP,
            )
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while worker.poll() is None and not stopped.wait(0.02) and time.monotonic() < deadline:
            pass
        has_failed = not stopped.is_set() and worker.returncode != 0
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL) if os.name == "posix" else worker.kill()
        worker.wait()
        if has_failed:
            failure_log.parent.mkdir(exist_ok=True)
            (scratch / "log").replace(failure_log)
            failure_log.touch()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "awaited")
    os._exit(0)  # The thread that watches the parent still holds standard input.
