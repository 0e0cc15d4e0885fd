"""The napari window. This module starts it, or says why it cannot, without importing Qt."""

import os
import sys
from importlib.util import find_spec

from vqseg.core.errors import InputError
from vqseg.viewer.opening import Work

_NO_DISPLAY = (
    "Run it on a desktop, or log in with 'ssh -X'. Without a display, paint strokes elsewhere and "
    "give them to 'vqseg segment --scribbles'."
)
_LIBRARIES = "On Debian or Ubuntu, Qt needs: apt install libxcb-cursor0 libegl1 libgl1"


def require_window() -> None:
    """Raise an error that says what to do, if Qt would crash or napari would not import."""
    bindings = ("PySide6", "PyQt6", "PyQt5")
    if not find_spec("napari") or not any(map(find_spec, bindings)):
        raise InputError(
            "The viewer needs the extra 'viewer'. Install it: pip install 'vqseg[viewer]'"
        )
    if os.environ.get("QT_QPA_PLATFORM") in ("offscreen", "minimal"):
        raise InputError("The viewer needs OpenGL, which QT_QPA_PLATFORM rules out. Unset it.")
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform == "linux" and not has_display:
        raise InputError(f"The viewer needs a display, and DISPLAY is not set. {_NO_DISPLAY}")


def run_window(work: Work | None) -> None:
    """Show the window until it is closed."""
    try:
        from vqseg.viewer.napari.window import run
    except ImportError as error:
        raise InputError(
            f"The viewer cannot be loaded ({error}). Run: pip install 'vqseg[viewer]'. {_LIBRARIES}"
        ) from error
    run(work, f"Qt cannot open the display. {_NO_DISPLAY} {_LIBRARIES}")
