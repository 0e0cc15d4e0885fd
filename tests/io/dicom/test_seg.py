import highdicom
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vqseg import InputError, Labels, read_image, write
from vqseg.io.inputs import as_labels

VALUES = np.random.default_rng(0).integers(0, 3, (5, 6, 7)).astype(np.uint16)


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


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP"])
def test_a_seg_without_its_empty_slices(tmp_path, dicom, oblique, kind):
    empty = dict.fromkeys(["PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"], "")
    empty |= {"StudyDate": "", "StudyTime": ""}
    files = dicom.series(tmp_path / "series", VALUES, oblique, PatientName="A^B", **empty)
    values = (VALUES * np.reshape([0, 1, 0, 1, 1], (5, 1, 1))).astype(np.uint8)
    code = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    segments = [highdicom.seg.SegmentDescription(n, f"s{n}", code, code, "MANUAL") for n in (1, 2)]
    highdicom.seg.Segmentation(
        [pydicom.dcmread(path) for path in files], values, kind, segments, "1.5", 1, "1.6", 1,
        "maker", "model", "1", "1",
    ).save_as(tmp_path / "seg.dcm")  # fmt: skip
    found = as_labels(tmp_path / "seg.dcm", read_image(tmp_path / "series").grid)
    assert_array_equal(found.array, values)


def test_labels_off_the_sources_grid_are_refused(tmp_path, dicom, oblique):
    dicom.series(tmp_path / "series", VALUES, oblique)
    image = read_image(tmp_path / "series")
    labels = Labels(VALUES[np.newaxis], image.grid.with_spacing(2), sources=image.sources)
    with pytest.raises(InputError, match="has to lie on the images"):
        write(labels, tmp_path / "seg.dcm")
