"""Following objects through loops, beside optical flow: accuracy, drift, speed and memory."""

import tracemalloc
from dataclasses import replace
from functools import partial
from itertools import product

import cv2
import numpy as np
from harness import best_time, data_folder, print_table

import vqseg
from recipes.outline.moving import Movement, moving_phantom
from vqseg.analysis.metrics import dice
from vqseg.core.frames import LazyStack
from vqseg.imaging.shapes import signed_distance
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
    frames, truth = real_heart()
    rows = [scored("A real heart, half a beat", [(frames.copy(), truth > 0)])]
    rows += [scored(name, family(name)) for name in FAMILIES]
    header = ["Loops", *METHODS, "Less error than the best peer", "Correlation of areas"]
    print_table("Mean Dice from the first frame's true outline", header, rows)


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
            f"{1 - curves[-1].min() / curves[-1].max():.0%}",
            f"{abs(curves[-1] / curves[0] - 1).max():.1%}", f"{dice(found[0], found[-1]):.3f}",
        ])  # fmt: skip
    header = ["File", "Largest in frame", "Area change", "Most apart", "Dice on returning"]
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
    for section in (accuracy, cine, *on_phantoms):
        wanted = not sections or section.__name__ in sections
        if wanted and (section in on_phantoms or data_folder()):
            section()
