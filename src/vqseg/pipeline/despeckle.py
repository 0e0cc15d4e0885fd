"""Filter speckle out of an image, and threshold the result if asked."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import lazy_stack
from vqseg.core.image import Image, Labels
from vqseg.imaging import speckle_filters as filters
from vqseg.io.inputs import ImageLike, LabelsLike, as_image
from vqseg.pipeline.segment import Scan

FILTERS = ("adaptive", "regions", "median", "mean", "l2-mean", "likelihood")
MAX_SIZE = {2: 51, 3: 15}  # by the number of axes
Filter = Callable[[np.ndarray, int], np.ndarray]  # of a frame and its number


def despeckle(
    image: ImageLike,
    filter: str = "adaptive",
    *,
    size: int | Sequence[int] = 7,
    threshold: float | None = None,
    mask: LabelsLike | None = None,
    noise: float | None = None,
    regions: LabelsLike | None = None,
) -> Image | Labels:
    """Filter a still, a volume, or each frame of a loop. A colour image becomes grey.

    Parameters
    ----------
    image
        An ``Image``, an array or a path.
    filter
        "adaptive", "regions", "median", "mean", "l2-mean" or "likelihood".
    size
        The window's odd width in voxels: one number, or one for each array axis.
    threshold
        If given, the result is ``Labels``: 1 up to this value, 2 above it, 0 outside the mask.
        Otherwise it is a float32 ``Image``.
    mask
        Voxels outside it keep their values.
    noise
        For "likelihood" and "adaptive": σ in x = m + √m·n. Measured if not given.
    regions
        For "regions": the labels to filter within. Found by the ``ultrasound`` preset if not given.

    Returns
    -------
    Image or Labels
        On the image's grid. A loop's frames are filtered when they are read.

    References
    ----------
    .. [1] C. Kotropoulos, X. Magnisalis, I. Pitas and M. G. Strintzis, "Nonlinear ultrasonic image
       processing based on signal-adaptive filters and self-organizing neural networks", IEEE
       Transactions on Image Processing 3(1), 65-77, 1994.

    Examples
    --------
    >>> speckle = np.random.default_rng(0).rayleigh(np.repeat([1, 3], 32), size=(64, 64))
    >>> despeckle(speckle, "l2-mean", threshold=2.5).array[32, [8, 56]].tolist()
    [1, 2]
    """
    _check_options(filter, threshold, noise, regions)
    scan = Scan(as_image(image), mask)
    source, clean, inside = scan.image, scan.task.image, scan.task.mask
    sizes = _check_window(size, source)
    apply = _make_filter(filter, scan, sizes, noise, regions)

    def frame_at(frame: int) -> np.ndarray:
        grey = clean.grey(frame)
        if filter in ("l2-mean", "likelihood") and grey.dtype.kind in "if" and grey.min() < 0:
            raise InputError(
                f"{source.name} has values down to {grey.min():g}, but the filter {filter!r} "
                "squares them and needs 0 or more. Give the envelope, or use another filter."
            )
        if inside is None:
            smooth = apply(grey, frame)
        else:
            original = source.grey(frame).reshape(grey.shape)
            smooth = apply(_fill_gaps(grey, np.isfinite(original), sizes), frame)
            np.copyto(smooth, original, where=~inside)
        if threshold is None:
            return smooth.reshape(1, *source.grid.shape)
        labels = (smooth > threshold) + np.uint8(1)
        return (labels if inside is None else labels * inside).reshape(source.grid.shape)

    stack = lazy_stack(source.frames, frame_at)
    sources = source.sources + tuple(p for given in (mask, regions) for p in _list_files(given))
    if threshold is not None:
        return Labels(
            stack,
            source.grid,
            frame_interval=source.frame_interval,
            frame_times=source.frame_times,
            sources=sources,
        )
    return replace(source, stack=stack, colour=False, channel_names=(), sources=sources)


def _check_options(
    name: str, threshold: float | None, noise: float | None, regions: LabelsLike | None
) -> None:
    if name not in FILTERS:
        raise InputError(f"There is no filter {name!r}. Choose from: {', '.join(FILTERS)}.")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"Found the threshold {threshold}; expected a grey level.")
    if noise is not None and name not in ("adaptive", "likelihood"):
        raise InputError(f"The filter {name!r} takes no noise. Use 'adaptive' or 'likelihood'.")
    if noise is not None and not 0 <= noise < 1e6:
        raise InputError(f"Found the noise {noise}; expected a standard deviation, such as 2.")
    if regions is not None and name != "regions":
        raise InputError(f"The filter {name!r} takes no regions. Use the filter 'regions'.")


def _check_window(size: int | Sequence[int], image: Image) -> list[int]:
    """List the window's width along each axis, but for that of a single slice."""
    grid, most = image.grid, MAX_SIZE[image.grid.squeezed().ndim]
    sizes = np.ravel(size).tolist()
    if len(sizes) not in (1, grid.ndim) or not all(n in range(1, most + 1, 2) for n in sizes):
        raise InputError(
            f"Found the window size {size}; expected an odd number from 1 to {most}, "
            f"or {grid.ndim} such numbers."
        )
    sizes = [int(n) for n in sizes] * (grid.ndim // len(sizes))
    if grid.squeezed().ndim < grid.ndim:
        del sizes[grid.shape.index(1)]
    return sizes


def _make_filter(
    name: str, scan: Scan, sizes: list[int], sigma: float | None, regions: LabelsLike | None
) -> Filter:
    """Prepare the filter. The noise is measured once, so that a cine loop does not flicker."""
    if name == "regions":
        labels = scan.frames_of(scan.segment("ultrasound").labels if regions is None else regions)

        def within_regions(grey: np.ndarray, frame: int) -> np.ndarray:
            own = labels[frame % len(labels)]
            smooth = filters.region_filter(grey, sizes, own)
            if regions is None:
                np.copyto(smooth, grey, where=own == 0)  # text and borders stay sharp
            return smooth

        return within_regions
    if name in ("adaptive", "likelihood"):
        image, exponents = scan.task.image, (1, 0, 2) if name == "adaptive" else (1,)
        if sigma is None:
            noise = filters.estimate_noise(image.grey(image.frames // 2), scan.task.mask, exponents)
        else:
            noise = filters.Noise(sigma)
        if name == "adaptive":
            return lambda grey, _: filters.adaptive_filter(grey, sizes, noise)
        return lambda grey, _: filters.likelihood_filter(grey, sizes, noise.sigma)
    plain = {
        "median": filters.median_filter,
        "mean": filters.mean_filter,
        "l2-mean": filters.l2_mean_filter,
    }[name]
    return lambda grey, _: plain(grey, sizes)


def _fill_gaps(grey: np.ndarray, known: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Fill unknown voxels, which are 0, by normalised convolution, so that they darken no other."""
    if known.all():
        return grey
    nearby = filters.mean_filter(grey, sizes) / np.maximum(filters.mean_filter(known, sizes), 1e-9)
    return np.where(known, grey, nearby)


def _list_files(given: LabelsLike | None) -> tuple[Path, ...]:
    if isinstance(given, str | os.PathLike):
        return (Path(given),)
    return given.sources if isinstance(given, Labels) else ()
