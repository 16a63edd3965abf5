"""A tile of a matrix product that stays in registers, for Numba kernels, in float32 or in 8-bit integers.

LLVM's vectoriser neither blocks registers nor finds the 8-bit dot product, so this one loop is written in its vectors.
Both kinds work on 32-bit elements: one float32, or four bytes whose products are summed into an int32.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

_FEATURES = (get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES).split(",")  # type: ignore[attr-defined]

intrinsic: Any = numba.extending.intrinsic

INLINED: Any = {"forceinline": True, "no_cpython_wrapper": True, "error_model": "numpy"}
"""The options of a function that only kernels call. LLVM inlines it, which builds faster than Numba's own inlining."""

_LANES = 16 if "+avx512f" in _FEATURES else 8

HAS_BYTE_PRODUCTS = ("+avx512vnni" if _LANES == 16 else "+avxvnni") in _FEATURES

TILE_ROWS, TILE_COLUMNS = 8 if _LANES == 16 else 6, 2 * _LANES
"""The sums of a tile fill half of the registers of AVX-512, or three quarters of those of AVX2 or of Arm."""


@numba.njit(**INLINED)
def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """Return int32 zeros that begin on a cache line, so that no vector of them spans two."""
    memory = np.zeros(rows * columns + 16, np.int32)
    skipped = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[skipped : skipped + rows * columns].reshape(rows, columns)


@intrinsic
def multiply_floats(_: Any, rows: Any, first: Any, panels: Any, column: Any, out: Any) -> Any:
    """Fill the tile of `out` that begins at `[first, column]`, from the bits of float32 values.

    `rows` is `(R, S)`. `panels` has `S + 1` rows of `TILE_COLUMNS` for each such run of columns: the right factor, and
    last what the sums start from.
    """
    return numba.void(rows, numba.int64, panels, numba.int64, out), _generator(is_float=True)


@intrinsic
def multiply_bytes(_: Any, rows: Any, first: Any, panels: Any, column: Any, out: Any) -> Any:
    """Do the same for elements of four bytes, which are unsigned in `rows` and signed in `panels`.

    Without `HAS_BYTE_PRODUCTS` it compiles, but must not be called.
    """
    return numba.void(rows, numba.int64, panels, numba.int64, out), _generator(is_float=not HAS_BYTE_PRODUCTS)


@intrinsic
def _prefetch_line(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number, pointer = ir.IntType(32), builder.inttoptr(arguments[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, number, number, number])
        for_reading, into_level_two, of_data = number(0), number(2), number(1)
        instruction = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(instruction, [pointer, for_reading, into_level_two, of_data])

    return numba.void(numba.int64), generate


@numba.njit(**INLINED)
def prefetch(rows: np.ndarray, first: int, count: int, column: int, columns: int) -> None:
    """Ask for one panel's share of `count` rows, which need not exist, so that they arrive during the products."""
    lines = -(-count * rows.strides[0] * TILE_COLUMNS // (64 * max(columns, TILE_COLUMNS)))
    start = np.int64(rows.ctypes.data) + first * rows.strides[0] + 64 * lines * (column // TILE_COLUMNS)
    for line in range(lines):
        _prefetch_line(start + 64 * line)


def _generator(*, is_float: bool) -> Any:
    vector = ir.VectorType(ir.FloatType() if is_float else ir.IntType(32), _LANES)
    instruction = f"llvm.fmuladd.v{_LANES}f32" if is_float else f"llvm.x86.avx512.vpdpbusd.{32 * _LANES}"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, panels, out = (
            context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2, 4)
        )
        first, column, number = arguments[1], arguments[3], ir.IntType(64)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), instruction
        )
        steps, halves = builder.extract_value(rows.shape, 1), [number(0), number(_LANES)]
        top = builder.mul(builder.udiv(column, number(TILE_COLUMNS)), builder.add(steps, number(1)))

        def pointer(array: Any, row: Any, place: Any, kind: Any) -> Any:
            width = number(TILE_COLUMNS) if array is panels else builder.extract_value(array.shape, 1)
            element = builder.gep(array.data, [builder.add(builder.mul(row, width), place)])
            return builder.bitcast(element, kind.as_pointer())

        def panel_row(step: Any) -> list[Any]:
            return [builder.load(pointer(panels, builder.add(top, step), half, vector), align=4) for half in halves]

        tile_rows, starts = [builder.add(first, number(row)) for row in range(TILE_ROWS)], panel_row(steps)
        sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in tile_rows]
        with cgutils.for_range(builder, steps) as step:
            factors = panel_row(step.index)
            for row, totals in zip(tile_rows, sums, strict=True):
                element = builder.load(pointer(rows, row, step.index, vector.element))
                lanes = builder.insert_element(vector(None), element, ir.IntType(32)(0))
                repeated = builder.shuffle_vector(lanes, lanes, ir.VectorType(ir.IntType(32), _LANES)(None))
                for total, factor in zip(totals, factors, strict=True):
                    terms = (
                        [repeated, factor, builder.load(total)] if is_float else [builder.load(total), repeated, factor]
                    )
                    builder.store(builder.call(multiply_add, terms), total)
        for row, totals in zip(tile_rows, sums, strict=True):
            for total, half in zip(totals, halves, strict=True):
                builder.store(builder.load(total), pointer(out, row, builder.add(column, half), vector), align=4)

    return generate
