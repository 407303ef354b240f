"""Whole rows of an array as SIMD values in Numba code.

`row(a, j)` loads a `Vector`, which takes arithmetic with vectors and numbers, and `put` stores one.
A number takes the vector's precision, so one source serves float32 and float64. Arrays are fields
of records, whose shapes are part of their type: every width is a compile-time constant, and LLVM
splits a vector over the registers that the processor has. `strip` and `put_at` also take any 2-D
array in C order.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Row = Any  # a Vector, as kernels see it
type Record = Any
type Field = Any  # a 2-D array inside a Record
type Lowering = tuple[Any, Callable[..., Any]]  # a signature and its code generator

FUSE = ("contract",)  # allows fused multiply-add, and no reordering
HAS_AVX512 = "+avx512f" in (
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
STRIP = 32 if HAS_AVX512 else 8  # values; the registers hold eight such strips

# Only other compiled code calls a part, and leaving out its wrappers shortens compilation.
# It allocates nothing, so it need not count references, and inlining keeps rows in registers.
part = njit(
    error_model="numpy",
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    _nrt=False,
)


class Vector(types.Type):
    def __init__(self, dtype: types.Float, width: int) -> None:
        self.dtype = dtype
        self.width = width
        # Across a branch or a loop LLVM takes a vector apart into scalars, unless its length is a
        # power of two. The spare lanes are never stored, so they cost nothing.
        self.lanes = 1 << (width - 1).bit_length()
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def address(context: Any, builder: Any, array_type: Any, array: Any, j: Any, i: Any) -> Any:
    # LLVM counts a whole row as one instruction, and would unroll loops until they overflow the
    # processor's instruction cache.
    builder.function.attributes.add("optsize")
    parts = context.make_array(array_type)(context, builder, array)
    is_fixed = isinstance(array_type, types.NestedArray)
    width = j.type(array_type.shape[-1]) if is_fixed else builder.extract_value(parts.shape, 1)
    return builder.gep(parts.data, [builder.add(builder.mul(j, width), i)])


def shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    return builder.shuffle_vector(value, value, mask)


def splat(builder: Any, number: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(number.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return shuffle(builder, first, [0] * lanes)


def load(builder: Any, pointer: Any, vector: ir.VectorType) -> Any:
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1, typ=vector)


def store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _call_llvm(builder: Any, name: str, value: Any) -> Any:
    bits = 64 if isinstance(value.type.element, ir.DoubleType) else 32
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(value.type, [value.type]),
        f"llvm.{name}.v{value.type.count}f{bits}",
    )
    return builder.call(function, [value])


def _load_from(array: Any, width: int, *arguments: Any) -> Lowering:
    vector = Vector(array.dtype, width)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        j, i = (*values[1:3], values[1].type(0))[:2]
        pointer = address(context, builder, array, values[0], j, i)
        loaded = load(builder, pointer, ir.VectorType(context.get_value_type(array.dtype), width))
        return shuffle(builder, loaded, [lane % width for lane in range(vector.lanes)])

    return vector(array, *arguments), generate


def _store_to(array: Any, *arguments: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        j, i = (*values[1:-1], values[1].type(0))[:2]
        used = shuffle(builder, values[-1], list(range(arguments[-1].width)))
        store(builder, address(context, builder, array, values[0], j, i), used)

    return types.none(array, *arguments), generate


@intrinsic
def row(_: Any, array: Any, j: Any) -> Lowering:
    """array[j]"""
    return _load_from(array, array.shape[-1], types.intp)


@intrinsic
def half_row(_: Any, array: Any, j: Any, start: Any) -> Lowering:
    """Half a row's worth of values from array[j, start] on."""
    return _load_from(array, array.shape[-1] // 2, types.intp, types.intp)


@intrinsic
def strip(_: Any, array: Any, j: Any, start: Any) -> Lowering:
    """array[j, start : start + STRIP]"""
    return _load_from(array, STRIP, types.intp, types.intp)


@intrinsic
def put(_: Any, array: Any, j: Any, values: Any) -> Lowering:
    """array[j] = values"""
    return _store_to(array, types.intp, values)


@intrinsic
def put_at(_: Any, array: Any, j: Any, start: Any, values: Any) -> Lowering:
    """Store values from array[j, start] on."""
    return _store_to(array, types.intp, types.intp, values)


@intrinsic
def column(_: Any, array: Any, i: Any, like: Any) -> Lowering:
    """array[:, i], padded with zeros to the width of a row of `like`."""
    vector = Vector(array.dtype, like.shape[-1])

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), None)
        for j in range(array.shape[0]):
            index = values[1].type(j)
            number = builder.load(address(context, builder, array, values[0], index, values[1]))
            result = builder.insert_element(result, number, index)
        return result

    return vector(array, types.intp, like), generate


@intrinsic
def zeros(_: Any, like: Any) -> Lowering:
    """Zeros, as wide as a row of `like`."""
    vector = Vector(like.dtype, like.shape[-1])
    return vector(like), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


def _operation(emit: Callable[..., Any], *operands: Any, reduces: bool = False) -> Lowering:
    """Lower `emit(builder, *vectors)`, with each number among the operands in every lane."""
    vector = next(kind for kind in operands if isinstance(kind, Vector))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if kind == vector
            else splat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *vectors)

    return (vector.dtype if reduces else vector)(*operands), generate


def _define_operator(symbol: Any, instruction: str) -> None:
    def result_type(a: Any, b: Any) -> Vector | None:
        return next((kind for kind in (a, b) if isinstance(kind, Vector)), None)

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=FUSE)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _operation(emit, *signature.args)[1](context, builder, signature, values)

    type_callable(symbol)(lambda _: result_type)
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *operands)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def _fold(builder: Any, combine: Callable[[Any, Any], Any], value: Any) -> Any:
    """Combine the halves of a vector, whose width is a power of two, until one number is left."""
    while (half := value.type.count // 2) >= 1:
        low, high = list(range(half)), list(range(half, 2 * half))
        value = combine(shuffle(builder, value, low), shuffle(builder, value, high))
    return builder.extract_element(value, ir.IntType(32)(0))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Lowering:
    """Keeps a NaN in `a`."""
    return _operation(_larger, a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Lowering:
    """Keeps a NaN in `a`."""
    return _operation(lambda to, a, b: to.select(to.fcmp_ordered(">", a, b), b, a), a, b)


@intrinsic
def where_negative(_: Any, test: Any, a: Any, b: Any) -> Lowering:
    """a where test < 0, else b."""

    def emit(builder: Any, test: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", test, test.type(None)), a, b)

    return _operation(emit, test, a, b)


@intrinsic
def absolute(_: Any, a: Any) -> Lowering:
    return _operation(lambda builder, a: _call_llvm(builder, "fabs", a), a)


@intrinsic
def square_root(_: Any, a: Any) -> Lowering:
    return _operation(lambda builder, a: _call_llvm(builder, "sqrt", a), a)


@intrinsic
def nearest_integer(_: Any, a: Any) -> Lowering:
    return _operation(lambda builder, a: _call_llvm(builder, "rint", a), a)


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Lowering:
    """2 to a whole-numbered power within the range of normal floats."""
    bits = exponent.dtype.bitwidth
    mantissa, bias = {32: (23, 127), 64: (52, 1023)}[bits]
    integers = ir.VectorType(ir.IntType(bits), exponent.lanes)

    def emit(builder: Any, n: Any) -> Any:
        # The sum holds the biased exponent in its lowest bits.
        biased = builder.fadd(n, n.type([2.0**mantissa + bias] * exponent.lanes))
        moved = builder.shl(
            builder.bitcast(biased, integers), integers([mantissa] * exponent.lanes)
        )
        return builder.bitcast(moved, n.type)

    return _operation(emit, exponent)


def _rearrange(a: Vector, source: Callable[[int], int]) -> Lowering:
    order = [source(lane) % a.width for lane in range(a.lanes)]
    return _operation(lambda builder, v: shuffle(builder, v, order), a)


@intrinsic
def reverse(_: Any, a: Any) -> Lowering:
    return _rearrange(a, lambda lane: -1 - lane)


@intrinsic
def west_of(_: Any, a: Any) -> Lowering:
    """a[i - 1] for every i, wrapping round."""
    return _rearrange(a, lambda lane: lane - 1)


@intrinsic
def east_of(_: Any, a: Any) -> Lowering:
    """a[i + 1] for every i, wrapping round."""
    return _rearrange(a, lambda lane: lane + 1)


@intrinsic
def butterfly(_: Any, a: Any) -> Lowering:
    """Each pair of neighbours (x, y) becomes (x + y, x - y)."""

    def emit(builder: Any, v: Any) -> Any:
        swapped = shuffle(builder, v, [lane ^ 1 for lane in range(a.lanes)])
        signed = builder.fmul(v, v.type([1.0, -1.0] * (a.lanes // 2)), flags=FUSE)
        return builder.fadd(signed, swapped, flags=FUSE)

    return _operation(emit, a)


@intrinsic
def interleave(_: Any, a: Any, b: Any) -> Lowering:
    """a[0], b[0], a[1], b[1], ..."""
    order = [lane // 2 + lane % 2 * a.lanes for lane in range(2 * a.lanes)]
    mask = ir.VectorType(ir.IntType(32), len(order))(order)
    return Vector(a.dtype, 2 * a.width)(a, b), lambda _, to, __, ab: to.shuffle_vector(*ab, mask)


@intrinsic
def total(_: Any, a: Any) -> Lowering:
    return _operation(lambda builder, v: _fold(builder, builder.fadd, v), a, reduces=True)


@intrinsic
def largest(_: Any, a: Any) -> Lowering:
    def emit(builder: Any, v: Any) -> Any:
        return _fold(builder, lambda low, high: _larger(builder, low, high), v)

    return _operation(emit, a, reduces=True)
