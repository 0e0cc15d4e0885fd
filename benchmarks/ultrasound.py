"""Outlines from prompts: accuracy, margins, styles, corrections, doubt, speed and volumes."""

import csv
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import best_time, data_folder, duration, print_table, run_measured
from scipy import ndimage, stats
from ultrasound_peers import ellipse_in, walker

import vqseg
from recipes.outline.strokes import Sketcher
from vqseg.analysis.metrics import dice
from vqseg.phantoms.speckle import lesion_phantom, speckle

SETS = ("breast", "fetal-head", "heart", "liver")
SHAPES = ("aponeurosis", "heart-wall", "muscle")
PROMPTS = {"scribbles": "Strokes", "click": "A click", "box": "A box", "ring": "A ring alone"}


class Scan(NamedTuple):
    image: np.ndarray
    prompt: np.ndarray | tuple[int, ...]
    mask: np.ndarray


@cache
def cases(name, prompt="scribbles"):
    """The test scans that have this prompt."""
    folder, scans = (
        data_folder() / ("shapes" if name in SHAPES else "ultrasound") / name / "test",
        [],
    )
    with (folder / "boxes.csv").open() as table:
        boxes = {case: tuple(map(int, box)) for case, *box in list(csv.reader(table))[1:]}
    for mask in sorted(folder.glob("*_mask.png")):
        case = mask.name.removesuffix("_mask.png")
        path = folder / f"{case}_{prompt}.png"
        if path.exists() or (prompt == "box" and case in boxes):
            given = boxes[case] if prompt == "box" else vqseg.read_labels(path).array
            image = vqseg.read_image(folder / f"{case}.png").array
            scans.append(Scan(image, given, vqseg.read_labels(mask).array > 0))
    return scans


def segmented(image, prompt):
    given = {"box" if isinstance(prompt, tuple) else "scribbles": prompt}
    return vqseg.segment(image, "ultrasound", **given)


def ours(image, prompt):
    return segmented(image, prompt).labels.array == 2


def mean_dice(method, scans):
    return np.mean([dice(method(image, prompt), mask) for image, prompt, mask in scans])


def best_peer_dice(scans):
    """The walker gets the better of two thresholds, chosen on these very scans."""
    return max(mean_dice(partial(walker, cut=cut), scans) for cut in (0.5, 0.25))


def all_readings(image, prompt):
    result = segmented(image, prompt)
    return [labels.array == 2 for labels in (result.labels, *result.alternatives)]


def best_of_three(scans):
    return np.mean([max(dice(own, s.mask) for own in all_readings(*s[:2])) for s in scans])


def accuracy():
    ellipse = partial(mean_dice, lambda image, box: ellipse_in(image.shape, box))
    others = {
        "scribbles": {"random_walker": best_peer_dice},
        "click": {"vqseg, best of three": best_of_three},
        "box": {"An ellipse": ellipse},
    }
    rows = []
    for prompt, given in PROMPTS.items():
        sets = [cases(name, prompt) for name in SETS + SHAPES]
        for method, score in {"vqseg": partial(mean_dice, ours), **others.get(prompt, {})}.items():
            rows.append([given, method, *(f"{score(own):.3f}" if own else "" for own in sets)])
    print_table("Mean Dice", ["Given", "Method", *SETS, *SHAPES], rows)


def margins():
    """Concavity is 1 − solidity. It tells a ragged mass from a smooth one."""

    def concavity(mask):
        return 1 - vqseg.measure(mask, features=["shape"])[0]["solidity"]

    scans = cases("breast", "box")
    found, true = np.transpose([(concavity(ours(*s[:2])), concavity(s.mask)) for s in scans])
    row = [f"{stats.spearmanr(found, true)[0]:.2f}", f"{found.mean() / true.mean():.2f}"]
    print_table("Concavity of breast masses from a box", ["Rank correlation", "Ratio"], [row])


def star_and_corners(sketcher, rng):
    """A style that training never draws: a small star inside, and four corner marks around."""
    lines = []
    for part in range(1, sketcher.parts.max() + 1):
        depth = sketcher.depth * (sketcher.parts == part)
        tips = np.exp(1j * (0.8 * np.pi * np.arange(6) + rng.uniform(0, 7)))
        lines.append(np.argwhere(depth == depth.max())[0] @ [1j, 1] + 0.6 * depth.max() * tips)
    strokes = 2 * (sketcher.ink(lines, 3) & sketcher.mask).astype(np.uint8)
    pixels = np.argwhere(sketcher.mask) @ [1j, 1]
    for x, y in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        corner = x * (x * pixels.real).max() + 1j * y * (y * pixels.imag).max()
        corner += complex(x, y) * sketcher.radius * rng.uniform(0.15, 0.5)
        arms = 0.6 * sketcher.radius * np.array([-x, 0, -1j * y])
        strokes[sketcher.ink([corner + arms], 4) & ~sketcher.mask] = 1
    return strokes


def styles():
    drawn = {
        "A star, and corner marks (never trained on)": star_and_corners,
        "A spiral, and dashes around": partial(Sketcher.draw, inside="spiral", outside="dashes"),
        "A zigzag, and lines far away": partial(Sketcher.draw, inside="zigzag", outside="far"),
        "A line, and a stroke on one side": partial(
            Sketcher.draw, inside="line", outside="one side"
        ),
    }
    rows = []
    for style, draw in drawn.items():
        rows.append([style])
        for name in SETS:
            rng = np.random.default_rng(0)
            scans = [Scan(image, draw(Sketcher(mask), rng), mask) for image, _, mask in cases(name)]
            rows[-1].append(f"{mean_dice(ours, scans):.3f} ({best_peer_dice(scans):.3f})")
    print_table("Mean Dice from other strokes: vqseg (random_walker)", ["Strokes", *SETS], rows)


def corrections():
    rows = []
    for name in SETS:
        rng, scores, moved = np.random.default_rng(0), [], []
        for image, strokes, mask in cases(name):
            sketcher, found = Sketcher(mask), [ours(image, strokes)]
            for _ in range(5):
                earlier, strokes = strokes, sketcher.correct(strokes, found[-1], rng)
                found.append(ours(image, strokes))
                far = ndimage.distance_transform_edt(strokes == earlier) > sketcher.radius
                moved.append(((found[-1] != found[-2]) & far).sum() / mask.sum())
            scores.append([dice(found[count], mask) for count in (0, 1, 3, 5)])
        means = (f"{score:.3f}" for score in np.mean(scores, axis=0))
        rows.append([name, *means, f"{np.median(moved):.1%}"])
    header = ["Set", "At first", "1 stroke", "3", "5", "Area changed over a radius away (median)"]
    print_table("Mean Dice after correcting the worst error", header, rows)


def doubt():
    """Within a radius of either outline, since pixels far from both are trivially right."""
    from sklearn.metrics import roc_auc_score

    rows = []
    for name in SETS:
        areas, caught, expected, real = [], [], [], []
        for image, strokes, mask in cases(name):
            result = segmented(image, strokes)
            found, chance = result.labels.array == 2, result.probabilities.array[1]
            near = ndimage.distance_transform_edt(~(found | mask)) < np.sqrt(mask.sum() / np.pi)
            unsure, wrong = np.minimum(chance, 1 - chance)[near], (found != mask)[near]
            areas.append(roc_auc_score(wrong, unsure))
            caught.append(np.mean(unsure[wrong] > 0.05))
            expected.append(result.checks["doubt"])
            real.append(1 - dice(found, mask))
        rows.append([name, *(f"{np.mean(each):.3f}" for each in (areas, caught, expected, real))])
    header = [
        "Set",
        "Area under ROC",
        "Wrong pixels with doubt over 5 %",
        "Expected error",
        "Error",
    ]
    print_table("Uncertainty against wrong pixels, from strokes", header, rows)

    rows = []
    for names in (("heart", "liver", "heart-wall"), SETS + SHAPES):
        for prompt in ("click", "scribbles", "box"):
            scans = [scan for name in names for scan in cases(name, prompt)]
            results = [(segmented(*scan[:2]), scan.mask) for scan in scans]
            expected = np.array([result.checks["doubt"] for result, _ in results])
            real = np.array([1 - dice(result.labels.array == 2, mask) for result, mask in results])
            area = f"{roc_auc_score(real > 0.5, expected):.2f}" if np.sum(real > 0.5) >= 5 else ""
            figures = expected.mean() / real.mean(), stats.spearmanr(expected, real)[0]
            rows.append([", ".join(names), PROMPTS[prompt], area, *(f"{f:.2f}" for f in figures)])
    header = [
        "Sets",
        "Given",
        "Area under ROC, Dice under 0.5",
        "Over the error",
        "Rank correlation",
    ]
    print_table("The check 'doubt' against the true error", header, rows)


def speed():
    def each(method, scans):
        return best_time(lambda: [method(*scan[:2]) for scan in scans], 3) / len(scans)

    rows = []
    for name in SETS:
        peer, own = each(walker, cases(name)), [each(all_readings, cases(name, p)) for p in PROMPTS]
        rows.append([name, duration(peer), *(f"{duration(t)}, {peer / t:.1f}×" for t in own)])
    large = [[ndimage.zoom(part, 10**0.5, order=0) for part in scan] for scan in cases(SETS[0])[:8]]
    peer, own = each(walker, large), each(all_readings, large)
    rows.append(
        [
            "breast, ten times the pixels",
            duration(peer),
            f"{duration(own)}, {peer / own:.1f}×",
            "",
            "",
            "",
        ]
    )
    print_table(
        "Time an image, with alternatives", ["Set", "random_walker", *PROMPTS.values()], rows
    )

    strokes = min((data_folder() / "ultrasound/breast/test").glob("*_scribbles.png"))
    image = str(strokes).replace("_scribbles", "")
    with tempfile.TemporaryDirectory() as folder:
        segment = [
            "-m",
            "vqseg",
            "segment",
            image,
            "--preset",
            "ultrasound",
            "--scribbles",
            strokes,
        ]
        commands = [*segment, "-o", Path(folder) / "out.png"], ["-c", "import sklearn.cluster"]
        own, peer = (min(run_measured(sys.executable, *c)[0] for _ in range(5)) for c in commands)
    row = [duration(own), duration(peer), f"{peer / own:.1f}×"]
    print_table("As a whole command", ["vqseg segment", "import sklearn.cluster", "Ratio"], [row])


def phantom():
    rows, rng = [], np.random.default_rng(0)
    for contrast in ("bright", "dark", -6):
        scans = []
        for each in (lesion_phantom(seed, contrast=contrast) for seed in range(20)):
            mask = each.truth.array == 2
            scans.append(Scan(each.image.array, Sketcher(mask).draw(rng, "line", "arcs"), mask))
        rows.append([contrast, f"{mean_dice(ours, scans):.3f}", f"{best_peer_dice(scans):.3f}"])
    print_table("The paper's phantom, from strokes", ["Contrast", "vqseg", "random_walker"], rows)


def volume():
    rows, rng = [], np.random.default_rng(0)
    for outline, thickness in (("disc", 1), ("ellipse", 1), ("lobed", 1), ("disc", 4)):
        truth = lesion_phantom(shape=(128,) * 3, outline=outline).truth.array[::thickness] == 2
        image = speckle(np.where(truth, 0.5, 1), rng, (1.5 / thickness, 1.5))
        strokes = np.zeros(truth.shape, np.uint8)
        strokes[len(truth) // 2] = Sketcher(truth[len(truth) // 2]).draw(rng, "line", "arcs")
        run = partial(
            vqseg.segment, image, "ultrasound", scribbles=strokes, spacing=(thickness, 1, 1)
        )
        score = dice(run().labels.array == 2, truth)
        rows.append(
            [
                outline,
                "×".join(map(str, truth.shape)),
                f"{score:.3f}",
                duration(best_time(run, 1, False)),
            ]
        )
    print_table(
        "A −6 dB lesion in a volume, strokes on one slice",
        ["Outline", "Voxels", "Dice", "Time"],
        rows,
    )


def mri():
    """Real volumes, from a click at the deepest voxel and from a box that is 2 voxels loose."""
    heads, rows = data_folder() / "heads", []
    for name, channels in (
        ("gliomas", ("flair", "t2")),
        ("gliomas", ("flair",)),
        ("hippocampi", ("t1",)),
    ):
        scores = {"click": [], "box": []}
        for folder in sorted((heads / name).iterdir()):
            image = vqseg.read_image(*(folder / f"{channel}.nii.gz" for channel in channels))
            truth = vqseg.read_labels(folder / "labels.nii.gz").array > 0
            voxels, depth = np.argwhere(truth), ndimage.distance_transform_edt(truth)
            prompts = {
                "click": np.unravel_index(depth.argmax(), depth.shape),
                "box": (*(voxels.min(axis=0) - 2), *(voxels.max(axis=0) + 3)),
            }
            for kind, prompt in prompts.items():
                result = vqseg.segment(image, "outline", **{kind: prompt})
                found = result.labels.array == 2
                best = max(
                    dice(own.array == 2, truth) for own in (result.labels, *result.alternatives)
                )
                ratio = found.sum() / truth.sum()
                scores[kind].append((dice(found, truth), ratio, best, result.checks["doubt"]))
        for kind, own in scores.items():
            dices, ratios, best, doubts = np.transpose(own)
            figures = f"{dices.mean():.3f}", f"{dices.min():.2f}", f"{np.median(ratios):.2f}"
            figures += f"{best.mean():.3f}", f"{doubts.mean() / (1 - dices.mean()):.2f}"
            rows.append([name, ", ".join(channels), PROMPTS[kind], *figures])
    header = [
        "Set",
        "Channels",
        "Given",
        "Mean Dice",
        "Worst",
        "Median volume ratio",
        "Best of three",
        "Doubt over error",
    ]
    print_table("MRI in 3-D", header, rows)


def main(*sections):
    on_phantoms = (phantom, volume)
    for section in (accuracy, margins, styles, corrections, doubt, speed, mri, *on_phantoms):
        wanted = not sections or section.__name__ in sections
        if wanted and (section in on_phantoms or data_folder()):
            section()
