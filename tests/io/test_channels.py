import nibabel
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vqseg import InputError, read_image
from vqseg.io.channels import contrast_in


@pytest.fixture
def ramp(tmp_path, oblique):
    """Save a linear function of position, which linear interpolation reproduces."""

    def save(name, shape, scale=(1, 1, 1), shift=(0, 0, 0)):
        affine = oblique @ nibabel.affines.from_matvec(np.diag(scale) * 1.0, shift)
        places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
        nibabel.save(nibabel.Nifti1Image(places @ [1, 2, 3], affine), tmp_path / name)
        return tmp_path / name

    return save


def test_a_flipped_channel_is_not_interpolated(ramp):
    image = read_image(ramp("T1w.nii", (4, 5, 6)), ramp("t2.nii", (4, 5, 6), (-1, 1, 1), (3, 0, 0)))
    assert_allclose(*image.array)
    assert (image.notes, image.channel_names) == ((), ("t1", "t2"))


def test_a_coarser_channel_is_resampled_with_a_note(ramp):
    image = read_image(ramp("a.nii", (8, 9, 10)), ramp("b.nii", (6, 7, 3), (2, 2, 3), (-1, -1, 0)))
    assert_allclose(*image.array[..., :7], atol=1e-3)
    assert np.isnan(image.array[1, ..., 8:]).all()
    assert "Channel 2 was resampled" in image.notes[0]
    assert "20.0%" in image.notes[0]


def test_channels_that_do_not_overlap_are_refused(ramp):
    with pytest.raises(InputError, match="do not overlap"):
        read_image(ramp("a.nii", (8, 9, 10)), ramp("b.nii", (8, 9, 10), shift=(0, 9.5, 0)))


def test_channels_need_the_same_frames(ramp, tmp_path, oblique):
    nibabel.save(nibabel.Nifti1Image(np.ones((4, 5, 6, 2)), oblique), tmp_path / "loop.nii")
    with pytest.raises(InputError, match="2 frame"):
        read_image(ramp("a.nii", (4, 5, 6)), tmp_path / "loop.nii")


def test_pictures_need_one_size(tmp_path):
    for name, width in ("a.png", 5), ("b.png", 5), ("c.png", 6):
        PIL.Image.new("L", (width, 4), ord(name[0])).save(tmp_path / name)
    image = read_image(tmp_path / "a.png", tmp_path / "b.png")
    assert_array_equal(image.array[:, 0, 0], [97, 98])
    assert image.channel_names == ()
    with pytest.raises(InputError, match="do not say how the two lie"):
        read_image(tmp_path / "a.png", tmp_path / "c.png")


@pytest.mark.parametrize(
    ("text", "contrast"),
    [
        ("sub-01_PDw.nii.gz", "pd"), ("T2 FLAIR", "flair"), ("smith_john.nii", None),
        ("patient1.nii", None), ("t2_to_t1.nii", None), ("irene.png", None),
    ],
)  # fmt: skip
def test_only_known_words_name_a_channel(text, contrast):
    assert contrast_in(text) == contrast
