"""Build the ONNX graph of a trained U-Net and its GRBF layer, in floats or in bytes.

A model file holds only arrays, and the graph is built here from their ``Layout``. So no file can
bring an operator, a loop or a path of its own.

A volume runs as a batch of planes, since only ONNX Runtime's 2-D convolutions are fast.

If the arrays hold ``peaks``, each layer's highest output in typical use, all layers but the first
compute in 8-bit integers (static quantization). That is up to three times as fast.

References
----------
Jacob et al., "Quantization and training of neural networks for efficient integer-arithmetic-only
inference", CVPR 2018.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from vqseg.networks.graphs import Graph
from vqseg.networks.unet import Layer, Layout

_EPSILON = 1e-5  # of batch normalisation
_LARGEST_WEIGHT = 64  # with more, AVX2's 16-bit sums of two products would overflow
_CHANNELS_LAST, _CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


class _Bytes(NamedTuple):
    """A value of the graph, in bytes that stand for ``step`` × (byte − ``zero``)."""

    name: str
    step: float
    zero: int = 0


class UNetGraph(Graph):
    """Computes "probabilities" and "features" from "inputs" (planes, channels, rows, columns)."""

    def __init__(self, layout: Layout, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self._layout, self._arrays = layout, arrays
        node, constant, prototypes = self.add_node, self.add_constant, arrays["prototypes"]
        # The channels come last here, as softmax is quick only along the last axis.
        features = self._encode_in_bytes() if "peaks" in arrays else self._encode_in_floats()
        node("Transpose", features, name="features", perm=_CHANNELS_FIRST)
        scores = node("MatMul", features, constant(prototypes.T))
        scores = node("Add", scores, constant(-np.square(prototypes).sum(axis=1) / 2))
        shares = node("MatMul", node("Softmax", scores), constant(arrays["outputs"]))
        node("Transpose", shares, name="probabilities", perm=_CHANNELS_FIRST)

    def _encode_in_floats(self) -> str:
        node, value = self.add_node, "inputs"
        outputs: list[str] = []
        for layer, kernel, bias in self._fold_layers():
            value = self._convolve(value, layer, kernel, bias)
            if layer.skip is not None:
                factors = self.add_constant(np.array([self._layout.ndim - 1.0, 1, 2, 2]))
                value = node("Add", node("Resize", value, "", factors), outputs[layer.skip])
            value = node("Relu", value)
            outputs.append(value)
        node("Concat", *(node("ReduceMax", own) for own in outputs), name="peaks", axis=1)
        return node("Transpose", value, perm=_CHANNELS_LAST)

    def _encode_in_bytes(self) -> str:
        """Bytes cannot be negative, so storing a value in them also applies the ReLU."""
        node, steps = self.add_node, (self._arrays["peaks"] / 255).tolist()
        first, *others = self._fold_layers()
        floats = node("Transpose", self._convolve("inputs", *first), perm=_CHANNELS_LAST)
        outputs = [_Bytes(node("QuantizeLinear", floats, *self._scale(steps[0])), steps[0])]
        for (layer, kernel, bias), step in zip(others, steps[1:], strict=True):
            if layer.skip is None:
                outputs.append(self._convolve_bytes(outputs[-1], layer, kernel, bias, step))
                continue
            skip = outputs[layer.skip]
            zero = round(255 * skip.step / (skip.step + step))  # the sum may cancel the skip
            coarse = self._convolve_bytes(outputs[-1], layer, kernel, bias, skip.step + step, zero)
            fine = coarse._replace(name=self._double(coarse.name, like=skip.name))
            terms = *self._operand(fine), *self._operand(skip), *self._scale(step)
            outputs.append(_Bytes(node("com.microsoft.QLinearAdd", *terms), step))
        return node("DequantizeLinear", *self._operand(outputs[-1]))

    def _fold_layers(self) -> Iterator[tuple[Layer, np.ndarray, np.ndarray]]:
        """Give each layer with a kernel and biases that take in its batch normalisation.

        A kernel is (outputs, inputs, planes, rows, columns), with one plane in 2-D.
        """
        for number, layer in enumerate(self._layout.layers()):
            scale, shift, mean, variance = self._arrays[f"norm{number}"]
            gain = scale / np.sqrt(np.abs(variance) + _EPSILON)
            kernel = (self._arrays[f"kernel{number}"].T * gain).T
            shape = layer.outputs, layer.inputs, -1, layer.kernel, layer.kernel
            yield layer, kernel.reshape(shape), shift - mean * gain

    def _convolve(self, source: str, layer: Layer, kernel: np.ndarray, bias: np.ndarray) -> str:
        total = ""
        for tap, planes in enumerate(self._shift_planes(source, layer)):
            weights = self.add_constant(kernel[:, :, tap]), self.add_constant(bias * (tap == 0))
            strides, pads = [layer.stride] * 2, [layer.padding] * 4
            part = self.add_node("Conv", planes, *weights, strides=strides, pads=pads)
            total = self.add_node("Add", part, total) if total else part
        return total

    def _convolve_bytes(
        self,
        source: _Bytes,
        layer: Layer,
        kernel: np.ndarray,
        bias: np.ndarray,
        step: float,
        zero: int = 0,
    ) -> _Bytes:
        """Bytes cannot hold partial sums, so neighbouring planes become further channels."""
        stacked = source._replace(
            name=self.add_node("Concat", *self._shift_planes(source.name, layer), axis=3)
        )
        kernel = np.concatenate(np.moveaxis(kernel, 2, 0), axis=1)
        # Each output's weights have their own step, which also keeps its bias within 32 bits.
        units = abs(kernel).max(axis=(1, 2, 3)) / _LARGEST_WEIGHT
        units = np.maximum(units, (abs(bias) + _EPSILON) / source.step / 2**30)
        weights = np.rint(kernel.T / units).T.astype(np.int8), units, np.zeros((), np.int8)
        name = self.add_node(
            "com.microsoft.QLinearConv",
            *self._operand(stacked),
            *map(self.add_constant, weights),
            *self._scale(step, zero),
            self.add_constant(np.rint(bias / units / source.step).astype(np.int32)),
            strides=[layer.stride] * 2,
            pads=[layer.padding] * 4,
            channels_last=1,
        )
        return _Bytes(name, step, zero)

    def _shift_planes(self, source: str, layer: Layer) -> Iterator[str]:
        """Give the planes that each plane of a layer's kernel is applied to."""
        for tap in range(layer.kernel if self._layout.ndim == 3 else 0):
            if layer.stride == 1:
                yield self._pad_planes(source, layer.padding - tap, tap - layer.padding)
                continue
            end = (tap + 1 - layer.kernel) or 1 << 30  # counted back from the last plane
            span = (self.add_constant(np.array([own])) for own in (tap, end, 0, layer.stride))
            padded = self._pad_planes(source, layer.padding, layer.padding)
            yield self.add_node("Slice", padded, *span)  # start, end, axis and step
        if self._layout.ndim == 2:
            yield source

    def _pad_planes(self, source: str, before: int, after: int) -> str:
        """A negative margin cuts. With none, ONNX Runtime keeps its blocked memory layout."""
        margins = np.array([before, 0, 0, 0, after, 0, 0, 0])
        return self.add_node("Pad", source, self.add_constant(margins)) if margins.any() else source

    def _double(self, source: str, like: str) -> str:
        """Repeat each cell along every axis. For bytes, this is much quicker than "Resize"."""
        for axis in (3, 2, 1)[: self._layout.ndim]:
            source = self.add_node("Concat", source, source, axis=axis)
        return self.add_node("Reshape", source, self.add_node("Shape", like))

    def _operand(self, value: _Bytes) -> tuple[str, str, str]:
        return value.name, *self._scale(value.step, value.zero)

    def _scale(self, step: float, zero: int = 0) -> tuple[str, str]:
        return self.add_constant(np.array(step)), self.add_constant(np.array(zero, np.uint8))
