"""The operations on ``lanes`` that search a table whose samples are rows."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from vqseg.kernels.vectors import FAST_MATH, Code, Lanes, operation

QUAD = 4  # features that are taken from a sample at a time
_INDEX = types.intp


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
