"""The demo's simulated scans, as files like those that a user has."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg import progress
from vqseg.atomic import sparing
from vqseg.image import Image
from vqseg.io.write import write
from vqseg.phantoms.head import head_phantom
from vqseg.phantoms.phantom import Phantom
from vqseg.phantoms.speckle import lesion_phantom

SUBJECTS = 4
CUT_OFF = 3  # the subject whose scan misses the top of the brain


def write_scans(folder: Path) -> tuple[Phantom, Phantom]:
    """Write a head, an ultrasound picture and a BIDS study. Return the first two's phantoms."""
    with sparing():
        for subject in progress.track(range(1, SUBJECTS + 1), "Simulating heads", SUBJECTS):
            t1 = _channel(head_phantom(subject), "t1")
            if subject == CUT_OFF:
                t1 = Image.from_array(t1.array[..., : t1.grid.shape[2] * 2 // 3], affine=t1.affine)
            write(t1, study_scan(folder, f"sub-{subject:02}"))
        head = head_phantom(spacing=1.5, lesions=12)
        write(_channel(head, "t1"), folder / "t1.nii.gz")
        write(_channel(head, "ir"), folder / "flair.nii.gz")
        lesion = lesion_phantom(contrast=-10, outline="lobed", blur=(1.0, 2.0), display="log")
        write(lesion.image, folder / "ultrasound.png")
    return head, lesion


def study_scan(folder: Path, case: str) -> Path:
    """Where a case of the study has its T1."""
    return folder / "study" / case / "anat" / f"{case}_T1w.nii.gz"


def _channel(phantom: Phantom, name: str) -> Image:
    channel = phantom.image.array[phantom.image.channel_names.index(name)]
    return replace(phantom.image, stack=channel[np.newaxis, np.newaxis], channel_names=(name,))
