"""Values that live in SIMD registers, for the few loops that must reach the machine's limit.

Lanes are one or more rows of whole registers. They support ``+ - * /`` with lanes of
the same shape or with a number. Loads and stores work on contiguous arrays and check no bounds:
callers pad their buffers to a multiple of ``TILE``. Rows past a matrix's end stand for its last.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from vqseg.kernels.registers import REGISTERS
from vqseg.kernels.vectors import FAST_MATH, INT32, Code, Lanes, operation

TILE = 64  # the most lanes in a row
_ACCUMULATORS = 16  # keep four multipliers busy; more only leave no room to load ahead
_INDEX = types.intp


def _zeros(lanes: Lanes, *arguments: Any) -> tuple[Any, Any]:
    return lanes(*arguments), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, registers: Any) -> Any:
    """One row of 0 in ``array``'s type, in a constant number of registers."""
    return _zeros(Lanes(array.dtype, (1, registers.literal_value)), array, registers)


@intrinsic(prefer_literal=True)
def block(_: Any, array: Any, rows: Any, spare: Any) -> Any:
    """``rows`` of accumulators at 0, as wide as the processor's registers allow.

    They leave room for one loaded row, and for ``spare`` more registers.
    """
    fitting = (REGISTERS.number - spare.literal_value) // (rows.literal_value + 1)
    enough = _ACCUMULATORS // rows.literal_value
    registers = min(fitting, enough, TILE * array.dtype.bitwidth // REGISTERS.bits)
    return _zeros(Lanes(array.dtype, (rows.literal_value, registers)), array, rows, spare)


@intrinsic
def zero_row(_: Any, like: Any) -> Any:
    """One row of 0, as wide as ``like``."""
    return _zeros(like.row, like)


@intrinsic
def width(_: Any, lanes: Any) -> Any:
    """How many lanes there are in a row."""
    count = lanes.shape[1] * lanes.per_register
    return _INDEX(lanes), lambda context, *_: context.get_constant(_INDEX, count)


@intrinsic
def load(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """One row as wide as ``like``, from ``array.flat[offset:]``."""

    def write(code: Code, _: Any, array: Any, offset: Any) -> Any:
        return [code.load(array, at, like.vector) for at in code.along(offset)]

    return operation(like.row(like, array, _INDEX), like, write)


@intrinsic
def load_some(_: Any, like: Any, array: Any, offset: Any, count: Any) -> Any:
    """As ``load``, but only the first ``count`` lanes are read; the rest are 0."""
    numbers = np.arange(like.shape[1] * like.per_register).reshape(like.shape[1], -1).tolist()

    def write(code: Code, _: Any, array: Any, offset: Any, count: Any) -> Any:
        limit, kind = code.splat(count), like.vector
        masks = [code.builder.icmp_signed("<", limit.type(each), limit) for each in numbers]
        masked = partial(code.call, f"llvm.masked.load.{like.suffix}.p0", kind)
        return [
            masked(code.pointer(array, at, kind), INT32(1), mask, kind(None))
            for at, mask in zip(code.along(offset), masks, strict=True)
        ]

    return operation(like.row(like, array, _INDEX, types.int32), like, write)


@intrinsic
def load_rows(_: Any, like: Any, matrix: Any, row: Any, column: Any) -> Any:
    """One row as wide as ``like``, with a register from each row of ``matrix[row:, column:]``."""

    def write(code: Code, _: Any, matrix: Any, row: Any, column: Any) -> Any:
        offsets = code.down(matrix, row, column, like.shape[1])
        return [code.load(matrix, at, like.vector) for at in offsets]

    return operation(like.row(like, matrix, _INDEX, _INDEX), like, write)


@intrinsic
def store(_: Any, lanes: Any, array: Any, offset: Any) -> Any:
    """Put one row at ``array.flat[offset:]``."""
    return operation(types.void(lanes, array, _INDEX), lanes, Code.store_row)


@intrinsic
def store_rows(_: Any, lanes: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Put ``lanes`` at ``matrix[row:, column:]``."""

    def write(code: Code, rows: Any, matrix: Any, row: Any, column: Any) -> None:
        for registers, at in zip(rows, code.down(matrix, row, column, len(rows)), strict=True):
            code.store_row(registers, matrix, at)

    return operation(types.void(lanes, matrix, _INDEX, _INDEX), lanes, write)


@intrinsic
def store_totals(_: Any, lanes: Any, matrix: Any, row: Any, column: Any) -> Any:
    """``matrix[row + k, column + r]`` becomes the sum of the k-th register in row r."""

    def write(code: Code, rows: Any, matrix: Any, row: Any, column: Any) -> None:
        for registers, at in zip(rows, code.indices(matrix, 1, column, len(rows)), strict=True):
            offsets = code.down(matrix, row, at, len(registers))
            for register, offset in zip(registers, offsets, strict=True):
                code.store(code.total(register), matrix, offset)

    return operation(types.void(lanes, matrix, _INDEX, _INDEX), lanes, write)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of all lanes."""

    def write(code: Code, registers: Any) -> Any:
        return code.total(reduce(code.builder.fadd, registers.flat))

    return operation(lanes.dtype(lanes), lanes, write)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for ``array.flat[offset]`` to be brought into the cache. Any offset is harmless."""

    def write(code: Code, array: Any, offset: Any) -> None:
        for_reading, keep, data = map(INT32, (0, 3, 1))
        pointer = code.pointer(array, offset, ir.IntType(8))
        code.call("llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, keep, data)

    return operation(types.void(array, _INDEX), Lanes(array.dtype, (1, 1)), write)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``np.where(a < b, then, otherwise)``; ``a`` is lanes."""
    kinds = [kind if kind == a else a.dtype for kind in (a, b, then, otherwise)]

    def write(code: Code, *operands: Any) -> Any:
        select, compare = code.builder.select, code.builder.fcmp_ordered
        return code.map(lambda a, b, *either: select(compare("<", a, b), *either), *operands)

    return operation(a(*kinds), a, write)


@intrinsic
def split_power(_: Any, power: Any) -> Any:
    """``power − n`` and 2ⁿ, for the nearest whole n. In float32, from −126 to 127."""
    whole = ir.VectorType(INT32, power.per_register)

    def write(code: Code, powers: Any) -> Any:
        builder, rests, factors = code.builder, [], []
        exact = ["contract"]  # with no flag, Numba lets LLVM cancel the shift
        # Adding 2²³ rounds, and leaves the exponent of 2ⁿ in the lowest bits.
        shift = code.splat(power.number(2**23 + 127))
        for register in powers.flat:
            rounded = builder.fadd(register, shift, flags=exact)
            bits = builder.shl(builder.bitcast(rounded, whole), code.splat(INT32(23)))
            rests.append(builder.fsub(register, builder.fsub(rounded, shift, flags=exact)))
            factors.append(builder.bitcast(bits, power.vector))
        return rests, factors

    return operation(types.UniTuple(power, 2)(power), power, write)


def _accumulator(*, squared_difference: bool = False, whole: bool = False) -> Any:
    """An operation ``(sums, values, matrix, row, column)`` that returns new ``sums``.

    Row r gains the product, or the ``squared_difference``, of ``values`` and the number at
    ``matrix[row + r, column]``, or the ``whole`` register there. Each of those is loaded just
    before its use: loaded together, they would push accumulators out of the registers.
    """

    def write(code: Code, sums: Any, values: Any, matrix: Any, row: Any, column: Any) -> Any:
        like = code.like
        for registers, at in zip(sums, code.down(matrix, row, column, len(sums)), strict=True):
            other = code.load(matrix, at, like.vector if whole else like.number)
            other = other if whole else code.splat(other)
            for k, value in enumerate(values.flat):
                factors = [value, other]
                if squared_difference:
                    factors = [code.builder.fsub(*factors)] * 2
                name = f"llvm.fmuladd.{like.suffix}"
                registers[k] = code.call(name, like.vector, *factors, registers[k])
        return sums

    def accumulate(_: Any, sums: Any, values: Any, matrix: Any, row: Any, column: Any) -> Any:
        return operation(sums(sums, values, matrix, _INDEX, _INDEX), sums, write)

    return intrinsic(accumulate)


add_products = _accumulator()
add_squared_differences = _accumulator(squared_difference=True)
add_row_products = _accumulator(whole=True)


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    """Make ``lanes <symbol> lanes-or-number`` one instruction for each register."""

    @type_callable(symbol)
    def result_type(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, Lanes) else None

    @lower_builtin(symbol, Lanes, types.Any)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (lanes, kind), code = signature.args, Code(context, builder, signature.return_type)
        first, second = map(code.unpack, signature.args, arguments)
        if kind != lanes:
            second = context.cast(builder, second, kind, lanes.dtype)
        apply = partial(getattr(builder, instruction), flags=FAST_MATH)
        return code.pack(lanes, code.map(apply, first, second))


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
