import numpy as np
import pytest

import vqseg
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.speckle import lesion_phantom

from .study import write_study


@pytest.fixture(scope="session")
def brain():
    return brain_phantom(spacing=(2.5, 2.5, 4))


@pytest.fixture
def brain_files(brain, tmp_path):
    """Two channels, then the mask."""
    (folder := tmp_path / "study" / "scans").mkdir(parents=True)
    paths = [folder / f"{name}.nii.gz" for name in ("t1", "t2", "mask")]
    for path, channel in zip(paths[:2], brain.image.stack[0], strict=False):
        vqseg.write(vqseg.Image(channel[None, None], brain.image.grid), path)
    vqseg.write(brain.mask, paths[2])
    return paths


@pytest.fixture(scope="session")
def pure_voxels(brain):
    """Tissue -> the voxel of the middle axial slice that lies deepest in it."""
    from scipy.ndimage import distance_transform_edt

    k = brain.truth.grid.shape[2] // 2
    depths = {v: distance_transform_edt(brain.truth.array[..., k] == v) for v in (1, 2, 3)}
    return {v: (*map(int, np.unravel_index(d.argmax(), d.shape)), k) for v, d in depths.items()}


@pytest.fixture(scope="session")
def lesion():
    """A dark disc of radius 30 in the middle of 128×160 pixels."""
    return lesion_phantom(shape=(128, 160), radius=30, contrast=-12, blur=1, display="log")


@pytest.fixture
def lesion_file(lesion, tmp_path):
    picture = lesion.image.array.round().clip(0, 255).astype(np.uint8)
    vqseg.write(vqseg.Image.from_array(picture), path := tmp_path / "lesion.png")
    return path


@pytest.fixture
def study(tmp_path):
    """A folder of five pictures, a.png to e.png."""
    return write_study(tmp_path / "scans", "abcde")
