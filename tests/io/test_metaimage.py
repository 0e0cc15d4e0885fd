import numpy as np
import pytest
from numpy.testing import assert_array_equal

from vqseg import read_image

VALUES = np.random.default_rng(0).integers(0, 999, (4, 5, 6), np.int16)


def test_a_detached_header_with_accents(tmp_path, itk):
    volume = itk.GetImageFromArray(VALUES)
    volume.SetSpacing([0.1, 0.2, 0.3])
    itk.WriteImage(volume, tmp_path / "é a.mhd")
    image = read_image((tmp_path / "é a.mhd").rename(tmp_path / "é a.MHD"))
    assert_array_equal(image.array, VALUES)
    assert image.grid.spacing == (0.3, 0.2, 0.1)
    assert set(image.sources) == set(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint64", "float32"])
def test_compressed_vectors(tmp_path, itk, dtype):
    itk.WriteImage(itk.GetImageFromArray(VALUES.astype(dtype), True), tmp_path / "a.mha", True)
    assert_array_equal(
        read_image(tmp_path / "a.mha").array, np.moveaxis(VALUES.astype(dtype), -1, 0)
    )


def test_a_tracked_sequence_is_a_loop(tmp_path, itk):
    sequence = itk.GetImageFromArray(VALUES)
    for frame in range(4):
        sequence.SetMetaData(f"Seq_Frame{frame:04}_Timestamp", str(frame))
    itk.WriteImage(sequence, tmp_path / "a.igs.mha")
    image = read_image(tmp_path / "a.igs.mha")
    assert (image.frames, image.grid.shape) == (4, (5, 6))
    assert image.frame_interval == 1
