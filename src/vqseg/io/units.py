"""The units that headers name, and the intervals that their time stamps give."""

from collections.abc import Iterable, Mapping

import numpy as np

# ImageJ escapes the µ; its inches are a printer's.
_MILLIMETRES = {"m": 1e3, "cm": 10.0, "mm": 1.0, "millimeter": 1.0, "nm": 1e-6}
_MILLIMETRES |= dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "micrometer"), 1e-3)
_SECONDS = {"s": 1.0, "sec": 1.0, "second": 1.0, "min": 60.0, "minute": 60.0, "h": 3600.0}
_SECONDS |= {"hour": 3600.0, "ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3}
_SECONDS |= dict.fromkeys(("us", "µs", "μs", "\\u00b5s", "usec"), 1e-6)


def millimetres(unit: object) -> float:
    """The millimetres in a unit of length, or 0 if it is not known."""
    return _look_up(_MILLIMETRES, unit)


def interval(times: Iterable[float | str], unit: object = "s") -> float | None:
    """The usual seconds from one of ``times`` to the next, or None if they do not say."""
    steps = np.diff(np.array(list(times), float)) * _look_up(_SECONDS, unit)
    usual = float(f"{np.median(steps):.9g}") if len(steps) else 0
    return usual if 0 < usual < np.inf else None


def tracked_interval(header: Mapping[str, str]) -> float | None:
    """The seconds between the frames of a sequence that PLUS recorded, as NRRD or MetaImage."""
    stamps = (key for key in header if key.startswith("Seq_Frame") and key.endswith("_Timestamp"))
    return interval(sorted(float(header[key]) for key in stamps))


def _look_up(table: dict[str, float], unit: object) -> float:
    name = str(unit).strip().lower()
    return table.get(name) or (table.get(name.removesuffix("s"), 0) if len(name) > 3 else 0)
