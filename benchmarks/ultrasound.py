"""Ultrasound from strokes: accuracy, styles, corrections, speed, volume and transfer."""

import runpy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness import best_time, data_folder, duration, print_table
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from skimage.segmentation import random_walker
from skimage.transform import resize

import vqseg
from vqseg.analysis.overlap import dice
from vqseg.phantoms.speckle import lesion_phantom, speckle
from vqseg.phantoms.strokes import Sketcher
from vqseg.presets.ultrasound.networks import shipped_model

SETS = ("breast", "fetal-head")


@cache
def cases(name):
    """(image, strokes, mask) of each test scan."""
    masks = sorted((data_folder() / "ultrasound" / name / "test").glob("*_mask.png"))
    return [
        (
            vqseg.read_image(str(mask).replace("_mask", "")).array,
            vqseg.read_labels(str(mask).replace("_mask", "_scribbles")).array,
            vqseg.read_labels(mask).array > 0,
        )
        for mask in masks
    ]


def ours(image, strokes, model=None):
    return vqseg.segment(image, "ultrasound", scribbles=strokes, model=model).labels.array == 2


def our_walker(image, strokes):
    model = shipped_model()
    return ours(image, strokes, replace(model, settings={**model.settings, "stages": 0}))


def seeded(region, strokes):
    parts = ndimage.label(region | (strokes == 2))[0]
    return ndimage.binary_fill_holes(np.isin(parts, np.unique(parts[strokes == 2])))


def peer_walker(image, strokes, cut=0.5):
    """The best of 60 settings: cropped, at 128 pixels, with the crop's border as background."""
    painted = np.argwhere(strokes)
    margin = (0.12 * np.ptp(painted, axis=0)).astype(int) + 1
    box = tuple(
        map(slice, np.maximum(painted.min(axis=0) - margin, 0), painted.max(axis=0) + margin)
    )
    crop, marks = image[box] / 255, strokes[box]
    shape = np.maximum(np.rint(np.array(crop.shape) * 128 / max(crop.shape)), 4).astype(int)
    small = ndimage.gaussian_filter(resize(crop, shape), 1)
    seeds = np.pad(np.zeros(shape - 2, np.uint8), 1, constant_values=1)
    for value in (1, 2):
        seeds[tuple((np.argwhere(marks == value) * shape // crop.shape).T)] = value
    chance = random_walker(small, seeds, beta=2000, mode="bf", return_full_prob=True)[1]
    found = np.zeros(image.shape, bool)
    found[box] = seeded(resize(ndimage.gaussian_filter(chance, 3), crop.shape) > cut, marks)
    return found


def forest(image, strokes):
    from sklearn.ensemble import RandomForestClassifier

    features = multiscale_basic_features(image[::2, ::2] / 255, sigma_min=1, sigma_max=8)
    marks = strokes[::2, ::2]
    trees = RandomForestClassifier(50, max_depth=10, n_jobs=-1, random_state=0)
    trees.fit(features[marks > 0], marks[marks > 0])
    found = trees.predict(features.reshape(marks.size, -1)).reshape(marks.shape) == 2
    return seeded(resize(found, image.shape, order=0), strokes)


def nearest_stroke(image, strokes):
    nearest = ndimage.distance_transform_edt(
        strokes == 0, return_distances=False, return_indices=True
    )
    return strokes[tuple(nearest)] == 2


def mean_dice(method, scans):
    return np.mean([dice(method(image, strokes), mask) for image, strokes, mask in scans])


def best_peer_dice(scans):
    """The peer gets the better of two thresholds, chosen on these very scans."""
    return max(mean_dice(partial(peer_walker, cut=cut), scans) for cut in (0.5, 0.25))


def accuracy():
    scorers = {
        "vqseg": partial(mean_dice, ours),
        "vqseg's walker alone": partial(mean_dice, our_walker),
        "scikit-image random_walker, tuned": best_peer_dice,
        "scikit-image features + random forest": partial(mean_dice, forest),
        "No image: the nearest stroke": partial(mean_dice, nearest_stroke),
    }
    rows = [[name, *(f"{score(cases(s)):.3f}" for s in SETS)] for name, score in scorers.items()]
    print_table("Mean Dice from the test sets' strokes", ["Method", *SETS], rows)


def spiral_and_ticks(sketcher, rng):
    """A style that training never draws: a spiral inside, and four strokes that point away."""
    strokes = np.zeros(sketcher.mask.shape, np.uint8)
    centre = np.argwhere(sketcher.mask).mean(axis=0)
    for angle in rng.uniform(0, 7) + np.pi / 2 * np.arange(4):
        ray = centre + np.outer(np.arange(max(strokes.shape)), [np.sin(angle), np.cos(angle)])
        ray = ray[((ray >= 0) & (ray < strokes.shape)).all(axis=1)]
        gap = sketcher.gap / sketcher.radius - rng.uniform(0.2, 0.5)
        strokes[sketcher.ink(ray, 2) & (gap > 0) & (gap < 0.5)] = 1
    turn = np.linspace(0, 1, 1000)
    for part in range(1, sketcher.parts.max() + 1):
        depth = sketcher.depth * (sketcher.parts == part)
        spiral = 0.6 * depth.max() * turn * np.exp(1j * (12 * turn + rng.uniform(0, 7)))
        points = np.argwhere(depth == depth.max())[0] + np.column_stack([spiral.real, spiral.imag])
        strokes[sketcher.ink(points, 1.5) & (depth > 0)] = 2
    return strokes


def styles():
    drawn = {
        "Spiral, and ticks around (never trained on)": spiral_and_ticks,
        "Dab, and a ring around": partial(Sketcher.draw, inside="dab", outside="ring"),
        "Line, and a stroke on one side": partial(Sketcher.draw, inside="line", outside="one side"),
        "One dab only": partial(Sketcher.draw, inside="dab", outside="none"),
    }
    sketchers = {name: [(image, Sketcher(mask)) for image, _, mask in cases(name)] for name in SETS}
    rows = []
    for style, draw in drawn.items():
        rows.append([style])
        for name in SETS:
            rng = np.random.default_rng(0)
            scans = [(image, draw(s, rng), s.mask) for image, s in sketchers[name]]
            peer = f"{best_peer_dice(scans):.3f}" if style != "One dab only" else "-"
            rows[-1] += [f"{mean_dice(ours, scans):.3f}", peer]
    header = [f"{name}: {method}" for name in SETS for method in ("vqseg", "random_walker")]
    print_table("Mean Dice from other styles of strokes", ["Strokes", *header], rows)


def corrections():
    rows = []
    for name in SETS:
        rng, scores, moved = np.random.default_rng(0), [], []
        for image, strokes, mask in cases(name):
            sketcher, found = Sketcher(mask), [ours(image, strokes)]
            for _ in range(3):
                earlier, strokes = strokes, sketcher.correct(strokes, found[-1], rng)
                found.append(ours(image, strokes))
                far = ndimage.distance_transform_edt(strokes == earlier) > sketcher.radius
                moved.append(((found[-1] != found[-2]) & far).sum() / mask.sum())
            scores.append([dice(each, mask) for each in found])
        rows.append(
            [name, *(f"{s:.3f}" for s in np.mean(scores, axis=0)), f"{np.median(moved):.1%}"]
        )
    header = ["Set", "At first", "1 stroke", "2", "3", "Area changed over a radius away (median)"]
    print_table("Mean Dice after correcting the worst error", header, rows)


def speed():
    def each(method, scans):
        return best_time(lambda: [method(image, strokes) for image, strokes, _ in scans], 2) / len(
            scans
        )

    inputs = {name: cases(name) for name in SETS}
    inputs["breast, ten times the pixels"] = [
        [ndimage.zoom(part, 10**0.5, order=0) for part in scan] for scan in cases("breast")[:8]
    ]
    rows = []
    for name, scans in inputs.items():
        mine, peer = each(ours, scans), each(peer_walker, scans)
        rows.append([name, duration(mine), duration(peer), f"{peer / mine:.1f}×"])
    print_table("Time an image", ["Set", "vqseg.segment", "random_walker", "Ratio"], rows)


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


def transfer():
    """Trains two models, which takes some minutes."""
    train = runpy.run_path(Path(__file__).parents[1] / "examples" / "train_ultrasound.py")["train"]
    rows = []
    for unseen, seen in (SETS, SETS[::-1]):
        methods = partial(ours, model=train(data_folder(), [seen])), our_walker
        rows.append([unseen, *(f"{mean_dice(method, cases(unseen)):.3f}" for method in methods)])
    print_table(
        "Mean Dice on a set left out of training", ["Set", "vqseg", "Its walker alone"], rows
    )


def main(*sections):
    on_phantoms = (volume,)
    for section in (accuracy, styles, corrections, speed, *on_phantoms, transfer):
        wanted = not sections or section.__name__ in sections
        if wanted and (section in on_phantoms or data_folder()):
            section()
