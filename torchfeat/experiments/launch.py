"""Running under `torchrun`. Each rank runs the task on its share of the images, and rank 0's results are kept."""

import io
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from pathlib import Path

import torch

from torchfeat.core.ranks import ALONE, Ranks, launched

_sharing: ContextVar[Ranks] = ContextVar("sharing", default=ALONE)


def ranks() -> Ranks:
    """Return the processes that share the running task."""
    return _sharing.get()


@contextmanager
def shared_by(group: Ranks) -> Iterator[None]:
    """Let these processes share the tasks inside."""
    token = _sharing.set(group)
    try:
        yield
    finally:
        _sharing.reset(token)


def _is_launched() -> bool:
    """Tell whether this is one of several processes that `torchrun` has started."""
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def choose_device(name: object) -> torch.device:
    """Return the device that a setting names. `"auto"` is the GPU if there is one, and under torchrun the rank's."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and _is_launched():
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    present = ["cpu"]
    if name != "cpu" and torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in present:
        raise ValueError(f"device must be auto or one that this machine has ({', '.join(present)}), got {name!r}")
    return torch.device(str(name))


@contextmanager
def joined(device: object) -> Iterator[Path | None]:
    """Join any other ranks. On all but the first, silence the program, and yield a folder that will be thrown away."""
    if not _is_launched():
        yield None
        return
    with launched(choose_device(device)) as group, shared_by(group):
        if group.rank == 0:
            yield None
            return
        logging.getLogger("torchfeat").setLevel(logging.ERROR)
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            yield Path(folder)
