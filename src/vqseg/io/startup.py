"""Keep nibabel from importing pydicom, which is three quarters of the time that it takes to load.

nibabel then lacks its own DICOM features. vqseg uses none of them, but a program that imports
vqseg might, so only the command asks for this.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_is_command = False


def run_as_command() -> None:
    global _is_command
    _is_command = True


@contextmanager
def hiding_pydicom() -> Iterator[None]:
    if not _is_command or "pydicom" in sys.modules:
        yield
        return
    sys.modules["pydicom"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["pydicom"]
