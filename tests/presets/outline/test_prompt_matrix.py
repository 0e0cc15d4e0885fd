"""Every prompt, with every kind of model, in every order of axes."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import vqseg
from vqseg import Box, Image, Labels, Point, Polygon, Prompts
from vqseg.analysis.metrics import dice
from vqseg.networks.models import network_model
from vqseg.networks.unet import Layout
from vqseg.presets.outline import AUTOMATIC_INPUTS

from .drawing import Drawing

DRAWING = Drawing((64, 96))
LESION = DRAWING.oval(26, 58, 13, 18)
IMAGE = DRAWING.scan(-14.0 * LESION).clip(0, 255).astype(np.uint8)
CORNERS = np.array([(6, 58), (10, 82), (40, 84), (46, 58), (42, 34), (10, 32)])
DAB, RING = DRAWING.disc(26, 58, 2), DRAWING.oval(26, 58, 22, 29) & ~DRAWING.oval(26, 58, 20, 27)


@cache
def trained(value):
    """A model as from masks of 0 and ``value``, whose one feature is the local darkness."""
    layout = Layout(2, AUTOMATIC_INPUTS, (1,), (2,), stride=2, prototypes=2, classes=2)
    arrays = {name: np.zeros(shape, np.float32) for name, shape in layout.shapes().items()}
    arrays["kernel0"][:, AUTOMATIC_INPUTS.index("grey")] = -2 / 16
    arrays["kernel1"][:] = arrays["kernel2"][:] = 1 / 9
    arrays["norm0"][:, 0] = 1, 6, 0, 1
    arrays["norm1"][:, 0] = arrays["norm2"][:, 0] = 1, 0, 0, 1
    arrays["prototypes"][:, 0], arrays["outputs"][:] = (5, 9), np.eye(2)
    size = 2 * len(layout.features)
    arrays |= {"novelty_mean": np.zeros(size), "novelty_whitening": np.zeros((size, size))}
    settings = {"background": 0, "parts": 1, "mirror": True, "may_be_absent": False}
    return network_model(
        "outline", "automatic", [0, value], layout, arrays, settings | {"slice_axis": None}
    )


# Each gives the arguments of segment, and the value of a bare prompt's object.
MODELS = {
    "outline": lambda: ({"preset": "outline"}, 2),
    "ultrasound": lambda: ({"preset": "ultrasound"}, 2),
    "format 1": lambda: ({"model": Path(vqseg.__file__).parent / "compat/outline_v1.vqseg"}, 2),
    "trained on 1": lambda: ({"model": trained(1)}, 1),
    "trained on 255": lambda: ({"model": trained(255)}, 255),
}


def prompt_for(kind, value, place, paint):
    """``place`` turns rows and columns into array indices, and ``paint`` stores strokes."""
    (centre,), bounds = place([(26, 58)]), np.add(place([(13, 40), (39, 76)]), [[0], [1]]).ravel()
    is_flat = len(centre) == 2
    return {
        "click": lambda: {"click": (26, 58) if is_flat else centre},
        "box": lambda: {"box": (13, 40, 40, 77) if is_flat else bounds},
        "polygon": lambda: {"polygon": CORNERS if is_flat else place(CORNERS)},
        "point": lambda: {"prompts": Prompts([Point(centre, value)], background=9)},
        "typed box": lambda: {"prompts": Prompts(boxes=[Box(bounds, value)], background=9)},
        "lasso": lambda: {"prompts": Prompts(polygons=[Polygon(place(CORNERS), value)])},
        "strokes": lambda: {"scribbles": paint(DRAWING.painted((value, DAB), (9, RING)))},
        "ring": lambda: {"scribbles": paint(DRAWING.painted((9 if value != 2 else 1, RING)))},
    }[kind]()


@pytest.mark.filterwarnings("ignore:Check this result")
@pytest.mark.parametrize("layout", ["still", "one slice", "loop", "volume"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "kind", ["click", "box", "polygon", "point", "typed box", "lasso", "strokes", "ring"]
)
def test_the_object_is_found_in_either_order_of_axes(kind, model, layout):
    arguments, value = MODELS[model]()
    depth = {"one slice": 1, "volume": 3}.get(layout)
    stack = np.stack([IMAGE if depth is None else [IMAGE] * depth] * (1 + (layout == "loop")))
    results = []
    for order, step in ("zyx", 1), ("xyz", -1):
        grid = vqseg.Grid(stack.shape[1:][::step], order=order)

        def store(frames, step=step):
            return np.stack([frame.transpose(range(frame.ndim)[::step]) for frame in frames])

        def place(pixels, step=step):
            return (np.insert(pixels, 0, depth // 2, 1) if depth else np.array(pixels))[:, ::step]

        def paint(strokes, grid=grid):
            painted = np.zeros(stack.shape[1:], strokes.dtype)
            painted[depth // 2 if depth else ...] = strokes
            return Labels(store([painted]), grid)

        image = Image(store(stack)[:, np.newaxis], grid)
        result = vqseg.segment(image, **arguments, **prompt_for(kind, value, place, paint))
        results.append(store(result.labels.stack))
    assert (results[0] == results[1]).all()
    shown = results[0][-1][depth // 2] if depth else results[0][-1]
    assert dice(shown == value, LESION) > 0.85
    assert set(np.unique(shown)) == {result.background, value}


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".tif"])
def test_rows_and_columns_are_the_screens_in_every_format(suffix, tmp_path):
    vqseg.write(Image.from_array(IMAGE), tmp_path / "a.png")
    vqseg.write(vqseg.read_image(tmp_path / "a.png"), tmp_path / f"a{suffix}")
    result = vqseg.segment(tmp_path / f"a{suffix}", "outline", click=(26, 58))
    vqseg.write(result.labels, tmp_path / "labels.png")
    assert dice(vqseg.read_labels(tmp_path / "labels.png").array == 2, LESION) > 0.9
    assert result.settings["click"] == [[26, 58]]
    with pytest.raises(vqseg.InputError, match=r"70,5 lies outside .* 64 rows and 96 columns"):
        vqseg.segment(tmp_path / f"a{suffix}", "outline", click=(70, 5))


def test_a_model_of_release_0_2_reads_a_nifti_volume_as_it_learned(data):
    """It may have learned from 2-D images, or from NIfTI volumes whose slices it saw transposed."""
    path = data.parent / "released" / "0.2.0"
    if not path.is_dir():
        pytest.skip("the files of release 0.2.0 are not beside VQSEG_DATA")
    model, heart = path / "ultrasound-trained.vqseg", vqseg.read_image(path / "heart.png").array
    expected = vqseg.segment(heart, model=model).labels.array
    for turn in np.transpose, np.asarray:
        stored = np.stack([turn(heart)] * 3, axis=-1)
        grid = vqseg.Grid(stored.shape, order="xyz").with_spacing([1, 1, 4])
        labels = vqseg.segment(Image(stored[np.newaxis, np.newaxis], grid), model=model).labels
        assert (turn(labels.array[..., 1]) == expected).all()
