"""From a command line or a file dialog to a session, and from a session to a window."""

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vqseg.errors import InputError
from vqseg.viewer.project import is_project
from vqseg.viewer.session import Session

_NO_DISPLAY = (
    "Run it on a desktop, or log in with 'ssh -X'. Without a display, paint strokes elsewhere and "
    "give them to 'vqseg segment --scribbles'."
)
_LIBRARIES = "On Debian or Ubuntu, Qt needs: apt install libxcb-cursor0 libegl1 libgl1"


def open_session(
    paths: Sequence[Path], preset: str | None = None, scribbles: Path | None = None, **options: Any
) -> Session:
    """Open a scan's files, or a project. Files given with a project stand in for its scan."""
    options = {name: value for name, value in options.items() if value is not None}
    projects, images = ([p for p in paths if is_project(p) == kind] for kind in (True, False))
    if not projects:
        return Session(images, preset, scribbles=scribbles, **options)
    if len(projects) > 1:
        raise InputError(f"Found {len(projects)} projects; a window holds one.")
    if fixed := sorted(options.keys() & {"seed", "spacing"}):
        raise InputError(f"{projects[0]} has its own {fixed[0]}. Leave out --{fixed[0]}.")
    session = Session.open(projects[0], image=images or None, **options)
    session.use(preset)
    if scribbles:
        session.load_strokes(scribbles)
    return session


def require_window() -> None:
    """Say what to do, where Qt would crash or napari would not import."""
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


def run_window(session: Session | None) -> None:
    """Show the window until it is closed."""
    try:
        from vqseg.viewer.qt import window
    except ImportError as error:
        raise InputError(
            f"The viewer cannot be loaded ({error}). Run: pip install 'vqseg[viewer]'. {_LIBRARIES}"
        ) from error
    window.run(session, f"Qt cannot open the display. {_NO_DISPLAY} {_LIBRARIES}")
