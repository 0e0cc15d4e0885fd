"""Labels as a person saw them, kept so that no later model or release can change them."""

import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from isal import isal_zlib


@dataclass(frozen=True, eq=False)
class SavedLabels:
    """A ``Stack`` of compressed frames of bytes. ``classes`` and ``background`` are a result's."""

    shape: tuple[int, ...]
    packed: tuple[bytes, ...] = field(repr=False)
    classes: tuple[int, ...]
    background: int | None

    @classmethod
    def of(
        cls, frames: Iterable[np.ndarray], classes: Iterable[int], background: int | None
    ) -> "SavedLabels":
        pairs = [(f.shape, isal_zlib.compress(f.astype(np.uint8).tobytes(), 2)) for f in frames]
        return cls(pairs[0][0], tuple(data for _, data in pairs), tuple(classes), background)

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, frame: int, /) -> np.ndarray:
        data = zlib.decompressobj().decompress(self.packed[frame], math.prod(self.shape) + 1)
        return np.frombuffer(data, np.uint8).reshape(self.shape)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))
