"""Numba kernels on tensors, on torch's threads, and in torchfeat's cache. Only the files of kernels import this one.

Numba's own cache writes beside the source, cannot be read from a read-only folder, misses changes in the functions that
a kernel calls, and loads Numba's whole compiler. So a kernel's machine code is stored as a compiled library is.
"""

import functools
import importlib
import os
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from torchfeat._runtime import cache
from torchfeat._runtime.fingerprint import fingerprint, runtime_sources

_CODE = "kernel.pickle"

_launching = threading.Lock()
"""Some of Numba's thread pools abort the process if two threads enter them at once."""


def threaded(**options: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turn `kernel(thread, threads, *arguments)` into a function of the arguments that runs it on each thread.

    Arguments are tensors, numbers, tuples of integers and None. A tensor arrives as a NumPy array, which is a copy
    unless the tensor is contiguous. The options are those of `numba.njit`.
    """

    def decorate(kernel: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(kernel)
        def launch(*arguments: Any) -> None:
            values = [
                argument.detach().contiguous().numpy() if isinstance(argument, Tensor) else argument
                for argument in arguments
            ]
            code = cache.code_of(Specialization(kernel.__module__, kernel.__name__, tuple(map(_kind_of, values))))
            if (threads := torch.get_num_threads()) == 1:
                return code(1, *values)
            with _launching:
                code(threads, *values)
            return _restore_threads(threads)

        launch.targetoptions = {"nogil": True, "error_model": "numpy", **options}  # type: ignore[attr-defined]
        return launch

    return decorate


@numba.njit(inline="always")
def portion(count: int, thread: int, threads: int) -> tuple[int, int]:
    """Return the start and the end of a thread's share of `count` items."""
    return count * thread // threads, count * (thread + 1) // threads


def _kind_of(value: Any) -> Any:
    """Describe an argument as far as the machine code depends on it."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    return len(value) if isinstance(value, tuple) else type(value).__name__


def _type_of(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return numba.types.Array(numba.from_dtype(kind[0]), kind[1], "C")
    examples = {"NoneType": None, "bool": True, "int": 0, "float": 0.0}
    return numba.typeof((0,) * kind if isinstance(kind, int) else examples[kind])


class Specialization(NamedTuple):
    """A kernel for arguments of certain types. It is a `cache.Recipe`."""

    module: str
    name: str
    kinds: tuple[Any, ...]

    @property
    def label(self) -> str:
        return self.name.lstrip("_")

    @property
    def needs_compiler(self) -> bool:
        return False

    def fingerprint(self) -> str:
        target = [os.environ.get(name) for name in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_BOUNDSCHECK")]
        return fingerprint(repr(self), _launcher(self), numba.__version__, target, runtime_sources("kernels"))

    def build(self, folder: Path) -> None:
        from numba.core.environment import Environment
        from numba.core.serialize import dumps

        def is_needed(part: Any) -> bool:
            # The environments of called functions serve only Python objects, and loading them imports much of SciPy.
            return not (isinstance(part, tuple | list) and part and isinstance(part[0], Environment))

        (folder / _CODE).write_bytes(dumps([part if is_needed(part) else () for part in _compile(self)._reduce()]))

    def load(self, folder: Path | None) -> Callable[..., None]:
        from numba.core.compiler import CompileResult
        from numba.core.registry import cpu_target
        from numba.core.runtime import rtsys

        threads = torch.get_num_threads()
        if folder is None:
            result = _compile(self)
        else:
            rtsys.initialize(cpu_target.target_context)
            result = CompileResult._rebuild(cpu_target.target_context, *pickle.loads((folder / _CODE).read_bytes()))
        _restore_threads(threads)
        _kept.append(result)
        return result.entry_point


_kept: list[Any] = []
"""An entry point does not keep its machine code alive."""


def _launcher(specialization: Specialization) -> Any:
    return getattr(importlib.import_module(specialization.module), specialization.name)


@functools.cache
def _compile(specialization: Specialization) -> Any:
    """Return Numba's result of compiling the loop over threads around a kernel."""
    launcher = _launcher(specialization)
    # Numba's parallel loops take no `*arguments`, so the loop is written out for their number. With one thread no pool
    # is entered, which a forked DataLoader worker could not do. A literal 0 there would compile the kernel twice.
    arguments = ", ".join(f"a{index}" for index in range(len(specialization.kinds)))
    source = f"""
def {specialization.name}_on_threads(threads, {arguments}):
    if threads == 1:
        kernel(threads - 1, threads, {arguments})
    else:
        for thread in numba.prange(threads):
            kernel(numba.int64(thread), threads, {arguments})
"""
    namespace: dict[str, Any] = {"__name__": specialization.module, "numba": numba}
    namespace["kernel"] = numba.njit(**launcher.targetoptions)(launcher.__wrapped__)
    exec(source, namespace)
    signature, threads = (numba.int64, *map(_type_of, specialization.kinds)), torch.get_num_threads()
    loop = numba.njit(signature, nogil=True, parallel=True)(namespace[f"{specialization.name}_on_threads"])
    _restore_threads(threads)
    return loop.overloads[signature]


def _restore_threads(count: int) -> None:
    """Undo the start of Numba's pool, which shares torch's OpenMP and sets its number of threads."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def _renew_lock() -> None:
    global _launching
    _launching = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
