"""Seeded phantoms give the stored outputs, to rounding.

After a deliberate change, store a case again with ``python tests/reference/make.py NAME``.
"""

import json
import os

import numpy as np
import pytest

from vqseg.analysis.metrics import dice

from .make import CASES, FOLDER, run, run_as_shipped

MOST_CHANGED_LABELS = 0.001  # of a label map's voxels
MOST_CHANGED_IN_CLASS = 0.01  # of one label's voxels, so that small objects count too
MOST_CHANGED_SAMPLES = 0.005  # beside a voxel that changed its label, a map may jump
MAP_TOLERANCE = 0.002  # of a map's largest value
NUMBER_TOLERANCE = 0.001
LOOSE_TOLERANCE = 0.03  # one changed voxel moves a perimeter or a diameter by this much

# Fitting the brain's classifier amplifies rounding: on another processor, up to 1 % of the labels
# change. On the one that stored them, VQSEG_STRICT=1 holds these cases to the usual limits.
SENSITIVE = {"brain-scribbles", "brain-trained", "brain-head-scribbles"}
SLACK = 1 if os.environ.get("VQSEG_STRICT") else 20


def assert_same_labels(found, stored, slack, name):
    changed = found != stored
    assert changed.mean() <= slack * MOST_CHANGED_LABELS, f"{name}: {changed.sum()} voxels changed"
    for value in np.union1d(found[changed], stored[changed]):
        count = np.count_nonzero((found == value) != (stored == value))
        allowed = 2 + slack * MOST_CHANGED_IN_CLASS * np.count_nonzero(stored == value)
        assert count <= allowed, f"{name}: {count} voxels of label {value} changed"


def assert_same_map(found, stored, slack, name):
    tolerance = MAP_TOLERANCE * np.nanmax(np.abs(stored))
    changed = ~np.isclose(found, stored, rtol=0, atol=tolerance, equal_nan=True)
    assert changed.mean() <= slack * MOST_CHANGED_SAMPLES, (
        f"{name}: {changed.sum()} samples changed, by up to {np.abs(found - stored).max():.3g}"
    )


def assert_same_numbers(found, stored, tolerance, name):
    """Keys may be added, but none may go."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in found, f"{name}: {key} is missing"
            assert_same_numbers(found[key], value, tolerance, f"{name}.{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), name
        for index, pair in enumerate(zip(found, stored, strict=True)):
            assert_same_numbers(*pair, tolerance, f"{name}[{index}]")
    elif isinstance(stored, float):
        assert found == pytest.approx(stored, rel=tolerance, abs=tolerance, nan_ok=True), name
    elif isinstance(stored, int) and ".measurements" in name:
        assert found == pytest.approx(stored, rel=tolerance), name
    else:
        assert found == stored, name


@pytest.mark.parametrize("name", CASES)
def test_reference(name):
    found = run(name)
    with np.load(FOLDER / f"{name}.npz") as archive:
        stored = dict(archive)
    numbers, stored_numbers = (json.loads(each.pop("numbers").item()) for each in (found, stored))
    assert_same_numbers(numbers["shapes"], stored_numbers["shapes"], 0, "shapes")

    slack = SLACK if name in SENSITIVE else 1
    tolerance = NUMBER_TOLERANCE
    for key, array in stored.items():
        if array.dtype.kind == "f":
            assert_same_map(found[key], array, slack, key)
        elif not np.array_equal(found[key], array):
            assert_same_labels(found[key], array, slack, key)
            tolerance = LOOSE_TOLERANCE
    if slack > 1 and tolerance == LOOSE_TOLERANCE:
        del stored_numbers["measurements"]  # stray voxels change the count of objects
    assert_same_numbers(numbers, stored_numbers, slack * tolerance, name)


@pytest.mark.parametrize("name", ["box", "scribbles", "volume-scribbles", "loop-key-frames"])
def test_networks_in_bytes_give_nearly_the_stored_outlines(name):
    found = run_as_shipped(f"ultrasound-{name}")
    with np.load(FOLDER / f"ultrasound-{name}.npz") as stored:
        assert dice(found["labels"] == 2, stored["labels"] == 2) > 0.97
        assert not np.array_equal(found["probabilities"], stored["probabilities"])


def test_every_stored_output_has_a_case():
    assert {path.stem for path in FOLDER.glob("*.npz")} == set(CASES)
