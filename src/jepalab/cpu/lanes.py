"""A SIMD vector of float32 as a Numba type.

Numba's own vectoriser keeps running sums in memory. These values live in registers, and LLVM cuts
them to whatever the processor has (AVX, NEON). Arithmetic repeats the narrower operand, so one
weight can serve many samples. Nothing here checks bounds: callers check shapes first.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from jepalab.cpu.compiling import inlined

Vector = Any


def _primitive(function: Callable[..., Any]) -> Callable[..., Vector]:
    return cast(Callable[..., Vector], intrinsic(prefer_literal=True)(function))


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"Lanes({count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    indices = list(lanes)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)
    return builder.shuffle_vector(vector, vector, mask)


def _widen(context: Any, builder: Any, value: Any, kind: Any, count: int) -> Any:
    if not isinstance(kind, Lanes):
        scalar = context.cast(builder, value, kind, types.float32)
        empty = ir.Constant(ir.VectorType(ir.FloatType(), 1), None)
        value = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return _pick(builder, value, (lane % value.type.count for lane in range(count)))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    pointer = context.get_value_type(lanes).as_pointer()
    return builder.bitcast(builder.gep(array.data, [offset]), pointer)


@_primitive
def zeros(_: Any, count: Any) -> Any:
    """`count` is a constant."""
    lanes = Lanes(count.literal_value)
    return lanes(count), lambda context, *_: ir.Constant(context.get_value_type(lanes), None)


@_primitive
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """`count` values from a flat offset; `count` is a constant, or a vector as wide."""
    lanes = count if isinstance(count, Lanes) else Lanes(count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes), align=4)

    return lanes(array, offset, count), generate


@_primitive
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, vector)
        builder.store(arguments[2], address, align=4)
        return context.get_dummy_value()

    return types.none(array, offset, vector), generate


@_primitive
def swap(_: Any, vector: Any, bit: Any) -> Any:
    """Lane i gets lane `i ^ bit`; `bit` is a constant."""
    order = [lane ^ bit.literal_value for lane in range(vector.count)]
    return vector(vector, bit), lambda _, builder, __, values: _pick(builder, values[0], order)


@_primitive
def fold(_: Any, vector: Any, count: Any) -> Any:
    """The sum of the vector's pieces of `count` lanes; `count` is a constant."""
    size = count.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = _pick(builder, arguments[0], range(size))
        for start in range(size, vector.count, size):
            piece = _pick(builder, arguments[0], range(start, start + size))
            total = builder.fadd(total, piece, flags=["contract"])
        return total

    return Lanes(size)(vector, count), generate


@_primitive
def sqrt(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = arguments[0].type, f"llvm.sqrt.v{vector.count}f32"
        root = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), name)
        return builder.call(root, arguments)

    return vector(vector), generate


@_primitive
def pointer(_: Any, address: Any, kind: Any) -> Any:
    """An address as a pointer to values of a NumPy type, to index or to give to `numba.carray`."""
    found = types.CPointer(kind.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(found))

    return found(types.intp, kind), generate


@_primitive
def add_products(_: Any, total: Any, address: Any, vector: Any, in_pairs: Any) -> Any:
    """Add each lane times the four bytes at an address; `in_pairs` is a constant.

    With it, those bytes and each lane are two bfloat16, and both products are added. That is one
    instruction on a processor with AVX-512 BF16, for which alone it may be asked.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, place, factors, _ = arguments
        word = builder.load(builder.inttoptr(place, ir.FloatType().as_pointer()), align=2)
        words = _widen(context, builder, word, types.float32, total.count)
        if not in_pairs.literal_value:
            product = builder.fmul(words, factors, flags=["contract"])
            return builder.fadd(sums, product, flags=["contract"])
        binding.initialize_native_asmparser()  # LLVM's own name for it differs between versions
        kind = ir.FunctionType(sums.type, [sums.type] * 3)
        line = "vdpbf16ps $3, $2, $0", "=v,0,v,v"
        return builder.asm(kind, *line, [sums, factors, words], side_effect=False)

    return total(total, types.intp, vector, in_pairs), generate


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Callable[..., Vector]:
    @_primitive
    def apply(_: Any, left: Any, right: Any) -> Any:
        count = max(kind.count for kind in (left, right) if isinstance(kind, Lanes))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_widen(context, builder, *pair, count) for pair in pairs))

        return Lanes(count)(left, right), generate

    return apply


def _define(function: Callable[..., Any], instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)

    overload(function, jit_options={"forceinline": True})(choose)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
# A NaN on the left comes through, so a net that has diverged says so.
at_most = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
at_least = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))


@inlined
def tanh(x: Vector) -> Vector:
    """Lambert's continued fraction, cut to a ratio of degrees 11 and 10: off by under 2e-6."""
    x = at_least(at_most(x, 7.5), -7.5)
    s = x * x
    top = ((((s + 2145.0) * s + 675675.0) * s + 64324260.0) * s + 1964187225.0) * s + 13749310575.0
    bottom = (
        (((66.0 * s + 45045.0) * s + 7567560.0) * s + 413513100.0) * s + 6547290750.0
    ) * s + 13749310575.0
    return x * top / bottom
