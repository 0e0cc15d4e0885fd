"""Keep a few wild voxels from claiming a class, or a codebook's whole range."""

import numpy as np

_BRIGHTEST = 0.999  # the quantile of magnitudes that still counts as signal
_SPIKE = 10  # times that is a spike


def clip_spikes(values: np.ndarray) -> None:
    """Clip floats in place. All but the wildest stay as they are."""
    some = np.abs(values.flat[:: values.size // 8192 + 1 | 1])
    if ceiling := _SPIKE * float(np.quantile(some, _BRIGHTEST, method="lower")):
        np.clip(values, -ceiling, ceiling, out=values)
