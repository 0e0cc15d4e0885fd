"""Measurements beside scikit-image's regionprops, their accuracy, and scores beside SciPy's."""

import csv
from functools import partial
from itertools import product

import numpy as np
from harness import best_time, data_folder, duration, print_table
from scipy import ndimage
from skimage import measure as peer
from sklearn.metrics import f1_score

import vqseg
from vqseg.analysis.ventricle import trace_view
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


def rotated_grid(tilt, spacing, reach):
    """Millimetres along a line at ``tilt`` degrees, and across it."""
    y, x = np.meshgrid(*(np.arange(-reach - 0.013, reach, s) for s in spacing), indexing="ij")
    cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    return x * cos - y * sin, x * sin + y * cos


def analytic_shapes():
    """Spheroids that are cut below their equator, and arcs, on square and oblong pixels."""
    volumes, fractions, means, extremes, lengths = [], [], [], [], []
    for tilt, spacing in product(range(0, 360, 25), [(0.4, 0.4), (0.3, 0.6)]):
        along, across = rotated_grid(tilt, spacing, 65)
        for cut in (0, 0.5):
            masks, truth = [], []
            for semi_axis, radius in [(85 / (1 + cut), 24), (72 / (1 + cut), 17)]:
                height = (along - 40) / semi_axis + 1
                masks.append((np.hypot(height, across / radius) < 1) & (height > -cut))
                truth.append(np.pi * radius**2 * semi_axis * (2 / 3 + cut - cut**3 / 3) / 1000)
            (beat,) = vqseg.ventricle(masks, spacing=spacing)
            volumes += [beat["edv_ml"] / truth[0] - 1, beat["esv_ml"] / truth[1] - 1]
            fractions.append(beat["ejection_fraction"] - (1 - truth[1] / truth[0]))
        for radius, thickness in [(150, 12), (50, 24)]:
            is_band = np.abs(np.hypot(along, across + radius - 15) - radius) < thickness / 2
            is_band &= np.abs(np.arctan2(along, across + radius - 15)) < 45 / radius
            (row,) = vqseg.measure(is_band, spacing=spacing, features="thickness")
            means.append(row["thickness_mean_mm"] / thickness - 1)
            extremes += [row[f"thickness_{key}_mm"] / thickness - 1 for key in ("min", "max")]
            lengths.append(row["midline_length_mm"] / 90 - 1)
    errors = {
        "Ventricular volume, %": volumes,
        "Ejection fraction, points": fractions,
        "Mean thickness, %": means,
        "Least and greatest thickness, %": extremes,
        "Midline length, %": lengths,
    }
    rows = [
        [name, f"{100 * np.abs(found).mean():.1f}", f"{100 * np.abs(found).max():.1f}"]
        for name, found in errors.items()
    ]
    print_table("Analytic shapes at 15 tilts", ["Error in", "Mean", "Worst"], rows)


def mitral_planes(data):
    """Compare the base that the cavity alone gives with the middle of its border to the atrium."""
    errors = []
    for path in sorted((data / "ultrasound/heart/beats").glob("*_labels.png")):
        labels = vqseg.read_labels(path).array
        (tracing,) = trace_view(labels == 1).tracings
        valve = np.argwhere((labels == 1) & ndimage.binary_dilation(labels == 3, iterations=2))
        errors.append(100 * np.linalg.norm(valve.mean(axis=0) - tracing.base) / tracing.length)
    print(
        f"The base is off by {np.median(errors):.1f} % of the axis; at worst {max(errors):.1f} %."
    )


def main():
    speed()
    analytic_shapes()
    if data := data_folder():
        circumferences(data)
        mitral_planes(data)
