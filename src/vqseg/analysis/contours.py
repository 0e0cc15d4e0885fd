"""Outlines of 2-D masks as polygons, to a fraction of a pixel.

A polygon is an array of shape (points, 2). It is closed: the last point joins the first.
"""

import math

import cv2
import numpy as np

from vqseg.imaging.morphology import bounding_box


def trace_contours(mask: np.ndarray) -> list[np.ndarray]:
    """Trace a mask's outlines and those of its holes, in array indices, the largest first.

    The points are the midpoints of the pixels' exposed sides, as in marching squares.
    """
    box = bounding_box(mask)
    rows, columns = mask[box].shape
    # On a grid of half pixels, the sides of the pixels are points that OpenCV can follow.
    fine = np.zeros((2 * rows + 1, 2 * columns + 1), np.uint8)
    fine[1::2, 1::2] = mask[box]
    fine = cv2.dilate(fine, np.ones((3, 3), np.uint8))
    contours = []
    for contour in cv2.findContours(fine, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        points = contour[:, 0, ::-1]
        midpoints = points[points.sum(axis=1) % 2 == 1]
        contours.append((midpoints - 1) / 2 + [box[0].start, box[1].start])
    return sorted(contours, key=polygon_area, reverse=True)


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the cross products of 2-D vectors, which lie along the last axis."""
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def normalise(vectors: np.ndarray) -> np.ndarray:
    """Scale 2-D vectors to a length of 1. A zero vector stays zero."""
    return vectors / np.maximum(np.hypot(vectors[..., :1], vectors[..., 1:]), 1e-30)


def turn_left(vectors: np.ndarray) -> np.ndarray:
    """Rotate 2-D vectors by a right angle."""
    return vectors[..., ::-1] * (-1, 1)


def polygon_area(polygon: np.ndarray) -> float:
    """Compute the area by the shoelace formula."""
    return float(abs(cross(polygon, np.roll(polygon, -1, axis=0)).sum()) / 2)


def convex_hull(points: np.ndarray) -> np.ndarray:
    """Find the corners of the points' convex hull, in order."""
    return points[cv2.convexHull(points.astype(np.float32), returnPoints=False).ravel()]


def arc_lengths(path: np.ndarray) -> np.ndarray:
    """Measure the distance along an open path from its start to each of its points."""
    return np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())


def resample_path(path: np.ndarray, count: int) -> np.ndarray:
    """Place ``count`` points at equal distances along an open path, ends included."""
    lengths = arc_lengths(path)
    wanted = np.linspace(0, lengths[-1], count)
    return np.column_stack([np.interp(wanted, lengths, values) for values in path.T])


def smooth_polygon(polygon: np.ndarray, sigma: float, count: int) -> np.ndarray:
    """Remove the pixels' staircase with a Gaussian, and give ``count`` evenly spaced points.

    A Gaussian alone would shrink curves. Smoothing the residual and adding it back (Tukey's
    twicing) keeps their size.
    """
    closed = np.vstack([polygon, polygon[:1]])
    length = arc_lengths(closed)[-1]
    oversampling = math.ceil(2 * len(polygon) / count)
    points = resample_path(closed, oversampling * count + 1)[:-1]
    spectrum = np.fft.rfft(points, axis=0)
    gain = np.exp(-2 * (np.pi * sigma * np.arange(len(spectrum)) / length) ** 2)
    spectrum *= (gain * (2 - gain))[:, np.newaxis]
    return np.fft.irfft(spectrum, len(points), axis=0)[::oversampling]
