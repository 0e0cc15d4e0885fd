"""The longest diameter of each object, and the longest at right angles to it."""

import numpy as np

from vqseg.imaging.runs import changes

# Decides between equally long diameters by their direction, not by the voxels' order in memory.
_TILT = np.eye(3) + 1e-10 * np.sqrt([[2, 3, 5], [7, 11, 13], [17, 19, 23]])
_BLOCK = 64  # points that are compared with the others at once


def diameters(places: np.ndarray, objects: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """(objects, 2), between voxels' centres.

    ``places`` are the runs' slices, rows, first and last columns. The runs are sorted by their
    ``objects``, which count from 0, and then in raster order. The columns of ``axes`` are one step
    along each axis.
    """
    indices, owners = _rim(places, objects)
    points, counts = (_TILT @ axes @ indices).T, np.bincount(owners)
    starts = np.cumsum(counts) - counts
    found = np.empty((len(counts), 2))
    sizes = np.frexp(counts)[1]  # objects with about as many points are done together
    for size in set(sizes.tolist()):
        alike = np.flatnonzero(sizes == size)
        taken = np.minimum(np.arange(counts[alike].max()), counts[alike, None] - 1)
        clouds = points[starts[alike, None] + taken]
        longest = _longest_span(clouds)
        found[alike, 0] = lengths = np.linalg.norm(longest, axis=1)
        along = (longest / np.maximum(lengths, 1e-30)[:, None])[:, None]
        flattened = clouds - clouds @ along.swapaxes(1, 2) * along
        found[alike, 1] = np.linalg.norm(_longest_span(flattened), axis=1)
    return found


def _rim(places: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Few voxels, by object, among which are the corners of each slice's convex hull."""
    slices, rows = places[:2]
    chains = objects * (slices.max() + 1) + slices
    lefts = changes(chains * (rows.max() + 1) + rows)
    rights = np.append(lefts[1:], len(rows)) - 1
    # The left side is mirrored, so that both bulge towards higher columns.
    runs, x = (
        np.concatenate([lefts, rights]),
        np.concatenate([-places[2, lefts], places[3, rights]]),
    )
    chains, y = np.concatenate([2 * chains[lefts], 2 * chains[rights] + 1]), rows[runs]
    while True:
        dx, dy = x[1:] - x[:-1], y[1:] - y[:-1]
        is_corner = np.ones(len(x), bool)
        is_corner[1:-1] = (dx[:-1] * dy[1:] > dx[1:] * dy[:-1]) | (chains[:-2] != chains[2:])
        kept = np.flatnonzero(is_corner)
        if len(kept) > 0.8 * len(x):
            break
        runs, chains, x, y = runs[kept], chains[kept], x[kept], y[kept]
    kept = kept[np.argsort(runs[kept], kind="stable")]
    return np.array([slices[runs[kept]], y[kept], np.abs(x[kept])]), objects[runs[kept]]


def _longest_span(clouds: np.ndarray) -> np.ndarray:
    """The step between the two farthest points of each cloud, (clouds, points, 3).

    Two points are no farther apart than the sum of their distances from the centre. So the
    outermost are tried first, and the inner ones never.
    """
    each = np.arange(len(clouds))
    clouds = clouds - clouds.mean(axis=1, keepdims=True)
    squares = np.einsum("cpa,cpa->cp", clouds, clouds)
    order = each[:, None], np.argsort(-squares)
    clouds, squares = clouds[order], squares[order]
    radii, best, spans = np.sqrt(squares), np.zeros(len(clouds)), np.zeros((len(clouds), 3))
    for start in range(0, clouds.shape[1], _BLOCK):
        stop = (radii > (np.sqrt(best) - radii[:, start])[:, None]).sum(axis=1).max()
        if stop <= start:
            break
        block, others = slice(start, start + _BLOCK), slice(start, stop)
        table = -2 * clouds[:, block] @ clouds[:, others].swapaxes(1, 2)
        table += squares[:, block, None]
        table += squares[:, None, others]
        one, other = np.divmod(table.reshape(len(clouds), -1).argmax(axis=1), stop - start)
        is_longer = table[each, one, other] > best
        best[is_longer] = table[each, one, other][is_longer]
        spans[is_longer] = (clouds[each, start + one] - clouds[each, start + other])[is_longer]
    return spans
