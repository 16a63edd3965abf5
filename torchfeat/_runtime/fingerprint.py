"""A digest of all that a piece of tuned code depends on, so that a stale one is never loaded.

It is taken from the code that is running, not from source files, and follows every function and constant that this code
names, in whichever package. Only Python itself and the libraries whose versions are part of the digest are left out.
"""

import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
import torch

_VERSIONED = frozenset({*sys.stdlib_module_names, "llvmlite", "numba", "numpy", "torch"})
_RUNTIME = "torchfeat._runtime"


def fingerprint(*values: object) -> str:
    """Return a digest of functions and data, and of the machine and the libraries that would run them."""
    parts = [_environment(), *_parts(values, (), {})]
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:24]


@functools.cache
def _environment() -> str:
    processor = sorted(name for name, present in torch.cpu.get_capabilities().items() if present is True)
    versions = sys.platform, sys.implementation.cache_tag, torch.__version__, np.__version__
    return repr([versions, torch.backends.cpu.get_cpu_capability(), processor])


def runtime_sources(*modules: str) -> list[bytes]:
    """Return the source of modules of the runtime. A fingerprint does not look inside those by itself."""
    return [Path(__file__).with_name(f"{module}.py").read_bytes() for module in modules]


def _parts(value: object, names: tuple[str, ...], seen: dict[object, object]) -> Iterator[str]:
    """Describe `value`. Of a module, only the attributes in `names` count."""
    if value is None or isinstance(value, int | float | complex | str | bytes | range | torch.dtype):
        yield repr(value)
        return
    if isinstance(value, torch.Tensor | np.ndarray):
        yield repr((value.dtype, value.tolist()))
        return
    if isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
        return
    if not isinstance(value, tuple):
        visit = id(value), names if isinstance(value, ModuleType) else ()
        if visit in seen:
            return
        seen[visit] = value  # Held, so that its id is not used again.
    yield getattr(value, "__name__", type(value).__name__)
    if isinstance(value, FunctionType) and not _is_versioned(value.__globals__["__name__"]):
        names = tuple(_names(value.__code__))
    for member in _members(value, names):
        yield from _parts(member, names, seen)


def _members(value: object, names: tuple[str, ...]) -> Iterator[object]:
    """Yield what the behaviour of `value` depends on."""
    if isinstance(value, tuple | list | dict):
        yield len(value)
        yield from (value.items() if isinstance(value, dict) else value)
        yield type(value)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, value.co_consts)
    elif isinstance(value, ModuleType):
        if not _is_versioned(value.__name__):
            yield from (vars(value).get(name) for name in names)
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, FunctionType) and not _is_versioned(value.__globals__["__name__"]):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield from (cell.cell_contents for cell in value.__closure__ or ())
        yield from (value.__globals__.get(name) for name in names)
    elif isinstance(value, type):
        if not _is_versioned(value.__module__):
            yield from (member for name, member in vars(value).items() if callable(member) or name[:2] != "__")
            yield value.__bases__
    elif not _is_versioned(type(value).__module__):
        yield from (type(value), getattr(value, "__dict__", None))
    else:  # What a decorator of the runtime, of Python or of Numba wraps.
        yield from (getattr(value, name, None) for name in ("__wrapped__", "adjoint", "fget", "targetoptions"))


def _is_versioned(module: str) -> bool:
    return module.partition(".")[0] in _VERSIONED or module.startswith(_RUNTIME)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
