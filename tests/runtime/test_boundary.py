"""Only the runtime knows how an operation runs. import-linter checks who may import its inner modules."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "torchfeat"

RULES = {
    "private torch calls": (
        r"\btorch(\.\w+)*\._(?!_)|from torch\S* import _|\._current_level",
        r"_runtime/private\.py",
    ),
    "tests for a compiler": (r"torch\.compile|torch\.jit|is_compiling|is_exporting|is_tracing", r"_runtime/.*"),
    "Numba": (r"(import|from) (numba|llvmlite)|_runtime\.kernels", r"_runtime/kernels\.py|.*_kernels\.py"),
    "Triton": (r"(import|from) triton", r".*_triton\.py"),
    "imports of kernels": (r"\w_(kernels|triton) import", r".*_(kernels|triton)\.py"),
}


@pytest.mark.parametrize(("pattern", "allowed"), RULES.values(), ids=RULES)
def test_stays_in_its_files(pattern, allowed):
    found = {
        file.relative_to(PACKAGE).as_posix() for file in PACKAGE.rglob("*.py") if re.search(pattern, file.read_text())
    }
    assert found
    assert [name for name in found if not re.fullmatch(allowed, name)] == []
