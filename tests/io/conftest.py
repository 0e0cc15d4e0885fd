import struct

import numpy as np
import pydicom
import pytest
from pydicom import uid
from scipy.spatial.transform import Rotation

from vqseg import Grid


@pytest.fixture(scope="session")
def oblique():
    """An affine that is rotated about every axis, with three different spacings."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", [20, -35, 50], degrees=True).as_matrix()
    affine[:3, :3] *= [0.8, 1.3, 3.0]
    affine[:3, 3] = [-40.5, 12.25, 7.0]
    return affine


@pytest.fixture(scope="session")
def itk():
    return pytest.importorskip("SimpleITK")


@pytest.fixture(scope="session")
def itk_grid(itk):
    """The grid and the array of a SimpleITK image, x first."""

    def convert(image):
        ndim = image.GetDimension()
        affine = np.eye(4)
        affine[:ndim, :ndim] = np.reshape(image.GetDirection(), (ndim, -1)) * image.GetSpacing()
        affine[:ndim, 3] = image.GetOrigin()
        grid = Grid(image.GetSize(), np.diag([-1, -1, 1, 1]) @ affine)
        return grid, itk.GetArrayFromImage(image).T

    return convert


def _dataset(pixels, photometric="MONOCHROME2", **elements):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    defaults = {
        "Modality": "US",
        "SOPClassUID": uid.UltrasoundImageStorage,
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": "1.2.3.4",
        "SeriesNumber": 4,
        "PatientName": "Secretname",
        "PatientID": "SECRET-ID",
        "InstitutionName": "Secret Hospital",
        "OtherPatientNames": "Secretalias",
        "SeriesDescription": "Secretname T2w",
    }
    dataset.update(defaults | elements)
    return dataset


def _item(**elements):
    item = pydicom.Dataset()
    item.update(elements)
    return item


class Dicom:
    """Makes DICOM files."""

    dataset = staticmethod(_dataset)
    item = staticmethod(_item)

    def save(self, dataset, path, syntax=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        if syntax:
            dataset.file_meta.TransferSyntaxUID = syntax
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)
        return path

    def region(self, across=0.02, down=0.03, corner=(10, 10), **elements):
        region = _item(
            RegionSpatialFormat=1, RegionDataType=1, PhysicalDeltaX=across, PhysicalDeltaY=down,
            PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3,
            RegionLocationMaxY1=corner[0], RegionLocationMaxX1=corner[1],
        )  # fmt: skip
        region.update(elements)
        return region

    def geometry(self, affine, index):
        """The position, orientation and spacing of a slice, from an affine for (x, y, z)."""
        lps = (np.diag([-1, -1, 1, 1]) @ affine)[:3]
        sizes = np.linalg.norm(lps[:, :2], axis=0)
        return {
            "ImagePositionPatient": (lps @ [0, 0, index, 1]).round(5).tolist(),
            "ImageOrientationPatient": (lps[:, :2] / sizes).T.ravel().round(7).tolist(),
            "PixelSpacing": sizes[::-1].round(6).tolist(),
        }

    def series(self, folder, volume, affine, prefix="IM", **elements):
        """One MR file a slice, named in an order that is not the slices'."""
        names = np.random.default_rng(1).permutation(len(volume))
        paths = []
        for index, (pixels, name) in enumerate(zip(volume, names, strict=True)):
            own = {key: value[index] for key, value in elements.items() if type(value) is tuple}
            common = {
                "Modality": "MR", "SOPClassUID": uid.MRImageStorage, "InstanceNumber": index + 1,
                "FrameOfReferenceUID": "1.2.3.9", "SliceThickness": 3,
            }  # fmt: skip
            dataset = _dataset(pixels, **common | self.geometry(affine, index) | elements | own)
            paths.append(self.save(dataset, folder / f"{prefix}{name}"))
        return paths

    def enhanced(self, path, frames, affine, depths, echoes=None, slopes=None):
        groups = []
        for frame, depth in enumerate(depths):
            place = self.geometry(affine, depth)
            groups.append(
                _item(
                    PlanePositionSequence=[
                        _item(ImagePositionPatient=place["ImagePositionPatient"])
                    ],
                    PixelMeasuresSequence=[
                        _item(PixelSpacing=place["PixelSpacing"], SliceThickness=3)
                    ],
                    MREchoSequence=[_item(EffectiveEchoTime=echoes[frame] if echoes else 9)],
                    PixelValueTransformationSequence=[
                        _item(RescaleSlope=slopes[frame] if slopes else 1, RescaleIntercept=0)
                    ],
                )
            )
        orientation = _item(ImageOrientationPatient=place["ImageOrientationPatient"])
        dataset = _dataset(
            frames, Modality="MR", SOPClassUID=uid.EnhancedMRImageStorage,
            FrameOfReferenceUID="1.2.3.9", PerFrameFunctionalGroupsSequence=groups,
            SharedFunctionalGroupsSequence=[_item(PlaneOrientationSequence=[orientation])],
        )  # fmt: skip
        return self.save(dataset, path)


@pytest.fixture(scope="session")
def dicom():
    return Dicom()


@pytest.fixture(scope="session")
def save_video():
    """Save grey or RGB frames, at 25 a second."""
    av = pytest.importorskip("av")

    def save(path, frames, codec="libx264", layout="yuv420p", options=None):
        with av.open(str(path), "w", options=options or {}) as container:
            stream = container.add_stream(codec, rate=25)
            stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
            stream.codec_context.pix_fmt = layout
            for frame in frames:
                picture = av.VideoFrame.from_ndarray(frame, "gray" if frame.ndim == 2 else "rgb24")
                container.mux(stream.encode(picture))
            container.mux(stream.encode())
        return path

    return save


@pytest.fixture(scope="session")
def lossless_jpeg():
    """Encode 15-bit grey values, each predicted from its left neighbour (ITU-T T.81, annex H)."""

    def encode(values):
        values = values.astype(int)
        predicted = np.column_stack([[2**15, *values[:-1, 0]], values[:, :-1]])
        bits = ""
        for error in (values - predicted).ravel().tolist():
            size = abs(error).bit_length()
            bits += f"{size:05b}" + f"{(error - (error < 0)) % 2**size:016b}"[16 - size :]
        bits += "1" * (-len(bits) % 8)
        scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
        frame = struct.pack(">BHHB3B", 16, *values.shape, 1, 1, 0x11, 0)
        codes = bytes([0, 0, 0, 0, 0, 17, *[0] * 11, *range(17)])
        segments = (0xC3, frame), (0xC4, codes), (0xDA, bytes([1, 1, 0, 1, 0, 0]))
        header = b"".join(struct.pack(">BBH", 255, m, len(body) + 2) + body for m, body in segments)
        return b"\xff\xd8" + header + scan + b"\xff\xd9"

    return encode
