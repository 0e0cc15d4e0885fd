"""Many scans, labelled in turn: the cases and their state, training, and one export."""

from vqseg.viewer.worklist.record import Status
from vqseg.viewer.worklist.worklist import Worklist

__all__ = ["Status", "Worklist"]
