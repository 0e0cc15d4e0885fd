"""How well two label maps agree."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """2|A∩B| / (|A| + |B|) of two boolean arrays; 1 if both are empty."""
    sizes = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / sizes) if sizes else 1.0


@dataclass(frozen=True)
class Contingency:
    """``counts[i, j]`` voxels have the true value ``truth[i]`` and the label ``labels[j]``."""

    truth: tuple[int, ...]
    labels: tuple[int, ...]
    counts: np.ndarray

    @classmethod
    def of(cls, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Contingency":
        """Count over pairs of frames, each (labels, truth)."""
        tally: Counter[tuple[int, int]] = Counter()
        for labels, truth in pairs:
            base = int(labels.max()) + 1
            kind = np.min_scalar_type(base * (int(truth.max()) + 1))
            codes = (truth.astype(kind) * kind.type(base) + labels).ravel(order="K")
            # Label maps are runs of equal values, and far fewer runs than voxels.
            starts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
            found, which = np.unique(codes[starts], return_inverse=True)
            sizes = np.bincount(which, np.diff(starts, append=len(codes)))
            tally.update({divmod(int(c), base): int(n) for c, n in zip(found, sizes, strict=True)})
        rows, columns = (tuple(sorted({key[axis] for key in tally})) for axis in (0, 1))
        counts = np.zeros((len(rows), len(columns)), np.int64)
        row_of, column_of = ({v: i for i, v in enumerate(values)} for values in (rows, columns))
        for (true, label), count in tally.items():
            counts[row_of[true], column_of[label]] = count
        return cls(rows, columns, counts)

    def rates(self, value: int, renaming: Mapping[int, int]) -> tuple[float, float, float]:
        """Dice, detection and false-alarm rate of one true class. NaN where there is no basis.

        With several true classes, voxels that are 0 in both maps are outside the mask and do not
        count. With one, 0 is its background.
        """
        is_true = np.equal(self.truth, value)
        is_given = np.equal([renaming[label] for label in self.labels], value)
        hits = self.counts[np.ix_(is_true, is_given)].sum()
        true, given = self.counts[is_true].sum(), self.counts[:, is_given].sum()
        others = self.counts.sum() - true
        if len(self.truth) > 2 and self.truth[0] == self.labels[0] == 0:
            others -= self.counts[0, 0]
        return _ratio(2 * hits, true + given), _ratio(hits, true), _ratio(given - hits, others)

    def best_renaming(self) -> dict[int, int]:
        """The true value for each label that makes most voxels agree.

        Labels pair off with true classes one to one; any left over join the class that they
        overlap most. A 0 in the labels stays 0.
        """
        from scipy.optimize import linear_sum_assignment

        renaming = dict(zip(self.labels, np.take(self.truth, self.counts.argmax(0)), strict=True))
        columns = np.flatnonzero(self.labels)
        # Where the labels use 0 as the truth does, no further label is needed for it.
        spare = len(columns) - np.count_nonzero(self.truth)
        same_mask = self.counts[0, 0] > 0.99 * self.counts[0].sum()
        has_own_zero = self.labels[0] == 0 and (spare <= 0 or same_mask)
        rows = np.flatnonzero(self.truth) if has_own_zero else np.arange(len(self.truth))
        pairs = linear_sum_assignment(self.counts[np.ix_(rows, columns)], maximize=True)
        for row, column in zip(rows[pairs[0]], columns[pairs[1]], strict=True):
            renaming[self.labels[column]] = self.truth[row]
        return {label: int(value) if label else 0 for label, value in renaming.items()}

    def numbered_alike(self) -> bool:
        """Whether the values that the two maps use suggest one convention."""
        given, true = set(self.labels) - {0}, set(self.truth) - {0}
        if given == true or not given or not true:
            return True
        if (0 in self.labels) != (0 in self.truth):
            return False
        if given < true:  # a class was missed
            return True
        return true < given and len(true) > 1 and all(self.best_renaming()[v] == v for v in true)

    def agreement(self, renaming: Mapping[int, int]) -> int:
        """How many voxels agree, leaving out those that the truth calls 0."""
        same = np.equal.outer(self.truth, [renaming[label] for label in self.labels])
        return int((self.counts * same)[np.flatnonzero(self.truth)].sum())


def _ratio(part: int, whole: int) -> float:
    return float(part / whole) if whole else float("nan")
