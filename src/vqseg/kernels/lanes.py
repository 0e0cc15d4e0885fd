"""Short vectors that live in SIMD registers, for the few loops that must reach the machine's limit.

A value of lanes supports ``+``, ``-`` and ``*`` with other lanes or with a number. LLVM maps it to
whatever the processor has. Loads and stores take an offset into a contiguous array's memory and
check no bounds: callers pad their buffers to a multiple of ``TILE``.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
)
_REGISTER_BITS = 512 if "+avx512f" in _FEATURES else 256
TILE = 64  # the most lanes that four registers can hold
_FLAGS = ("contract", "reassoc", "nsz")


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Lanes({dtype}, {count})")

    @property
    def suffix(self) -> str:
        return f"v{self.count}f{self.dtype.bitwidth}"


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    empty = ir.VectorType(value.type, count)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), count)(None))


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments as lanes of the result's type; a number fills every lane."""
    lanes = signature.return_type
    return [
        value
        if isinstance(kind, Lanes)
        else _broadcast(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)
        for value, kind in zip(arguments, signature.args, strict=True)
    ]


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """For the arguments (lanes, array, offset, ...): a pointer to lanes at that place."""
    data = context.make_array(signature.args[1])(context, builder, arguments[1]).data
    return builder.bitcast(builder.gep(data, [arguments[2]]), arguments[0].type.as_pointer())


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, **options)


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, registers: Any) -> Any:
    """Lanes of 0 in ``array``'s type that fill a constant number of registers."""
    count = registers.literal_value * _REGISTER_BITS // array.dtype.bitwidth
    lanes = Lanes(array.dtype, count)
    return lanes(array, registers), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def width(_: Any, lanes: Any) -> Any:
    """How many lanes there are."""
    return types.intp(lanes), lambda context, *_: context.get_constant(types.intp, lanes.count)


@intrinsic
def load(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """As many values as ``like`` has, from ``array.flat[offset:]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(address, align=1, typ=arguments[0].type)

    return like(like, array, types.intp), generate


@intrinsic
def load_some(_: Any, like: Any, array: Any, offset: Any, count: Any) -> Any:
    """As ``load``, but only the first ``count`` lanes are read; the rest are 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, int32 = arguments[0].type, ir.IntType(32)
        limit = _broadcast(builder, builder.trunc(arguments[3], int32), like.count)
        wanted = builder.icmp_signed("<", limit.type(list(range(like.count))), limit)
        address = _address(context, builder, signature, arguments)
        name = f"llvm.masked.load.{like.suffix}.p0"
        return _call(builder, name, vector, [address, int32(1), wanted, vector(None)])

    return like(like, array, types.intp, types.int64), generate


@intrinsic
def prefetch(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """Ask for ``array.flat[offset]`` to be brought into the cache. Any offset is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        for_reading, keep, data = (ir.IntType(32)(value) for value in (0, 3, 1))
        address = builder.bitcast(address, cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, keep, data])

    return types.void(like, array, types.intp), generate


@intrinsic
def store(_: Any, lanes: Any, array: Any, offset: Any) -> Any:
    """Put ``lanes`` at ``array.flat[offset:]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[0], _address(context, builder, signature, arguments), align=1)

    return types.void(lanes, array, types.intp), generate


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``np.where(a < b, then, otherwise)``; ``a`` is lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, then, otherwise = _operands(context, builder, signature, arguments)
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return a(a, b, then, otherwise), generate


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        zero = context.get_constant(lanes.dtype, 0)
        name = f"llvm.vector.reduce.fadd.{lanes.suffix}"
        return _call(builder, name, zero.type, [zero, arguments[0]], fastmath=_FLAGS)

    return lanes.dtype(lanes), generate


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    """Make ``lanes <symbol> lanes-or-number`` one instruction."""

    @type_callable(symbol)
    def result_type(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, Lanes) else None

    @lower_builtin(symbol, Lanes, types.Any)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _operands(context, builder, signature, arguments)
        return getattr(builder, instruction)(*operands, flags=_FLAGS)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
