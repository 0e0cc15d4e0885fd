"""What a header leaves open stays open: voxel sizes, sides, frame times and a TIFF's pages."""

import gzip
from dataclasses import replace
from fractions import Fraction

import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from vqseg import Image, InputError, Labels, Session, read_image, read_labels, write
from vqseg.io.read import stored_files

VOLUME = np.random.default_rng(0).integers(0, 3, (5, 6, 8), np.uint8)
TIMES = [0, 0.04, 0.08, 0.2, 0.24]


def patch(path, offset, values, dtype):
    content, new = bytearray(path.read_bytes()), np.array(values, dtype).tobytes()
    content[offset : offset + len(new)] = new
    path.write_bytes(content)
    return path


def save_metaimage(path, *lines):
    header = ["ObjectType = Image", "NDims = 3", "DimSize = 8 6 5", *lines]
    header += ["ElementType = MET_UCHAR", "ElementDataFile = LOCAL", ""]
    path.write_bytes("\n".join(header).encode() + VOLUME.tobytes())
    return path


def assert_uncalibrated(path):
    image = read_image(path)
    assert (image.grid.spacing, read_labels(path).grid.spacing) == (None, None)
    assert "sizes are in pixels" in image.notes[0]


@pytest.mark.parametrize("size", [0, np.nan])
@pytest.mark.parametrize("kind", ["plain", "qform", "gzip", "analyze"])
def test_a_voxel_size_of_zero_is_no_millimetre(tmp_path, kind, size):
    file = (nibabel.AnalyzeImage if kind == "analyze" else nibabel.Nifti1Image)(VOLUME, None)
    if kind == "qform":
        file.set_qform(np.diag([0.5, 0.5, 2, 1]), 1)
    file.to_filename(path := tmp_path / ("a.hdr" if kind == "analyze" else "a.nii"))
    content = patch(path, 80, [0.5, 0.5, size], "<f4").read_bytes()
    if kind == "gzip":
        (path := tmp_path / "a.nii.gz").write_bytes(gzip.compress(content))
    assert_uncalibrated(path)
    write(read_labels(path), tmp_path / "copy.nii")
    assert read_labels(tmp_path / "copy.nii").grid.spacing is None


def test_a_voxel_size_that_is_not_needed_may_be_zero(tmp_path):
    nibabel.Nifti1Image(VOLUME, np.diag([0.5, 0.5, 2, 1])).to_filename(tmp_path / "sform.nii")
    assert read_image(patch(tmp_path / "sform.nii", 88, 0, "<f4")).grid.spacing == (0.5, 0.5, 2)
    nibabel.Nifti1Image(VOLUME[..., :1], None).to_filename(tmp_path / "slice.nii")
    image = read_image(patch(tmp_path / "slice.nii", 80, [0.5, 0.5, 0], "<f4"))
    assert image.grid.squeezed().spacing == (0.5, 0.5)


def test_other_formats_invent_no_voxel_size(tmp_path, itk, dicom):
    nibabel.MGHImage(VOLUME, np.diag([2, 2, 2, 1])).to_filename(tmp_path / "a.mgh")
    assert_uncalibrated(patch(tmp_path / "a.mgh", 28, 0, ">i2"))
    for fields in (
        {"space directions": np.diag([1, 1, 0])},
        {"space directions": np.eye(3), "space units": ["pixel"] * 3},
    ):
        nrrd.write(str(tmp_path / "a.nrrd"), VOLUME, {"space": "RAS", **fields})
        assert_uncalibrated(tmp_path / "a.nrrd")
    assert_uncalibrated(save_metaimage(tmp_path / "a.mha"))
    with pytest.raises(InputError, match="spacing"):
        read_image(save_metaimage(tmp_path / "a.mha", "ElementSpacing = 2 2 0"))
    assert_uncalibrated(*dicom.series(tmp_path / "mr", VOLUME[:1], np.eye(4), PixelSpacing=[0, 0]))


def doubts_sides(path):
    return any("Left and right" in note for note in read_image(path).notes)


@pytest.mark.parametrize(("signs", "doubted"), [([1, 1], False), ([-1, 1], True), ([-1, -1], True)])
def test_a_qform_and_sform_that_disagree_on_sides(tmp_path, signs, doubted):
    file = nibabel.Nifti1Image(VOLUME, np.diag([*signs, 1.2, 1]))
    file.header.set_qform(np.eye(4), 1)
    file.to_filename(tmp_path / "a.nii")
    assert doubts_sides(tmp_path / "a.nii") == doubted


def test_formats_that_may_not_record_sides(tmp_path, itk):
    nibabel.AnalyzeImage(VOLUME, np.eye(4)).to_filename(tmp_path / "a.hdr")
    nibabel.Spm2AnalyzeImage(VOLUME, np.eye(4)).to_filename(tmp_path / "spm.hdr")
    assert doubts_sides(tmp_path / "a.hdr") and not doubts_sides(tmp_path / "spm.hdr")
    for space in "scanner-xyz", "3D-right-handed", "left-anterior-superior", "RAS":
        nrrd.write(
            str(tmp_path / "a.nrrd"), VOLUME, {"space": space, "space directions": np.eye(3)}
        )
        assert doubts_sides(tmp_path / "a.nrrd") == (space[0] in "s3")
    spacing, directions = "ElementSpacing = 1 1 2", "TransformMatrix = 1 0 0 0 1 0 0 0 1"
    assert doubts_sides(save_metaimage(tmp_path / "a.mha", spacing))
    assert not doubts_sides(save_metaimage(tmp_path / "a.mha", spacing, directions))


def save_timed_video(path, frames, times):
    av = pytest.importorskip("av")
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25)
        stream.height, stream.width = frames.shape[1:]
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "gray")
            frame.pts, frame.time_base = round(25 * time), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize("name", ["us", "mr", "a.mp4", "a.mkv", "a.ome.tif", "a.nrrd", "a.mha"])
def test_uneven_frame_times_are_kept(tmp_path, dicom, itk, name):
    path = tmp_path / name
    if name == "us":
        dicom.save(dicom.dataset(VOLUME, FrameTime=60, FrameTimeVector=[0, 40, 40, 120, 40]), path)
    elif name == "mr":
        for index, time in enumerate(TIMES):
            dicom.series(path, VOLUME[[index]], np.eye(4), f"{index}-", TriggerTime=1000 * time)
    elif name == "a.ome.tif":
        metadata = {"axes": "TYX", "TimeIncrement": 0.06, "Plane": {"DeltaT": TIMES}}
        tifffile.imwrite(path, VOLUME, metadata=metadata)
    elif name in ("a.nrrd", "a.mha"):
        stamps = {f"Seq_Frame{n:04}_Timestamp": str(7 + time) for n, time in enumerate(TIMES)}
        nrrd.write(str(tmp_path / "a.nrrd"), VOLUME.T, dict(stamps))
        save_metaimage(tmp_path / "a.mha", *map(" = ".join, stamps.items()))
    else:
        save_timed_video(path, VOLUME, TIMES)
    loop = read_image(path)
    assert_allclose(loop.times, TIMES, atol=1e-6)
    assert loop.frame_interval == pytest.approx(0.04)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.tif"])
def test_uneven_frame_times_are_written(tmp_path, name):
    labels = replace(Labels.from_array(VOLUME, frame_axis=0), frame_interval=0.04)
    write(replace(labels, frame_times=tuple(TIMES)), tmp_path / name)
    assert_allclose(read_labels(tmp_path / name).times, TIMES)
    write(labels, tmp_path / name)
    assert_allclose(read_labels(tmp_path / name).times, 0.04 * np.arange(5), rtol=1e-6)


def test_rounded_time_stamps_are_even(tmp_path, dicom):
    dataset = dicom.dataset(VOLUME[:4], FrameTimeVector=[0, 33, 34, 33])
    loop = read_image(dicom.save(dataset, tmp_path / "us"))
    assert (loop.frame_times, loop.frame_interval) == (None, pytest.approx(1 / 30))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("pages", [2, 3, 5])
@pytest.mark.parametrize("options", [{}, {"imagej": True, "metadata": {"axes": "ZYX"}}])
def test_a_tiffs_pages_are_what_its_path_says(tmp_path, pages, options):
    tifffile.imwrite(path := tmp_path / "a@b.tif", VOLUME[:pages], **options)
    for choice, counts in ("channels", (1, pages, 2)), ("frames", (pages, 1, 2)):
        image = read_image(f"{path}@{choice}")
        assert (image.frames, image.channels, image.grid.ndim, image.colour) == (*counts, False)
        assert_array_equal(image.array, VOLUME[:pages])
    assert read_image(f"{path}@slices").notes == ()
    assert read_labels(f"{path}@frames").frames == pages
    assert stored_files(f"{path}@channels") == (path,)
    with pytest.raises(InputError, match="expected @channels or @frames or @slices"):
        read_image(f"{path}@echoes")


def test_a_fourth_axis_can_be_channels(tmp_path):
    nibabel.Nifti1Image(np.stack([VOLUME, 2 * VOLUME], -1), np.eye(4)).to_filename(
        tmp_path / "a.nii"
    )
    image = read_image(tmp_path / "a.nii@channels")
    assert (image.frames, image.channels) == (1, 2)
    assert_array_equal(image.array[1], 2 * VOLUME)
    write(Image.from_array(VOLUME), tmp_path / "b.nii")
    with pytest.raises(InputError, match="no fourth axis"):
        read_image(tmp_path / "b.nii@channels")


def test_the_note_on_a_missing_spacing_goes_once_one_is_given(cli, tmp_path):
    file = nibabel.Nifti1Image(np.eye(16, dtype=np.uint8), None)
    file.header["pixdim"][1:3] = np.nan
    nibabel.save(file, path := tmp_path / "a.nii")
    session = Session(path, "multispectral")
    assert "give a spacing" in session.notes[0]
    session.calibrate([(0, 0), (0, 10)], millimetres=5)
    assert not session.notes
    assert not cli("measure", path, "--image", path, "--spacing", 0.5).err
