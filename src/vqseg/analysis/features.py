"""Measurements on request: thickness, shape, echogenicity and texture.

Definitions follow the reference manual of the Image Biomarker Standardisation Initiative (IBSI;
Zwanenburg et al., arXiv:1612.07003). A figure that is not defined for a region is NaN.
"""

from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

import numpy as np

from vqseg.analysis.contours import convex_hull, polygon_area, trace_contours
from vqseg.analysis.layers import NotALayer, trace_layer
from vqseg.analysis.regions import Regions
from vqseg.core.grid import Grid
from vqseg.imaging.morphology import distance_to

Figures = dict[str, Any]

QUANTILES = {"min": 0, "p10": 10, "p25": 25, "median": 50, "p75": 75, "p90": 90, "max": 100}
TEXTURE = (
    "contrast", "dissimilarity", "inverse_difference", "inverse_difference_moment",
    "angular_second_moment", "joint_entropy", "joint_maximum", "joint_average", "joint_variance",
    "correlation", "cluster_shade", "cluster_prominence",
)  # fmt: skip


def describe_region(
    regions: Regions,
    region: int,
    features: Collection[str],
    frame: np.ndarray,
    channels: Mapping[str, np.ndarray],
    field: np.ndarray | None,
    bins: int,
) -> Figures:
    """Measure the ``features`` of one region of a ``frame`` of labels.

    Thickness and shape are those of its largest object. ``channels`` go by the ending of their
    keys, and ``field`` is where they show tissue.
    """
    grid, figures = regions.grid, Figures()
    if "thickness" in features or "shape" in features:
        largest = regions.crop(regions.largest[[region]])[1]
        if "thickness" in features:
            figures |= measure_thickness(largest, grid)
        if "shape" in features:
            outline = regions.object_outlines[regions.largest[region]]
            figures |= measure_shape(largest, grid, outline)
    if "echogenicity" in features or "texture" in features:
        box, mask = regions.crop(regions.objects_of(region))
        if "echogenicity" in features:
            assert field is not None
            around = _find_surroundings(box, mask, frame, field, grid)
        for ending, channel in channels.items():
            found = Figures()
            if "echogenicity" in features:
                found |= measure_intensities(channel[box][mask], channel[around])
            if "texture" in features:
                found |= measure_texture(channel[box], mask, bins)
            figures |= {key + ending: figure for key, figure in found.items()}
    return figures


def measure_thickness(mask: np.ndarray, grid: Grid) -> Figures:
    """Measure a layer across and along its midline, or say why it is none."""
    unit = "mm" if grid.spacing else "px"
    lengths = "thickness_mean", "thickness_min", "thickness_max", "midline_length"
    keys = [*(f"{name}_{unit}" for name in lengths), "midline_angle_deg"]
    try:
        if grid.ndim == 3:
            raise NotALayer("is a volume, and thickness is measured in 2-D")
        layer = trace_layer(mask, grid.steps)
    except NotALayer as reason:
        return dict.fromkeys(keys, np.nan) | {"thickness_note": f"The object {reason}."}
    thickness = layer.thickness
    angle = np.nan if layer.is_ring else _measure_angle(np.cov(layer.midline.T), grid)
    figures = thickness.mean(), thickness.min(), thickness.max(), layer.length, angle
    return dict(zip(keys, figures, strict=True)) | {"thickness_note": None}


def measure_shape(mask: np.ndarray, grid: Grid, outline: float) -> Figures:
    """Measure how convex, round and long an object is, given its perimeter or surface area."""
    axes = grid.world_affine[:3, : grid.ndim]
    upright = np.linalg.cholesky(axes.T @ axes)  # from indices to lengths, without the rotation
    points = np.argwhere(mask) @ upright
    size = len(points) * np.linalg.det(upright)
    covariance = np.cov(points.T, bias=True)
    variances = np.maximum(np.linalg.eigvalsh(covariance)[::-1], 0)
    ratios = np.sqrt(variances[1:] / variances[0]) if len(points) > 1 else np.full(2, np.nan)
    if grid.ndim == 3:
        return {
            "solidity": min(len(points) / _measure_hull_volume(mask), 1),
            "sphericity": min((36 * np.pi * size**2) ** (1 / 3) / outline, 1),
            "elongation": ratios[0],
            "flatness": ratios[1],
        }
    outer, *holes = trace_contours(mask)
    area = polygon_area(outer) - sum(map(polygon_area, holes))
    extents = np.multiply(mask.shape, grid.steps)
    depth, width = extents[::-1] if grid.order == "xyz" else extents
    return {
        "solidity": area / polygon_area(convex_hull(outer)),
        "circularity": min(4 * np.pi * size / outline**2, 1),
        "elongation": ratios[0],
        "orientation_deg": _measure_angle(covariance, grid),
        "depth_to_width": depth / width,
    }


def _measure_angle(covariance: np.ndarray, grid: Grid) -> float:
    """Measure the major axis's angle from the horizontal; positive if it rises to the right."""
    (down, mixed), (_, across) = covariance[::-1, ::-1] if grid.order == "xyz" else covariance
    if np.hypot(2 * mixed, across - down) <= 1e-9 * (across + down):
        return np.nan  # a circle or a square has no major axis
    degrees = round(float(np.degrees(np.arctan2(-2 * mixed, across - down) / 2)), 6)
    return 90.0 if degrees == -90 else degrees + 0.0  # which turns -0.0 into 0.0


def _measure_hull_volume(mask: np.ndarray) -> float:
    """Measure, in voxels, the convex hull of the centres of the voxels' faces."""
    from scipy.spatial import ConvexHull

    faces = []
    for axis in range(3):
        lines = np.argwhere(mask.any(axis))
        first, last = mask.argmax(axis), mask.shape[axis] - 1 - np.flip(mask, axis).argmax(axis)
        for ends in (first - 0.5, last + 0.5):
            faces.append(np.insert(lines.astype(float), axis, ends[tuple(lines.T)], axis=1))
    return float(ConvexHull(np.concatenate(faces)).volume)


def _find_surroundings(
    box: tuple[slice, ...], mask: np.ndarray, frame: np.ndarray, field: np.ndarray, grid: Grid
) -> tuple[np.ndarray, ...]:
    """Find the indices of the band around a region that is as large as the region itself.

    What lies outside the imaging field, or has the region's own class, is then left out.
    """
    voxels = np.count_nonzero(mask)
    radius = (voxels * np.prod(grid.steps)) ** (1 / grid.ndim) / 3  # beyond a ball's band
    margins = np.ceil(radius / np.array(grid.steps)).astype(int) + 1
    distances = distance_to(np.pad(mask, margins[:, np.newaxis]), grid.steps)
    width = np.partition(distances.ravel(), 2 * voxels - 1)[2 * voxels - 1]
    band = np.argwhere((distances > 0) & (distances <= width))
    band += [part.start for part in box] - margins
    indices = tuple(band[((band >= 0) & (band < grid.shape)).all(axis=1)].T)
    is_kept = field[indices] & (frame[indices] != frame[box][mask][0])
    return tuple(index[is_kept] for index in indices)


def measure_intensities(inside: np.ndarray, around: np.ndarray) -> Figures:
    """Compute IBSI's statistics of a region's intensities, and compare its surroundings'."""
    inside, around = _keep_finite(inside), _keep_finite(around)
    mean, std, outside = inside.mean(), inside.std(), around.mean()
    scores = (inside - mean) / std if inside.min() < inside.max() else inside * 0
    quantiles = dict(zip(QUANTILES, np.percentile(inside, list(QUANTILES.values())), strict=True))
    return {
        "std": std,
        "skewness": np.mean(scores**3),
        "kurtosis": np.mean(scores**4) - 3 * scores.any(),
        **quantiles,
        "interquartile_range": quantiles["p75"] - quantiles["p25"],
        "surroundings_mean": outside,
        "surroundings_ratio": mean / outside if outside > 0 else np.nan,
    }


def _keep_finite(values: np.ndarray) -> np.ndarray:
    """List the finite values; or one NaN if there are none, so that each statistic is NaN."""
    finite = values[np.isfinite(values)]
    return finite.astype(float) if len(finite) else np.array([np.nan])


def measure_texture(image: np.ndarray, mask: np.ndarray, bins: int) -> Figures:
    """Compute features of the grey-level co-occurrence matrix, averaged over its directions.

    The region's range of intensities is cut into ``bins`` levels. Pairs are neighbours that both
    lie in the region, in 4 directions in 2-D and 13 in 3-D, and count both ways.
    """
    mask = mask & np.isfinite(image)
    values = image[mask].astype(float)
    levels = np.zeros(mask.shape, np.int32)
    if len(values):
        scaled = bins * (values - values.min()) / (np.ptp(values) or 1)
        levels[mask] = np.minimum(np.floor(scaled) + 1, bins)
    padded, by_direction = np.pad(levels, 1), []
    for step in product((-1, 0, 1), repeat=mask.ndim):
        if step > (0,) * mask.ndim:
            shifted = tuple(slice(1 + s, 1 + s + n) for s, n in zip(step, mask.shape, strict=True))
            pairs = levels[mask] * (bins + 1) + padded[shifted][mask]
            counts = np.bincount(pairs, minlength=(bins + 1) ** 2).reshape(bins + 1, -1)[1:, 1:]
            if counts.any():
                matrix = (counts + counts.T) / (2 * counts.sum())
                by_direction.append(_describe_cooccurrence(matrix))
    return {
        f"glcm_{name}": np.mean([found[name] for found in by_direction] or np.nan)
        for name in TEXTURE
    }


def _describe_cooccurrence(matrix: np.ndarray) -> Figures:
    rows, columns = np.nonzero(matrix)
    p, i, j = matrix[rows, columns], rows + 1, columns + 1
    mean = p @ i
    variance = p @ (i - mean) ** 2
    return {
        "contrast": p @ (i - j) ** 2,
        "dissimilarity": p @ np.abs(i - j),
        "inverse_difference": p @ (1 / (1 + np.abs(i - j))),
        "inverse_difference_moment": p @ (1 / (1 + (i - j) ** 2)),
        "angular_second_moment": p @ p,
        "joint_entropy": p @ np.log2(1 / p),
        "joint_maximum": p.max(),
        "joint_average": mean,
        "joint_variance": variance,
        "correlation": p @ ((i - mean) * (j - mean)) / variance if variance else np.nan,
        "cluster_shade": p @ (i + j - 2 * mean) ** 3,
        "cluster_prominence": p @ (i + j - 2 * mean) ** 4,
    }
