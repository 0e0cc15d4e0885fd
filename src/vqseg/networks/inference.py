"""Run a trained U-Net and its GRBF layer in ONNX Runtime.

A model file holds only arrays, and the graph is built here from their ``Layout``. So no file can
bring an operator, a loop or a path of its own.

A volume runs as a batch of planes, since only ONNX Runtime's 2-D convolutions are fast.
"""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import onnxruntime

from vqseg.core.threads import thread_count
from vqseg.networks.unet import Layer, Layout

_EPSILON = 1e-5  # of batch normalisation
_CELLS_PER_THREAD = 1 << 15  # with fewer, waking a thread costs more than it saves

onnxruntime.disable_telemetry_events()


class Encoder:
    """A trained network. It may be shared by threads, and used on both sides of a fork."""

    def __init__(self, layout: Layout, arrays: Mapping[str, np.ndarray]) -> None:
        self.layout = layout
        self._graph = _graph(layout, arrays)
        self._sessions: dict[tuple[int, int, str], onnxruntime.InferenceSession] = {}

    def probabilities(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """(classes, *cells), from an array of ``stride`` times as many cells for each input."""
        return self._run("probabilities", inputs)

    def features(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """(features, *cells): what the prototypes are compared with."""
        return self._run("features", inputs)

    def _run(self, output: str, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        planes = np.stack([inputs[name] for name in self.layout.inputs], -3, dtype=np.float32)
        batch = planes.reshape(-1, *planes.shape[-3:])
        threads = min(thread_count(), max(batch[:, 0].size // _CELLS_PER_THREAD, 1))
        if self.layout.ndim == 3:
            # With the shape known, sums are fused and buffers reused. They go with the session.
            session = self._session(output, batch.shape, threads)
            return session.run([output], {"inputs": batch})[0].swapaxes(0, 1)
        key = (os.getpid(), threads, output)  # a session's threads do not survive a fork
        if key not in self._sessions:
            self._sessions[key] = self._session(output, (1, batch.shape[1], "i", "j"), threads)
        return self._sessions[key].run([output], {"inputs": batch})[0][0]

    def _session(
        self, output: str, shape: Sequence[int | str], threads: int
    ) -> onnxruntime.InferenceSession:
        axes = [_field(1 if isinstance(axis, int) else 2, axis) for axis in shape]
        ends = _field(11, _float_value("inputs", axes)) + _field(12, _float_value(output))
        return _session(self._graph + ends, threads)


def _session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = _field(1, 8) + _field(8, _field(2, 17)) + _field(7, graph)  # IR 8, operator set 17
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _graph(layout: Layout, arrays: Mapping[str, np.ndarray]) -> bytes:
    """An ONNX GraphProto that lacks only its input and output."""
    ndim, parts = layout.ndim, [_field(2, "unet")]

    def node(operator: str, *inputs: str, name: str = "", **attributes: int | list[int]) -> str:
        name = name or f"value{len(parts)}"
        parts.append(_field(1, _node(operator, inputs, name, attributes)))
        return name

    def constant(values: np.ndarray) -> str:
        name = f"value{len(parts)}"
        parts.append(_field(5, _tensor(name, values)))
        return name

    def padded_planes(source: str, before: int, after: int) -> str:
        """A negative margin cuts. With none, ONNX Runtime keeps its blocked memory layout."""
        margins = np.array([before, 0, 0, 0, after, 0, 0, 0])
        return node("Pad", source, constant(margins)) if margins.any() else source

    def convolved(source: str, layer: Layer, kernel: np.ndarray, bias: np.ndarray) -> str:
        steps = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4}
        if ndim == 2 or layer.kernel == 1:
            kernel = kernel.reshape(*kernel.shape[:2], *kernel.shape[-2:])
            return node("Conv", source, constant(kernel), constant(bias), name="", **steps)
        total = ""
        for tap in range(layer.kernel):
            if layer.stride > 1:
                span = (tap, tap + 1 - layer.kernel or 1 << 30, 0, layer.stride)
                padded = padded_planes(source, layer.padding, layer.padding)
                planes = node("Slice", padded, *(constant(np.array([each])) for each in span))
            else:
                planes = padded_planes(source, layer.padding - tap, tap - layer.padding)
            weights = constant(kernel[:, :, tap]), constant(bias * (tap == 0))
            part = node("Conv", planes, *weights, name="", **steps)
            total = node("Add", part, total) if total else part
        return total

    value = "inputs"
    outputs: list[str] = []
    for number, layer in enumerate(layout.layers()):
        scale, shift, mean, variance = arrays[f"norm{number}"]
        gain = scale / np.sqrt(np.abs(variance) + _EPSILON)
        value = convolved(value, layer, (arrays[f"kernel{number}"].T * gain).T, shift - mean * gain)
        if layer.skip is not None:
            doubled = node("Resize", value, "", constant(np.array([ndim - 1.0, 1, 2, 2])))
            value = node("Add", doubled, outputs[layer.skip])
        value = node("Relu", value)
        outputs.append(value)
    node("Identity", value, name="features")
    prototypes = arrays["prototypes"]
    # Softmax is quick only along the last axis.
    scores = node("MatMul", node("Transpose", value, perm=[0, 2, 3, 1]), constant(prototypes.T))
    scores = node("Add", scores, constant(-np.square(prototypes).sum(axis=1) / 2))
    shares = node("MatMul", node("Softmax", scores), constant(arrays["outputs"]))
    node("Transpose", shares, name="probabilities", perm=[0, 3, 1, 2])
    return b"".join(parts)


# The few messages of onnx.proto that the graph needs. Importing the onnx package for them would
# take longer than the rest of a command that outlines a picture.


def _node(
    operator: str, inputs: Sequence[str], output: str, attributes: Mapping[str, int | list[int]]
) -> bytes:
    parts = [*(_field(1, name) for name in inputs), _field(2, output), _field(4, operator)]
    for name, value in attributes.items():
        if isinstance(value, int):
            body = _field(3, value) + _field(20, 2)
        else:
            body = b"".join(_field(8, each) for each in value) + _field(20, 7)
        parts.append(_field(5, _field(1, name) + body))
    return b"".join(parts)


def _tensor(name: str, values: np.ndarray) -> bytes:
    shape = b"".join(_field(1, length) for length in values.shape)
    kind, dtype = (7, "<i8") if values.dtype.kind == "i" else (1, "<f4")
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
