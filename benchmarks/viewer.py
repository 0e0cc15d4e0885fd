"""From the end of a stroke to new labels, beside the scikit-image forest on the same strokes."""

import itertools
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from harness import best_time, data_folder, duration, print_table
from scipy import ndimage

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.core.frames import LazyStack
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.viewer import Session
from vqseg.viewer.live import Live
from vqseg.viewer.napari import require_window
from vqseg.viewer.worklist import Worklist

REPEATS = 7


def ultrasound():
    image = lesion_phantom(shape=(600, 800), radius=110, contrast=-9, display="log").image.array
    session = Session(image.round().clip(0, 255).astype(np.uint8), "ultrasound")
    session.paint(2, [(300, 350), (300, 450)], width=9)
    session.paint(1, [(140, 240), (140, 560), (460, 560), (460, 240)], width=9)
    return session, [(2, [(250 + 12 * k, 370), (250 + 12 * k, 430)]) for k in range(REPEATS + 1)]


def brain(preset):
    """An adult's, at 1 mm, with dabs deep in each tissue of the middle slice."""
    phantom = brain_phantom(size=175, spacing=1)
    image = vqseg.Image(np.asfortranarray(phantom.image.stack[:, :3].T).T, phantom.image.grid)
    session, k = Session(image, preset, mask=phantom.mask), image.grid.shape[2] // 2
    session.add_class()
    rng, dabs = np.random.default_rng(0), []
    for value in [1, 2, 3] * 6:
        deep = np.argwhere(ndimage.binary_erosion(phantom.truth.array[..., k] == value))
        dabs.append((value, [(*rng.choice(deep), k)]))
    for value, points in dabs[: -REPEATS - 1]:
        session.paint(value, points, width=3)
    return session, dabs[-REPEATS - 1 :], (2, k)


def latencies(session, edits, plane=None):
    """Median seconds until the visible labels, all labels, and the measurements are new."""
    events = []
    live = Live(session, lambda: events.append((time.perf_counter(), live.snapshot)))
    times = []
    for edit in edits:
        events.clear()
        before, start = live.snapshot, time.perf_counter()
        edit()
        live.update(plane=plane)
        live.wait()
        assert not live.snapshot.error, live.snapshot.error
        tests = [
            lambda shown, before=before: shown.labels is not before.labels,
            lambda shown: not shown.busy,
            lambda shown, before=before: shown.measurements is not before.measurements,
        ]
        times.append([next(t for t, shown in events if test(shown)) - start for test in tests])
    live.close()
    return np.median(times[1:], axis=0)


def painting(session, strokes):
    return [lambda v=value, p=points: session.paint(v, p, width=3) for value, points in strokes]


def forest(session, plane=None):
    """Seconds to fit and label the visible image, and all. Features are made beforehand."""
    from skimage.feature import multiscale_basic_features
    from sklearn.ensemble import RandomForestClassifier

    channels, strokes = np.moveaxis(session.image.stack[0], 0, -1), session.scribbles.array
    inside, scales = session.engine.scan.task.mask, {"sigma_min": 0.5, "sigma_max": 4}
    if not plane:  # an image at half its resolution, as in the ultrasound benchmark
        channels, strokes, scales = (
            channels[::2, ::2],
            strokes[::2, ::2],
            {"sigma_min": 1, "sigma_max": 8},
        )
        inside = np.ones(strokes.shape, bool)
    features = multiscale_basic_features(channels, texture=not plane, channel_axis=-1, **scales)
    start = time.perf_counter()
    fitted = RandomForestClassifier(50, max_depth=10, n_jobs=-1, random_state=0)
    fitted.fit(features[strokes > 0], strokes[strokes > 0])
    fitting, times = time.perf_counter() - start, []
    for part in [(..., plane[1]), ...] if plane else [...]:
        rows = np.moveaxis(np.moveaxis(features, -1, 0)[part], 0, -1)[inside[part]]
        start = time.perf_counter()
        fitted.predict(rows)
        times.append(fitting + time.perf_counter() - start)
    return times[0], times[-1]


def strokes():
    session, lines = ultrasound()
    jobs = [("Stroke, 600×800, `ultrasound`", latencies(session, painting(session, lines)))]
    peers = [forest(session)]
    for preset in ("brain", "multispectral"):
        session, dabs, plane = brain(preset)
        times = latencies(session, painting(session, dabs), plane)
        jobs.append((f"Stroke, 1 mm brain, `{preset}`", times))
    peers += [forest(session, plane)] * 2 + [()]
    edits = [lambda k=k: session.assign(4 * k + 1, k % 3 + 1) for k in range(REPEATS + 1)]
    visible, _, measured = latencies(session, edits, plane)
    jobs.append(("Reassign a prototype, 1 mm brain", (visible, visible, measured)))
    print_table(
        f"After an edit; the brain has {session.engine.scan.task.mask.sum():,} voxels × 3",
        ["Edit", "Visible slice", "All labels", "Measurements", "Forest: slice", "Forest: all"],
        [
            [name, *map(duration, [*ours, *peer]), *["–"] * (2 - len(peer))]
            for (name, ours), peer in zip(jobs, peers, strict=True)
        ],
    )


def window():
    """From releasing the mouse button, or pressing a key, until napari holds the new labels."""
    try:
        require_window()
    except vqseg.InputError as reason:
        return print(f"Skipped: {reason}\n")
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "viewer"))
    from qtpy.QtCore import QEventLoop, Qt
    from user import User

    from vqseg.viewer.napari.window import open_window

    folder, home = tempfile.TemporaryDirectory(), Path.cwd()
    os.chdir(folder.name)  # unsaved work on an array is copied to the working folder
    user, loop, rows = User(open_window(None), (1280, 800)), QEventLoop(), []
    for name, (session, lines, *plane) in [
        ("600×800, `ultrasound`", ultrasound()),
        ("1 mm brain, `brain`, the slice", brain("brain")),
    ]:
        user.panel.show_work(session)
        user.focus()
        if plane:
            user.editor.navigation.go_to(0, lines[0][1][0])
        times = []
        user.editor.layers.labels.events.set_data.connect(lambda: loop.quit())
        for value, points in lines:
            user.key(str(value))
            user.press_and_move(*points, points[-1])
            start = time.perf_counter()
            user.release(points[-1])
            loop.exec()
            times.append(time.perf_counter() - start)
            user.wait()
        rows.append([name, duration(median(times[1:]))])
    user.open_tab(1)
    labels, times, arrivals = user.editor.layers.labels, [], []
    labels.events.set_data.connect(
        lambda: arrivals.append((time.perf_counter(), labels.data[voxel]))
    )
    for _, (voxel,) in lines:
        user.drag(voxel)
        value, start = 1 + labels.data[voxel] % 3, time.perf_counter()
        user.key(str(value))
        times.append(next(t for t, seen in arrivals if t > start and seen == value) - start)
    rows.append(["Reassign a prototype, 1 mm brain", duration(median(times[1:]))])
    for k in range(REPEATS + 2):
        vqseg.write(ultrasound()[0].image, f"scans/{k}.png")
    user.panel.show_work(Worklist("scans"))
    user.focus()
    times = []
    for _ in range(REPEATS + 1):
        start = time.perf_counter()
        user.key(Qt.Key.Key_Down)
        times.append(time.perf_counter() - start)
    rows.append(["Next case, 600×800, drawn", duration(median(times[1:]))])
    user.panel.close_work()
    user.viewer.close()
    os.chdir(home)
    print_table("In the window", ["Edit", "Until napari holds the labels"], rows)


def enlarged(shape, frames=1):
    """An image or a volume with a lesion half as wide as itself; or a loop in which it sways."""
    small = [min(length, 600 if len(shape) == 2 else 96) for length in shape]
    still = lesion_phantom(shape=small, contrast=-9, blur=1.5, display="log").image.array
    still = still[np.ix_(*(np.arange(n) * m // n for n, m in zip(shape, small, strict=True)))]
    swaying = [
        np.roll(still, round(9 * np.sin(k * np.pi / 10)), -1) for k in range(min(frames, 20))
    ]
    stack = LazyStack(frames, lambda frame: swaying[frame % 20][np.newaxis])
    return vqseg.Image(stack if frames > 1 else still[None, None], vqseg.Grid(shape))


def opening(image):
    """Seconds from a TIFF file to a session."""
    with tempfile.TemporaryDirectory() as folder:
        vqseg.write(image, path := Path(folder, "scan.tif"))
        return best_time(partial(Session, path, "ultrasound"), 1)


def sizes():
    """At a small, the usual and ten times the usual size."""
    images = [(shape, 1) for shape in [(240, 320), (600, 800), (1900, 2500)]]
    loops = [((480, 640), frames) for frames in (10, 100, 1000)]
    rows = []
    for shape, frames in images + loops + [((side,) * 3, 1) for side in (64, 128, 276)]:
        image, middle = enlarged(shape, frames), np.array(shape) // 2
        session, step = Session(image, "ultrasound"), np.eye(len(shape))[-1] * shape[-2] / 40
        dabs = [(2, [middle + k * step]) for k in range(2 if frames > 100 else 4)]
        plane = (0, middle[0]) if len(shape) == 3 else None
        name = "×".join(map(str, shape)) + f", {frames} frames" * (frames > 1)
        times = latencies(session, painting(session, dabs), plane)
        rows.append([name, *map(duration, [opening(image), *times])])
    header = ["Scan", "Opening", "Visible slice", "All labels", "Measurements"]
    print_table("A stroke, with `ultrasound`", header, rows)


def studies():
    """Without the window. Every case is the same 600×800 image."""
    rows = []
    for count in (10, 100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            vqseg.write(enlarged((600, 800)), first := Path(folder, "0.png"))
            for k in range(1, count):
                first.with_stem(str(k)).hardlink_to(first)
            start = best_time(lambda: Worklist(folder).close(), 1)
            with Worklist(folder) as worklist:

                def stroke(worklist=worklist, places=itertools.count(380, 4)):  # noqa: B008
                    worklist.session.paint(2, [(300, next(places))])
                    worklist.save()

                def go_on(worklist=worklist):
                    worklist.go_to(*worklist.unchecked())

                rows.append([count, *map(duration, [start, *map(best_time, (stroke, go_on))])])
    print_table("A study", ["Cases", "Opening", "Saving a stroke", "Next case"], rows)


def advice():
    """A simulated user adds five true dabs: where suggested, or anywhere near the object."""
    if not (folder := data_folder()):
        return
    rows, rng = [], np.random.default_rng(0)
    for name in ("breast", "fetal-head"):
        scores = []
        for path in sorted((folder / "ultrasound" / name / "test").glob("*_mask.png")):
            truth = vqseg.read_labels(path).array > 0
            near = np.argwhere(ndimage.distance_transform_edt(~truth) < 0.2 * truth.sum() ** 0.5)
            image, given = (str(path).replace("_mask", part) for part in ("", "_scribbles"))
            pickers = (
                None,
                lambda _, near=near: tuple(rng.choice(near)),
                lambda session: session.suggestions(1)[0].voxel,
            )
            scores.append([with_dabs(Session(image, scribbles=given), truth, p) for p in pickers])
        rows.append([name, *(f"{score:.3f}" for score in np.mean(scores, axis=0))])
    print_table("Mean Dice after five dabs", ["Set", "Before", "At random", "Where next?"], rows)


def with_dabs(session, truth, pick):
    for _ in range(5 if pick else 0):
        voxel = pick(session)
        session.paint(1 + int(truth[voxel]), voxel, width=5)
    return dice(session.result.labels.array == 2, truth)


def main(*sections):
    for section in (strokes, sizes, studies, window, advice):
        if not sections or section.__name__ in sections:
            section()
