"""Interactive segmentation: ``Session`` holds the work, and ``vqseg.viewer.napari`` shows it."""

from vqseg.viewer.session import Session

__all__ = ["Session"]
