"""The preset 'brain' on scans as they come: mask, structures, repeated volumes and lesions.

Sections: structures, bias, contrasts, repeats, lesions, command. The last also times SAMSEG, if the
program run_samseg is installed.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from harness import data_folder, duration, print_table, run_measured
from scipy import ndimage
from scipy.spatial.transform import Rotation

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.analysis.volumes import class_volumes, counted_volumes
from vqseg.phantoms.head import head_phantom
from vqseg.presets.brain.structure_names import PAIRED

SCORED = [n for pair in PAIRED if pair[0] not in (5, 26, 28) for n in pair] + [16]
GREY = [n for pair in PAIRED if pair[0] in (3, 8, 10, 11, 12, 17, 18, 26) for n in pair]
WHITE, VENTRICLES = [2, 41, 7, 46], [4, 43]
VISITS = ("ms-visits/visit1", "ms-visits/visit2")


def read(folder, *channels):
    return vqseg.read_image(*(folder / f"{name}.nii.gz" for name in channels))


@lru_cache(maxsize=8)
def segment(folder, *channels):
    return vqseg.segment(read(folder, *channels), "brain")


def truth(folder, name):
    return vqseg.read_labels(folder / f"{name}.nii.gz").array


def structures(data):
    rows = []
    for name in ("ixi/test", "rescans"):
        table = []
        for folder in sorted((data / "heads" / name).iterdir()):
            result, true = segment(folder, "t1"), truth(folder, "structures")
            found, scored = result.map("structures").array, np.isin(true, GREY + WHITE + VENTRICLES)
            tissues, within = result.labels.array[scored], true[scored]
            pairs = [(tissues == v, np.isin(within, group)) for v, group in ((2, GREY), (3, WHITE))]
            table.append([
                dice(found > 0, true > 0),
                np.mean([dice(found == number, true == number) for number in SCORED]),
                np.mean([dice(*pair) for pair in pairs]),
            ])  # fmt: skip
        rows.append([name, *(f"{score:.3f}" for score in np.mean(table, axis=0))])
    rows[-1][1] = ""  # those are stripped
    print_table("Dice", ["Set", "Mask", "Structures", "Grey and white matter"], rows)
    rows = []
    for folder in sorted((data / "heads/clinic").iterdir()):
        found = segment(folder, "t1", "flair").map("structures").array
        overlap = dice(np.isin(found, [*VENTRICLES, 5, 44, 14]), truth(folder, "ventricles") > 0)
        rows.append([folder.name, f"{overlap:.3f}"])
    print_table("Ventricles in thick slices", ["Scan", "Dice"], rows)


def bias(data):
    """Compare each structure's volume, both sides together, with that of the manual labels."""
    ratios = {name: [] for name in PAIRED.values()}
    for folder in sorted((data / "heads/rescans").iterdir()):
        row, true = vqseg.volumes(segment(folder, "t1")), truth(folder, "structures")
        for numbers, name in PAIRED.items():
            found = row[f"Left-{name}_ml"] + row[f"Right-{name}_ml"]
            ratios[name].append(1000 * found / np.isin(true, numbers).sum())  # voxels of 1 mm
    rows = [[name, f"{np.mean(values) - 1:+.0%}"] for name, values in ratios.items()]
    print_table("Volumes against manual labels", ["Structure", "Bias"], rows)


def contrasts(data):
    rows = []
    for channel in ("t2", "flair"):
        scores = []
        for folder in (data / "heads" / visit for visit in VISITS):
            own, t1 = segment(folder, channel).map("mask"), segment(folder, "t1").map("mask")
            motion = vqseg.register(read(folder, channel), read(folder, "t1"))
            field = replace(own, stack=np.ones_like(own.stack))
            moved, shared = (
                vqseg.resample(each, t1.grid, motion).array > 0 for each in (own, field)
            )
            scores.append(dice(moved, (t1.array > 0) & shared))
        rows.append([channel, f"{np.mean(scores):.3f}"])
    print_table("The mask from one channel against T1's, where both reach", ["From", "Dice"], rows)


def change(before, after):
    """Of grey and white matter, in per cent."""
    one, other = class_volumes(before), class_volumes(after)
    return [100 * (other[value] / one[value] - 1) for value in (2, 3)]


def turned(image):
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(np.full(3, 5 / 3**0.5), degrees=True).as_matrix()
    middle = (image.affine @ [*np.divide(image.grid.shape, 2), 1])[:3]
    motion[:3, 3] = middle - motion[:3, :3] @ middle
    return vqseg.resample(image, image.grid, motion)


def in_both_masks(image, other):
    """Two stripped scans were stripped differently, and that is no fault of the segmentation."""
    mask = vqseg.Labels.from_array(other.array > 0, affine=other.affine)
    mask = vqseg.resample(mask, image.grid, vqseg.register(other, image))
    return vqseg.segment(image, "brain", mask=(mask.array > 0) & (image.array > 0))


def repeats(data):
    heads, rows = data / "heads", {}
    for person in ("1003", "1004"):
        scans = (segment(heads / "rescans" / f"{person}{scan}", "t1") for scan in "ab")
        rows[f"Scanned again: {person}"] = change(*scans)
        images = [read(heads / "rescans" / f"{person}{scan}", "t1") for scan in "ab"]
        scans = (in_both_masks(*pair) for pair in (images, images[::-1]))
        rows[f"The same, within both scans' masks: {person}"] = change(*scans)
    for channels in (["t1"], ["t1", "t2", "flair"]):
        scans = (segment(heads / visit, *channels) for visit in VISITS)
        rows[f"81 days later: {', '.join(channels)}"] = change(*scans)
    for name in ("rescans/1003a", "ixi/test/IXI052", VISITS[0]):
        image, result = read(heads / name, "t1"), segment(heads / name, "t1")
        rows[f"Turned by 5°: {name}"] = change(result, vqseg.segment(turned(image), "brain"))
        if not name.startswith("rescans"):
            wide = ndimage.distance_transform_edt(result.labels.array == 0, image.grid.spacing) <= 4
            rows[f"In a mask 4 mm too wide: {name}"] = change(
                result, vqseg.segment(image, "brain", mask=wide)
            )
    rows["2 % of the phantom's grey matter made CSF"] = change(*atrophy())
    cells = [[name, *(f"{part:+.1f}" for part in row)] for name, row in rows.items()]
    print_table("Change in volume (%)", ["", "Grey matter", "White matter"], cells)


def atrophy():
    phantom = head_phantom(spacing=1.5, bias=0)
    tissues, t1 = phantom.truth.array, phantom.image.array[0]
    before = vqseg.segment(replace(phantom.image, stack=t1[None, None], channel_names=()), "brain")
    surface = np.argwhere((tissues == 2) & ndimage.binary_dilation(tissues == 1) & (t1 > 550))
    lost = np.random.default_rng(0).permutation(surface)[: np.count_nonzero(tissues == 2) // 50]
    thinner = t1.copy()
    thinner[tuple(lost.T)] = 250
    return before, vqseg.segment(
        vqseg.Image.from_array(thinner, affine=phantom.image.affine), "brain"
    )


def lesions(data):
    cases = [
        (f, ("t1", "flair"), truth(f, "lesions") > 0)
        for f in sorted((data / "heads/clinic").iterdir())
    ]
    folder = data / "brain/ms-lesions"
    cases.append((folder, ("t1", "t2", "flair"), truth(folder, "labels") == 2))
    rows = []
    for folder, channels, true in cases:
        found, alone = (segment(folder, *each).map("lesions") for each in (channels, ["flair"]))
        loads = [
            counted_volumes(each)[1] for each in (found, replace(found, stack=np.uint8(true)[None]))
        ]
        scores = [f"{dice(each.array > 0, true):.3f}" for each in (found, alone)]
        rows.append([folder.name, *scores, *(f"{ml:.1f}" for ml in loads)])
    healthy = vqseg.segment(head_phantom(spacing=1.5).image, "brain").map("lesions")
    rows.append(["The head phantom", "", "", f"{counted_volumes(healthy)[1]:.2f}", "0"])
    print_table(
        "Lesions with no labels", ["Scan", "Dice", "From FLAIR alone", "ml", "True ml"], rows
    )


def command(data):
    """On a whole head, resampled to 1 mm."""
    image = read(data / "heads/ixi/test/IXI052", "t1")
    fine = replace(image.grid.with_spacing(1), shape=(256, 256, 180))
    with tempfile.TemporaryDirectory() as folder:
        scan, out = Path(folder, "t1.nii.gz"), Path(folder)
        vqseg.write(vqseg.resample(image, fine), scan)
        arguments = ["segment", scan, "--preset", "brain", "-o", out / "tissues.nii.gz"]
        arguments += ["--structures", out / "structures.nii.gz", "--save-mask", out / "mask.nii.gz"]
        runs = {
            "vqseg": min(run_measured(sys.executable, "-m", "vqseg", *arguments) for _ in range(2))
        }
        if peer := shutil.which("run_samseg"):
            runs["SAMSEG"] = run_measured(peer, "-i", scan, "-o", out / "samseg", "--threads", 2)
    rows = [[name, duration(seconds), f"{peak:.0f} MB"] for name, (seconds, peak) in runs.items()]
    print_table("A 1 mm head to mask, tissues and structures", ["", "Time", "Peak memory"], rows)


def main(*sections):
    if data := data_folder():
        for section in (structures, bias, contrasts, repeats, lesions, command):
            if not sections or section.__name__ in sections:
                section(data)
