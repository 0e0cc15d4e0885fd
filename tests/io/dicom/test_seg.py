import shutil
import subprocess

import highdicom
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vqseg import InputError, Labels, read_image, read_labels, write
from vqseg.io.inputs import as_labels

VALUES = np.random.default_rng(0).integers(0, 3, (5, 6, 7)).astype(np.uint16)
TILTED = np.array([[1, 0, 0, 0], [0, 1, 1.1, 0], [0, 0, 4, 0], [0, 0, 0, 1]])


def save_seg(source, path, values=VALUES, **fields):
    image = read_image(source)
    write(Labels(values[np.newaxis], image.grid, sources=image.sources, **fields), path)
    return image


def test_each_frame_refers_to_its_slice(tmp_path, dicom, oblique, recwarn):
    files = dicom.series(tmp_path / "series", VALUES, oblique)
    image = save_seg(tmp_path / "series", tmp_path / "seg.dcm", names={2: "lésion"})
    assert not [warning for warning in recwarn if "Secret" in str(warning.message)]
    seg = highdicom.seg.segread(tmp_path / "seg.dcm")
    instances = [pydicom.dcmread(path).SOPInstanceUID for path in files]
    assert_array_equal(seg.get_pixels_by_source_instance(instances, combine_segments=True), VALUES)
    volume = seg.get_volume(combine_segments=True)
    found = Labels.from_array(volume.array, affine=volume.get_affine("RAS"))
    assert_array_equal(as_labels(found, image.grid).array, VALUES)
    assert as_labels(tmp_path / "seg.dcm").names == {2: "lésion"}
    assert_array_equal(read_image(tmp_path / "seg.dcm").array, VALUES)


def test_itk_reads_its_geometry(tmp_path, dicom, oblique, itk, itk_grid):
    mask = VALUES[:, :, :4] > 0  # ITK unpacks only whole bytes
    dicom.series(tmp_path / "series", mask.astype(np.uint16), oblique)
    image = save_seg(tmp_path / "series", tmp_path / "seg.dcm", mask)
    grid, values = itk_grid(itk.ReadImage(tmp_path / "seg.dcm"))
    assert_array_equal(as_labels(Labels(values[None], grid), image.grid).array > 0, mask)


def test_it_is_repeatable_and_keeps_only_what_files_it(tmp_path, dicom, oblique):
    dicom.series(tmp_path / "series", VALUES, oblique, PatientAddress="Secret Street")
    for name in "a.dcm", "series/b.dcm":
        save_seg(tmp_path / "series", tmp_path / name)
    assert (tmp_path / "a.dcm").read_bytes() == (tmp_path / "series/b.dcm").read_bytes()
    seg = pydicom.dcmread(tmp_path / "a.dcm")
    secrets = {each.keyword for each in seg.iterall() if "secret" in str(each.value).lower()}
    assert (secrets, seg.StudyInstanceUID) == ({"PatientName", "PatientID"}, "1.2.3")
    assert read_image(tmp_path / "series").grid.shape == VALUES.shape


@pytest.mark.parametrize("echoes", [[9], [9, 80]])
def test_enhanced_source(tmp_path, dicom, oblique, echoes):
    depths = [3, 0, 4, 1, 2] * len(echoes)
    times = np.repeat(echoes, 5).tolist()
    source = dicom.enhanced(tmp_path / "mr", VALUES[depths], oblique, depths, times)
    image = save_seg(source, tmp_path / "seg.dcm")
    assert_array_equal(as_labels(tmp_path / "seg.dcm", image.grid).array, VALUES)


@pytest.mark.parametrize("values", [VALUES[0], (VALUES[0] > 0) * 255, VALUES[0] * 0])
def test_ultrasound_still(tmp_path, dicom, values):
    dataset = dicom.dataset(VALUES[0], SequenceOfUltrasoundRegions=[dicom.region(corner=(5, 6))])
    image = save_seg(dicom.save(dataset, tmp_path / "us"), tmp_path / "seg.dcm", values)
    assert_array_equal(as_labels(tmp_path / "seg.dcm", image.grid).array, values)
    assert_allclose(as_labels(tmp_path / "seg.dcm").grid.spacing, (0.3, 0.2))


@pytest.fixture
def others_seg(tmp_path, dicom):
    """Save a SEG as another program would, without its empty slices."""

    def save(values, affine, kind="BINARY", omit=True, **measures):
        blank = ["PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate"]
        blank = dict.fromkeys([*blank, "StudyTime"], "")
        files = dicom.series(tmp_path / "series", values, affine, PatientName="A^B", **blank)
        code = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
        segments = [highdicom.seg.SegmentDescription(n, "s", code, code, "MANUAL") for n in (1, 2)]
        seg = highdicom.seg.Segmentation(
            [pydicom.dcmread(path) for path in files], values.astype(np.uint8), kind, segments,
            "1.5", 1, "1.6", 1, "maker", "model", "1", "1", omit_empty_frames=omit,
        )  # fmt: skip
        seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].update(measures)
        seg.save_as(tmp_path / "seg.dcm")
        return tmp_path / "seg.dcm", read_image(tmp_path / "series").grid

    return save


def on_slices(*slices):
    values = np.zeros((12, 6, 7), np.uint16)
    values[list(slices)] = VALUES[0]
    return values


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP"])
def test_a_seg_without_its_empty_slices(others_seg, oblique, kind):
    values = on_slices(1, 3, 4)
    assert_array_equal(as_labels(*others_seg(values, oblique, kind)).array, values)


@pytest.mark.parametrize("tilt", [0, 0.3])
@pytest.mark.parametrize(
    ("slices", "step", "spacing", "thickness"),
    [
        ((2, 8), 3, None, 3),
        ((2, 8), 4, 4, 3),
        ((2, 4, 7), 4, None, 3),  # no two are neighbours, and the thickness is not the step
        ((2, 3, 9), 2, None, 3),
        ((2, 3, 4), 4, 7, None),
        (range(12), 6, None, 3),
        (range(12), 4, 2, 2),
    ],
)
def test_depth_is_the_series(others_seg, slices, step, spacing, thickness, tilt):
    affine = np.diag([1.0, 1, step * np.cos(tilt), 1])
    affine[1, 2] = step * np.sin(tilt)
    values = on_slices(*slices)
    path, grid = others_seg(values, affine, SpacingBetweenSlices=spacing, SliceThickness=thickness)
    assert read_labels(path).grid.spacing[0] == pytest.approx(step, rel=1e-4)
    assert_array_equal(as_labels(path, grid).array, values)


def test_a_writer_that_keeps_empty_frames_has_left_none_out(others_seg):
    path, _ = others_seg(
        on_slices(0)[:2], np.diag([1, 1, 6, 1]), omit=False, SpacingBetweenSlices=3
    )
    assert read_labels(path).grid.spacing[0] == 6


def test_a_depth_that_nothing_tells_is_refused(others_seg):
    path, _ = others_seg(on_slices(2, 7), np.diag([1, 1, 4, 1]), SpacingBetweenSlices=None)
    with pytest.raises(InputError, match="how far apart slices are"):
        read_labels(path)


def test_time_points_are_not_merged(others_seg):
    values = on_slices(2, 3)
    values[2, :3] = values[3, 3:] = 0
    seg = pydicom.dcmread(path := others_seg(values, np.eye(4))[0])
    for frame in seg.PerFrameFunctionalGroupsSequence:
        frame.PlanePositionSequence[0].ImagePositionPatient = [0, 0, 0]
    seg.save_as(path)
    with pytest.raises(InputError, match="several volumes"):
        read_labels(path)
    for frame in seg.PerFrameFunctionalGroupsSequence:
        del frame.PlanePositionSequence
    seg.save_as(path)
    with pytest.raises(InputError, match="several frames"):
        read_labels(path)


@pytest.mark.parametrize("spacing", [None, 2, -4])
def test_the_depth_that_it_states_is_the_true_one(tmp_path, dicom, spacing):
    stated = {"SliceThickness": None, "SpacingBetweenSlices": spacing}
    dicom.series(tmp_path / "series", VALUES, TILTED, **stated)
    image = save_seg(tmp_path / "series", tmp_path / "seg.dcm")
    seg = pydicom.dcmread(tmp_path / "seg.dcm")
    measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert (measures.SliceThickness, measures.SpacingBetweenSlices) == (4, 4)
    assert_array_equal(as_labels(tmp_path / "seg.dcm", image.grid).array, VALUES)


def errors_in(path):
    if not shutil.which("dciodvfy"):
        pytest.skip("needs dciodvfy, from dicom3tools")
    verdict = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    assert "Segmentation" in verdict.stderr
    return [line for line in verdict.stderr.splitlines() if line.startswith("Error")]


@pytest.mark.parametrize(
    ("elements", "values", "names"),
    [
        ({}, VALUES, {1: "é" * 70, 2: "a\\b\x01\n"}),
        ({"SliceThickness": None, "SpacingBetweenSlices": -4}, VALUES, {}),
        ({"SliceThickness": None}, VALUES[:1], {}),
        ({"FrameOfReferenceUID": None}, 0 * VALUES, dict.fromkeys(range(1, 30), "empty")),
        ({"PatientSex": "U", "PatientBirthDate": "0000", "StudyID": "1" * 30}, VALUES, {}),
        ({"StudyDate": "1997.04.24", "StudyTime": "14:04:38"}, on_slices(2, 8) * 200, {}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_series_seg_is_valid(tmp_path, dicom, elements, values, names):
    dicom.series(tmp_path / "series", values, TILTED, **elements)
    image = save_seg(tmp_path / "series", tmp_path / "seg.dcm", values.squeeze(), names=names)
    assert_array_equal(as_labels(tmp_path / "seg.dcm", image.grid).array, values.squeeze())
    assert not errors_in(tmp_path / "seg.dcm")


@pytest.mark.parametrize("files", [[[3, 0, 4, 1, 2]], [[0, 1], [2, 3, 4]], [[n] for n in range(5)]])
def test_an_enhanced_files_seg_is_valid(tmp_path, dicom, oblique, files):
    for depths in files:
        dicom.enhanced(tmp_path / "mr" / str(depths[0]), VALUES[depths].squeeze(), oblique, depths)
    image = save_seg(tmp_path / "mr", tmp_path / "seg.dcm")
    assert_array_equal(as_labels(tmp_path / "seg.dcm", image.grid).array, VALUES)
    assert not errors_in(tmp_path / "seg.dcm")


@pytest.mark.parametrize("across", [0.0, 0.07 / 3])
def test_a_stills_seg_is_valid(tmp_path, dicom, across):
    regions = [dicom.region(across, corner=(5, 6))]
    dataset = dicom.dataset(VALUES[0], SequenceOfUltrasoundRegions=regions)
    save_seg(dicom.save(dataset, tmp_path / "us"), tmp_path / "seg.dcm", VALUES[0])
    assert not errors_in(tmp_path / "seg.dcm")


@pytest.mark.parametrize(
    "name", ["ExplVR_BigEnd.dcm", "OBXXXX1A.dcm", "MR_small.dcm", "mr_series", "xa30_enhanced.dcm"]
)
def test_a_real_scans_seg_is_valid(tmp_path, data, name):
    voxels = read_image(source := data / "formats" / "public" / name).stack[0][0]
    save_seg(source, tmp_path / "seg.dcm", (voxels > voxels.mean()).astype(np.uint8))
    assert not errors_in(tmp_path / "seg.dcm")


@pytest.mark.parametrize("kind", ["ultrasound", "uncalibrated", "many classes", "mr", "mr volumes"])
def test_a_cine_loop(tmp_path, dicom, oblique, kind):
    values = np.stack([VALUES, VALUES[::-1], 0 * VALUES]) if kind == "mr volumes" else VALUES.copy()
    values[-1] = 0
    if kind.startswith("mr"):
        for time, frame in enumerate(values):
            volume = frame.reshape(-1, 6, 7)
            dicom.series(tmp_path / "loop", volume, oblique, f"{time}-", TriggerTime=40 * time)
    else:
        regions = [dicom.region(0.02 * (kind != "uncalibrated"), corner=(5, 6))]
        dataset = dicom.dataset(values, FrameTime=40, SequenceOfUltrasoundRegions=regions)
        dataset.SOPClassUID = pydicom.uid.UltrasoundMultiFrameImageStorage
        dicom.save(dataset, tmp_path / "loop")
    names = {value: f"part {value}" for value in range(1, 30 if kind == "many classes" else 3)}
    loop = read_image(tmp_path / "loop")
    write(Labels(values, loop.grid, names, sources=loop.sources), tmp_path / "seg.dcm")
    labels = as_labels(tmp_path / "seg.dcm", loop.grid)
    assert_array_equal(labels.array, values)
    assert labels.names == names
    if not kind.startswith("mr"):
        seg = highdicom.seg.segread(tmp_path / "seg.dcm")
        found = seg.get_pixels_by_source_frame(
            dataset.SOPInstanceUID, range(1, 6), combine_segments=True
        )
        assert_array_equal(found, values)
    assert not errors_in(tmp_path / "seg.dcm")


def test_colours_are_those_that_highdicom_reads(tmp_path, dicom):
    source = dicom.save(dicom.dataset(VALUES[0]), tmp_path / "us")
    save_seg(source, tmp_path / "seg.dcm", VALUES[0], colours={1: "#fa3253"})
    segment = highdicom.seg.segread(tmp_path / "seg.dcm").get_segment_description(1)
    colour = highdicom.color.CIELabColor.from_dicom_value(segment.RecommendedDisplayCIELabValue)
    assert_allclose(colour.to_rgb(), (250, 50, 83), atol=2)


def test_what_a_seg_cannot_refer_to_is_refused_by_name(tmp_path, dicom):
    for source, cause in [
        (dicom.dataset(VALUES, FrameTime=40), "each of the 5 frames"),
        (dicom.dataset(VALUES[0], StudyInstanceUID=""), "no valid StudyInstanceUID"),
    ]:
        with pytest.raises(InputError, match=cause):
            save_seg(dicom.save(source, tmp_path / "us"), tmp_path / "seg.dcm", VALUES[0])


def test_labels_off_the_sources_grid_are_refused(tmp_path, dicom, oblique):
    dicom.series(tmp_path / "series", VALUES, oblique)
    image = read_image(tmp_path / "series")
    labels = Labels(VALUES[np.newaxis], image.grid.with_spacing(2), sources=image.sources)
    with pytest.raises(InputError, match="has to lie on the images"):
        write(labels, tmp_path / "seg.dcm")
