"""Run a trained U-Net and its GRBF layer in ONNX Runtime.

A model file holds only arrays, and the graph is built here from their ``Layout``. So no file can
bring an operator, a loop or a path of its own.

A volume runs as a batch of planes, since only ONNX Runtime's 2-D convolutions are fast.
"""

import os
from collections.abc import Mapping

import numpy as np

from vqseg.core.threads import thread_count
from vqseg.networks.graphs import Graph, Session
from vqseg.networks.unet import Layer, Layout

_EPSILON = 1e-5  # of batch normalisation
_CELLS_PER_THREAD = 1 << 15  # with fewer, waking a thread costs more than it saves


class Encoder:
    """A trained network. It may be shared by threads, and used on both sides of a fork."""

    def __init__(self, layout: Layout, arrays: Mapping[str, np.ndarray]) -> None:
        self.layout = layout
        self._graph = _build_graph(layout, arrays)
        self._sessions: dict[tuple[int, int, str], Session] = {}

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
            session = self._graph.open(output, batch.shape, threads)
            return session.run([output], {"inputs": batch})[0].swapaxes(0, 1)
        key = (os.getpid(), threads, output)  # a session's threads do not survive a fork
        if key not in self._sessions:
            self._sessions[key] = self._graph.open(output, (1, batch.shape[1], "i", "j"), threads)
        return self._sessions[key].run([output], {"inputs": batch})[0][0]


def _build_graph(layout: Layout, arrays: Mapping[str, np.ndarray]) -> Graph:
    ndim, graph = layout.ndim, Graph()
    node, constant = graph.add_node, graph.add_constant

    def pad_planes(source: str, before: int, after: int) -> str:
        """A negative margin cuts. With none, ONNX Runtime keeps its blocked memory layout."""
        margins = np.array([before, 0, 0, 0, after, 0, 0, 0])
        return node("Pad", source, constant(margins)) if margins.any() else source

    def convolve(source: str, layer: Layer, kernel: np.ndarray, bias: np.ndarray) -> str:
        steps = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4}
        if ndim == 2 or layer.kernel == 1:
            kernel = kernel.reshape(*kernel.shape[:2], *kernel.shape[-2:])
            return node("Conv", source, constant(kernel), constant(bias), name="", **steps)
        total = ""
        for tap in range(layer.kernel):
            if layer.stride > 1:
                end = (tap + 1 - layer.kernel) or 1 << 30  # counted back from the last plane
                span = (tap, end, 0, layer.stride)  # start, end, axis and step
                padded = pad_planes(source, layer.padding, layer.padding)
                planes = node("Slice", padded, *(constant(np.array([number])) for number in span))
            else:
                planes = pad_planes(source, layer.padding - tap, tap - layer.padding)
            weights = constant(kernel[:, :, tap]), constant(bias * (tap == 0))
            part = node("Conv", planes, *weights, name="", **steps)
            total = node("Add", part, total) if total else part
        return total

    value = "inputs"
    outputs: list[str] = []
    for number, layer in enumerate(layout.layers()):
        scale, shift, mean, variance = arrays[f"norm{number}"]
        gain = scale / np.sqrt(np.abs(variance) + _EPSILON)
        kernel = (arrays[f"kernel{number}"].T * gain).T  # with batch normalisation folded in
        value = convolve(value, layer, kernel, shift - mean * gain)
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
    return graph
