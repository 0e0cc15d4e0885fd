"""Draw the README's picture: python examples/overview_picture.py docs/overview.jpg"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image

import vqseg
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.report.overlay import save_overlay

HEIGHT = 360


def panel(phantom, preset):
    result = vqseg.segment(phantom.image, preset, mask=phantom.mask)
    with tempfile.TemporaryDirectory() as folder:
        save_overlay(phantom.image, result.labels, path := Path(folder, "panel.png"), HEIGHT)
        with PIL.Image.open(path) as picture:
            return np.asarray(picture.convert("RGB"))


if __name__ == "__main__":
    lesion = panel(lesion_phantom(), "ultrasound")
    brain = panel(brain_phantom(size=175, spacing=1), "brain")
    PIL.Image.fromarray(np.hstack([lesion, brain])).save(sys.argv[1], quality=85)
