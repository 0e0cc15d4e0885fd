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

from vqseg.prototypes.kernels.registers import REGISTERS
from vqseg.prototypes.kernels.vectors import FAST_MATH, INT32, Code, Lanes, operation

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
        masks = [code.builder.icmp_signed("<", limit.type(number), limit) for number in numbers]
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


QUAD = 4  # features that are taken from a sample at a time


@intrinsic
def load_quads(_: Any, like: Any, array: Any, offset: Any, stride: Any) -> Any:
    """Transpose: lane i in row r of ``QUAD`` is ``array.flat[offset + i·stride + r]``."""
    count = like.per_register
    side = min(count, QUAD)  # of the squares that lie side by side in the registers

    def joined(code: Code, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        halves = joined(code, parts[: len(parts) // 2]), joined(code, parts[len(parts) // 2 :])
        return code.shuffle(*halves, list(range(side * len(parts))))

    def interleaved(code: Code, pair: list[Any], run: int, half: int) -> Any:
        """Alternate runs from one half of each square: one instruction on every processor."""
        order = np.arange(2 * count).reshape(2, -1, 2, side // 2 // run, run)[:, :, half]
        return code.shuffle(pair[0], pair[1], order.transpose(1, 2, 0, 3).ravel().tolist())

    def transposed(code: Code, parts: list[Any]) -> list[Any]:
        rows = [joined(code, parts[first::side]) for first in range(side)]
        starts, halves = range(0, side, 2), (0, 1)
        pairs = [[interleaved(code, rows[r : r + 2], 1, half) for r in starts] for half in halves]
        if side == 2:
            return [pair[0] for pair in pairs]
        return [interleaved(code, pair, 2, half) for pair in pairs for half in halves]

    def write(code: Code, _: Any, array: Any, offset: Any, stride: Any) -> Any:
        builder, kind, rows = code.builder, ir.VectorType(like.number, side), []
        starts = [builder.add(offset, builder.mul(stride, stride.type(i))) for i in range(count)]
        for first in range(0, QUAD, side):
            rows += transposed(
                code, [code.load(array, code.plus(at, first), kind) for at in starts]
            )
        return rows

    return operation(Lanes(like.dtype, (QUAD, 1))(like, array, _INDEX, _INDEX), like, write)


@intrinsic
def add_quad(_: Any, sums: Any, at: Any, array: Any, offset: Any, weight: Any) -> Any:
    """``sums.flat[at:][:QUAD] += weight * array.flat[offset:][:QUAD]``, in float64."""
    like, wide = Lanes(array.dtype, (1, 1)), ir.VectorType(ir.DoubleType(), QUAD)

    def write(code: Code, sums: Any, at: Any, array: Any, offset: Any, weight: Any) -> None:
        builder = code.builder
        values = builder.fpext(code.load(array, offset, ir.VectorType(like.number, QUAD)), wide)
        product = builder.fmul(values, code.splat(weight, QUAD), flags=FAST_MATH)
        code.store(builder.fadd(code.load(sums, at, wide), product, flags=FAST_MATH), sums, at)

    return operation(types.void(sums, _INDEX, array, _INDEX, types.float64), like, write)


def _bits(code: Code, registers: Any) -> Any:
    kind = ir.VectorType(ir.IntType(code.like.dtype.bitwidth), code.like.per_register)
    return code.map(lambda register: code.builder.bitcast(register, kind), registers)


@intrinsic
def running_least(_: Any, distances: Any, first: Any, least: Any, winner: Any) -> Any:
    """``least`` and ``winner`` after the rows of ``distances``, which are numbered from ``first``.

    Floats that are not negative are ordered as their bits are, and comparing those leaves the
    multipliers free. ``winner`` holds the bits of integers, for ``store_winners``.
    """

    def write(code: Code, rows: Any, first: Any, least: Any, winner: Any) -> Any:
        builder = code.builder

        def if_less(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
            return builder.select(builder.icmp_signed("<", a, b), then, otherwise)

        least, winner = _bits(code, least), _bits(code, winner)
        for step, row in enumerate(_bits(code, rows)):
            winner = code.map(if_less, row, least, code.plus(first, step), winner)
            least = code.map(if_less, row, least, row, least)
        return [[builder.bitcast(x, distances.vector) for x in row.flat] for row in (least, winner)]

    number = types.Integer.from_bitwidth(distances.dtype.bitwidth)
    return operation(types.UniTuple(least, 2)(distances, number, least, winner), distances, write)


@intrinsic
def store_winners(_: Any, winner: Any, array: Any, offset: Any) -> Any:
    """Put the numbers that ``running_least`` keeps at ``array.flat[offset:]``, in int32."""
    narrow = ir.VectorType(ir.IntType(32), winner.per_register)

    def write(code: Code, registers: Any, array: Any, offset: Any) -> None:
        numbers = code.map(lambda bits: code.builder.trunc(bits, narrow), _bits(code, registers))
        code.store_row(numbers, array, offset)

    return operation(types.void(winner, array, _INDEX), winner, write)
