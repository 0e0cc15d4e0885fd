"""Pictures for people to look at: scaled for the screen, and encoded in memory."""

import io

import numpy as np
import PIL.Image


def scaled(picture: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """8-bit grey or RGB, smoothly resized to ``shape``, (rows, columns)."""
    resized = PIL.Image.fromarray(picture).resize(
        shape[::-1], PIL.Image.Resampling.BILINEAR, reducing_gap=1.0
    )
    return np.asarray(resized)


def encode_picture(picture: np.ndarray, kind: str) -> bytes:
    """8-bit grey or RGB as a "png" or "jpeg" file."""
    content = io.BytesIO()
    PIL.Image.fromarray(picture).save(content, kind, quality=85, subsampling=0, compress_level=3)
    return content.getvalue()
