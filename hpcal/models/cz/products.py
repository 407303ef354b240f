"""Small matrix products, generated for their exact shapes with the sums held in registers.

`b` gives the length of the sums. Spare rows and columns of `a`, and spare rows of `out`, are left
alone.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpcal.compiled.simd import FUSE, HAS_AVX512, Lowering, address, load, shuffle, store


def _tile_shape(width: int, bits: int) -> tuple[int, int, int]:
    """Rows, vectors per row and lanes per vector of a tile that fills most of the registers."""
    register_bits, sums, widest = (512, 25, 5) if HAS_AVX512 else (256, 12, 2)
    lanes = math.gcd(width, register_bits // bits)
    vectors = max(count for count in range(1, widest + 1) if (width // lanes) % count == 0)
    return min(10, sums // vectors), vectors, lanes


def _product(
    out: Any, a: Any, b: Any, *, transposed: bool = False, accumulates: bool = False, group: int = 1
) -> Lowering:
    a_height, a_depth = a.shape[::-1] if transposed else a.shape
    height, (depth, width) = min(out.shape[0], a_height), b.shape
    if width != out.shape[1] or group * depth > a_depth:
        raise TypeError(f"cannot multiply {a.shape} by {b.shape} into {out.shape}")
    most_rows, vectors, lanes = _tile_shape(width, out.dtype.bitwidth)
    rows = math.ceil(height / math.ceil(height / most_rows))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(context.get_value_type(out.dtype), lanes)
        index = context.get_value_type(types.intp)

        def at(operand: int, j: Any, i: Any) -> Any:
            return address(context, builder, signature.args[operand], values[operand], j, i)

        def tile(top: Any, left: Any, count: int) -> None:
            js = [builder.add(top, index(j)) for j in range(count)]
            columns = [builder.add(left, index(i * lanes)) for i in range(vectors)]
            sums = [[cgutils.alloca_once(builder, vector) for _ in columns] for _ in js]
            cells = [
                (at(0, j, i), cell)
                for j, line in zip(js, sums, strict=True)
                for i, cell in zip(columns, line, strict=True)
            ]
            for target, cell in cells:
                builder.store(load(builder, target, vector) if accumulates else vector(None), cell)
            with cgutils.for_range(builder, index(depth)) as loop:
                k = loop.index
                right = [load(builder, at(2, k, i), vector) for i in columns]
                for j, line in zip(js, sums, strict=True):
                    first = at(1, k, j) if transposed else at(1, j, builder.mul(k, index(group)))
                    numbers = load(builder, first, ir.VectorType(vector.element, group))
                    factor = shuffle(builder, numbers, [lane % group for lane in range(lanes)])
                    for other, cell in zip(right, line, strict=True):
                        term = builder.fmul(factor, other, flags=FUSE)
                        builder.store(builder.fadd(builder.load(cell), term, flags=FUSE), cell)
            for target, cell in cells:
                store(builder, target, builder.load(cell))

        with cgutils.for_range(builder, index(width // (vectors * lanes))) as strip:
            left = builder.mul(strip.index, index(vectors * lanes))
            with cgutils.for_range(builder, index(height // rows)) as block:
                tile(builder.mul(block.index, index(rows)), left, rows)
            if rest := height % rows:
                tile(index(height - rest), left, rest)

    return types.none(out, a, b), generate


@intrinsic
def multiply(_: Any, out: Any, a: Any, b: Any) -> Lowering:
    """out = a @ b"""
    return _product(out, a, b)


@intrinsic
def multiply_transposed(_: Any, out: Any, a: Any, b: Any) -> Lowering:
    """out = a.T @ b"""
    return _product(out, a, b, transposed=True)


@intrinsic
def multiply_pairs(_: Any, out: Any, a: Any, b: Any) -> Lowering:
    """Two products in alternate columns: out[:, p::2] = a[:, p::2] @ b[:, p::2], for p = 0, 1."""
    return _product(out, a, b, group=2)


@intrinsic
def add_product(_: Any, out: Any, a: Any, b: Any) -> Lowering:
    """out += a @ b"""
    return _product(out, a, b, accumulates=True)
