"""Compiled code for a CPU: a shared library, built once in another process and kept on disk.

`torch.compile` spends seconds importing its compiler and tracing even when its cache is warm, which is as long as a
whole experiment takes. A library built ahead of time by the same compiler loads in milliseconds.
"""

import ast
import functools
import hashlib
import inspect
import logging
import math
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType

import torch
from torch import Tensor

from torchfeat.core.fusion.variant import Kernel, Variant

log = logging.getLogger("torchfeat")

LIBRARY, GUARD = "library.pt2", "guard.txt"

_PATIENCE = 600


def cache_folder() -> Path:
    """Return the folder that holds compiled code."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torchfeat"
    return Path(os.environ.get("TORCHFEAT_CACHE") or default)


def kernel(variant: Variant) -> Kernel:
    """Load `variant` from the cache, after building it if it is not there."""
    folder = cache_folder() / f"{variant.name.lstrip('_')}-{_fingerprint(variant)}"
    if not folder.exists():
        _build(variant, folder)
    # This is what `aoti_load_package` returns, without the second that it takes to import the compiler.
    library = torch._C._aoti.AOTIModelPackageLoader(str(folder / LIBRARY), "model", False, 1, -1)
    guard = compile((folder / GUARD).read_text(), GUARD, "eval")

    @functools.lru_cache(1024)
    def covers(*shapes: torch.Size) -> bool:
        inputs = {f"t{index}": torch.empty(shape, device="meta") for index, shape in enumerate(shapes)}
        return eval(guard, {"math": math, "torch": torch, "L": inputs})

    def run(tensors: list[Tensor]) -> Sequence[Tensor] | None:
        return library.run(tensors) if covers(*[tensor.shape for tensor in tensors]) else None

    return run


def _build(variant: Variant, folder: Path) -> None:
    """Build in a new process, which leaves this one's memory, flags and output alone."""
    compiler = os.environ.get("CXX") or {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    if shutil.which(compiler) is None:
        raise RuntimeError(f"there is no C++ compiler named {compiler!r}; install one, or name yours in CXX")
    log.info("Compiling %s for this machine; later runs will reuse it", variant.name.lstrip("_"))
    folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        built = Path(scratch) / "built"
        command = [sys.executable, "-P", "-m", "torchfeat.core.fusion.build", repr(tuple(variant)), str(built)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            result = subprocess.run(
                command, env=environment, capture_output=True, text=True, errors="replace", timeout=_PATIENCE
            )
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"compiling {variant.name} took more than {_PATIENCE} s") from None
        if result.returncode:
            report = folder.with_suffix(".log")
            report.write_text(result.stderr)
            raise RuntimeError(f"compiling {variant.name} failed; see {report}")
        try:
            built.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another process has just built the same.
                raise


def _fingerprint(variant: Variant) -> str:
    """Hash all that the library depends on: the variant, its source, the builder, torch and the processor."""
    definition = variant.definition()
    builder = [Path(__file__).with_name(name).read_text() for name in ("build.py", "variant.py", "tracing.py")]
    processor = sorted(name for name, present in torch.cpu.get_capabilities().items() if present is True)
    machine = [sys.platform, torch.__version__, torch.backends.cpu.get_cpu_capability(), processor]
    parts = [variant, definition.typical, *_sources(definition.__wrapped__, set()), builder, machine]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _sources(value: object, seen: set[int]) -> Iterator[str]:
    """Yield the source of a function or class, and of the project's code and constants that it names."""
    if isinstance(value, int | float | str | tuple):
        yield repr(value)
    elif (inspect.isfunction(value) or inspect.isclass(value)) and id(value) not in seen:
        if seen and not value.__module__.startswith("torchfeat."):
            return
        seen.add(id(value))
        if inspect.isclass(value):
            named: list[object] = [member for member in vars(value).values() if inspect.isfunction(member)]
        else:
            plain = inspect.unwrap(value)
            yield ast.dump(ast.parse(textwrap.dedent(inspect.getsource(plain))))
            named = [getattr(value, "adjoint", None), *map(plain.__globals__.get, _names(plain.__code__))]
        for each in named:
            yield from _sources(each, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
