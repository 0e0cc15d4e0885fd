"""Each reader and writer beside the bare library call and SimpleITK, and the memory of loops."""

import io
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import av
import highdicom
import nibabel
import nrrd
import numpy as np
import PIL.Image
import pydicom
import SimpleITK
import tifffile
from harness import best_time, duration, print_table, run_measured
from pydicom import encaps, uid

import vqseg
from vqseg.phantoms.brain import brain_phantom

AFFINE = np.diag([-1.0, -1, 1, 1])
# Reads a loop and writes a threshold of it, a frame at a time.
PASS_THROUGH = """
import sys, vqseg
from vqseg.core.frames import LazyStack
loop = vqseg.read_image(sys.argv[1])
labels = vqseg.Labels(LazyStack(loop.frames, lambda i: loop.grey(i) > 99), loop.grid)
vqseg.write(labels, sys.argv[2])
"""


def speckle_frames(count, shape):
    rng = np.random.default_rng(0)
    inside = np.hypot(*np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]) < 0.9
    coarse = rng.rayleigh(50, (shape[0] // 2, shape[1] // 2)).clip(0, 255).astype(np.uint8)
    texture = np.asarray(PIL.Image.fromarray(coarse).resize(shape[::-1]))
    return np.array([np.roll(texture, index, axis=1) * inside for index in range(count)])


def save_dicom(path, pixels, photometric="MONOCHROME2", syntax=None, **elements):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update({"SOPClassUID": uid.UltrasoundMultiFrameImageStorage, **elements})
    if syntax == uid.JPEGBaseline8Bit:
        buffers = [io.BytesIO() for _ in pixels]
        for frame, buffer in zip(pixels, buffers, strict=True):
            PIL.Image.fromarray(frame).save(buffer, "JPEG", subsampling=1)
        dataset.PixelData = encaps.encapsulate([buffer.getvalue() for buffer in buffers])
        dataset["PixelData"].VR = "OB"
        dataset.PhotometricInterpretation = "YBR_FULL_422"
        dataset.file_meta.TransferSyntaxUID = syntax
    elif syntax:
        dataset.compress(syntax)
    dataset.save_as(path, enforce_file_format=True)


def save_series(folder, volume):
    folder.mkdir()
    empty = "PatientID PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime"
    for index, pixels in enumerate(volume):
        save_dicom(
            folder / f"{index:04}", pixels, SOPClassUID=uid.MRImageStorage, Modality="MR",
            StudyInstanceUID="1.2", SeriesInstanceUID="1.3", FrameOfReferenceUID="1.4",
            ImagePositionPatient=[0, 0, index], ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[1, 1], SliceThickness=1, PatientName="A^B",
            **dict.fromkeys(empty.split(), ""),
        )  # fmt: skip


def save_video(path, frames):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "ultrafast"})
        stream.height, stream.width = frames.shape[1:3]
        layout = "gray" if frames.ndim == 3 else "rgb24"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, layout)))
        container.mux(stream.encode())


def read_all(*paths):
    return list(vqseg.read_image(*paths).stack)


def with_itk(*paths):
    if paths[0].is_dir():
        return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(paths[0]))
    return [SimpleITK.ReadImage(path) for path in paths]


def with_nibabel(*paths):
    return [np.asarray(nibabel.load(path, mmap=False).dataobj) for path in paths]


def with_pydicom(path):
    paths = sorted(path.iterdir()) if path.is_dir() else [path]
    return [pydicom.dcmread(each).pixel_array for each in paths]


def with_pillow(path):
    return np.asarray(PIL.Image.open(path))


def with_av(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def by_highdicom(series, array, path):
    code = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    segments = [highdicom.seg.SegmentDescription(n, "a", code, code, "MANUAL") for n in (1, 2, 3)]
    sources = [pydicom.dcmread(file) for file in series.sources[1:]]
    highdicom.seg.Segmentation(
        sources, array, "BINARY", segments, "1.5", 1, "1.6", 1, "a", "b", "1", "1",
        omit_empty_frames=False,
    ).save_as(path)  # fmt: skip


def measure(job):
    """The best of several runs; a job of over a second is run twice."""
    once = best_time(job, repeats=1, warm=False)
    return min(once, best_time(job, repeats=1 if once > 1 else 5, warm=False))


def row(name, ours, library, itk):
    jobs = (ours, library, itk)
    own, *others = (job and measure(job) for job in jobs)
    ratio = min(filter(None, others)) / own
    return [name, *(duration(time) if time else "" for time in (own, *others)), f"{ratio:.1f}×"]


def scans(scale):
    """A 1 mm brain and a loop of 600×800, with ``scale`` times the slices and the frames."""
    phantom = brain_phantom(size=175, spacing=1)
    channels = phantom.image.array[:3] * (phantom.truth.array > 0)
    channels = np.tile((channels * 1000 / channels.max()).astype(np.uint16), scale)
    truth = np.tile(phantom.truth.array, scale)
    return channels, np.asfortranarray(truth), speckle_frames(20 * scale, (600, 800))


def readers(folder, scale):
    channels, _, frames = scans(scale)
    for name, channel in zip("abc", channels, strict=True):
        nibabel.save(nibabel.Nifti1Image(channel, AFFINE), folder / f"{name}.nii.gz")
    for name in "a.nrrd", "a.mha":
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(channels[0].T), folder / name, True, 1)
    save_series(folder / "series", channels[0].T)
    save_dicom(folder / "plain.dcm", frames)
    save_dicom(folder / "rle.dcm", frames[: 2 * scale], syntax=uid.RLELossless)
    save_dicom(folder / "ybr.dcm", np.stack([frames] * 3, -1), "RGB", uid.JPEGBaseline8Bit)
    vqseg.write(vqseg.Image.from_array(frames, frame_axis=0), folder / "a.tif")
    PIL.Image.fromarray(frames[0]).save(folder / "a.png")
    save_video(folder / "a.mp4", frames)
    save_video(folder / "colour.mp4", np.stack([frames, frames, frames // 2], -1))
    cases = [
        ("NIfTI, gzip, three channels", "a.nii.gz b.nii.gz c.nii.gz", with_nibabel, with_itk),
        ("NRRD, gzip", "a.nrrd", lambda path: nrrd.read(str(path)), with_itk),
        ("MetaImage, zlib", "a.mha", None, with_itk),
        ("DICOM series", "series", with_pydicom, with_itk),
        ("DICOM loop, uncompressed", "plain.dcm", with_pydicom, with_itk),
        (f"DICOM loop, RLE, {2 * scale} frames", "rle.dcm", with_pydicom, with_itk),
        ("DICOM loop, JPEG, YBR", "ybr.dcm", with_pydicom, with_itk),
        ("TIFF loop, Deflate", "a.tif", tifffile.imread, with_itk),
        ("H.264 video, grey", "a.mp4", with_av, None),
        ("H.264 video, colour", "colour.mp4", with_av, None),
        ("PNG still", "a.png", with_pillow, with_itk),
    ]
    rows = []
    for name, files, *peers in cases:
        paths = [folder / file for file in files.split()]
        rows.append(row(name, *(read and partial(read, *paths) for read in (read_all, *peers))))
    title = f"Reading {'×'.join(map(str, channels.shape[1:]))} voxels or {len(frames)} frames"
    print_table(title, ["Format", "vqseg", "Its library", "SimpleITK", "Best peer ÷ vqseg"], rows)


def writers(folder, scale):
    channels, truth, frames = scans(scale)
    save_series(folder / "series", channels[0].T)
    series = vqseg.read_image(folder / "series")
    volume = vqseg.Labels(truth.T[np.newaxis], series.grid, sources=series.sources)
    masks = np.array([np.hypot(*np.ogrid[-300:300, -400:400]) < 99 + i for i in range(len(frames))])
    loop = vqseg.Labels(masks.astype(np.uint8), vqseg.Grid((600, 800), order="zyx"))
    still = replace(loop, stack=loop.stack[:1])
    probability = channels[0].T.astype(np.float32, order="C") / 1000
    fractions = vqseg.Image(probability[np.newaxis, np.newaxis], series.grid)

    def by_nibabel(array, path):
        nibabel.save(nibabel.Nifti1Image(array.T, AFFINE), path)

    def by_pynrrd(array, path):
        nrrd.write(str(path), array.T, compression_level=1)

    def by_tifffile(array, path):
        tifffile.imwrite(path, array, compression="zlib", compressionargs={"level": 1})

    def by_itk(array, path):
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(array), path, True, 1)

    cases = [
        ("Labels, .nii.gz", volume, ".nii.gz", by_nibabel, by_itk),
        ("Probabilities, .nii.gz", fractions, ".nii.gz", by_nibabel, by_itk),
        ("Labels, .seg.nrrd", volume, ".seg.nrrd", by_pynrrd, by_itk),
        ("Labels, DICOM SEG", volume, ".dcm", partial(by_highdicom, series), None),
        ("Labels of a loop, TIFF", loop, ".tif", by_tifffile, by_itk),
        (
            "Labels of a still, PNG",
            still,
            ".png",
            lambda a, p: PIL.Image.fromarray(a).save(p),
            by_itk,
        ),
    ]
    rows = []
    for name, item, extension, *peers in cases:
        path = folder / f"out{extension}"
        jobs = (write and partial(write, item.array, path) for write in peers)
        rows.append(row(name, partial(vqseg.write, item, path), *jobs))
    title = f"Writing {'×'.join(map(str, truth.shape))} voxels or {len(frames)} frames"
    print_table(title, ["Format", "vqseg", "Its library", "SimpleITK", "Best peer ÷ vqseg"], rows)


def loops(folder):
    def by_vqseg(path, frames):
        vqseg.write(vqseg.Image.from_array(frames, frame_axis=0), path)

    frames = speckle_frames(2000, (240, 320))
    rows = []
    for name, save, output in [
        ("loop.dcm", save_dicom, "labels.tif"),
        ("loop.mp4", save_video, "labels.tif"),
        ("loop.tif", by_vqseg, "labels.tif"),
        ("loop.nii.gz", by_vqseg, "labels.nii.gz"),
    ]:
        runs = []
        for count in 200, 2000:
            save(folder / name, frames[:count])
            runs.append(
                run_measured(sys.executable, "-c", PASS_THROUGH, folder / name, folder / output)
            )
        cells = [f"{duration(seconds)}, {peak:.0f} MB" for seconds, peak in runs]
        rows.append([f"{name} to {output}", *cells, f"{runs[1][1] / runs[0][1]:.2f}×"])
    header = ["Files", "200 frames", "2,000 frames", "Memory"]
    print_table("A loop of 240×320 in and its labels out, in a new process", header, rows)


SECTIONS = {
    "read": partial(readers, scale=1),
    "write": partial(writers, scale=1),
    "loops": loops,
    "read-large": partial(readers, scale=10),
    "write-large": partial(writers, scale=10),
}


def main(*sections):
    for section in sections or SECTIONS:
        with tempfile.TemporaryDirectory() as folder:
            SECTIONS[section](Path(folder))
