"""exp and log in float32, written so that loops which call them still vectorise."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from vqseg.kernels.compiler import inline

f32 = np.float32


@intrinsic
def _reinterpret(_: Any, value: Any) -> Any:
    """A float32's bits as an int32, or the reverse."""
    other = types.int32 if value == types.float32 else types.float32

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(other))

    return other(value), generate


@inline
def fast_exp(x: Any) -> Any:
    """exp(x) within 1e-5 relative. Saturates at exp(±60), clear of slow subnormal numbers."""
    power = min(max(f32(x), f32(-60)), f32(60)) * f32(1.4426950409)
    whole = np.floor(power + f32(0.5))
    r = power - whole
    series = f32(0.0555032721) + r * (f32(0.0096760363) + r * f32(0.0013400432))
    series = f32(1) + r * (f32(0.6931471880) + r * (f32(0.2402210737) + r * series))
    return series * _reinterpret(np.int32((np.int32(whole) + 127) << 23))


@inline
def fast_log(x: Any) -> Any:
    """log(x) within 1e-5, for positive x. Gives about −88 for 0."""
    bits = _reinterpret(f32(x))
    exponent = np.int32(bits - 0x3F3504F3) >> 23  # leaves a mantissa in [√½, √2)
    mantissa = _reinterpret(np.int32(bits - (exponent << 23)))
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    square = s * s
    series = f32(2) + square * (f32(0.66666667) + square * (f32(0.4) + square * f32(0.2857143)))
    return s * series + f32(np.int32(exponent)) * f32(0.6931471806)
