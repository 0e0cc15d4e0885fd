"""Speckle regions without labels, the imaging field, and despeckling."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
from harness import best_time, data_folder, duration, print_table, run_measured
from scipy import ndimage, signal
from skimage.filters import threshold_multiotsu
from skimage.restoration import denoise_tv_chambolle

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.imaging.field import imaging_field
from vqseg.phantoms.loop import loop_phantom
from vqseg.phantoms.speckle import lesion_phantom, region_phantom
from vqseg.pipeline.despeckle import FILTERS

SEEDS = range(20)
TV_WEIGHTS = (1, 2, 4, 8, 16)
LESIONS = {
    "Dark, −2.2 dB": {"contrast": "dark"},
    "Log-compressed": {"display": "log"},
    "Signal-dependent noise": {"display": "signal-dependent"},
    "Fine grain, ellipse, −3 dB": {"blur": (0.8, 1.2), "outline": "ellipse", "contrast": -3},
    "Coarse grain, 400×520, +3 dB": {"blur": (3, 5), "shape": (400, 520), "contrast": 3},
    "Lobed, −5 dB, log": {"outline": "lobed", "contrast": -5, "display": "log"},
    "Radius 10 pixels, −12 dB": {"radius": 10, "contrast": -12},
    "Radius 14 pixels, +8 dB": {"radius": 14, "contrast": 8},
    "Volume 64×72×80, −4 dB": {"shape": (64, 72, 80), "blur": (1, 1.5), "contrast": -4},
}


def ours(image, classes=2):
    return vqseg.segment(image, "ultrasound", classes=classes).labels.array


def otsu(smooth, classes=2):
    return 1 + np.digitize(smooth, threshold_multiotsu(smooth, classes))


def l2_mean_otsu(image):
    return otsu(vqseg.despeckle(image, "l2-mean").array)


def tv_otsu(image, weight):
    """Total variation on the standardised logarithm of the local power, then Otsu's threshold."""
    level = np.log(ndimage.uniform_filter(np.square(image.array, dtype=np.float32), 3) + 1)
    return otsu(denoise_tv_chambolle(level / level.std(), weight, eps=1e-5, max_num_iter=400))


def scores(method, phantoms):
    """Mean detection, false alarms and Dice."""
    rows = []
    for phantom in phantoms:
        grey, lesion = phantom.image.array, phantom.truth.array == 2
        found = method(phantom.image) == (2 if grey[lesion].mean() > grey[~lesion].mean() else 1)
        rows.append((100 * found[lesion].mean(), 100 * found[~lesion].mean(), dice(found, lesion)))
    return np.mean(rows, axis=0)


def best_tv(phantoms):
    """The peer with the weight that suits these phantoms' own truth best."""
    methods = [lambda image, weight=weight: tv_otsu(image, weight) for weight in TV_WEIGHTS]
    return max(methods, key=lambda method: scores(method, phantoms[:2])[2])


def paper():
    phantoms = [lesion_phantom(seed) for seed in SEEDS]
    methods = {
        "vqseg": ours,
        "scikit-image TV + Otsu, best weight": best_tv(phantoms),
        "7×7 L2 mean + Otsu": l2_mean_otsu,
    }
    rows = []
    for name, method in methods.items():
        detection, alarms, overlap = scores(method, phantoms)
        seconds = best_time(lambda method=method: method(phantoms[0].image), 3)
        rows.append(
            [name, f"{detection:.1f}", f"{alarms:.1f}", f"{overlap:.3f}", duration(seconds)]
        )
    header = ["Method", "Detection (%)", "False alarms (%)", "Dice", "Time"]
    print_table("The paper phantom, classes=2, 20 seeds", header, rows)
    rows = []
    for display in ("envelope", "log", "signal-dependent"):
        images = (lesion_phantom(seed, contrast=0, display=display).image for seed in SEEDS)
        rows.append([display, sum(ours(image, None).max() == 1 for image in images)])
    print_table("Uniform speckle", ["Display", "One class, of 20"], rows)


def lesions():
    rows = []
    for name, options in LESIONS.items():
        phantoms = [lesion_phantom(seed, **options) for seed in range(5)]
        counted = sum(ours(phantom.image, None).max() == 2 for phantom in phantoms)
        results = (scores(method, phantoms)[2] for method in (ours, best_tv(phantoms)))
        rows.append([name, *(f"{result:.2f}" for result in results), counted])
    header = ["Lesion", "Dice", "TV + Otsu, best weight", "Two classes chosen, of 5"]
    print_table("Other phantoms, classes=2", header, rows)


def scale():
    rows = []
    bands = np.ones((600, 1), int) * np.repeat([2, 4, 1, 3], 200)
    for name, phantom in {
        "600×800, four bands 4 dB apart": region_phantom(bands, [-4, 0, 4, 8]),
        "1900×2500": lesion_phantom(shape=(1900, 2500), contrast=4),
        "Volume 160×160×160": lesion_phantom(shape=(160, 160, 160), contrast=4),
        "Loop, 100 frames of 600×800": loop_phantom(frames=100, shape=(600, 800)),
    }.items():
        axis = 0 if phantom.image.frames > 1 else None
        image = vqseg.Image.from_array(phantom.image.array, frame_axis=axis)
        labels, truth = ours(image, None), phantom.truth.array
        worst = min(
            max(dice(labels == a, truth == b) for a in range(1, 9)) for b in np.unique(truth)
        )
        seconds = best_time(lambda image=image: ours(image, None), 1, warm=False)
        rows.append([name, labels.max(), f"{worst:.3f}", duration(seconds)])
    print_table("Larger inputs, no classes given", ["Input", "Classes", "Least Dice", "Time"], rows)


def field():
    if not (data := data_folder()):
        return
    rows = []
    for folder in sorted((data / "ultrasound").iterdir()):
        kept, seconds = [], []
        for path in sorted(folder.glob("*/*_mask.png")):
            image = vqseg.read_image(path.with_name(path.name.replace("_mask", "")))
            kept.append(imaging_field(image)[vqseg.read_labels(path).array > 0].mean())
            seconds.append(best_time(lambda image=image: imaging_field(image), 3))
        rows.append(
            [folder.name, len(kept), f"{100 * min(kept):.1f}", duration(np.median(seconds))]
        )
    print_table("Imaging field", ["Set", "Images", "Least of an object kept (%)", "Time"], rows)


def peers(grey, size, labels):
    """Each filter's peers, by name. All give float32 but the medians."""
    window = (size,) * grey.ndim
    found = {"median": {"SciPy": lambda: ndimage.median_filter(grey, size)}}
    if grey.ndim == 2:
        name = "OpenCV"

        def box(array, power=1):
            return (cv2.sqrBoxFilter if power == 2 else cv2.boxFilter)(array, cv2.CV_32F, window)

        if grey.dtype == np.uint8 or size <= 5:
            found["median"] = {name: lambda: cv2.medianBlur(grey, size)}
    else:
        name = "SciPy"

        def box(array, power=1):
            return ndimage.uniform_filter(array.astype(np.float32) ** power, size)

    def adaptive():
        mean = box(grey)
        gain = np.maximum(1 - 4 * mean / np.maximum(box(grey, 2) - mean * mean, 1e-6), 0)
        return mean + gain * (grey - mean)

    def regions():
        out = np.empty(grey.shape, np.float32)
        for own in (labels == 1, labels == 2):
            np.divide(box(grey * own), box(own.view(np.uint8)), out=out, where=own)
        return out

    return found | {
        "mean": {name: lambda: box(grey)},
        "l2-mean": {name: lambda: 0.886 * np.sqrt(box(grey, 2))},
        "likelihood": {name: lambda: np.sqrt(4 + box(grey, 2)) - 2},
        "adaptive": {name: adaptive, "SciPy wiener": lambda: signal.wiener(grey * 1.0, size, 40)},
        "regions": {name: regions},
    }


def filters():
    rows = []
    for shape, dtype, size, names in [
        ((600, 800), "uint8", 7, FILTERS),
        ((1900, 2500), "uint8", 7, FILTERS),
        ((96, 96, 96), "uint8", 5, FILTERS),
        ((600, 800), "float32", 7, ["median"]),
        *(((600, 800), "uint8", size, ["median", "mean"]) for size in (3, 5, 21)),
    ]:
        phantom = lesion_phantom(shape=shape, contrast=-6, display="signal-dependent")
        grey, labels = phantom.image.array.astype(dtype), phantom.truth.array
        given = {
            "regions": {"regions": labels},
            "adaptive": {"noise": 2},
            "likelihood": {"noise": 2},
        }
        for name in names:
            options = {"image": grey, "filter": name, "size": size, **given.get(name, {})}
            mine = best_time(lambda options=options: vqseg.despeckle(**options), 15)
            theirs, peer = min(
                (best_time(job, 15 if best_time(job, 1) < 0.03 else 1), peer)
                for peer, job in peers(grey, size, labels)[name].items()
            )
            label = f"{'×'.join(map(str, shape))} {dtype}"
            rows.append([label, name, size, duration(mine), peer, f"{theirs / mine:.1f}×"])
    header = ["Image", "Filter", "Size", "vqseg", "Fastest peer", "Its time over ours"]
    print_table("Despeckling", header, rows)


def commands():
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "image.png"), Path(folder, "out.png")
        vqseg.write(lesion_phantom(shape=(600, 800), contrast=-6).image, source)
        rows = []
        for command in (["despeckle"], ["segment", "--preset", "ultrasound"]):
            seconds, peak = min(run_measured("vqseg", *command, source, "-o", output) for _ in "ab")
            rows.append([" ".join(command), duration(seconds), f"{peak:.0f} MB"])
    print_table("Commands on 600×800, warm", ["Command", "Time", "Peak memory"], rows)


SECTIONS = {f.__name__: f for f in (paper, lesions, scale, field, filters, commands)}


def main(*sections):
    for name in sections or SECTIONS:
        SECTIONS[name]()
