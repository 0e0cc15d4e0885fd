"""Build an ONNX graph node by node, and open it in ONNX Runtime."""

import struct
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnxruntime

Attribute = int | float | list[int]
Session: TypeAlias = onnxruntime.InferenceSession

# Each integer type's number in ONNX, and its layout in NumPy.
_INTEGER_TYPES = {"uint8": (2, "u1"), "int8": (3, "i1"), "int32": (6, "<i4"), "int64": (7, "<i8")}
_OPERATOR_SETS = {"": 17, "com.microsoft": 1}  # the second holds ONNX Runtime's fused operators

onnxruntime.disable_telemetry_events()


class Graph:
    """A computation on one array of floats, which is called "inputs". Values are known by name."""

    def __init__(self) -> None:
        self._parts: dict[str, tuple[bytes, Sequence[str]]] = {}  # each value's message and inputs

    def add_node(self, operator: str, *inputs: str, name: str = "", **attributes: Attribute) -> str:
        """Apply an operator, and return its result's name. A domain comes first, with a dot."""
        name = name or f"value{len(self._parts)}"
        self._parts[name] = _field(1, _node(operator, inputs, name, attributes)), inputs
        return name

    def add_constant(self, values: np.ndarray) -> str:
        """Store an array, and return its name. Floats become float32."""
        name = f"value{len(self._parts)}"
        self._parts[name] = _field(5, _tensor(name, values)), ()
        return name

    def open(self, output: str, shape: Sequence[int | str], threads: int) -> Session:
        """Prepare to compute ``output`` from inputs of this shape. A named length may vary."""
        axes = [_field(1 if isinstance(axis, int) else 2, axis) for axis in shape]
        ends = _field(11, _float_value("inputs", axes)), _field(12, _float_value(output))
        sets = (_field(8, _field(1, name) + _field(2, n)) for name, n in _OPERATOR_SETS.items())
        graph = b"".join([_field(2, "network"), *self._list_needed(output), *ends])
        model = _field(1, 8) + b"".join(sets) + _field(7, graph)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return Session(model, options, ["CPUExecutionProvider"])

    def _list_needed(self, output: str) -> list[bytes]:
        """List the parts that ``output`` depends on. ONNX Runtime would compute the others too."""
        needed = {output}
        for name, (_, inputs) in reversed(self._parts.items()):
            if name in needed:
                needed.update(inputs)
        return [message for name, (message, _) in self._parts.items() if name in needed]


# The few messages of onnx.proto that the graph needs. Importing the onnx package for them would
# take longer than the rest of a command that outlines an image.


def _node(
    operator: str, inputs: Sequence[str], output: str, attributes: Mapping[str, Attribute]
) -> bytes:
    domain, _, operator = operator.rpartition(".")
    parts = [*(_field(1, name) for name in inputs), _field(2, output), _field(4, operator)]
    parts.append(_field(7, domain))
    for name, value in attributes.items():
        if isinstance(value, int):
            body = _field(3, value) + _field(20, 2)
        elif isinstance(value, float):
            body = _varint(2 << 3 | 5) + struct.pack("<f", value) + _field(20, 1)
        else:
            body = b"".join(_field(8, number) for number in value) + _field(20, 7)
        parts.append(_field(5, _field(1, name) + body))
    return b"".join(parts)


def _tensor(name: str, values: np.ndarray) -> bytes:
    shape = b"".join(_field(1, length) for length in values.shape)
    kind, dtype = _INTEGER_TYPES.get(values.dtype.name, (1, "<f4"))
    return shape + _field(2, kind) + _field(8, name) + _field(9, values.astype(dtype).tobytes())


def _float_value(name: str, axes: Sequence[bytes] = ()) -> bytes:
    shape = _field(2, b"".join(_field(1, axis) for axis in axes)) if axes else b""
    return _field(1, name) + _field(2, _field(1, _field(1, 1) + shape))


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
