"""Run a trained U-Net and its GRBF layer in ONNX Runtime."""

import os
from collections.abc import Mapping

import numpy as np

from vqseg.core.threads import thread_count
from vqseg.networks.graphs import Session
from vqseg.networks.unet import Layout
from vqseg.networks.unet_graph import UNetGraph

_CELLS_PER_THREAD = 1 << 15  # with fewer, waking a thread costs more than it saves


class Encoder:
    """A trained network. It may be shared by threads, and used on both sides of a fork."""

    def __init__(self, layout: Layout, arrays: Mapping[str, np.ndarray]) -> None:
        self.layout = layout
        self._graph = UNetGraph(layout, arrays)
        self._sessions: dict[tuple[int, int, str], Session] = {}

    def probabilities(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """(classes, *cells), from an array of ``stride`` times as many cells for each input."""
        return self._run("probabilities", inputs)

    def features(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """(features, *cells): what the prototypes are compared with."""
        return self._run("features", inputs)

    def peaks(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """(layers,): each one's highest output. Only a network that runs in floats has these."""
        return self._run("peaks", inputs).ravel()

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
