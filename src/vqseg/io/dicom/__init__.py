"""DICOM: stills, loops, series and enhanced files in; segmentations (SEG) in and out."""

from pathlib import Path

import numpy as np

from vqseg.core.frames import map_frames
from vqseg.core.image import Image, Labels
from vqseg.io.dicom.seg_reader import is_segmentation, read_segmentation
from vqseg.io.dicom.seg_writer import check, write
from vqseg.io.dicom.series import find_files, read_series
from vqseg.io.label_values import labels_from_image

__all__ = ["check", "read", "read_labels", "write"]


def read(path: Path) -> Image:
    files = find_files(path)
    if not is_segmentation(files[0]):
        return read_series(files, path)
    labels = read_segmentation(files, path)
    stack = map_frames(lambda frame: frame[np.newaxis], labels.stack)
    return Image(stack, labels.grid, sources=labels.sources)


def read_labels(path: Path) -> Labels:
    files = find_files(path)
    if is_segmentation(files[0]):
        return read_segmentation(files, path)
    return labels_from_image(read_series(files, path))
