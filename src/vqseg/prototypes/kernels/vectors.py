"""The type behind ``lanes``, and what its operations need to write LLVM code."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from vqseg.prototypes.kernels.registers import REGISTERS

INT32 = ir.IntType(32)
FAST_MATH = ("contract", "reassoc", "nsz")


class Lanes(types.Type):
    """Numba's type for float32 or float64 values in ``shape``: (rows, registers in a row)."""

    def __init__(self, dtype: Any, shape: tuple[int, int]) -> None:
        self.dtype, self.shape = dtype, shape
        self.per_register = REGISTERS.bits // dtype.bitwidth
        self.number = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.vector = ir.VectorType(self.number, self.per_register)
        self.suffix = f"v{self.per_register}f{dtype.bitwidth}"
        super().__init__(name=f"Lanes({dtype}, {shape})")

    @property
    def row(self) -> "Lanes":
        return Lanes(self.dtype, (1, self.shape[1]))


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(lanes.vector, math.prod(lanes.shape)))


class Code:
    """Writes one operation on lanes such as ``like``. Lanes are object arrays of LLVM vectors."""

    def __init__(self, context: Any, builder: Any, like: Lanes) -> None:
        self.context, self.builder, self.like = context, builder, like

    def unpack(self, kind: Any, value: Any) -> Any:
        if isinstance(kind, Lanes):
            return np.array(cgutils.unpack_tuple(self.builder, value), object).reshape(kind.shape)
        if isinstance(kind, types.Array):
            return self.context.make_array(kind)(self.context, self.builder, value)
        return value

    def pack(self, kind: Any, value: Any) -> Any:
        if isinstance(kind, Lanes):
            return cgutils.pack_array(self.builder, list(np.ravel(value)))
        if isinstance(kind, types.BaseTuple):
            parts = [self.pack(*pair) for pair in zip(kind, value, strict=True)]
            return self.context.make_tuple(self.builder, kind, parts)
        return value

    def map(self, function: Callable[..., Any], *operands: Any) -> Any:
        """``function`` of each register. A number fills a register."""
        registers = [x if isinstance(x, np.ndarray) else self.splat(x) for x in operands]
        return np.frompyfunc(function, len(operands), 1)(*registers)

    def splat(self, number: Any, count: int | None = None) -> Any:
        one = ir.VectorType(number.type, 1)(ir.Undefined)
        one = self.builder.insert_element(one, number, INT32(0))
        return self.shuffle(one, one, [0] * (count or self.like.per_register))

    def shuffle(self, first: Any, second: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(INT32, len(order))(order))

    def plus(self, index: Any, constant: int) -> Any:
        return self.builder.add(index, index.type(constant))

    def pointer(self, array: Any, offset: Any, kind: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(array.data, [offset]), kind.as_pointer())

    def load(self, array: Any, offset: Any, kind: Any) -> Any:
        return self.builder.load(self.pointer(array, offset, kind), align=1, typ=kind)

    def store(self, value: Any, array: Any, offset: Any) -> None:
        self.builder.store(value, self.pointer(array, offset, value.type), align=1)

    def along(self, offset: Any) -> list[Any]:
        """The offset of each register in a row that starts at ``offset``."""
        return [self.plus(offset, k * self.like.per_register) for k in range(self.like.shape[1])]

    def store_row(self, registers: Any, array: Any, offset: Any) -> None:
        for register, at in zip(registers.flat, self.along(offset), strict=True):
            self.store(register, array, at)

    def indices(self, matrix: Any, axis: int, first: Any, count: int) -> list[Any]:
        """``count`` indices from ``first`` along ``axis``. Past its end they repeat the last."""
        last = self.plus(self.builder.extract_value(matrix.shape, axis), -1)
        later = (self.plus(first, step) for step in range(1, count))
        return [first, *(self.call("llvm.smin.i64", first.type, index, last) for index in later)]

    def down(self, matrix: Any, row: Any, column: Any, count: int) -> list[Any]:
        """The offsets of ``matrix[row : row + count, column]``, with rows as in ``indices``."""
        builder, pitch = self.builder, self.builder.extract_value(matrix.shape, 1)
        rows = self.indices(matrix, 0, row, count)
        return [builder.add(builder.mul(row, pitch), column) for row in rows]

    def call(self, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments, **options)

    def total(self, register: Any) -> Any:
        zero, name = self.like.number(0), f"llvm.vector.reduce.fadd.{self.like.suffix}"
        return self.call(name, zero.type, zero, register, fastmath=FAST_MATH)


def operation(signature: Any, like: Lanes, write: Callable[..., Any]) -> tuple[Any, Any]:
    """What a Numba intrinsic returns, given ``write(code, *unpacked arguments)``."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        code = Code(context, builder, like)
        result = write(code, *map(code.unpack, signature.args, arguments))
        return code.pack(signature.return_type, result)

    return signature, generate
