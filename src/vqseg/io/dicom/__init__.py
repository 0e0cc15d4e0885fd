"""DICOM: stills, loops, series and enhanced files in; segmentations (SEG) in and out."""

from vqseg.io.dicom.scan import read
from vqseg.io.dicom.seg import check, read_labels, write

__all__ = ["check", "read", "read_labels", "write"]
