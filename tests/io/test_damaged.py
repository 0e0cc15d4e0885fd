"""Cut-off files and false headers give an InputError that names the file."""

import gzip
import struct
import sys
import tracemalloc
import zlib

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from vqseg import Image, InputError, read_image, read_labels, write

FRAMES = np.random.default_rng(0).integers(0, 256, (4, 32, 48), np.uint8)
NAMES = [
    "loop.nii", "loop.nii.gz", "volume.nii.gz", "volume.mgz", "loop.nrrd", "loop.tif", "pages.tif",
    "lzw.tif", "imagej.tif", "still.png", "still.jpg", "volume.npy", "plain.dcm", "rle.dcm",
    "jpeg-ls.dcm", "deflated.dcm", "plain.mha", "packed.mha", "loop.mp4", "loop.avi", "loop.mkv",
]  # fmt: skip


@pytest.fixture(scope="module")
def samples(tmp_path_factory, dicom, itk, save_video):
    folder = tmp_path_factory.mktemp("samples")
    for name in "loop.nii", "loop.nii.gz", "loop.nrrd", "loop.tif":
        write(Image.from_array(FRAMES, frame_axis=0), folder / name)
    for name in "volume.nii.gz", "volume.npy":
        write(Image.from_array(FRAMES), folder / name)
    nibabel.save(nibabel.MGHImage(FRAMES, np.eye(4)), folder / "volume.mgz")
    first, *rest = map(PIL.Image.fromarray, FRAMES)
    first.save(folder / "still.png")
    first.save(folder / "still.jpg")
    first.save(folder / "pages.tif", save_all=True, append_images=rest)
    first.save(folder / "lzw.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    tifffile.imwrite(folder / "imagej.tif", FRAMES, imagej=True, metadata={"axes": "TYX"})
    dicom.save(dicom.dataset(FRAMES), folder / "plain.dcm")
    dicom.save(dicom.dataset(FRAMES), folder / "deflated.dcm", uid.DeflatedExplicitVRLittleEndian)
    for name, syntax in ("rle.dcm", uid.RLELossless), ("jpeg-ls.dcm", uid.JPEGLSLossless):
        dataset = dicom.dataset(FRAMES)
        dataset.compress(syntax)
        dicom.save(dataset, folder / name)
    itk.WriteImage(itk.GetImageFromArray(FRAMES), folder / "plain.mha")
    itk.WriteImage(itk.GetImageFromArray(FRAMES), folder / "packed.mha", useCompression=True)
    save_video(folder / "loop.mp4", FRAMES, options={"movflags": "faststart"})
    save_video(folder / "loop.avi", FRAMES, "mjpeg", "yuvj420p")
    save_video(folder / "loop.mkv", FRAMES, "ffv1", "gray")
    return folder


@pytest.mark.parametrize("name", NAMES)
@given(share=st.integers(0, 999))
def test_a_cut_off_file_is_refused_or_has_lost_nothing(samples, name, share):
    whole, cut = (samples / name).read_bytes(), samples / f"cut-{name}"
    cut.write_bytes(whole[: len(whole) * share // 1000])
    try:
        found = read_image(cut).array
    except InputError as error:
        assert str(cut) in str(error)
    else:
        np.testing.assert_array_equal(found, read_image(samples / name).array)


@pytest.mark.parametrize("name", ["loop.nii.gz", "rle.dcm", "plain.dcm", "loop.avi", "loop.tif"])
def test_a_cut_off_loop_is_refused_when_it_is_opened(samples, name):
    whole, cut = (samples / name).read_bytes(), samples / f"cut-{name}"
    cut.write_bytes(whole[: len(whole) * 7 // 8])
    with pytest.raises(InputError, match="cut off"):
        read_image(cut)


def test_a_loop_that_vanishes_is_refused_when_a_frame_is_asked_for(tmp_path, dicom):
    loop = read_image(dicom.save(dicom.dataset(FRAMES), tmp_path / "loop.dcm"))
    (tmp_path / "loop.dcm").write_bytes(b"")
    with pytest.raises(InputError, match=r"loop\.dcm is cut off"):
        loop.stack[2]


@pytest.mark.parametrize("name", ["volume.nii.gz", "packed.mha", "loop.nrrd"])
def test_a_flipped_bit_fails_the_checksum(samples, name):
    damaged = bytearray((samples / name).read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (samples / f"flipped-{name}").write_bytes(damaged)
    with pytest.raises(InputError, match="damaged"):
        read_image(samples / f"flipped-{name}")


def false_header(name, side, samples, dicom):
    """A small file whose header claims ``side`` voxels along each axis."""
    if ".nii" in name:
        header = nibabel.Nifti1Header()
        header.set_data_shape((side,) * 3)
        header["vox_offset"] = 352
        content = header.binaryblock + bytes(1000)
        return gzip.compress(content) if name.endswith(".gz") else content
    if name.endswith(".nrrd"):
        fields = f"type: uint8\ndimension: 3\nsizes: {side} {side} {side}\nencoding: gzip"
        return f"NRRD0004\n{fields}\n\n".encode() + gzip.compress(bytes(1000))
    content = (samples / name).read_bytes()
    if name.endswith(".mha"):
        return content.replace(b"48 32 4", f"{side} {side} {side}".encode())
    if name.endswith(".npy"):
        return content.replace(
            b"(4, 32, 48), }" + b" " * 10, f"{(side,) * 3}, }}".ljust(24).encode()
        )
    if name.endswith(".png"):
        chunk = b"IHDR" + struct.pack(">II", 8 * side, 8 * side) + content[24:29]
        return content[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:]
    if name.endswith(".jpg"):
        return content.replace(
            struct.pack(">BHH", 8, 32, 48), struct.pack(">BHH", 8, *[2 * side] * 2)
        )
    scratch = samples / f"scratch-{name}"
    scratch.write_bytes(content)
    if name.endswith(".tif"):
        with tifffile.TiffFile(scratch, mode="r+") as file:
            for page in file.pages:
                for tag in "ImageWidth", "ImageLength", "RowsPerStrip":
                    page.tags[tag].overwrite(min(8 * side, 60000))
        return scratch.read_bytes()
    from pydicom import dcmread

    dataset = dcmread(scratch)
    dataset.Rows = dataset.Columns = dataset.NumberOfFrames = side
    return dicom.save(dataset, scratch).read_bytes()


@pytest.mark.parametrize("side", [1000, 30000])
@pytest.mark.parametrize(
    "name",
    [
        "a.nii", "a.nii.gz", "a.nrrd", "plain.mha", "packed.mha", "volume.npy", "still.png",
        "still.jpg", "pages.tif", "lzw.tif", "plain.dcm", "rle.dcm", "jpeg-ls.dcm",
    ],
)  # fmt: skip
def test_a_false_claim_is_refused_without_allocating_it(samples, dicom, tmp_path, name, side):
    (tmp_path / name).write_bytes(false_header(name, side, samples, dicom))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"claims|holds \d+ of|greater than file"):
            read_image(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("read", [read_image, read_labels])
def test_what_is_no_scan(tmp_path, read):
    (tmp_path / "notes.txt").write_text("text")
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    for name, cause in [
        ("absent.nii", "does not exist"),
        ("notes.txt", "none of the extensions"),
        ("objects.npy", "not NumPy"),
        ("", "holds no DICOM image"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "library", "module", "extra"),
    [("loop.mp4", "av", "video", "video"), ("plain.mha", "SimpleITK", "metaimage", "itk")],
)
def test_a_missing_extra_is_named(samples, monkeypatch, name, library, module, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"vqseg.io.{module}", raising=False)
    with pytest.raises(InputError, match=rf"vqseg\[{extra}\]"):
        read_image(samples / name)
