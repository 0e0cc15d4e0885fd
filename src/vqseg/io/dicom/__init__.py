"""DICOM: stills, loops, series and enhanced files in; segmentations (SEG) in and out."""

from pathlib import Path

from vqseg.core.image import Image, Labels
from vqseg.io.dicom.seg_reader import is_segmentation, labels_of
from vqseg.io.dicom.seg_writer import check, write
from vqseg.io.dicom.series import files_of, image_of
from vqseg.io.label_values import labels_from_image

__all__ = ["check", "read", "read_labels", "write"]


def read(path: Path) -> Image:
    files = files_of(path)
    if not is_segmentation(files[0]):
        return image_of(files, path)
    labels = labels_of(files, path)
    return Image(labels.array[None, None], labels.grid, sources=labels.sources)


def read_labels(path: Path) -> Labels:
    files = files_of(path)
    if is_segmentation(files[0]):
        return labels_of(files, path)
    return labels_from_image(image_of(files, path))
