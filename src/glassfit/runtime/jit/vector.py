"""Explicit vector instructions, for the loops that the compiler does not vectorise by itself.

Inside a loop, `load(array, at, 4)` is four neighbouring elements as one value. Arithmetic and
comparisons act lane by lane, and a plain number stands for itself in every lane. Positions count
elements from the start of a contiguous array of any shape. LLVM picks the instructions for the
processor at hand.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any
# A cast inside a loop. On a constant, it also stops a callee from being compiled again for that value.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
_INT32 = ir.IntType(32)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype} x {count})")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


register_model(Lanes)(_LanesModel)


def instruction(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation in LLVM's terms. `typer` returns its signature and its code generator."""
    operation: Callable[..., Any] = intrinsic(prefer_literal=True)(typer)
    return operation


def address(context: Any, builder: Any, signature: Any, arguments: Any, span: int = 1) -> Any:
    """The pointer to element `arguments[1]` of the array `arguments[0]`; `span` elements must follow."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    at = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if numba.config.BOUNDSCHECK and span:
        for position in (at, builder.add(at, at.type(span - 1))):
            cgutils.do_boundscheck(context, builder, position, array.nitems)
    return builder.gep(array.data, [at])


def has_feature(context: Any, feature: str) -> bool:
    """Whether the processor that is compiled for has an instruction set."""
    return f"+{feature}" in context.codegen().magic_tuple()[2]


def load_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The code generator of a load whose result is a vector."""
    lanes = signature.return_type
    pointer = address(context, builder, signature, arguments, lanes.count)
    return builder.load(builder.bitcast(pointer, context.get_value_type(lanes).as_pointer()), align=1)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    if isinstance(given, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), None)
    first = builder.insert_element(empty, context.cast(builder, value, given, lanes.dtype), _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, lanes.count), None))


def _operands(context: Any, builder: Any, values: Any, kinds: Any) -> tuple[Lanes, list[Any]]:
    lanes = next(kind for kind in kinds if isinstance(kind, Lanes))
    return lanes, [_broadcast(context, builder, *pair, lanes) for pair in zip(values, kinds, strict=True)]


@instruction
def load(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """`count` elements from position `at`. The count must be a constant."""
    return Lanes(array.dtype, count.literal_value)(array, at, count), load_lanes


@instruction
def load_strided(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """`array[at : at + count]`, for an array of one dimension whose elements need not be neighbours."""
    lanes = Lanes(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cells = context.make_array(array)(context, builder, arguments[0])
        out = ir.Constant(context.get_value_type(lanes), None)
        for index in range(lanes.count):
            position = [builder.add(arguments[1], arguments[1].type(index))]
            pointer = cgutils.get_item_pointer(
                context, builder, array, cells, position, boundscheck=bool(numba.config.BOUNDSCHECK)
            )
            out = builder.insert_element(out, builder.load(pointer), _INT32(index))
        return out

    return lanes(array, types.intp, count), generate


@instruction
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector's bytes at position `at`, whatever the array's element type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        span = vector.count * vector.dtype.bitwidth // array.dtype.bitwidth
        pointer = address(context, builder, signature, arguments, span)
        builder.store(arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), align=1)

    return types.void(array, at, vector), generate


@instruction
def splat(typing: Any, value: Any, count: Any) -> Any:
    """A number in each of `count` lanes."""
    lanes = Lanes(types.unliteral(value), count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(context, builder, arguments[0], value, lanes)

    return lanes(value, count), generate


@instruction
def lane(typing: Any, vector: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return vector.dtype(vector, types.intp), generate


@instruction
def select(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where `mask` holds, else `otherwise`. One of the two may be a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(
            arguments[0], *_operands(context, builder, arguments[1:], signature.args[1:])[1]
        )

    return (chosen if isinstance(chosen, Lanes) else otherwise)(mask, chosen, otherwise), generate


@instruction
def reinterpret(typing: Any, value: Any, dtype: Any) -> Any:
    """The same bits as another element type, such as `np.int64`. Takes a number too."""
    result = dtype.instance_type
    if isinstance(value, Lanes):
        result = Lanes(result, value.count * value.dtype.bitwidth // result.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value, dtype), generate


@instruction
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Each lane's value in another element type."""
    result = Lanes(dtype.instance_type, vector.count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out = ir.Constant(context.get_value_type(result), None)
        if all(isinstance(kind, types.Float) for kind in (vector.dtype, result.dtype)):
            narrows = result.dtype.bitwidth < vector.dtype.bitwidth
            return (builder.fptrunc if narrows else builder.fpext)(arguments[0], out.type)
        if isinstance(vector.dtype, types.Integer):
            if isinstance(result.dtype, types.Float):
                return (builder.sitofp if vector.dtype.signed else builder.uitofp)(arguments[0], out.type)
            if result.dtype.bitwidth < vector.dtype.bitwidth:
                return builder.trunc(arguments[0], out.type)
            return (builder.sext if vector.dtype.signed else builder.zext)(arguments[0], out.type)
        for index in map(_INT32, range(vector.count)):
            value = builder.extract_element(arguments[0], index)
            out = builder.insert_element(out, context.cast(builder, value, vector.dtype, result.dtype), index)
        return out

    return result(vector, dtype), generate


@instruction
def mask_bits(typing: Any, mask: Any) -> Any:
    """A comparison's lanes as the bits of an integer, the first lane lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), generate


@instruction
def count_true(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.count)), ir.IntType(64))
        return builder.ctpop(bits)

    return types.int64(mask), generate


@instruction
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of an integer's lowest set bit; 64 if there is none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), generate


@instruction
def unpredictable(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """One of two integers, without the branch that the compiler would otherwise prefer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), generate


@instruction
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the processor has it. Takes floats or vectors of them."""
    result = next((kind for kind in (a, b, c) if isinstance(kind, Lanes)), a)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(result, Lanes):
            values = _operands(context, builder, arguments, signature.args)[1]
            suffix = f"v{result.count}f{result.dtype.bitwidth}"
        else:
            values = [context.cast(builder, *pair, a) for pair in zip(arguments, (a, b, c), strict=True)]
            suffix = f"f{a.bitwidth}"
        return call_llvm(builder, f"llvm.fmuladd.{suffix}", values[0].type, *values)

    return result(a, b, c), generate


@instruction
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start fetching an element into the cache. The position may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(address(context, builder, signature, arguments, 0), cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(3), _INT32(1))

    return types.void(array, at), generate


@instruction
def get(typing: Any, array: Any, at: Any) -> Any:
    """One element, without the test for a negative index that `array[at]` pays for."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, signature, arguments))

    return array.dtype(array, at), generate


@instruction
def put(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        converted = context.cast(builder, arguments[2], value, array.dtype)
        builder.store(converted, address(context, builder, signature, arguments))

    return types.void(array, at, value), generate


def _define_operator(operation: Any, emit: Callable[[Any, Any, Any, Any], Any], compares: bool) -> None:
    def typer(left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right
        if not isinstance(lanes, Lanes) or (isinstance(right, Lanes) and right != lanes):
            return None
        return Lanes(types.boolean, lanes.count) if compares else lanes

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, (left, right) = _operands(context, builder, arguments, signature.args)
        return emit(builder, lanes.dtype, left, right)

    type_callable(operation)(lambda context: typer)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(operation, *kinds)(generate)


def _arithmetic(name: str, builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    if name == "shr":
        return (builder.ashr if dtype.signed else builder.lshr)(left, right)
    return getattr(builder, f"f{name}" if isinstance(dtype, types.Float) else name)(left, right)


def _comparison(symbol: str, builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    if isinstance(dtype, types.Float):
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)


_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "and_": "and_", "or_": "or_"}
for _operator, _name in (_ARITHMETIC | {"xor": "xor", "lshift": "shl", "rshift": "shr"}).items():
    _define_operator(getattr(operator, _operator), partial(_arithmetic, _name), compares=False)
for _operator, _name in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _operator), partial(_comparison, _name), compares=True)
