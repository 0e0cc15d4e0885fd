"""The errors in the sizes that users report, for outlines from a box."""

import numpy as np
from harness import data_folder, print_table
from ultrasound import SETS, cases, ours

import vqseg

SIZES = {
    "Area": "area_px2",
    "Longest diameter": "longest_diameter_px",
    "Ellipse's circumference": "ellipse_circumference_px",
}


def relative_errors(scan):
    """Give each size's error in per cent of the true outline's; NaN if either lacks that size."""
    (found,), (true,) = (vqseg.measure(mask) for mask in (ours(scan.image, scan.prompt), scan.mask))
    found, true = (np.array([row[key] for key in SIZES.values()], float) for row in (found, true))
    return 100 * (found / true - 1)


def main():
    if not data_folder():
        return
    rows = [[size] for size in SIZES]
    for name in SETS:
        errors = np.array([relative_errors(scan) for scan in cases(name, "box")])
        for row, column in zip(rows, errors.T, strict=True):
            row.append(f"{np.nanmean(column):+.1f}; {np.nanmean(np.abs(column)):.1f}")
    print_table("From a box, in per cent: bias; mean error", ["Size", *SETS], rows)
