"""Trilinear interpolation, and the loops of deformable registration.

A field is (3, *shape) in float32 and C order. Beyond its edge, a volume keeps the edge's values.
Kernels that take ``start`` and ``stop`` fill those planes, or those points, of their output.
"""

from typing import Any

import numpy as np

from vqseg.core.threads import in_blocks
from vqseg.prototypes.kernels.compiler import inline, kernel, read_only

CHANNELS = 8  # of the features that are matched; a constant, so that loops over them vectorise
PLANES = 8  # for one thread at a time

_POINTS = 1 << 16
_NEWTON_STEPS, _NEWTON_TOLERANCE = 40, 1e-3  # voxels

Triple = tuple[Any, Any, Any]  # floats of either precision


@inline
def _bracket(position: float, length: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """Give the voxels on either side of a position along one axis, and the second's weight."""
    held = min(max(position, 0.0), length - 1.0)
    low = int(held)
    return np.uint64(low), np.uint64(min(low + 1, length - 1)), np.float32(held - low)


@kernel
def _value_at(volume: np.ndarray, x: float, y: float, z: float) -> float:
    i, a, u = _bracket(x, volume.shape[0])
    j, b, v = _bracket(y, volume.shape[1])
    k, c, w = _bracket(z, volume.shape[2])
    p = volume[i, j, k] + w * (volume[i, j, c] - volume[i, j, k])
    q = volume[i, b, k] + w * (volume[i, b, c] - volume[i, b, k])
    r = volume[a, j, k] + w * (volume[a, j, c] - volume[a, j, k])
    s = volume[a, b, k] + w * (volume[a, b, c] - volume[a, b, k])
    near, far = p + v * (q - p), r + v * (s - r)
    return near + u * (far - near)


@kernel
def _vector_at(field: np.ndarray, x: float, y: float, z: float) -> Triple:
    i, a, u = _bracket(x, field.shape[1])
    j, b, v = _bracket(y, field.shape[2])
    k, c, w = _bracket(z, field.shape[3])
    one = np.float32(1)
    first = second = third = np.float32(0)
    for plane, across in ((i, one - u), (a, u)):
        for row, down in ((j, one - v), (b, v)):
            near, far = across * down * (one - w), across * down * w
            first += near * field[0, plane, row, k] + far * field[0, plane, row, c]
            second += near * field[1, plane, row, k] + far * field[1, plane, row, c]
            third += near * field[2, plane, row, k] + far * field[2, plane, row, c]
    return first, second, third


@inline
def _apply(matrix: np.ndarray, x: float, y: float, z: float) -> Triple:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


@kernel
def _determinant(a: Triple, b: Triple, c: Triple) -> float:
    return (
        a[0] * (b[1] * c[2] - b[2] * c[1])
        + a[1] * (b[2] * c[0] - b[0] * c[2])
        + a[2] * (b[0] * c[1] - b[1] * c[0])
    )


@kernel
def _solve(a: Triple, b: Triple, c: Triple, right: Triple) -> Triple:
    """Solve the system whose columns are ``a``, ``b`` and ``c``, by Cramer's rule."""
    scale = 1 / _determinant(a, b, c)
    return (
        scale * _determinant(right, b, c),
        scale * _determinant(a, right, c),
        scale * _determinant(a, b, right),
    )


def interpolate(volume: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Read a volume at finite, fractional indices (3, ...)."""
    volume, points = (
        read_only(np.ascontiguousarray(array, np.float32))
        for array in (volume, indices.reshape(3, -1))
    )
    out = np.empty(points.shape[1], np.float32)
    in_blocks(_interpolate, len(out), _POINTS, volume, points, out)
    return out.reshape(indices.shape[1:])


@kernel
def _interpolate(
    start: int, stop: int, volume: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    for n in range(start, stop):
        out[n] = _value_at(volume, points[0, n], points[1, n], points[2, n])


@kernel
def displace_grid(
    start: int, stop: int, field: np.ndarray, before: np.ndarray, after: np.ndarray, out: np.ndarray
) -> None:
    """Map each index by ``before``, add the field there, and map the sum by ``after``.

    ``out`` is a field that holds only these planes.
    """
    for i in range(start, stop):
        for j in range(out.shape[2]):
            for k in range(out.shape[3]):
                x, y, z = _apply(before, i, j, k)
                u, v, w = _vector_at(field, x, y, z)
                x, y, z = _apply(after, x + u, y + v, z + w)
                out[0, i - start, j, k], out[1, i - start, j, k], out[2, i - start, j, k] = x, y, z


@kernel
def compose(start: int, stop: int, field: np.ndarray, step: np.ndarray) -> None:
    """Replace ``step`` by the displacement of taking it first, and then ``field``."""
    for i in range(start, stop):
        for j in range(step.shape[2]):
            for k in range(step.shape[3]):
                x, y, z = step[0, i, j, k], step[1, i, j, k], step[2, i, j, k]
                u, v, w = _vector_at(field, i + x, j + y, k + z)
                step[0, i, j, k], step[1, i, j, k], step[2, i, j, k] = x + u, y + v, z + w


@kernel
def warp_features(
    start: int,
    stop: int,
    features: np.ndarray,
    matrix: np.ndarray,
    field: np.ndarray,
    out: np.ndarray,
) -> None:
    """Read features (*shape, CHANNELS) at each index plus the field, mapped by ``matrix``."""
    one = np.float32(1)
    for p in range(start, stop):
        for q in range(out.shape[1]):
            for r in range(out.shape[2]):
                x, y, z = p + field[0, p, q, r], q + field[1, p, q, r], r + field[2, p, q, r]
                x, y, z = _apply(matrix, x, y, z)
                i, a, u = _bracket(x, features.shape[0])
                j, b, v = _bracket(y, features.shape[1])
                k, c, w = _bracket(z, features.shape[2])
                for n in range(CHANNELS):
                    near = (one - v) * (
                        (one - w) * features[i, j, k, n] + w * features[i, j, c, n]
                    ) + v * ((one - w) * features[i, b, k, n] + w * features[i, b, c, n])
                    far = (one - v) * (
                        (one - w) * features[a, j, k, n] + w * features[a, j, c, n]
                    ) + v * ((one - w) * features[a, b, k, n] + w * features[a, b, c, n])
                    out[p, q, r, n] = near + u * (far - near)


@kernel
def demons_steps(
    start: int, stop: int, fixed: np.ndarray, warped: np.ndarray, longest: float, out: np.ndarray
) -> None:
    """Give each voxel its damped Gauss-Newton step, of at most ``longest`` voxels.

    The gradient is the mean of both images'. The last channel is no feature, but its weight.
    """
    depth, height, width = out.shape[1:]
    for i in range(start, stop):
        for j in range(height):
            for k in range(width):
                squares = np.float32(0)
                for n in range(CHANNELS - 1):
                    squares += (fixed[i, j, k, n] - warped[i, j, k, n]) ** 2
                if squares < 1e-3:
                    out[0, i, j, k] = out[1, i, j, k] = out[2, i, j, k] = 0
                    continue
                i0, j0, k0 = max(i - 1, 0), max(j - 1, 0), max(k - 1, 0)
                i1, j1, k1 = min(i + 1, depth - 1), min(j + 1, height - 1), min(k + 1, width - 1)
                xx = xy = xz = yy = yz = zz = xe = ye = ze = np.float32(0)
                for n in range(CHANNELS - 1):
                    x = fixed[i1, j, k, n] - fixed[i0, j, k, n]
                    y = fixed[i, j1, k, n] - fixed[i, j0, k, n]
                    z = fixed[i, j, k1, n] - fixed[i, j, k0, n]
                    x += warped[i1, j, k, n] - warped[i0, j, k, n]
                    y += warped[i, j1, k, n] - warped[i, j0, k, n]
                    z += warped[i, j, k1, n] - warped[i, j, k0, n]
                    error = fixed[i, j, k, n] - warped[i, j, k, n]
                    xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
                    xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
                    xe, ye, ze = xe + x * error, ye + y * error, ze + z * error
                # Those differences are four times the gradient.
                damping = np.float32(4 * squares / longest**2 + 0.16)
                u, v, w = _solve(
                    (xx + damping, xy, xz),
                    (xy, yy + damping, yz),
                    (xz, yz, zz + damping),
                    (xe, ye, ze),
                )
                gain = 4 * fixed[i, j, k, CHANNELS - 1] * warped[i, j, k, CHANNELS - 1]
                out[0, i, j, k], out[1, i, j, k], out[2, i, j, k] = gain * u, gain * v, gain * w


@kernel
def _edge(field: np.ndarray, i: int, j: int, k: int, axis: int, side: int) -> Triple:
    """Give the deformed edge from a voxel to its neighbour, pointing up the axis."""
    x, y, z = axis == 0, axis == 1, axis == 2
    a = min(max(i + side * x, 0), field.shape[1] - 1)
    b = min(max(j + side * y, 0), field.shape[2] - 1)
    c = min(max(k + side * z, 0), field.shape[3] - 1)
    return (
        x + side * (field[0, a, b, c] - field[0, i, j, k]),
        y + side * (field[1, a, b, c] - field[1, i, j, k]),
        z + side * (field[2, a, b, c] - field[2, i, j, k]),
    )


@kernel
def least_jacobians(start: int, stop: int, field: np.ndarray, out: np.ndarray) -> None:
    """Give the least Jacobian determinant at each voxel, of the eight cells that meet there."""
    for i in range(start, stop):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                first = _edge(field, i, j, k, 0, -1), _edge(field, i, j, k, 0, 1)
                second = _edge(field, i, j, k, 1, -1), _edge(field, i, j, k, 1, 1)
                third = _edge(field, i, j, k, 2, -1), _edge(field, i, j, k, 2, 1)
                least = np.inf
                for a in first:
                    for b in second:
                        for c in third:
                            least = min(least, _determinant(a, b, c))
                out[i, j, k] = least


def undo_displacement(field: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Find the indices (3, ...) that the field moves to ``targets``, by Newton's method."""
    points = np.array(targets, np.float64, order="C")
    in_blocks(_undo, points[0].size, _POINTS, read_only(field), points.reshape(3, -1))
    return points


@kernel
def _undo(start: int, stop: int, field: np.ndarray, points: np.ndarray) -> None:
    h = 0.02
    u = v = w = 0.0  # the displacement at the point before, which is the first guess
    for n in range(start, stop):
        p, q, r = points[0, n], points[1, n], points[2, n]
        x, y, z = best = p - u, q - v, r - w
        least, step, scale = np.inf, (0.0, 0.0, 0.0), 1.0
        for _ in range(_NEWTON_STEPS):
            u, v, w = _vector_at(field, x, y, z)
            error = x + u - p, y + v - q, z + w - r
            size = np.sqrt(error[0] ** 2 + error[1] ** 2 + error[2] ** 2)
            if size < least:
                least, best = size, (x, y, z)
                if size < _NEWTON_TOLERANCE:
                    break
                a = _vector_at(field, x + h, y, z)
                b = _vector_at(field, x, y + h, z)
                c = _vector_at(field, x, y, z + h)
                step = _solve(
                    (1 + (a[0] - u) / h, (a[1] - v) / h, (a[2] - w) / h),
                    ((b[0] - u) / h, 1 + (b[1] - v) / h, (b[2] - w) / h),
                    ((c[0] - u) / h, (c[1] - v) / h, 1 + (c[2] - w) / h),
                    error,
                )
                scale = 1.0
                if not np.isfinite(step[0] + step[1] + step[2]):
                    step = error
            else:
                scale /= 2
            x, y, z = (
                best[0] - scale * step[0],
                best[1] - scale * step[1],
                best[2] - scale * step[2],
            )
        points[0, n], points[1, n], points[2, n] = best
