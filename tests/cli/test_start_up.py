"""No command pays for a slow import, or for compiling, unless its work needs that."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg.cli.app import app
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.head import head_phantom
from vqseg.phantoms.loop import loop_phantom

SLOW = ("numba", "sklearn", "torch", "matplotlib", "pydantic", "napari", "distributed")
ULTRASOUND = "--preset ultrasound"
ON_IMAGES = [
    "info still.png",
    f"segment still.png -o a.png --click 40,50 {ULTRASOUND}",
    f"segment still.png -o a.png --box 20,30,60,70 --report a.html {ULTRASOUND}",
    f"segment loop.tif -o a.tif --scribbles strokes.png --report a.html {ULTRASOUND}",
    "measure loop_labels.tif --image loop.tif --objects",
    "ventricle ed.png es.png --report a.html",
    "evaluate still_labels.png mask.png",
    "despeckle still.png -o a.png",
    f"batch cases.csv -o results {ULTRASOUND}",
]
MAY_LOAD_SCIPY = [
    "info t1.nii.gz",
    "measure truth.nii.gz --image t1.nii.gz",
    "evaluate truth.nii.gz truth.nii.gz",
    "register t2.nii.gz t1.nii.gz -o a.nii.gz",
    "phantom lesion -o phantom",
    "segment head.nii.gz -o a.nii.gz --preset brain --structures b.nii.gz --report a.html",
]
# These fit prototypes, or open a window.
NEED_MORE = {"demo", "label", "reproduce", "train"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    loop, brain = loop_phantom(frames=8, shape=(80, 100), display="log"), brain_phantom(spacing=4)
    first, strokes = loop.truth.stack[0], np.zeros((1, 80, 100), np.uint8)
    strokes[0, 40, 46:54] = 2
    y, x = np.ogrid[-90:10, -40:40]
    items = {
        "ed.png": vqseg.Labels.from_array((np.hypot(y / 80, x / 25) < 1) & (y < 0)),
        "es.png": vqseg.Labels.from_array((np.hypot(y / 68, x / 18) < 1) & (y < 0)),
        "loop.tif": loop.image,
        "loop_labels.tif": loop.truth,
        "still.png": replace(loop.image, stack=loop.image.stack[0][np.newaxis]),
        "still_labels.png": replace(loop.truth, stack=first[np.newaxis]),
        "mask.png": vqseg.Image.from_array(np.uint8(255) * (first == 2)),
        "strokes.png": replace(loop.truth, stack=strokes),
        "t1.nii.gz": replace(brain.image, stack=brain.image.stack[:, :1]),
        "t2.nii.gz": replace(brain.image, stack=brain.image.stack[:, 1:2]),
        "truth.nii.gz": brain.truth,
    }
    head = head_phantom(spacing=4).image
    items["head.nii.gz"] = replace(head, stack=head.stack[:, :1])
    for name, item in items.items():
        vqseg.write(item, folder / name)
    (folder / "cases.csv").write_text(
        "case,image,scribbles,labels\n"
        "a,still.png,strokes.png,mask.png\nb,loop.tif,strokes.png,loop_labels.tif\n"
    )
    return folder


def run_without(packages, arguments, folder, stand_ins, **environment):
    """Run the command, and any workers, where importing one of ``packages`` is an error."""
    for name in packages:
        (stand_ins / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    paths = os.pathsep.join(filter(None, [str(stand_ins), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, encoding="utf-8",
        env=os.environ | environment | {"PYTHONPATH": paths},
    )  # fmt: skip


@pytest.mark.parametrize("command", ON_IMAGES + MAY_LOAD_SCIPY)
def test_a_command_loads_only_what_it_needs(command, files, tmp_path):
    unneeded = SLOW + ("scipy", "pydicom") * (command in ON_IMAGES)
    done = run_without(unneeded, ["-m", "vqseg", *command.split()], files, tmp_path)
    assert done.returncode == 0, done.stderr


def test_an_empty_limit_on_threads_is_none(files, tmp_path):
    done = run_without(
        (), ["-m", "vqseg", *ON_IMAGES[1].split()], files, tmp_path, VQSEG_THREADS=""
    )
    assert done.returncode == 0, done.stderr


def test_no_command_is_overlooked():
    assert {line.split()[0] for line in ON_IMAGES + MAY_LOAD_SCIPY} | NEED_MORE == set(app.commands)


def test_help_loads_no_library_and_prints_in_any_code_page(tmp_path):
    arguments = ["-m", "vqseg", "phantom", "--help"]
    done = run_without((*SLOW, "numpy"), arguments, tmp_path, tmp_path, PYTHONIOENCODING="cp1252")
    assert "σ" in done.stdout, done.stderr
