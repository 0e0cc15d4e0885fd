import io
import shutil

import numpy as np
import PIL.Image
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import encaps, uid

from vqseg import InputError, read_image

GREY = np.random.default_rng(0).integers(0, 256, (3, 32, 40), np.uint8)
RGB = np.random.default_rng(1).integers(0, 256, (3, 32, 40, 3), np.uint8)
VOLUME = np.random.default_rng(2).integers(0, 4000, (5, 6, 7), np.uint16)


def compressed(dataset, frames, kind, fragments=1, **options):
    packed = []
    for frame in frames:
        PIL.Image.fromarray(frame).save(buffer := io.BytesIO(), kind, **options)
        packed.append(buffer.getvalue())
    dataset.PixelData = encaps.encapsulate(packed, fragments, has_bot=False)
    dataset["PixelData"].VR = "OB"
    return dataset


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)  # fmt: skip
@pytest.mark.parametrize("frames", [GREY, RGB, GREY * np.uint16(200)], ids=["grey", "rgb", "deep"])
def test_lossless_loops(tmp_path, dicom, syntax, frames):
    dataset = dicom.dataset(frames, "RGB" if frames is RGB else "MONOCHROME2", FrameTime=40)
    if syntax == uid.JPEG2000Lossless:
        compressed(dataset, frames, "JPEG2000", 2, no_jp2=True)
    elif syntax.is_compressed:
        dataset.compress(syntax)
    elif not syntax.is_little_endian:
        dataset.PixelData = frames.byteswap().tobytes()
    loop = read_image(dicom.save(dataset, tmp_path / "no extension é", syntax))
    assert (loop.modality, loop.frame_interval, loop.colour) == ("US", 0.04, frames is RGB)
    assert_array_equal(loop.array, np.moveaxis(frames, -1, 1) if frames is RGB else frames)
    assert all(frame.dtype.isnative and frame.flags.writeable for frame in loop.stack)


@pytest.mark.parametrize("photometric", ["YBR_FULL_422", "RGB"])
def test_jpeg_colours(tmp_path, dicom, photometric):
    frames = np.ones((2, 16, 16, 1), np.uint8) * np.array([200, 30, 90], np.uint8)
    options = {"quality": 95, "keep_rgb": photometric == "RGB"}
    dataset = compressed(dicom.dataset(frames, "RGB"), frames, "JPEG", 3, **options)
    dataset.PhotometricInterpretation = photometric
    loop = read_image(dicom.save(dataset, tmp_path / "a.dcm", uid.JPEGBaseline8Bit))
    assert_allclose(loop.array[:, :, 0, 0], [[200, 30, 90]] * 2, atol=3)


def test_lossless_jpeg(tmp_path, dicom, lossless_jpeg):
    dataset = dicom.dataset(VOLUME + 1)
    dataset.PixelData = encaps.encapsulate([lossless_jpeg(frame + 1) for frame in VOLUME])
    dataset["PixelData"].VR = "OB"
    loop = read_image(dicom.save(dataset, tmp_path / "a.dcm", uid.JPEGLosslessSV1))
    assert_array_equal(loop.array, VOLUME + 1)
    with pytest.raises(InputError, match="compressed as JPEG Extended"):
        read_image(dicom.save(dataset, tmp_path / "a.dcm", uid.JPEGExtended12Bit))


def test_planar_ybr(tmp_path, dicom):
    ybr = pydicom.pixels.convert_color_space(RGB[0], "RGB", "YBR_FULL")
    dataset = dicom.dataset(ybr, "YBR_FULL", PlanarConfiguration=1)
    dataset.PixelData = np.moveaxis(ybr, -1, 0).tobytes()
    found = read_image(dicom.save(dataset, tmp_path / "a.IMG")).array
    assert_allclose(np.moveaxis(found, 0, -1), RGB[0], atol=2)


@pytest.mark.parametrize(
    ("syntax", "order"), [(uid.ExplicitVRLittleEndian, "<"), (uid.ExplicitVRBigEndian, ">")]
)
def test_palette(tmp_path, dicom, rng, syntax, order):
    table = rng.integers(0, 65536, (3, 256))
    dataset = dicom.dataset(GREY[0], "PALETTE COLOR")
    for colour, entries in zip(["Red", "Green", "Blue"], table, strict=True):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        content = entries.astype(f"{order}u2").tobytes()
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", content)
    found = read_image(dicom.save(dataset, tmp_path / "a.dcm", syntax))
    assert_array_equal(found.array, table[:, GREY[0]])


def test_grey_stored_as_rgb_is_one_channel(tmp_path, dicom):
    dataset = dicom.dataset(np.repeat(GREY[..., None], 3, axis=-1), "RGB")
    loop = read_image(dicom.save(dataset, tmp_path / "a.dcm"))
    assert not loop.colour
    assert_array_equal(loop.array, GREY)


def test_monochrome1_uses_the_stored_bits(tmp_path, dicom):
    dataset = dicom.dataset(VOLUME[0], "MONOCHROME1", BitsStored=12, HighBit=11)
    assert_array_equal(read_image(dicom.save(dataset, tmp_path / "a.dcm")).array, 4095 - VOLUME[0])


def test_a_file_without_preamble(tmp_path, dicom):
    dataset = dicom.dataset(GREY[0])
    del dataset.file_meta
    dataset.save_as(tmp_path / "old", implicit_vr=True, little_endian=True)
    assert_array_equal(read_image(tmp_path / "old").array, GREY[0])


def test_video_inside_dicom(tmp_path, dicom, save_video):
    frames = np.repeat(np.arange(20, 220, 40, dtype=np.uint8), 32 * 40).reshape(5, 32, 40)
    dataset = dicom.dataset(frames, SequenceOfUltrasoundRegions=[dicom.region()])
    for name in "a.mp4", "a.h264":
        video = save_video(tmp_path / name, frames).read_bytes()
        dataset.PixelData = encaps.encapsulate([video], 3, has_bot=False)
        dataset["PixelData"].VR = "OB"
        loop = read_image(dicom.save(dataset, tmp_path / "a.dcm", uid.MPEG4HP41))
        assert loop.grid.spacing == pytest.approx((0.3, 0.2))
        assert_allclose([loop.grey(index).mean() for index in range(5)], frames[:, 0, 0], atol=3)


@pytest.mark.parametrize(
    ("regions", "expected"),
    [
        ([{}], (0.3, 0.2)),
        ([{"RegionSpatialFormat": 3, "across": 9.0}, {}, {"RegionDataType": 2}], (0.3, 0.2)),
        ([{"corner": (32, 40)}], (0.3, 0.2)),
        ([{"corner": (60, 39)}], (0.3, 0.2)),
        ([{"corner": (60, 75)}], "shrunk"),
        ([{}, {"across": 0.01}], "different scales"),
        ([{"RegionSpatialFormat": 2}], "no calibrated tissue"),
        ([{"PhysicalUnitsXDirection": 0}], "no calibrated tissue"),
        ([{"down": 0.0}], "no calibrated tissue"),
        ([], "no pixel size"),
    ],
)
def test_ultrasound_spacing(tmp_path, dicom, regions, expected):
    sequence = [dicom.region(**region) for region in regions]
    dataset = dicom.dataset(GREY[0], SequenceOfUltrasoundRegions=sequence, PixelSpacing=[1, 1])
    image = read_image(dicom.save(dataset, tmp_path / "a.dcm"))
    if isinstance(expected, str):
        assert image.grid.spacing is None
        assert expected in image.notes[0]
    else:
        assert (image.grid.spacing, image.notes) == (pytest.approx(expected), ())


def test_a_series_among_stray_files(tmp_path, dicom, oblique):
    files = dicom.series(tmp_path / "deep", VOLUME, oblique, RescaleSlope=(1, 2, 3, 4, 0.5))
    shutil.copy(files[0], tmp_path / "copy.dcm")
    (tmp_path / "README").write_text("stray")
    (tmp_path / "._IM0").write_bytes(bytes(200))
    screenshot = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesInstanceUID": "1.9"}
    dicom.save(dicom.dataset(GREY[0], **screenshot), tmp_path / "screenshot")
    report = dicom.dataset(GREY[0], SOPClassUID=uid.BasicTextSRStorage, SeriesInstanceUID="1.8")
    del report.PixelData
    dicom.save(report, tmp_path / "report")
    image = read_image(tmp_path)
    assert_array_equal(image.array, VOLUME * np.reshape([1, 2, 3, 4, 0.5], (5, 1, 1)))
    assert_allclose(image.affine, oblique[:, [2, 1, 0, 3]], atol=1e-4)
    assert (image.modality, image.channel_names, image.sources[0]) == ("MR", ("t2",), tmp_path)


def test_several_series_are_listed_and_can_be_chosen(tmp_path, dicom, oblique):
    dicom.series(tmp_path, VOLUME, oblique)
    dicom.series(tmp_path, VOLUME[:3] + 1, oblique, "B", SeriesInstanceUID="1.7", SeriesNumber=7)
    with pytest.raises(InputError, match=r"(?s)2 series.*@4  MR, t2, 5 image.*@7") as error:
        read_image(tmp_path)
    assert "Secret" not in str(error.value)
    assert_array_equal(read_image(f"{tmp_path}@7").array, VOLUME[:3] + 1)
    with pytest.raises(InputError, match="has no series 8"):
        read_image(f"{tmp_path}@8")


def test_echoes_are_channels_and_repeats_are_frames(tmp_path, dicom, oblique):
    for time in 2, 1, 3:
        for echo in 80, 9:
            tags = {"EchoTime": echo, "AcquisitionNumber": time}
            dicom.series(tmp_path, VOLUME + 100 * time + echo, oblique, f"{echo}-{-time}-", **tags)
    image = read_image(tmp_path)
    assert image.channel_names == ("TE 9 ms", "TE 80 ms")
    assert (image.array - VOLUME)[:, :, 2, 0, 0].tolist() == [[109, 180], [209, 280], [309, 380]]
    next(tmp_path.iterdir()).unlink()
    with pytest.raises(InputError, match="has a gap"):
        read_image(tmp_path)


@pytest.mark.parametrize("missing", [[1], [2], [1, 3], [1, 2, 3]])
def test_gaps_are_refused(tmp_path, dicom, oblique, missing):
    files = dicom.series(tmp_path, VOLUME, oblique, SpacingBetweenSlices=3)
    for index in missing:
        files[index].unlink()
    with pytest.raises(InputError, match=r"has a gap.*where 3 mm is expected"):
        read_image(tmp_path)


@pytest.mark.parametrize("length", [0, 140, 500, -10])
def test_a_cut_off_last_slice_is_not_dropped(tmp_path, dicom, oblique, length):
    last = dicom.series(tmp_path, VOLUME, oblique)[-1]
    last.with_suffix(".dcm").write_bytes(last.read_bytes()[:length])
    last.unlink()
    with pytest.raises(InputError, match=rf"{last.name}\.dcm is cut off"):
        read_image(tmp_path)


def test_a_tilted_stack_keeps_its_shear(tmp_path, dicom):
    tilted = np.array([[1, 0, 0, 0], [0, 1, 0.5, 0], [0, 0, 3, 0], [0, 0, 0, 1]])
    dicom.series(tmp_path, VOLUME, tilted)
    assert_allclose(read_image(tmp_path).affine, tilted[:, [2, 1, 0, 3]])


def test_what_is_no_stack_is_refused(tmp_path, dicom, oblique):
    dicom.series(tmp_path / "planes", VOLUME, oblique)
    dicom.series(tmp_path / "planes", VOLUME, np.eye(4), "B")
    dicom.series(tmp_path / "mosaic", VOLUME, oblique, ImageType=["ORIGINAL", "MOSAIC"])
    for index in range(2):
        dicom.save(dicom.dataset(GREY[index]), tmp_path / "stills" / str(index))
    for name, cause in ("planes", "orientations"), ("mosaic", "mosaic"), ("stills", "one file"):
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name)


def test_enhanced_frames_are_sorted_and_rescaled(tmp_path, dicom, oblique):
    depths, slopes = [3, 0, 4, 1, 2], [1, 2, 3, 4, 5]
    image = read_image(dicom.enhanced(tmp_path / "a", VOLUME, oblique, depths, slopes=slopes))
    assert_array_equal(image.array[depths], VOLUME * np.reshape(slopes, (5, 1, 1)))
    assert_allclose(image.affine, oblique[:, [2, 1, 0, 3]], atol=1e-4)


def test_a_series_with_burned_in_text_does_not_pass_for_mr(tmp_path, dicom, oblique):
    dicom.series(tmp_path, VOLUME, oblique, BurnedInAnnotation="YES")
    assert read_image(tmp_path).modality is None
