"""Cortical regions and thickness, and registration to MNI space beside ANTs.

Sections: parcels, thickness, template, patients, command, and ants, which needs antspyx and takes
minutes. The intracranial volume is in the topic 'patients'.
"""

import json
import sys
import tempfile
import time
from collections import defaultdict
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import data_folder, duration, print_table, run_measured
from heads import SCORED, read, segment, truth
from scipy import ndimage

import vqseg
from vqseg.imaging.registration.template import mni152
from vqseg.imaging.warp import find_least_jacobians
from vqseg.phantoms import brain, head
from vqseg.presets.brain.morphometry.matching import describe_template

THINNING, BLURS = 0.2, (0, 0.6)  # mm
PHANTOM_NOISE = 27  # 3 % of white matter's signal


def mean_dice(found, true, numbers):
    found, true = (np.ravel(labels).astype(np.uint8) for labels in (found, true))
    sizes = np.bincount(found, minlength=256) + np.bincount(true, minlength=256)
    return np.mean(2 * np.bincount(true[found == true], minlength=256)[numbers] / sizes[numbers])


def parcels(data):
    rows = []
    for name in "ixi/test", "rescans":
        scores = []
        for folder in sorted((data / "heads" / name).iterdir()):
            found, true = segment(folder, "t1").map("parcels"), truth(folder, "parcels")
            shared, numbers = (found.array > 0) & (true > 0), list(found.names)
            scores.append(
                [
                    mean_dice(found.array, true, numbers),
                    mean_dice(found.array[shared], true[shared], numbers),
                    mean_dice(found.array > 0, true > 0, [1]),
                ]
            )
        rows.append([name, *(f"{score:.3f}" for score in np.mean(scores, axis=0))])
    header = ["Set", "Mean Dice of the regions", "Where both have cortex", "Dice of the cortex"]
    print_table("Cortical regions, from raw scans", header, rows)


def measure_thickness(result):
    return vqseg.volumes(result, morphometry=True)["cortex_thickness_mm"]


def thin_from_within(t1, structures):
    """Move every contour between grey and white matter into the cortex of a 1 mm scan.

    The manual labels say only where the cortex is. Their white surface lies within the image's,
    and lacks a fifth of its area.
    """
    cortex = np.isin(structures, (3, 42))
    grey, slopes = np.median(t1[cortex]), np.array(np.gradient(ndimage.gaussian_filter(t1, 0.5)))
    inwards = slopes / (np.linalg.norm(slopes, axis=0) + 1e-3)
    moved = ndimage.map_coordinates(t1, np.indices(t1.shape, np.float32) + THINNING * inwards)
    return t1 + ndimage.binary_dilation(cortex) * (np.maximum(moved, grey) - np.maximum(t1, grey))


def measure_phantom(loss):
    """Measure a simulated head, sharp and blurred, whose sulci widen as its cortex thins.

    Steeper waves make its distance from a sulcus true to 6 %, where it is otherwise 14 % off.
    """
    waves, rng = brain.sum_random_waves, np.random.default_rng(0)
    sizes = {"_CORTEX": head._CORTEX - loss, "_SULCUS": head._SULCUS + loss}
    steeper = patch.object(brain, "sum_random_waves", lambda *given: 1000 * waves(*given))
    with steeper, patch.multiple(head, **sizes):
        image = head.head_phantom(spacing=1, noise=0).image
    for blur in BLURS:
        real, imaginary = rng.normal(0, PHANTOM_NOISE, (2, *image.grid.shape))
        t1 = np.hypot(ndimage.gaussian_filter(image.array[0], blur) + real, imaginary)
        scan = vqseg.Image.from_array(np.float32(t1), affine=image.affine)
        yield measure_thickness(vqseg.segment(scan, "brain"))


def thickness(data):
    aomic = data / "heads/aomic"
    theirs = json.loads((aomic / "freesurfer.json").read_text())["thickness_mm"]
    rows = [[f"aomic (FreeSurfer: {theirs:.2f})", measure_thickness(segment(aomic, "t1"))]]
    for person in "1003", "1004":
        folders = [data / "heads/rescans" / f"{person}{visit}" for visit in "ab"]
        first, second = (measure_thickness(segment(folder, "t1")) for folder in folders)
        rows += [[f"{person}a", first], [f"{person}: between rescans", abs(second - first)]]
        image, structures = read(folders[0], "t1"), truth(folders[0], "structures")
        array = thin_from_within(np.float32(image.array), structures)
        result = vqseg.segment(vqseg.Image.from_array(array, affine=image.affine), "brain")
        rows.append([f"{person}: {THINNING} mm lost", first - measure_thickness(result)])
    for blur, whole, thin in zip(BLURS, measure_phantom(0), measure_phantom(THINNING), strict=True):
        rows.append([f"A phantom with about {head._CORTEX} mm, blurred by {blur} mm", whole])
        rows.append([f"That phantom: {THINNING} mm lost", whole - thin])
    print_table("Mean cortical thickness", ["Scan", "mm"], [[n, f"{mm:.3f}"] for n, mm in rows])


def score_pairs(volumes):
    return f"{np.mean([mean_dice(a, b, SCORED) for a, b in combinations(volumes, 2)]):.3f}"


def three_heads(data):
    return sorted((data / "heads/ixi/test").iterdir())[:3]


def register_timed(folder, kind):
    """Register a raw head to the template, with nothing known of either. Give the CPU time too."""
    describe_template.cache_clear()
    start = time.process_time()
    found = vqseg.register(folder / "t1.nii.gz", "mni152", kind)
    return found, time.process_time() - start


def template(data):
    rows, grid = [], mni152().grid
    vqseg.register(three_heads(data)[0] / "t1.nii.gz", "mni152", "deformable")  # to warm up
    for kind in "affine", "deformable":
        volumes, seconds, jacobians = [], [], []
        for folder in three_heads(data):
            found, taken = register_timed(folder, kind)
            seconds.append(taken)
            labels = vqseg.read_labels(folder / "structures.nii.gz")
            volumes.append(vqseg.resample(labels, grid, found).array)
            if kind == "deformable":
                jacobians.append(find_least_jacobians(found.field).min())
        least = f"{min(jacobians):.2f}" if jacobians else ""
        rows.append([kind, score_pairs(volumes), least, duration(np.mean(seconds))])
    header = ["Kind", "Pairwise structure score", "Least Jacobian", "CPU time"]
    print_table("Three raw heads in MNI space", header, rows)


def ants(data):
    """Run SyN beside vqseg on each head, and have ANTs apply vqseg's warp too."""
    if not find_spec("ants"):
        return print("Skipped: antspyx is not installed.\n")
    import ants

    fixed, grid = ants.image_read(str(data / "heads/mni152/t1.nii.gz")), mni152().grid
    volumes, seconds, agreements = defaultdict(list), defaultdict(list), []
    vqseg.register(three_heads(data)[0] / "t1.nii.gz", "mni152", "deformable")  # to warm up
    for folder in three_heads(data):
        scan, labels = (ants.image_read(str(folder / f"{n}.nii.gz")) for n in ("t1", "structures"))
        warp, ours = register_timed(folder, "deformable")
        with tempfile.TemporaryDirectory() as scratch:
            vqseg.write_transform(warp, written := f"{scratch}/vqseg.nii.gz")
            start = time.process_time()
            found = ants.registration(fixed, scan * (labels > 0), "SyN", outprefix=f"{scratch}/")
            seconds["ANTs SyN"].append(time.process_time() - start)
            seconds["vqseg"].append(ours)
            both = found["fwdtransforms"]
            for name, files in ("ANTs affine", both[1:]), ("ANTs SyN", both), ("vqseg", [written]):
                moved = ants.apply_transforms(fixed, labels, files, "nearestNeighbor")
                volumes[name].append(moved.numpy().astype(np.uint8))
        own = vqseg.resample(vqseg.read_labels(folder / "structures.nii.gz"), grid, warp).array
        agreements.append((volumes["vqseg"][-1] == own)[own > 0].mean())
    rows = [
        [name, score_pairs(moved), duration(np.mean(seconds[name])) if name in seconds else ""]
        for name, moved in volumes.items()
    ]
    header = ["Method", "Pairwise structure score", "CPU time"]
    print_table("Three heads in MNI space; ANTs is given the true mask", header, rows)
    print(f"ANTs applies vqseg's warps to the same label in {min(agreements):.3%} of a brain.\n")


def patients(data):
    rows, heads = [], data / "heads"
    sets = {"ixi/test": ["t1"], "elderly": ["t1"], "clinic": ["t1"], "gliomas": ["t1", "flair"]}
    for name, channels in sets.items():
        results = (segment(folder, *channels) for folder in sorted((heads / name).iterdir())[:4])
        fits = [result.request("mni").checks["template fit"] for result in results]
        rows.append([name, ", ".join(f"{fit:.2f}" for fit in fits)])
    print_table("The check 'template fit', whose limit is 1", ["Set", "Each head"], rows)


def command(data):
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        plain = [sys.executable, "-m", "vqseg", "segment", data / "heads/aomic/t1.nii.gz"]
        plain += ["--preset", "brain", "-o", folder / "labels.nii.gz"]
        plain += ["--structures", folder / "structures.nii.gz"]
        names = "parcels", "thickness", "mni-image"
        more = [part for name in names for part in (f"--{name}", folder / f"{name}.nii.gz")]
        for title, options in ("Tissues and structures", []), ("And " + ", ".join(names), more):
            seconds, peak = min(run_measured(*plain, *options) for _ in range(2))
            rows.append([title, duration(seconds), f"{peak:.0f}"])
    print_table("A raw 1 mm head, as a command", ["Outputs", "Time", "Memory (MB)"], rows)


def main(*sections):
    if data := data_folder():
        for section in (parcels, thickness, template, patients, command, ants):
            if not sections or section.__name__ in sections:
                section(data)
