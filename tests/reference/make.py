"""Store the reference outputs: what the public API gives for seeded phantoms.

    python tests/reference/make.py [NAME...]

Without names, every case is stored again. Remake a case only when its result is meant to change.
"""

import json
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import vqseg
from vqseg.networks.unet_graph import UNetGraph
from vqseg.presets.outline.cine.matching import shipped_network
from vqseg.presets.outline.segmenter import shipped_model

FOLDER = Path(__file__).with_name("outputs")
SAMPLES = 1000  # values kept of each continuous map

SHAPE = (96, 128)
CENTRE, BOX = (48, 64), (22, 38, 74, 90)
TWO_CENTRES = [(30, 34), (62, 92)]


def disc(centre, radius, shape=SHAPE):
    rows, columns = np.indices(shape)
    return np.hypot(rows - centre[0], columns - centre[1]) <= radius


def ring(centre, radius, shape=SHAPE):
    return disc(centre, radius + 1, shape) & ~disc(centre, radius - 1, shape)


def painted(*strokes):
    """From pairs of a value and its pixels."""
    values, pixels = zip(*strokes, strict=True)
    return np.select(pixels, values).astype(np.uint8)


RING = painted((1, ring(CENTRE, 38)))
STROKES = painted((2, disc(CENTRE, 6)), (1, ring(CENTRE, 38)))
CORRECTIONS = painted((1, disc((48, 46), 4)), (2, disc((48, 90), 3)), (2, disc(CENTRE, 3)))
FIELD = disc((40, 64), 50)


@cache
def lesion(seed=0, display="log"):
    return vqseg.phantoms.lesion_phantom(
        seed, contrast=-8, outline="lobed", shape=SHAPE, blur=(1, 1.5), display=display
    )


def envelope(seed=0):
    return lesion(seed, "envelope")


@cache
def two_lesions():
    truth = 1 + disc(TWO_CENTRES[0], 16) + 2 * disc(TWO_CENTRES[1], 20)
    return vqseg.phantoms.region_phantom(truth, [0, -12, 9], blur=(1, 1.5), display="log")


@cache
def volume():
    return vqseg.phantoms.lesion_phantom(
        contrast=-10, shape=(48, 48, 24), radius=9, blur=1, display="log"
    )


def volume_strokes():
    strokes, shape = np.zeros((48, 48, 24), np.uint8), (48, 48)
    strokes[..., 12] = painted((2, disc((24, 24), 3, shape)), (1, ring((24, 24), 17, shape)))
    return strokes


@cache
def loop():
    return vqseg.phantoms.loop_phantom(frames=8, shape=SHAPE, contrast=-12, display="log")


def loop_box():
    inside = np.argwhere(loop().truth.array[0] == 2)
    return [*(inside.min(axis=0) - 1), *(inside.max(axis=0) + 2)]


def loop_click():
    return np.argwhere(loop().truth.array[0] == 2).mean(axis=0).round()


def key_frames(*frames):
    labels = np.zeros_like(loop().truth.array)
    labels[list(frames)] = loop().truth.array[list(frames)]
    return labels


@cache
def brain(seed=0):
    return vqseg.phantoms.brain_phantom(seed, spacing=4)


@cache
def head(seed=0, lesions=0):
    return vqseg.phantoms.head_phantom(seed, spacing=3, lesions=lesions)


def channels(phantom, *names):
    image = phantom.image
    arrays = [image.array[image.channel_names.index(name)] for name in names]
    return vqseg.Image.from_array(arrays, affine=image.affine, channel_axis=0)


def middle_slice(phantom):
    """Strokes that are the truth of one axial slice."""
    truth = phantom.truth.array
    return truth * (np.arange(truth.shape[2]) == truth.shape[2] // 2)


def trained(preset, phantoms):
    with tempfile.TemporaryDirectory() as folder:
        for number, phantom in enumerate(phantoms):
            image = channels(phantom, "t1", "t2") if phantom.mask else phantom.image
            vqseg.write(image, Path(folder, f"{number}.nii"))
            vqseg.write(phantom.truth, Path(folder, f"{number}_labels.nii"))
        return vqseg.train(folder, preset, folds=0, jobs=1)


def of_picture(preset, phantom, **options):
    return vqseg.segment(phantom.image, preset, **options), phantom.image


def of_mri(preset, phantom, names=("t1", "t2"), **options):
    image = channels(phantom, *names)
    return vqseg.segment(image, preset, **{"mask": phantom.mask, **options}), image


l2lvq, ultrasound = partial(of_picture, "l2lvq"), partial(of_picture, "ultrasound")
multispectral, tissues = partial(of_mri, "multispectral"), partial(of_mri, "brain")


def model_of(run):
    return run[0].model


def moved_t2():
    """Turned by 4° and shifted by a few millimetres, in its header."""
    cosine, sine = np.cos(np.radians(4)), np.sin(np.radians(4))
    motion = np.array([[cosine, -sine, 0, 5], [sine, cosine, 0, -3], [0, 0, 1, 2], [0, 0, 0, 1]])
    return vqseg.Image.from_array(brain().image.array[1], affine=motion @ brain().image.affine)


def registered():
    fixed = channels(brain(), "t1")
    return {"motion": vqseg.register(moved_t2(), fixed)}


def despeckled(name, **options):
    return {"image": vqseg.despeckle(envelope().image, name, **options)}


# Each gives a result and its image, or outputs by name.
CASES = {
    "l2lvq-none": lambda: l2lvq(envelope()),
    "l2lvq-classes": lambda: l2lvq(two_lesions(), classes=3),
    "l2lvq-scribbles": lambda: l2lvq(envelope(), scribbles=STROKES),
    "l2lvq-mask": lambda: l2lvq(envelope(), mask=FIELD),
    "l2lvq-volume": lambda: l2lvq(volume()),
    "l2lvq-loop": lambda: l2lvq(loop()),
    "l2lvq-model": lambda: l2lvq(envelope(1), model=model_of(l2lvq(envelope()))),
    "l2lvq-trained": lambda: l2lvq(envelope(), model=trained("l2lvq", [envelope(1), envelope(2)])),
    "multispectral-none": lambda: multispectral(brain(), ("t1", "t2", "pd", "ir")),
    "multispectral-classes": lambda: multispectral(brain(), classes=3),
    "multispectral-no-mask": lambda: multispectral(brain(), classes=4, mask=None),
    "multispectral-scribbles": lambda: multispectral(brain(), scribbles=middle_slice(brain())),
    "multispectral-model": lambda: multispectral(
        brain(1), model=model_of(multispectral(brain(), classes=3))
    ),
    "multispectral-trained": lambda: multispectral(
        brain(), model=trained("multispectral", [brain(1)])
    ),
    "ultrasound-none": lambda: ultrasound(two_lesions()),
    "ultrasound-classes": lambda: ultrasound(envelope(), classes=2),
    "ultrasound-mask": lambda: ultrasound(two_lesions(), mask=FIELD),
    "ultrasound-model": lambda: ultrasound(lesion(1), model=model_of(ultrasound(lesion()))),
    "ultrasound-click": lambda: ultrasound(lesion(), click=CENTRE),
    "ultrasound-box": lambda: ultrasound(lesion(), box=BOX),
    "ultrasound-ring": lambda: ultrasound(lesion(), scribbles=RING),
    "ultrasound-scribbles": lambda: ultrasound(lesion(), scribbles=STROKES),
    "ultrasound-corrections": lambda: ultrasound(lesion(), box=BOX, scribbles=CORRECTIONS),
    "ultrasound-box-and-click": lambda: ultrasound(lesion(), box=BOX, click=CENTRE),
    "ultrasound-box-and-mask": lambda: ultrasound(lesion(), box=BOX, mask=disc((30, 64), 34)),
    "ultrasound-two-clicks": lambda: ultrasound(two_lesions(), click=TWO_CENTRES),
    "ultrasound-two-classes": lambda: ultrasound(
        two_lesions(),
        scribbles=painted(
            (2, disc(TWO_CENTRES[0], 4)),
            (3, disc(TWO_CENTRES[1], 4)),
            (1, ring(TWO_CENTRES[0], 25) | ring(TWO_CENTRES[1], 29)),
        ),
    ),
    "ultrasound-volume-none": lambda: ultrasound(volume()),
    "ultrasound-volume-click": lambda: ultrasound(volume(), click=(24, 24, 12)),
    "ultrasound-volume-scribbles": lambda: ultrasound(volume(), scribbles=volume_strokes()),
    "ultrasound-loop-none": lambda: ultrasound(loop()),
    "ultrasound-loop-click": lambda: ultrasound(loop(), click=loop_click()),
    "ultrasound-loop-box": lambda: ultrasound(loop(), box=loop_box()),
    "ultrasound-loop-key-frames": lambda: ultrasound(loop(), scribbles=key_frames(1, 6)),
    "brain-one-channel": lambda: tissues(brain(), ["t1"]),
    "brain-two-channels": lambda: tissues(brain()),
    "brain-stripped": lambda: tissues(brain(), mask=None),
    "brain-scribbles": lambda: tissues(brain(), scribbles=middle_slice(brain())),
    "brain-model": lambda: tissues(brain(1), model=model_of(tissues(brain()))),
    "brain-trained": lambda: tissues(brain(), model=trained("brain", [brain(1)])),
    "brain-head": lambda: tissues(head(), ["t1"], mask=None),
    "brain-head-lesions": lambda: tissues(head(1, lesions=15), ("t1", "ir"), mask=None),
    "brain-head-scribbles": lambda: tissues(
        head(1, lesions=15), ("t1", "ir"), scribbles=middle_slice(head(1, lesions=15))
    ),
    "despeckle-adaptive": lambda: despeckled("adaptive"),
    "despeckle-regions": lambda: despeckled("regions"),
    "despeckle-median": lambda: despeckled("median", size=5),
    "despeckle-mean": lambda: despeckled("mean", mask=FIELD),
    "despeckle-l2-mean": lambda: despeckled("l2-mean", size=(5, 9)),
    "despeckle-likelihood": lambda: despeckled("likelihood"),
    "despeckle-threshold": lambda: despeckled("l2-mean", threshold=12),
    "register": registered,
}


def outputs_of(result, image):
    labels = result.labels
    outputs = {"labels": labels, **{out.name: result.map(out.name) for out in result.outputs}}
    outputs["model"] = [result.model.preset, result.model.kind]
    outputs["classes"] = [list(result.classes), result.background]
    outputs["checks"] = dict(result.checks)
    outputs["measurements"] = vqseg.measure(labels, image)
    if labels.grid.ndim == 3:
        outputs["volumes"] = vqseg.volumes(result)
    return outputs


def sampled(values):
    """Evenly through the array, in steps that fall in line with no axis."""
    places = np.arange(SAMPLES) * (5**0.5 - 1) / 2 % 1
    return values.ravel()[(places * values.size).astype(int)].astype(np.float32)


def run(name):
    """Networks run in floats here. In bytes, their rounding differs between processors."""

    def in_floats(layout, arrays):
        return UNetGraph(layout, {key: own for key, own in arrays.items() if key != "peaks"})

    def forget_networks():
        shipped_model.cache_clear()
        shipped_network.cache_clear()

    forget_networks()
    try:
        with patch("vqseg.networks.inference.UNetGraph", in_floats):
            return run_as_shipped(name)
    finally:
        forget_networks()


def run_as_shipped(name):
    """A case's label maps and sampled maps as arrays, and its other outputs under "numbers"."""
    outputs = CASES[name]()
    if isinstance(outputs, tuple):
        outputs = outputs_of(*outputs)
    arrays, numbers = {}, {"shapes": {}}
    for key, output in outputs.items():
        if isinstance(output, vqseg.Labels):
            arrays[key] = output.array.astype(np.uint16)
        elif isinstance(output, vqseg.Image):
            arrays[key] = sampled(output.array)
        else:
            numbers[key] = output
            continue
        numbers["shapes"][key] = output.array.shape
    text = json.dumps(numbers, default=lambda value: value.tolist())
    return arrays | {"numbers": np.array(text.encode())}


def main(names):
    if unknown := set(names) - set(CASES):
        sys.exit(f"No case is called {', '.join(sorted(unknown))}. Choose from {', '.join(CASES)}.")
    FOLDER.mkdir(exist_ok=True)
    for name in names or CASES:
        np.savez_compressed(FOLDER / f"{name}.npz", **run(name))


if __name__ == "__main__":
    main(sys.argv[1:])
