"""How well two label maps agree."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqseg.analysis.runs import changes


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """2|A∩B| / (|A| + |B|) of two boolean arrays; 1 if both are empty."""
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
        """(true value, label, voxels) for each pair that occurs."""
        values = np.take(self.truth, self.rows), np.take(self.labels, self.columns)
        return np.column_stack([*values, self.sizes]).tolist()

    def rates(self, renaming: Mapping[int, int]) -> dict[int, tuple[float, ...]]:
        """Each class's Dice, detection, false alarms and volume error; NaN without a basis.

        With several true classes, voxels that are 0 in both maps are outside the mask and do not
        count. With one, 0 is its background.
        """
        true, given, hits = Counter[int](), Counter[int](), Counter[int]()
        for value, label, size in self.cells():
            true[value] += size
            given[renaming[label]] += size
            hits[value] += size * (renaming[label] == value)
        total = true.total() - (self._zeros() if len(self.truth) > 2 else 0)
        return {
            v: (
                _ratio(2 * hits[v], true[v] + given[v]),
                _ratio(hits[v], true[v]),
                _ratio(given[v] - hits[v], total - true[v]),
                _ratio(given[v] - true[v], true[v]),
            )
            for v in sorted(true | given)
        }

    def best_renaming(self) -> dict[int, int]:
        """The true value for each label that makes most voxels agree.

        Labels pair off with true classes one to one; any left over join the class that they
        overlap most. A 0 in the labels stays 0.
        """
        rising = np.lexsort([-self.rows, self.sizes])  # so the largest overlap is entered last
        best = dict(zip(self.columns[rising].tolist(), self.rows[rising].tolist(), strict=True))
        columns = np.flatnonzero(self.labels)
        # Where the labels use 0 as the truth does, no further label is needed for it.
        spare = len(columns) - np.count_nonzero(self.truth)
        same_mask = self._zeros() > 0.99 * self.sizes[self.rows == 0].sum()
        has_own_zero = self.labels[0] == 0 and (spare <= 0 or same_mask)
        rows = np.flatnonzero(self.truth) if has_own_zero else np.arange(len(self.truth))
        best |= self._paired(rows, columns)
        return {label: self.truth[best[i]] if label else 0 for i, label in enumerate(self.labels)}

    def numbered_alike(self) -> bool:
        """Whether the values that the two maps use suggest one convention."""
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

    def agreement(self, renaming: Mapping[int, int] | None = None) -> int:
        """How many voxels agree, or at most could, leaving out those that the truth calls 0."""
        return sum(
            size
            for value, label, size in self.cells()
            if value and (renaming is None or renaming[label] == value)
        )

    def _zeros(self) -> int:
        """How many voxels are 0 in both maps."""
        is_first = self.truth[self.rows[0]] == self.labels[self.columns[0]] == 0
        return int(self.sizes[0]) if is_first else 0

    def _paired(self, rows: np.ndarray, columns: np.ndarray) -> dict[int, int]:
        """Column -> row, for as many as can be paired, with the greatest overlap in all."""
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


def count_values(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values and how often each occurs. Label maps have far fewer runs than voxels."""
    starts = changes(flat)
    values, lengths = flat[starts], np.diff(starts, append=len(flat))
    if flat.dtype.kind == "u" and flat.itemsize <= 2:  # with no sorting
        counts = np.bincount(values, lengths)
        return np.flatnonzero(counts), counts[counts > 0]
    found, which = np.unique(values, return_inverse=True)
    return found, np.bincount(which, lengths)


def _ratio(part: int, whole: int) -> float:
    return float(part / whole) if whole else float("nan")
