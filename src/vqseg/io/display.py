"""Class colours, and the scaling and encoding of images for display."""

import colorsys
import io
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np
import PIL.Image

# Okabe and Ito's colours, which stay apart for colour-blind readers. They are ordered so that
# the nearest to red, green, blue, yellow, cyan and magenta are those of the values 1 to 6.
BASE_COLOURS = ("#d55e00", "#009e73", "#0072b2", "#f0e442", "#56b4e9", "#cc79a7", "#e69f00")
_GOLDEN_RATIO = 0.618034


def colour_of(value: int, colours: Mapping[int, str] | None = None) -> str:
    """Look up a label value's "#rrggbb" in ``colours``, or else in the standard table."""
    if colours and value in colours:
        return colours[value]
    if value == 0:
        return "#000000"
    if value <= len(BASE_COLOURS):
        return BASE_COLOURS[value - 1]
    shade = colorsys.hsv_to_rgb(value * _GOLDEN_RATIO % 1, 0.5 + value % 3 * 0.2, 0.95)
    return to_hex(255 * part for part in shade)


def colour_table(highest: int = 255, colours: Mapping[int, str] | None = None) -> np.ndarray:
    """Tabulate the uint8 RGB of the values 0 to ``highest``, to be indexed with labels."""
    table = _standard_table(int(highest)).copy()
    for value, colour in (colours or {}).items():
        if value <= highest:
            table[value] = to_rgb(colour)
    return table


@lru_cache(maxsize=8)
def _standard_table(highest: int) -> np.ndarray:
    return np.array([to_rgb(colour_of(value)) for value in range(highest + 1)], np.uint8)


def to_rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


def to_hex(rgb: Iterable[float]) -> str:
    return "#" + bytes(round(float(part)) for part in rgb).hex()


def scaled(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize 8-bit grey or RGB bilinearly to ``shape``, (rows, columns)."""
    resized = PIL.Image.fromarray(image).resize(
        shape[::-1], PIL.Image.Resampling.BILINEAR, reducing_gap=1.0
    )
    return np.asarray(resized)


def encode_image(image: np.ndarray, kind: str) -> bytes:
    """Encode 8-bit grey or RGB as a "png" or "jpeg" file."""
    content = io.BytesIO()
    PIL.Image.fromarray(image).save(content, kind, quality=85, subsampling=0, compress_level=3)
    return content.getvalue()
