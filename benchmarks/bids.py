"""Whether a study's spoiled scans come first, and whether its derivatives are valid BIDS."""

import json
import shutil
import subprocess
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from harness import data_folder, print_table
from scipy import ndimage

import vqseg
from vqseg.io.datasets.cases import Case

SOUND, WITH_T2 = 16, 4
FLUIDS, WHITE = (4, 5, 14, 15, 24, 43, 44), (2, 7, 16, 28, 41, 46, 60)


class Head:
    """One subject, as arrays whose axes run to the right, the front and the top."""

    def __init__(self, folder, seed):
        t1, structures = (
            nibabel.as_closest_canonical(nibabel.load(folder / f"{name}.nii.gz"))
            for name in ("t1", "structures")
        )
        self.t1, self.structures = t1.get_fdata(dtype=np.float32), np.asarray(structures.dataobj)
        self.affine, self.rng = t1.affine, np.random.default_rng(seed)
        self.brain = self.structures > 0
        self.box = ndimage.find_objects(self.brain.astype(int))[0]
        self.white = np.median(self.t1[np.isin(self.structures, WHITE)])

    def image(self, array, moved=0.0):
        affine = self.affine.copy()
        affine[:3, 3] += moved
        return vqseg.Image.from_array(array.astype(np.float32), affine=affine)

    def mask(self, array):
        return vqseg.Labels.from_array(array, affine=self.affine)

    def t2(self):
        """Simulated from the structures, with the T1's scalp, and 4 mm away."""
        tissues = [np.isin(self.structures, FLUIDS), np.isin(self.structures, WHITE), self.brain]
        levels = np.select(tissues, [2.2, 0.8, 1.1], 0.7 * self.t1 / self.white)
        noise = self.rng.normal(0, 0.04, levels.shape)
        return self.image(100 * np.abs(ndimage.gaussian_filter(levels, 0.6) + noise), moved=2.3)


def t2_of_another_person(head, other):
    return {"t2": other.t2()}


def top_30_mm_cut_off(head, other):
    return {"t1": head.image(head.t1[:, :, : head.box[2].stop - 15])}


def mask_16_mm_off(head, other):
    return {"mask": head.mask(np.roll(head.brain, 8, axis=1))}


def noise_of_25_percent(head, other):
    real, imaginary = head.rng.normal(0, 0.25 * head.white, (2, *head.t1.shape))
    return {"t1": head.image(np.hypot(head.t1 + real, imaginary))}


def t2_stored_upside_down(head, other):
    t2 = head.t2()
    return {"t2": replace(t2, stack=t2.stack[..., ::-1])}


def lowest_40_mm_cut_off(head, other):
    return {"t1": head.image(head.t1[:, :, head.box[2].start + 20 :])}


def mask_6_mm_too_tight(head, other):
    return {"mask": head.mask(ndimage.binary_erosion(head.brain, iterations=3))}


def ghosts_from_motion(head, other):
    """The head lies elsewhere for each line of k-space."""
    shifts = head.rng.normal(0, 2, head.t1.shape[1])  # voxels
    phases = np.exp(2j * np.pi * np.outer(np.fft.fftfreq(len(head.t1)), shifts))[..., np.newaxis]
    lines = np.fft.fft2(head.t1, axes=(0, 1)) * phases
    return {"t1": head.image(np.abs(np.fft.ifft2(lines, axes=(0, 1))))}


STUDIES = [
    (t2_of_another_person, top_30_mm_cut_off, mask_16_mm_off, noise_of_25_percent),
    (t2_stored_upside_down, lowest_40_mm_cut_off, mask_6_mm_too_tight, ghosts_from_motion),
]


def case(folder, name, head, items):
    items = {"t1": head.image(head.t1)} | items
    paths = {role: folder / name / f"{role}.nii.gz" for role in items}
    for role, item in items.items():
        vqseg.write(item, paths[role])
    mask = paths.pop("mask", None)
    return Case(name, tuple(paths.values()), mask)


def spoiled_scans(ixi, folder):
    """Four among twenty real heads at 2 mm."""
    subjects = [*sorted(ixi.glob("test/*")), *sorted(ixi.glob("train/*"))][: SOUND + 4]
    heads = [Head(subject, seed) for seed, subject in enumerate(subjects)]
    sound = [
        case(folder, f"sound {number}", head, {"t2": head.t2()} if number < WITH_T2 else {})
        for number, head in enumerate(heads[:SOUND])
    ]
    for spoilers in STUDIES:
        spoiled = [
            case(folder, spoil.__name__.replace("_", " "), head, spoil(head, heads[0]))
            for spoil, head in zip(spoilers, heads[SOUND:], strict=True)
        ]
        study = vqseg.batch(sound + spoiled, folder / spoilers[0].__name__, "brain")
        order = [*study.failures, *study.ranking]
        kinds = sorted({kind for checks in study.checks.values() for kind in checks})
        rows = [
            [each.name, order.index(each.name) + 1]
            + [study.checks.get(each.name, {}).get(kind, "") for kind in kinds]
            + [study.failures.get(each.name) or "; ".join(study.reasons(each.name))]
            for each in spoiled
        ]
        names = [each.name for each in sound if each.name in study.checks]
        highest = [max(study.checks[name].get(kind, 0) for name in names) for kind in kinds]
        flagged = SOUND - sum(not study.reasons(name) for name in names)
        rows.append([f"The highest of {SOUND} sound scans", "", *highest, f"{flagged} are marked"])
        print_table("Spoiled scans", ["Scan", "Place", *kinds, "Reasons"], rows)


def validator(folder):
    """Needs the package bids-validator-deno."""
    if not (command := shutil.which("bids-validator-deno")):
        print("Skipped: bids-validator-deno is not installed.\n")
        return
    head = vqseg.phantoms.head_phantom(0, spacing=3, lesions=6).image
    for name, channel in [("T1w", 0), ("acq-x_T1w", 0), ("FLAIR", 3)]:
        scan = vqseg.Image.from_array(head.array[channel], affine=head.affine)
        vqseg.write(scan, folder / f"raw/sub-1/ses-a/anat/sub-1_ses-a_{name}.nii.gz")
    study = vqseg.batch(folder / "raw", folder / "out", "brain", morphometry=True, mni=True)
    assert not study.failures, study.failures
    done = subprocess.run([command, folder / "out", "--json"], capture_output=True, text=True)
    issues = json.loads(done.stdout)["issues"]["issues"]
    counts = Counter((i["severity"], i["code"], i.get("subCode", "")) for i in issues)
    rows = [[*kind, count] for kind, count in sorted(counts.items())]
    print_table("The BIDS validator", ["Severity", "Code", "Field", "Files"], rows)


def main(*sections):
    with tempfile.TemporaryDirectory() as folder:
        if not sections or "validator" in sections:
            validator(Path(folder))
        if (not sections or "spoiled" in sections) and (data := data_folder()):
            spoiled_scans(data / "heads/ixi", Path(folder))
