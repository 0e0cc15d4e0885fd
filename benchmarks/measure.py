"""Measurements beside scikit-image's regionprops, their accuracy, and scores beside SciPy's."""

import csv
from functools import partial

import numpy as np
from harness import best_time, data_folder, duration, print_table
from scipy import ndimage
from skimage import measure as peer
from sklearn.metrics import f1_score

import vqseg
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.speckle import lesion_phantom


def regionprops(labels, image, objects):
    """The nearest that scikit-image offers. In 3-D it is spared the slow Feret diameter."""
    wanted = ["area", "intensity_mean", "axis_minor_length"]
    wanted += ["perimeter", "feret_diameter_max"] if labels.ndim == 2 else ["axis_major_length"]
    labels = peer.label(labels) if objects else labels
    return peer.regionprops_table(labels, image, properties=wanted)


def scores(labels, truth):
    """Dice by scikit-learn, and Hausdorff distances by SciPy's distance transform."""
    f1_score(truth.ravel(), labels.ravel(), average=None)
    for value in range(1, truth.max() + 1):
        regions = [each == value for each in (truth, labels)]
        a, b = (region & ~ndimage.binary_erosion(region) for region in regions)
        for source, target in (a, b), (b, a):
            np.percentile(ndimage.distance_transform_edt(~target)[source], 95)


def speed():
    rng = np.random.default_rng(0)
    lesion = lesion_phantom(0, shape=(600, 800), radius=120)
    large = np.kron(lesion.truth.array, np.ones((3, 3), np.uint8))
    blobs = (ndimage.gaussian_filter(rng.normal(size=(600, 800)), 4) > 0.08).astype(np.uint8)
    brain = brain_phantom(0, size=175, spacing=1)
    jobs = [
        ("A 64×64 mask", (lesion.truth.array[::9, ::12][:64, :64] == 2).astype(np.uint8), False),
        ("A lesion's mask, 600×800", (lesion.truth.array == 2).astype(np.uint8), False),
        ("Lesion and background, 1800×2400", large, False),
        (f"{ndimage.label(blobs, np.ones((3, 3)))[1]} objects, 600×800", blobs, True),
        ("Three tissues of a 1 mm brain", brain.truth.array, False),
    ]
    rows = []
    for title, labels, objects in jobs:
        image = rng.integers(0, 255, labels.shape, np.uint8)
        ours = best_time(lambda: vqseg.measure(labels, image, objects=objects))  # noqa: B023
        theirs = best_time(lambda: regionprops(labels, image, objects), 2)  # noqa: B023
        rows.append([title, duration(ours), duration(theirs), f"{theirs / ours:.1f}×"])
    print_table("Measuring, with mean intensity", ["Labels", "vqseg", "regionprops", "Ratio"], rows)

    rows = []
    for title, truth in [("600×800", lesion.truth.array), ("1 mm brain", brain.truth.array)]:
        labels = np.roll(truth, 1, axis=0)
        ours = best_time(lambda: vqseg.evaluate(labels, truth).rows(), 1)  # noqa: B023
        theirs = best_time(partial(scores, labels, truth), 1, warm=False)
        rows.append([title, duration(ours), duration(theirs), f"{theirs / ours:.1f}×"])
    print_table("Scoring, with Hausdorff distances", ["Labels", "vqseg", "Peer", "Ratio"], rows)


def circumferences(data):
    folder = data / "ultrasound/fetal-head"
    methods = {
        "vqseg": lambda mask: vqseg.measure(mask)[0]["perimeter_px"],
        "scikit-image perimeter": peer.perimeter,
        "scikit-image perimeter_crofton": peer.perimeter_crofton,
    }
    errors, misses = {name: [] for name in methods}, []
    for name, size, truth in list(csv.reader((folder / "circumference.csv").open()))[1:]:
        (path,) = folder.glob(f"*/{name.removesuffix('.png')}_mask.png")
        mask = vqseg.read_labels(path).array != 0
        (row,) = vqseg.measure(mask, spacing=float(size))
        misses.append(abs(row["ellipse_circumference_mm"] - float(truth)))
        for method, perimeter in methods.items():
            errors[method].append(100 * abs(perimeter(mask) * float(size) / float(truth) - 1))
    rows = [[name, f"{np.median(e):.2f} %", f"{max(e):.2f} %"] for name, e in errors.items()]
    print_table("Perimeter against head circumference", ["Method", "Median error", "Worst"], rows)
    print(f"The ellipse's circumference is off by {np.mean(misses):.2f} mm on average.")


def main():
    speed()
    if data := data_folder():
        circumferences(data)
