"""Make 0.2.0/batch.zip: two small studies with their output folders. Run it with release 0.2.0."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import vqseg

assert not hasattr(vqseg, "Output"), "this is not release 0.2.0"
with tempfile.TemporaryDirectory() as folder:
    top, rng = Path(folder), np.random.default_rng(0)
    for number in (1, 2):
        halves = rng.normal(np.repeat([20, 60], 4), size=(8, 8, 8)).astype(np.uint8)
        image = vqseg.Image.from_array(halves, spacing=2)
        vqseg.write(image, top / f"bids/sub-{number}/anat/sub-{number}_T1w.nii.gz")
        vqseg.write(image, top / f"scans/{'ab'[number - 1]}.nii.gz")
    vqseg.batch(top / "bids", top / "bids/derivatives/vqseg", "multispectral", classes=2, jobs=1)
    vqseg.batch(top / "scans", top / "results", "multispectral", classes=2, jobs=1)
    shutil.make_archive(str(Path(__file__).parent / "0.2.0/batch"), "zip", top)
