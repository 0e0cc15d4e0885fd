"""The preset 'brain' on patients: atrophy, abnormal tissue and the intracranial volume.

Sections: atrophy, abnormal, infarcts, elderly, agent, intracranial. Atrophy and infarcts are made
in real scans, by other code than the simulation that the networks learned from.
"""

import numpy as np
from harness import data_folder, print_table
from heads import read, segment, truth
from scipy import ndimage

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.presets.brain.structure_names import STRUCTURE_NAMES

HIPPOCAMPUS, THALAMUS, VENTRICLE, CORTEX = 17, 49, 4, 42
PURE, DEEP_SHELLS = 0.05, {HIPPOCAMPUS: 0.25, THALAMUS: 0.15}


def volumes_of(array, image):
    return vqseg.volumes(vqseg.segment(vqseg.Image.from_array(array, affine=image.affine), "brain"))


def warp(t1, structures, strengths):
    """Shrink structures, or with a negative strength enlarge them. Also give the true losses."""
    masks = {number: np.float32(structures == number) for number in strengths}
    field = ndimage.gaussian_filter(sum(strengths[n] * mask for n, mask in masks.items()), 2)
    places = np.indices(t1.shape, np.float32) - np.array(np.gradient(field))
    left = {n: ndimage.map_coordinates(mask, places, order=1).sum() for n, mask in masks.items()}
    losses = {number: 1 - left[number] / mask.sum() for number, mask in masks.items()}
    return ndimage.map_coordinates(t1, places, order=3) * (t1 > 0), losses


def lose_shells(t1, structures, shares, quantile=PURE):
    """Turn structures' outer shells to fluid: for the cortex, the side away from white matter.

    The fluid has this ``quantile`` of the ventricle's signal. In a narrow ventricle the median is
    half tissue, so a shell of that signal is faint.
    """
    fluid, losses = np.quantile(t1[structures == 4], quantile), {}
    for number, share in shares.items():
        own = structures == number
        depth = ndimage.gaussian_filter(
            np.float32(structures == 41 if number == CORTEX else own), 1.5
        )
        shell = own & (depth < np.quantile(depth[own], share))
        shell = ndimage.gaussian_filter(np.float32(shell), 0.4)
        # The manual cortex takes in some fluid, which cannot be lost.
        tissue = ((t1 - fluid) / (np.median(t1[own]) - fluid)).clip(0, 1) if number == CORTEX else 1
        losses[number] = (shell * tissue).sum() / (own * tissue).sum()
        t1 = t1 + shell * np.minimum(fluid - t1, 0)
    return t1, losses


def resect(t1, structures):
    cavity = ndimage.binary_dilation(np.isin(structures, (17, 18)), iterations=4)
    return np.where(cavity, np.median(t1[structures == 4]), t1), {HIPPOCAMPUS: 1}


def atrophy(data, people=("1003a", "1004a")):
    rows = {}
    for folder in (data / "heads/rescans" / person for person in people):
        image, structures = read(folder, "t1"), truth(folder, "structures")
        t1, before = np.float32(image.array), vqseg.volumes(segment(folder, "t1"))
        changes = [
            ("Warp", warp(t1, structures, {HIPPOCAMPUS: 4, THALAMUS: 4})),
            ("Warp", warp(t1, structures, {VENTRICLE: -5, CORTEX: 3})),
            ("Lost shell", lose_shells(t1, structures, DEEP_SHELLS)),
            ("Faint shell", lose_shells(t1, structures, DEEP_SHELLS, 0.5)),
            ("Lost shell", lose_shells(t1, structures, {CORTEX: 0.15})),
            ("Resection", resect(t1, structures)),
        ]
        for name, (array, losses) in changes:
            after = volumes_of(array, image)
            for number, true in losses.items():
                key = f"{STRUCTURE_NAMES[number]}_ml"
                found = 1 - after.get(key, 0) / before[key]
                rows.setdefault((STRUCTURE_NAMES[number], name), []).append(
                    f"{found / true:.2f} of {true:.0%}"
                )
    table = [[*key, *cells] for key, cells in rows.items()]
    print_table("The part of a true loss that is read", ["Structure", "By", *people], table)


def abnormal(data):
    rows, heads = [], data / "heads"
    for channels in (("t1", "t2", "flair"), ("flair",), ("t2",), ("t1",)):
        folders = sorted((heads / "gliomas").iterdir())
        results = [segment(folder, *channels) for folder in folders]
        scores = [
            dice(result.labels.array == 4, truth(folder, "labels") > 0)
            for result, folder in zip(results, folders, strict=True)
        ]
        flagged = sum(max(result.checks.values(), default=0) > 1 for result in results)
        rows.append([", ".join(channels), f"{np.mean(scores):.3f}", f"{min(scores):.3f}", flagged])
    print_table("Eight gliomas, whole tumour", ["From", "Dice", "Worst", "Flagged"], rows)
    sets = {"ixi/test": ["t1"], "rescans": ["t1"], "ms-visits": ["t1", "t2", "flair"]}
    sets |= dict.fromkeys(["elderly", "clinic"], ("t1", "flair"))
    rows = []
    for name, channels in sets.items():
        results = (segment(folder, *channels) for folder in sorted((heads / name).iterdir()))
        rows.append([name, ", ".join(f"{vqseg.volumes(r)['abnormal_ml']:.1f}" for r in results)])
    print_table("Heads with nothing of the kind", ["Set", "Abnormal (ml)"], rows)


def paint_infarct(image, result, shape, motion):
    """Paint a cavity with a gliotic rim and remnants of cortex. Also give where it lies."""
    structures, t2 = result.map("structures").array, np.float32(image.array)
    sigmas = 1 / np.array(image.grid.spacing)
    extent = np.float32(vqseg.resample(shape, image.grid, motion).array > 0)
    extent = ndimage.gaussian_filter(extent, 3 * sigmas)
    infarct = (extent > 0.35) & (structures > 0) & ~np.isin(structures, (4, 43))
    damage = np.clip(1.4 * extent, 0, 1) * np.where(np.isin(structures, (3, 42)), 0.6, 1)
    damage = ndimage.gaussian_filter(damage * infarct, 0.7 * sigmas)
    fluid = np.quantile(t2[np.isin(structures, (4, 43))], 0.7)
    painted = t2 + damage * np.maximum(fluid - t2, 0) * (t2 > 0)
    return vqseg.Image.from_array(painted, affine=image.affine), infarct


def infarcts(data):
    """With shapes that training keeps aside: the smallest, the largest and some between."""
    shapes = [vqseg.read_labels(p) for p in sorted((data / "heads/infarct-shapes").iterdir())[:25]]
    shapes = sorted(shapes, key=lambda shape: np.count_nonzero(shape.array))[::4]
    rows = []
    for folder in (data / "heads/ms-visits/visit1", data / "brain/ms-lesions"):
        image, result = read(folder, "t2"), segment(folder, "t2")
        motion = vqseg.register(read(data / "heads/mni152", "t1"), image, kind="affine")
        rows.append([folder.name])
        for shape in shapes:
            patient, true = paint_infarct(image, result, shape, motion)
            found = vqseg.segment(patient, "brain").map("abnormal").array > 0
            rows[-1].append(f"{dice(found, true):.2f}")
    sizes = [f"{0.008 * np.count_nonzero(shape.array):.0f} ml" for shape in shapes]
    print_table("Dice of a chronic infarct, painted into a real T2 scan", ["Scan", *sizes], rows)


def elderly(data):
    rows = []
    for folder in sorted((data / "heads/elderly").iterdir()):
        found, true = segment(folder, "flair", "t1").map("lesions"), truth(folder, "lesions")
        rows.append([folder.name, f"{dice(found.array > 0, true > 0):.3f}"])
    print_table("Lesions in elderly heads", ["Scan", "Dice"], rows)


def agent(data):
    """Compare the gliomas' two T1-weighted scans, in the hemisphere with less tumour."""
    changes = []
    for folder in sorted((data / "heads/gliomas").iterdir()):
        rows = [vqseg.volumes(segment(folder, channel)) for channel in ("t1", "t1ce")]
        structures, tumour = segment(folder, "t1").map("structures").array, truth(folder, "labels")
        middle = [
            ndimage.center_of_mass(mask) for mask in (tumour, structures == 2, structures == 41)
        ]
        side = ("Right", "Left")[
            np.linalg.norm(np.subtract(middle[1:], middle[0]), axis=1).argmin()
        ]
        keys = [f"{side}-Cerebral-{part}_ml" for part in ("Cortex", "White-Matter")]
        changes.append([100 * (rows[1][key] / rows[0][key] - 1) for key in keys])
    table = [[f"{part:+.1f}" for part in summary(changes, 0)] for summary in (np.mean, np.std)]
    header = ["", "Cortex", "White matter"]
    print_table("Change with contrast agent (%)", header, [["Mean", *table[0]], ["SD", *table[1]]])


def shrink_brain(t1, brain, fluid, loss=0.1):
    """Scale the brain about its centre, and fill what it leaves with fluid."""
    scale, centre = (1 - loss) ** (-1 / 3), np.array(ndimage.center_of_mass(brain))
    inner, left = (
        ndimage.affine_transform(np.float32(volume), [scale] * 3, centre * (1 - scale), order=1)
        for volume in (t1, brain)
    )
    return np.where(brain, fluid + left * (inner - fluid), t1)


def intracranial(data):
    rows = []
    for folder in (data / "heads/aomic", *sorted((data / "heads/ixi/test").iterdir())):
        image, result = read(folder, "t1"), segment(folder, "t1")
        structures, before = (
            result.map("structures").array,
            vqseg.volumes(result)["intracranial_ml"],
        )
        fluid = np.median(image.array[np.isin(structures, (4, 43))])
        after = volumes_of(shrink_brain(image.array, structures > 0, fluid), image)[
            "intracranial_ml"
        ]
        rows.append([folder.name, f"{before:.0f}", f"{100 * (after / before - 1):+.1f}"])
    header = ["Scan", "ml (FreeSurfer has 1,561 for aomic)", "Change as the brain loses 10 % (%)"]
    print_table("Intracranial volume", header, rows)


def main(*sections):
    if data := data_folder():
        for section in (atrophy, abnormal, infarcts, elderly, agent, intracranial):
            if not sections or section.__name__ in sections:
                section(data)
