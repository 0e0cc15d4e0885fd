"""Metrics of agreement between two label maps: overlap, surface distance and lesion counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import NamedTuple

import numpy as np

from vqseg.core.threads import parallel_map
from vqseg.imaging.runs import Runs, changes, count_values, memory_order, overlapping


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """Compute the Dice score, 2|A∩B| / (|A| + |B|), of two masks; 1 if both are empty."""
    sizes = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / sizes) if sizes else 1.0


@dataclass(frozen=True)
class Contingency:
    """``counts[i, j]`` voxels have the true value ``truth[i]`` and the label ``labels[j]``.

    Only the cells above 0 are kept, as ``rows``, ``columns`` and ``sizes``: maps of numbered
    objects have many thousands of values.
    """

    truth: tuple[int, ...]
    labels: tuple[int, ...]
    rows: np.ndarray
    columns: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Contingency":
        """Count over pairs of frames, each (labels, truth)."""
        tally: Counter[tuple[int, int]] = Counter()
        for labels, truth in pairs:
            base = int(labels.max()) + 1
            kind = np.min_scalar_type(max(base * (int(truth.max()) + 1) - 1, base))
            codes = (truth.astype(kind) * kind.type(base) + labels).ravel(order="K")
            found, sizes = count_values(codes)
            tally.update({divmod(int(c), base): int(n) for c, n in zip(found, sizes, strict=True)})
        cells = sorted(tally)
        (true, rows), (given, columns) = (
            np.unique(values, return_inverse=True) for values in np.transpose(cells)
        )
        sizes = np.array([tally[cell] for cell in cells])
        return cls(tuple(true.tolist()), tuple(given.tolist()), rows, columns, sizes)

    @cached_property
    def counts(self) -> np.ndarray:
        counts = np.zeros((len(self.truth), len(self.labels)), np.int64)
        counts[self.rows, self.columns] = self.sizes
        return counts

    def cells(self) -> list[list[int]]:
        """List (true value, label, voxels) for each pair that occurs."""
        values = np.take(self.truth, self.rows), np.take(self.labels, self.columns)
        return np.column_stack([*values, self.sizes]).tolist()

    def rates(self, renaming: Mapping[int, int]) -> dict[int, tuple[float, ...]]:
        """Compute each class's Dice, sensitivity, false-positive rate and volume error, or NaN.

        With several true classes, voxels that are 0 in both maps are outside the mask and do not
        count. With one, 0 is its background.
        """
        true, given, hits = Counter[int](), Counter[int](), Counter[int]()
        for value, label, size in self.cells():
            true[value] += size
            given[renaming[label]] += size
            hits[value] += size * (renaming[label] == value)
        total = true.total() - (self._count_zeros() if len(self.truth) > 2 else 0)
        return {
            v: (
                _divide(2 * hits[v], true[v] + given[v]),
                _divide(hits[v], true[v]),
                _divide(given[v] - hits[v], total - true[v]),
                _divide(given[v] - true[v], true[v]),
            )
            for v in sorted(true | given)
        }

    def best_renaming(self) -> dict[int, int]:
        """Find the true value for each label that makes most voxels agree.

        Labels pair off with true classes one to one; any left over join the class that they
        overlap most. A 0 in the labels stays 0.
        """
        rising = np.lexsort([-self.rows, self.sizes])  # so the largest overlap is entered last
        best = dict(zip(self.columns[rising].tolist(), self.rows[rising].tolist(), strict=True))
        columns = np.flatnonzero(self.labels)
        # Where the labels use 0 as the truth does, no further label is needed for it.
        spare = len(columns) - np.count_nonzero(self.truth)
        same_mask = self._count_zeros() > 0.99 * self.sizes[self.rows == 0].sum()
        has_own_zero = self.labels[0] == 0 and (spare <= 0 or same_mask)
        rows = np.flatnonzero(self.truth) if has_own_zero else np.arange(len(self.truth))
        best |= self._assign(rows, columns)
        return {label: self.truth[best[i]] if label else 0 for i, label in enumerate(self.labels)}

    def is_numbered_alike(self) -> bool:
        """Tell whether the values that the two maps use suggest one convention."""
        given, true = set(self.labels) - {0}, set(self.truth) - {0}
        if given == true or not given or not true:
            return True
        if (0 in self.labels) != (0 in self.truth):
            return False
        if given < true:  # a class was missed
            return True
        if not (true < given and len(true) > 1):
            return False
        best = self.best_renaming()
        return all(best[value] == value for value in true)

    def count_agreeing(self, renaming: Mapping[int, int] | None = None) -> int:
        """Count the voxels that agree, or at most could, except where the truth is 0."""
        return sum(
            size
            for value, label, size in self.cells()
            if value and (renaming is None or renaming[label] == value)
        )

    def _count_zeros(self) -> int:
        """Count the voxels that are 0 in both maps."""
        is_first = self.truth[self.rows[0]] == self.labels[self.columns[0]] == 0
        return int(self.sizes[0]) if is_first else 0

    def _assign(self, rows: np.ndarray, columns: np.ndarray) -> dict[int, int]:
        """Assign columns to rows, one to one, by maximum-weight bipartite matching."""
        if not (len(rows) and len(columns)):
            return {}
        rising = np.argsort(self.sizes, kind="stable")
        rising = rising[np.isin(self.rows[rising], rows) & np.isin(self.columns[rising], columns)]
        wanted = dict(zip(self.rows[rising].tolist(), self.columns[rising].tolist(), strict=True))
        if len(set(wanted.values())) == len(rows):  # no two want the same, so SciPy need not load
            return {column: row for row, column in wanted.items()}

        from scipy import sparse
        from scipy.sparse.csgraph import min_weight_full_bipartite_matching

        places = self.rows.astype(np.int32), self.columns.astype(np.int32)
        overlaps = sparse.csr_array((self.sizes + 1.0, places))[rows][:, columns]
        # Each row also has a column of its own to fall back on, which gains nothing.
        graph = sparse.hstack([overlaps, sparse.eye_array(len(rows))], format="csr")
        _, chosen = min_weight_full_bipartite_matching(graph, maximize=True)
        is_real = chosen < len(columns)
        taken = columns[chosen[is_real]]
        pairs = dict(zip(taken.tolist(), rows[is_real].tolist(), strict=True))
        free = np.setdiff1d(columns, taken).tolist()
        return pairs | dict(zip(free, rows[~is_real].tolist(), strict=False))


def _divide(part: int, whole: int) -> float:
    return float(part / whole) if whole else nan


_EXACT_TREE = {"algorithm": 4, "leaf_max_size": 16}  # FLANN's single k-d tree


def hausdorff95(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int, steps: Sequence[float]
) -> list[float]:
    """Compute the larger of the two directed 95th-percentile distances between border voxels.

    ``pairs`` are frames with the classes 1 to ``classes``, whose distances are pooled. Frames that
    lack either region of a class are left out; NaN if all do.
    """
    pooled = defaultdict(list)
    for pair in pairs:
        order = memory_order(pair[0])
        first, second = (
            _find_borders(np.ascontiguousarray(frame.transpose(order))) for frame in pair
        )
        for key, found in _measure_distances(first, second, np.take(steps, order)).items():
            pooled[key].append(found)
    directed = {key: np.percentile(np.concatenate(parts), 95) for key, parts in pooled.items()}
    return [
        float(max(directed.get((value, way), nan) for way in (0, 1)))
        for value in range(1, classes + 1)
    ]


def _find_borders(labels: np.ndarray) -> np.ndarray:
    """Keep the voxels that share a face with another label or with the image's edge."""
    is_border = np.zeros(labels.shape, bool)
    for axis in np.flatnonzero(np.array(labels.shape) > 1):
        marks, values = is_border.swapaxes(0, axis), labels.swapaxes(0, axis)
        differs = values[1:] != values[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
        marks[[0, -1]] = True
    return labels * is_border


def _measure_distances(
    first: np.ndarray, second: np.ndarray, steps: np.ndarray
) -> dict[tuple[int, int], np.ndarray]:
    """Measure from each border voxel to the other map's nearest, by class and direction."""
    import cv2

    borders, voxels = (first, second), (_index_by_value(first), _index_by_value(second))

    def positions(flat: np.ndarray) -> np.ndarray:
        return np.column_stack(np.unravel_index(flat, first.shape)) * steps

    def distances(key: tuple[int, int]) -> np.ndarray:
        value, way = key
        source, found = voxels[way][value], np.zeros(len(voxels[way][value]))
        if len(apart := positions(source[borders[1 - way].take(source) != value])):
            target = positions(voxels[1 - way][value])
            tree = cv2.flann.Index(target.astype(np.float32), _EXACT_TREE)
            nearest = tree.knnSearch(apart.astype(np.float32), 1, params={})[0][:, 0]
            found[: len(apart)] = np.linalg.norm(apart - target[nearest], axis=1)
        return found

    keys = [(value, way) for value in voxels[0].keys() & voxels[1].keys() for way in (0, 1)]
    return dict(zip(keys, parallel_map(distances, keys), strict=True))


def _index_by_value(labels: np.ndarray) -> dict[int, np.ndarray]:
    """List the flat indices of each value above 0."""
    flat = np.flatnonzero(labels != 0)
    flat = flat[np.argsort(labels.take(flat), kind="stable")]
    starts = changes(labels.take(flat))
    return dict(zip(labels.take(flat[starts]).tolist(), np.split(flat, starts[1:]), strict=False))


class LesionCounts(NamedTuple):
    """One class's true lesions, those that a label touches, and labelled ones that touch none."""

    true: int
    detected: int
    false: int

    @property
    def detection(self) -> float:
        return _divide(self.detected, self.true)


def count_lesions(region: np.ndarray) -> int:
    """Count a mask's connected components."""
    return len(Runs(region).object_values)


def match_lesions(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int
) -> list[LesionCounts]:
    """Count over frames, each (labels, truth) with the classes 1 to ``classes``."""
    totals = np.zeros((3, classes + 1), int)
    for labels, truth in pairs:
        true = Runs(truth)
        given = Runs(labels, order=true.order)
        found, confirmed = overlapping(true.first, true.last, given.first, given.last)
        is_detected = np.zeros(len(true.object_values), bool)
        is_false = np.ones(len(given.object_values), bool)
        is_detected[true.objects[found]], is_false[given.objects[confirmed]] = True, False
        counted = true.object_values, true.object_values[is_detected], given.object_values[is_false]
        totals += [np.bincount(values, minlength=classes + 1) for values in counted]
    return [LesionCounts(*counts) for counts in totals.T[1:].tolist()]
