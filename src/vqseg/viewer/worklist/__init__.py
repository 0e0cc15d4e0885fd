"""Many scans, labelled in turn: the cases and their state, training, and one export."""

from vqseg.viewer.worklist.cases import Worklist
from vqseg.viewer.worklist.record import Status

__all__ = ["Status", "Worklist"]
