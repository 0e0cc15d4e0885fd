"""Every file that a scan depends on is known, and none is written over."""

import nibabel
import numpy as np
import pytest
import tifffile

from vqseg import InputError, read_image, read_labels, write
from vqseg.io.read import stored_files

VALUES = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
NHDR = "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 4 3 2\nencoding: raw\ndata file: {}\n"
MHD = "NDims = 3\nDimSize = 4 3 2\nElementType = MET_UCHAR\nElementDataFile = {}\n"
HEADERS = pytest.mark.parametrize(("name", "header"), [("a.nhdr", NHDR), ("a.mhd", MHD)])


@HEADERS
def test_detached_voxels_of_any_name(tmp_path, itk, name, header):
    path, voxels = tmp_path / name, tmp_path / "data/other.npy"
    voxels.parent.mkdir()
    VALUES.tofile(voxels)
    path.write_text(header.format("data/other.npy"))
    labels = read_labels(path)
    assert stored_files(path) == read_image(path).sources == labels.sources == (path, voxels)
    with pytest.raises(InputError, match="is an input"):
        write(labels, voxels)


@HEADERS
@pytest.mark.parametrize("files", ["LIST\none.raw\ntwo.raw", "slice%d.raw 1 2 1"])
def test_voxels_in_several_files_are_refused_by_name(tmp_path, itk, name, header, files):
    (tmp_path / name).write_text(header.format(files))
    with pytest.raises(InputError, match="several files"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["a.hdr", "a.img", "A.HDR", "a.img.gz"])
def test_analyze_with_spms_matrix(tmp_path, oblique, name):
    nibabel.Spm2AnalyzeImage(VALUES, oblique).to_filename(tmp_path / name)
    files = set(tmp_path.iterdir())
    assert len(files) == 3
    assert set(stored_files(tmp_path / name)) == set(read_image(tmp_path / name).sources) == files


def test_ome_planes_in_other_files(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID>'
        "</TiffData>"
        for z in range(2)
    )
    for z, plane in enumerate(VALUES):
        header = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels'
            ' Type="uint8" DimensionOrder="XYZCT" SizeX="4" SizeY="3" SizeZ="2" SizeC="1"'
            f' SizeT="1"><Channel SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", plane, description=header, metadata=None)
    image = read_image(tmp_path / "0.ome.tif")
    np.testing.assert_array_equal(image.array, VALUES)
    assert (
        stored_files(tmp_path / "0.ome.tif") == image.sources == tuple(sorted(tmp_path.iterdir()))
    )


def test_folders_and_what_cannot_be_read(tmp_path):
    (tmp_path / "deeper").mkdir()
    files = (tmp_path / "a.nhdr", tmp_path / "deeper/b.tif")
    for file in files:
        file.write_text("damaged")
        assert stored_files(file) == (file,)
    assert stored_files(tmp_path) == stored_files(f"{tmp_path}@7") == files
    assert stored_files(tmp_path / "absent.mhd") == ()


@pytest.mark.parametrize("name", ["a.hdr", "a.img", "a.nhdr", "a.mhd"])
def test_no_format_is_written_that_needs_a_side_file(tmp_path, name):
    np.save(tmp_path / "a.npy", VALUES)
    with pytest.raises(InputError, match="no format that vqseg writes"):
        write(read_labels(tmp_path / "a.npy"), tmp_path / name)
