"""Frames as napari wants a layer's data, without ever holding a whole loop."""

import math
from collections.abc import Callable, Collection
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike

from vqseg.viewer.session import Session
from vqseg.viewer.strokes import Strokes


class FrameArray:
    """Reads like an array with frames on its first axis; that axis is absent if there is one."""

    def __init__(
        self,
        frames: int,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        frame_at: Callable[[int], np.ndarray],
    ) -> None:
        self._frames, self._frame_at = frames, frame_at
        self.shape = (frames, *shape) if frames > 1 else shape
        self.dtype, self.ndim, self.size = np.dtype(dtype), len(self.shape), math.prod(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        """Always a copy: napari paints into what it is given."""
        frames, within = self._split(key)
        if isinstance(frames, range):
            return np.array([self._frame_at(frame)[within] for frame in frames], self.dtype)
        return np.array(self._frame_at(frames)[within], self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(FrameArray.__getitem__(self, slice(None)), dtype)

    def _split(self, key: Any) -> tuple[int | range, tuple[Any, ...]]:
        key = key if isinstance(key, tuple) else (key,)
        return (0, key) if self._frames == 1 else (range(self._frames)[key[0]], key[1:])


class LabelArray(FrameArray):
    """If ``outline`` is not 0, its slices keep only a rim that wide of the ``drawn`` classes.

    Around the rim lies one of the value ``halo``, so that it shows on bright and on dark speckle.
    napari's own contours take as long as segmenting an ultrasound image.
    """

    outline, halo = 0, 0
    drawn: Collection[int] = ()

    def __getitem__(self, key: Any) -> np.ndarray:
        labels, width = super().__getitem__(key), self.outline
        if not width or (picture := labels.squeeze()).ndim != 2:
            return labels
        table = np.zeros(256, np.uint8)
        table[list(self.drawn)] = list(self.drawn)
        picture = cv2.LUT(np.ascontiguousarray(picture), table)
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * width + 1,) * 2)
        is_near_edge = cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, disc) != 0
        return (np.where(picture, picture, np.uint8(self.halo)) * is_near_edge).reshape(
            labels.shape
        )


class StrokeArray(FrameArray):
    """The session's strokes, for napari's tools to draw on. ``commit`` hands the changes over."""

    def __init__(self, session: Session) -> None:
        strokes = session.state.strokes
        super().__init__(strokes.frames, strokes.shape, np.uint8, self._dense)
        self._session = session
        self._drafts: dict[int, np.ndarray] = {}
        self._decoded: tuple[Strokes, int, np.ndarray] | None = None

    def __setitem__(self, key: Any, values: Any) -> None:
        frames, within = self._split(key)
        if not isinstance(frames, range):
            frames, values = range(frames, frames + 1), [values]
        elif np.isscalar(values):
            values = [values] * len(frames)
        for frame, own in zip(frames, values, strict=True):
            self._drafts.setdefault(frame, self._dense(frame))[within] = own

    def commit(self) -> None:
        while self._drafts:
            frame, array = self._drafts.popitem()
            self._session.set_strokes(array, frame)
            self._decoded = self._session.state.strokes, frame, array

    def _dense(self, frame: int) -> np.ndarray:
        if frame in self._drafts:
            return self._drafts[frame]
        strokes = self._session.state.strokes
        if self._decoded is None or self._decoded[:2] != (strokes, frame):
            self._decoded = strokes, frame, strokes[frame]
        return self._decoded[2]
