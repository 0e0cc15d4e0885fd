"""Following objects through loops, beside optical flow: contraction, Dice, drift and speed."""

import tracemalloc
from dataclasses import replace
from functools import partial
from itertools import product

import cv2
import numpy as np
from harness import best_time, data_folder, print_table

import vqseg
from recipes.cine.heart import heart_phantom
from recipes.cine.morph import morph_loop
from recipes.outline.moving import Movement, moving_phantom
from vqseg.analysis.metrics import dice
from vqseg.core.frames import LazyStack
from vqseg.imaging.morphology import signed_distance
from vqseg.phantoms.loop import loop_phantom

# The stills, the longest side of a frame, and how they move.
FAMILIES = {
    "Hearts": ("heart/test/*_mask.png", 224, Movement(memory=3, valve=True, noise=8)),
    "Hearts, small and compressed": (
        "heart/test/*_ED_mask.png", 112, Movement(30, memory=2, valve=True, noise=9, quality=40),
    ),
    "Liver masses, breathing under a rib": (
        "liver/test/*_mask.png", 320, Movement(25, 0.08, 0.05, sway=0.9, shadow=0.6),
    ),
    "Breast masses, pressed": (
        "breast/test/*_mask.png", 256, Movement(60, 0.15, 0.15, sway=0.4, memory=8),
    ),
    "Carotids, pulsing": (
        "more/carotid/*_labels.png", 256, Movement(24, 0.08, 0.03, sway=0.5, memory=10),
    ),
    "Fetal heads, turning": (
        "fetal-head/test/*_mask.png", 224, Movement(40, 0.07, 0.03, 0.25, 0.4, 2, shadow=0.5),
    ),
}  # fmt: skip


def family(name, count=3, frames=200):
    """(frames, true masks) of each loop."""
    pattern, side, movement = FAMILIES[name]
    paths = sorted((data_folder() / "ultrasound").glob(pattern))
    for seed, path in enumerate(paths[1 :: len(paths) // count][:count], 10):
        scan = next(path.parent.glob(path.stem.rpartition("_")[0] + ".*"))
        grey, mask = vqseg.read_image(scan).grey(), vqseg.read_labels(path).array > 0
        scale = side / max(grey.shape)
        grey, mask = (
            cv2.resize(np.uint8(each), None, None, scale, scale, cv2.INTER_AREA)
            for each in (grey, 255 * mask)
        )
        loop = moving_phantom(grey, np.uint8(mask > 127), movement, frames, seed)
        yield np.concatenate(list(loop.image.stack)), loop.truth.array == 2


def ours(frames, first):
    """From a finished outline: scribbles that paint the whole first frame."""
    image = vqseg.Image.from_array(frames, frame_axis=0)
    return vqseg.segment(image, "ultrasound", scribbles=1 + np.uint8(first)).labels.array == 2


def held_still(frames, first):
    return np.broadcast_to(first, frames.shape)


def dis_flow(frames, first, chained=True):
    """OpenCV's DIS flow at its medium preset, carrying the outline's signed distance."""
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    places = np.dstack(np.indices(first.shape, np.float32)[::-1])
    source, distance, found = frames[0], signed_distance(first), [first]
    for frame in frames[1:]:
        back = places + flow.calc(frame, source, None)
        moved = cv2.remap(distance, back, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        found.append(moved < 0)
        if chained:
            source, distance = frame, moved
    return np.array(found)


METHODS = {
    "vqseg": ours,
    "DIS, chained": dis_flow,
    "DIS, from the first frame": partial(dis_flow, chained=False),
    "Held still": held_still,
}


def mean_dice(found, truth):
    return np.mean(list(map(dice, found, truth)))


def areas(masks):
    return np.count_nonzero(masks, axis=(1, 2))


def scored(name, loops):
    scores, correlations = [], []
    for frames, truth in loops:
        found = [method(frames, truth[0]) for method in METHODS.values()]
        scores.append([mean_dice(each, truth) for each in found])
        correlations.append(np.corrcoef(areas(found[0]), areas(truth))[0, 1])
    means = np.mean(scores, axis=0)
    saved = 1 - (1 - means[0]) / (1 - means[1:].max())
    return [name, *(f"{m:.3f}" for m in means), f"{saved:.0%}", f"{np.mean(correlations):.2f}"]


def real_heart():
    folder = data_folder() / "ultrasound" / "loops" / "heart"
    frames, truth = (
        vqseg.read_image(folder / "image.nii.gz"),
        vqseg.read_labels(folder / "mask.nii.gz"),
    )
    return [np.stack([each.squeeze().T for each in item.stack]) for item in (frames, truth)]


def accuracy():
    rows = [scored(name, family(name)) for name in FAMILIES]
    header = ["Loops", *METHODS, "Less error than the best peer", "Correlation of areas"]
    print_table("Mean Dice from the first frame's true outline", header, rows)


def ejection_fraction(masks):
    """The median over the beats, in points. Masks that do not beat read 0."""
    try:
        return 100 * vqseg.ventricle(np.uint8(masks)).medians["ejection_fraction"]
    except vqseg.InputError:
        return 0.0


def simulated_hearts(count=16):
    for seed, strength in enumerate(np.linspace(0.25, 1, count).tolist(), 1000):
        loop = heart_phantom(seed, strength, frames=110)
        yield loop.image.array, loop.truth.array == 2


def morphed_hearts(half, side=112):
    """Two beats between each patient's real ends. Every other loop starts at end-systole."""
    paths = sorted((data_folder() / "ultrasound" / "heart" / "beats").glob("*_ED.png"))
    for number, path in enumerate(paths[half::2]):
        ends = [path, path.with_name(path.name.replace("_ED", "_ES"))]
        images = [vqseg.read_image(end).grey() for end in ends]
        masks = [vqseg.read_labels(end.with_stem(f"{end.stem}_labels")).array == 1 for end in ends]
        images, masks = (
            [cv2.resize(np.float32(a), (side, side), interpolation=cv2.INTER_AREA) for a in pair]
            for pair in (images, masks)
        )
        shares = np.sin(np.pi * (np.arange(65) / 32 + number % 2 / 2)) ** 2
        yield morph_loop(images, [mask > 0.499 for mask in masks], shares)


def contraction():
    frames, truth = real_heart()
    groups = {
        "A real heart, half a beat": [(frames.copy(), truth > 0)],
        "Real ends, the half that helped the design": morphed_hearts(0),
        "Real ends, the other half": morphed_hearts(1),
        "Simulated hearts": simulated_hearts(),
    }
    rows = []
    for name, loops in groups.items():
        table = []
        for frames, truth in loops:
            found, peer = ours(frames, truth[0]), dis_flow(frames, truth[0])
            correlation = np.corrcoef(areas(found), areas(truth))[0, 1]
            fractions = map(ejection_fraction, (truth, found, peer))
            table.append([*fractions, mean_dice(found, truth), correlation])
        true, found, peer, scores, correlations = np.array(table).T
        shares = [
            f"{found[part].sum() / true[part].sum():.2f} ({part.sum()})" if part.any() else ""
            for part in (true < 45, true >= 45)
        ]
        errors = [f"{np.mean(e):+.1f}; {np.mean(abs(e)):.1f}" for e in (found - true, peer - true)]
        within = f"{np.sum(abs(found - true) <= 0.1 * true)} of {len(true)}"
        rows.append(
            [name, *errors, *shares, within, f"{scores.mean():.3f}", f"{correlations.mean():.2f}"]
        )
    header = [
        "Loops", "Bias; mean error", "DIS, chained", "Share read, under 45 %", "From 45 %",
        "Within a tenth", "Dice", "Correlation of areas",
    ]  # fmt: skip
    print_table("Ejection fraction in points, from the first frame's true outline", header, rows)


def phantoms():
    strokes = np.zeros((240, 320), np.uint8)
    strokes[119:122, 150:170] = 2
    strokes[[60, 180], 110:210] = strokes[80:160, [100, 220]] = 1
    rows = []
    for contrast, period in product((-6, 6), (50, 1e9)):
        scores = []
        for seed in range(4):
            loop = loop_phantom(
                seed, frames=300, shape=(240, 320), contrast=contrast, period=period
            )
            found = vqseg.segment(loop.image, scribbles=strokes).labels.stack
            last = range(250, 300)
            scores.append(np.mean([dice(found[n] == 2, loop.truth.stack[n] == 2) for n in last]))
        name = f"{contrast:+} dB, {'moving' if period < 300 else 'still'}"
        rows.append([name, f"{np.mean(scores):.3f}", f"{min(scores):.3f}"])
    header = ["Lesion", "Mean", "Worst of 4 seeds"]
    print_table("Dice in the last 50 of 300 frames of fresh speckle, from strokes", header, rows)


def cine():
    """One loop of a real heart with no truth, stored in two ways, and played forwards and back."""
    rows, curves = [], []
    for name in ("public/examples_ybr_color.dcm", "derived/cine-h264.mp4"):
        image = vqseg.read_image(data_folder() / "formats" / name)
        order = [*range(image.frames), *range(image.frames - 2, -1, -1)]
        loop = vqseg.Image.from_array(np.stack([image.grey(n) for n in order]), frame_axis=0)
        found = vqseg.segment(loop, "ultrasound", box=(57, 156, 129, 200)).labels.array == 2
        curves.append(areas(found)[: image.frames])
        rows.append([
            name.partition("/")[2], curves[-1].argmax(),
            f"{ejection_fraction(found[: image.frames]):.0f} %",
            f"{abs(curves[-1] / curves[0] - 1).max():.1%}", f"{dice(found[0], found[-1]):.3f}",
        ])  # fmt: skip
    header = ["File", "Largest in frame", "Ejection fraction", "Most apart", "Dice on returning"]
    print_table("A left ventricle from a box", header, rows)


def speed():
    loop = loop_phantom(frames=50)
    frames, first = np.concatenate(list(loop.image.stack))[[*range(50)] * 2], loop.truth.stack[0]
    inputs = {"A lesion in fresh speckle": (frames, first == 2)}
    if data_folder():
        frames, truth = (
            np.stack([cv2.resize(f, (800, 600)) for f in each]) for each in real_heart()
        )
        inputs["A real heart"] = frames[[*range(18), *range(16, 0, -1)] * 3], truth[0] > 0
    rows = []
    for name, (frames, first) in inputs.items():
        mine = len(frames) / best_time(partial(ours, frames, first), 3)
        flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        peer = 1 / best_time(partial(flow.calc, frames[1], frames[0], None), 20)
        rows.append([name, f"{mine:.0f}", f"{peer:.0f}", f"{mine / peer:.1f}×"])
    print_table("Frames a second at 600×800", ["Loop", "vqseg", "DIS flow alone", "Ratio"], rows)


def memory():
    loop = loop_phantom(frames=50)
    frames, rows = list(loop.image.stack), []
    for count in (5, 50, 500):
        image = replace(loop.image, stack=LazyStack(count, lambda frame: frames[frame % 50]))
        tracemalloc.start()
        vqseg.segment(image, box=(215, 305, 385, 495))
        rows.append([count, f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB"])
        tracemalloc.stop()
    print_table("Memory at 600×800", ["Frames", "Peak allocated"], rows[1:])  # the first loads


def main(*sections):
    on_phantoms = (phantoms, speed, memory)
    for section in (contraction, accuracy, cine, *on_phantoms):
        wanted = not sections or section.__name__ in sections
        if wanted and (section in on_phantoms or data_folder()):
            section()
