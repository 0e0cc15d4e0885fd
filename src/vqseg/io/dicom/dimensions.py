"""Sort the images that share a position into channels and frames.

Instance numbers come last: the standard promises nothing about them, and some scanners jumble them.
"""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom.multival import MultiValue

from vqseg.core.errors import InputError
from vqseg.io.dicom.geometry import Slice
from vqseg.io.headers import Timing, find_timing

# An attribute is the first of some paths that has a value. A path is a keyword, perhaps inside
# sequences, or a private element's group, offset and creator.
_Path = str | tuple[int, int, str]
_Value = tuple[Any, ...]  # empty if absent
_Attributes = dict[str, _Value]
_PHILIPS = "Philips MR Imaging DD 005"

# These make channels. The key is also the channel's name.
_TI, _TE, _TR, _ECHO = "TI {} ms", "TE {} ms", "TR {} ms", "echo {}"
_CONTRASTS: dict[str, list[_Path]] = {
    _TE: ["MREchoSequence/EffectiveEchoTime", "EchoTime"],
    _TI: ["MRModifierSequence/InversionTimes", "InversionTime"],
    _TR: ["MRTimingAndRelatedParametersSequence/RepetitionTime"],
    "flip angle {}°": ["MRTimingAndRelatedParametersSequence/FlipAngle"],
    "transfer {}": ["MRImagingModifierSequence/MagnetizationTransfer"],
    "velocity along {}": ["MRVelocityEncodingSequence/VelocityEncodingDirection"],
    _ECHO: ["EchoNumbers"],
}
# These tell which images make one frame, and nothing about the frames' order.
_STATES: dict[str, list[_Path]] = {
    "b-value": ["MRDiffusionSequence/DiffusionBValue", (0x2005, 0x12, _PHILIPS)],
    "diffusion direction": [
        "MRDiffusionSequence/DiffusionGradientDirectionSequence/DiffusionGradientOrientation"
    ],
    "diffusion gradient": [(0x2005, 0x13, _PHILIPS)],
    "diffusion matrix": ["MRDiffusionSequence/DiffusionBMatrixSequence/DiffusionBValueXY"],
    "spin labelling": ["MRArterialSpinLabelingSequence/ASLContext", (0x2005, 0x29, _PHILIPS)],
    "contrast agent": [
        "ContrastBolusUsageSequence/ContrastBolusAgentPhase",
        "ContrastBolusUsageSequence/ContrastBolusAgentAdministered",
    ],
    "sequence": ["SequenceName"],
    "stack": ["FrameContentSequence/StackID"],
}
# These put frames in order, the first that differs deciding.
_OFFSET, _DELAY, _CLOCK, _TRIGGER = "time offset", "cardiac delay", "clock", "trigger time"
_TIMES: dict[str, list[_Path]] = {
    "time point": ["FrameContentSequence/TemporalPositionIndex", "TemporalPositionIdentifier"],
    _OFFSET: ["TemporalPositionSequence/TemporalPositionTimeOffset"],
    "breath": [
        "RespiratorySynchronizationSequence/NominalPercentageOfRespiratoryPhase",
        "RespiratorySynchronizationSequence/NominalRespiratoryTriggerDelayTime",
    ],
    "cardiac phase": [
        "CardiacSynchronizationSequence/NominalPercentageOfCardiacPhase",
        (0x2001, 0x08, "Philips Imaging DD 001"),
    ],
    _DELAY: ["CardiacSynchronizationSequence/NominalCardiacTriggerDelayTime"],
    "dimension index": ["FrameContentSequence/DimensionIndexValues"],
    "acquisition": ["FrameContentSequence/FrameAcquisitionNumber", "AcquisitionNumber"],
    "reference time": ["FrameReferenceTime"],
    _CLOCK: [
        "FrameContentSequence/FrameReferenceDateTime",
        "FrameContentSequence/FrameAcquisitionDateTime",
        "AcquisitionDateTime",
        "AcquisitionTime",
    ],
    _TRIGGER: ["TriggerTime"],
}
_COUNTED = [*_STATES, "time point", "cardiac phase", "acquisition"]  # slices agree on these
_SECONDS = {_OFFSET: 1, _DELAY: 1e-3, _CLOCK: 1, _TRIGGER: 1e-3}

_TYPES: list[_Path] = [
    "MRImageFrameTypeSequence/FrameType",
    "CTImageFrameTypeSequence/FrameType",
    "ImageType",
]
_GE_COMPONENTS = {(0,): "M", (1,): "P", (2,): "R", (3,): "I"}
_DIFFUSION_TYPES = {"NONE", "DIFFUSION", "ISOTROPIC", "TRACE", "TRACEW"}  # frames, by b-value
_TYPE_NAMES = {
    "magnitude": ["M", "MAGNITUDE"],
    "tissue": ["TISSUE_INTENSITY"],
    "phase": ["P", "PHASE"],
    "real": ["R", "REAL"],
    "imaginary": ["I", "IMAGINARY"],
    "water": ["W", "WATER"],
    "fat": ["F", "FAT"],
    "in-phase": ["IP", "IN_PHASE"],
    "out-of-phase": ["OP", "OUT_OF_PHASE", "OUT_PHASE", "OPP_PHASE"],
}
_DAY = 86400


class SortedSlices(NamedTuple):
    """The slices, with the axes frames, channels and depth; and what those are."""

    table: np.ndarray
    channel_names: tuple[str, ...] = ()
    timing: Timing | None = None


def sort_repeats(places: list[list[Slice]], path: Path) -> SortedSlices:
    """Sort the images at each position into volumes, or refuse if the headers do not say how."""
    if all(len(place) == 1 for place in places):
        return SortedSlices(np.array(places, object).reshape(1, 1, -1))
    attributes = {plane: _read_attributes(plane) for place in places for plane in place}
    # A file that was copied twice counts once.
    places = [list({tuple(attributes[s].values()): s for s in place}.values()) for place in places]
    _unwrap_midnight(attributes.values())
    channels = _split_channels(places, attributes, path)
    volumes = [_sort_frames(stacks, attributes, path) for stacks in channels.values()]
    table = np.stack(volumes, axis=1)
    names = tuple(channels) if len(channels) > 1 else ()
    return SortedSlices(table, names, _read_timing([attributes[plane] for plane in table[:, 0, 0]]))


def _read_attributes(plane: Slice) -> _Attributes:
    attributes = {
        name: _first_value(plane, paths) for name, paths in (_CONTRASTS | _STATES | _TIMES).items()
    }
    attributes[_CLOCK] = _parse_time(attributes[_CLOCK], _first_value(plane, ["AcquisitionDate"]))
    attributes["created"] = _parse_time(
        _first_value(plane, ["ContentTime"]), _first_value(plane, ["ContentDate"])
    )
    attributes["type"] = (
        *_first_value(plane, _TYPES)[2:],
        *_first_value(plane, ["MRImageFrameTypeSequence/ComplexImageComponent"]),
        *_first_value(plane, ["ImageDataTypeSequence/DataType"]),
        _GE_COMPONENTS.get(_first_value(plane, [(0x0043, 0x2F, "GEMS_PARM_01")]), "NONE"),
    )
    header = plane.file.header
    place = plane.index + int(header.get("ConcatenationFrameOffsetNumber") or 0)
    attributes["number"] = ((int(header.get("InstanceNumber") or 0) << 20) + place,)
    attributes["identity"] = (header.get("SOPInstanceUID"),)
    return attributes


def _first_value(plane: Slice, paths: list[_Path]) -> _Value:
    for path in paths:
        value = plane.file.value(plane.index, path)
        values = value if isinstance(value, list | MultiValue) else [value]
        if values := [one for one in values if one not in (None, "")]:
            return tuple(round(one, 4) if isinstance(one, float) else one for one in values)
    return ()


def _parse_time(time: _Value, date: _Value) -> _Value:
    """Convert a time, with or without its date, to seconds; empty if it was scrambled."""
    clock = r"(\d{8})?(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)(?:[+-]\d{4})?"
    if not (parts := re.fullmatch(clock, "".join(map(str, time)).strip())):
        return ()
    day = parts[1] or "".join(map(str, date))
    try:
        days = np.datetime64(f"{day[:4]}-{day[4:6]}-{day[6:]}", "D").astype(int)
    except ValueError:
        days = 0
    return (int(days) * _DAY + int(parts[2]) * 3600 + int(parts[3]) * 60 + float(parts[4]),)


def _unwrap_midnight(attributes: Iterable[_Attributes]) -> None:
    """Add a day to times after midnight: scanners keep the first date, or none is left."""
    for name in _CLOCK, "created":
        timed = [one for one in attributes if one[name]]
        times = np.array([one[name][0] for one in timed])
        if timed and _DAY / 2 < np.ptp(times) < _DAY:
            for one, time in zip(timed, times + _DAY * (times % _DAY < _DAY / 2), strict=True):
                one[name] = (time,)


def _split_channels(
    places: list[list[Slice]], attributes: dict[Slice, _Attributes], path: Path
) -> dict[str, list[list[Slice]]]:
    """Map each channel's name to its images at each position."""
    names = [n for n in _CONTRASTS if any(len({attributes[s][n] for s in p}) > 1 for p in places)]
    is_gated = any(one[_TRIGGER] or one[_DELAY] for one in attributes.values())
    if _ECHO in names and _TE in names:
        names.remove(_ECHO)
    if _TR in names and is_gated:  # TR then follows the heartbeat
        names.remove(_TR)
    words: set[str] = set()
    for place in places:
        types = [set(attributes[plane]["type"]) - _DIFFUSION_TYPES for plane in place]
        words |= set.union(*types) - set.intersection(*types)

    def contrast(plane: Slice) -> tuple[Any, ...]:
        kind = _type_name(words.intersection(attributes[plane]["type"])) if words else ""
        return (
            kind not in ("magnitude", "tissue"),
            kind,
            *(attributes[plane][name] for name in names),
        )

    def label(key: tuple[Any, ...]) -> str:
        texts = [" ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in k) for k in key[2:]]
        parts = [name.format(text.lower() or 0) for name, text in zip(names, texts, strict=True)]
        return ", ".join(filter(None, [key[1], *parts]))

    keys = {plane: contrast(plane) for place in places for plane in place}
    counts = [Counter(keys[plane] for plane in place) for place in places]
    fullest = max(counts, key=Counter.total)
    inversions_differ = is_gated and _TI in names  # from slice to slice, with the heartbeat
    for number, count in enumerate(counts, 1):
        is_alike = sorted(count.values()) == sorted(fullest.values())
        if not (count == fullest or (inversions_differ and is_alike)):
            raise _gap_error(path, f"slice {number} of {len(places)} lacks an echo or a time point")
    if len(set(fullest.values())) > 1:
        found = "; ".join(f"{count} of {label(key)}" for key, count in sorted(fullest.items()))
        raise InputError(
            f"{path} has unequal numbers of images at each position ({found}), so they are not "
            "channels over time. If some are missing, copy the whole series again; if not, give "
            "a folder with one kind, or convert it with dcm2niix."
        )
    ranks = [sorted(count) for count in counts]
    return {
        label(key): [
            [plane for plane in place if keys[plane] == rank[channel]]
            for place, rank in zip(places, ranks, strict=True)
        ]
        for channel, key in enumerate(ranks[0])
    }


def _type_name(words: set[str]) -> str:
    known = [name for name, spellings in _TYPE_NAMES.items() if words.intersection(spellings)]
    return ", ".join(known) or " ".join(sorted(words)).lower().replace("_", " ") or "magnitude"


def _sort_frames(
    stacks: list[list[Slice]], attributes: dict[Slice, _Attributes], path: Path
) -> np.ndarray:
    """Arrange one channel's images in an array with the axes frames and depth."""

    def by(*names: str) -> Any:
        return lambda plane: [attributes[plane][name] for name in names]

    described = by(*_STATES, *_TIMES)
    for last in "created", "number":
        table = np.array([sorted(s, key=by(*_STATES, *_TIMES, last)) for s in stacks], object).T
        counters = np.array([[(attributes[s][last] or [np.nan])[0] for s in row] for row in table])
        if all(
            _follows(counters[frame], counters[frame + 1])
            for frame in range(len(table) - 1)
            if any(described(a) == described(b) for a, b in table[frame : frame + 2].T)
        ):
            break
    else:
        raise InputError(
            f"{path} has {len(table)} images at each position, and neither their times, phases "
            "or gradients nor a regular numbering tell which make one volume. Export it again "
            "with its full headers, or as NIfTI."
        )
    for name in _COUNTED:
        # Slices that are acquired apart may count differently, but then share no value.
        runs = {tuple(attributes[plane][name] for plane in column) for column in table.T}
        if sum(len(set(run)) for run in runs) > len(set().union(*runs)):
            raise _gap_error(path, f"its slices do not all have each {name}")
    # As acquired, if the numbering tells that; otherwise as sorted.
    numbers = np.array([[attributes[plane]["number"][0] for plane in row] for row in table])
    ordered = numbers[np.argsort(numbers[:, 0])]
    is_regular = all(map(_follows, ordered, ordered[1:]))
    is_timed = last == "created" and len({*counters[:, 0].tolist()}) == len(table)
    tie_breakers = ["created"] if is_timed else []
    if is_regular:
        tie_breakers.append("number")
    key = by(*_TIMES, *tie_breakers)
    return table[sorted(range(len(table)), key=lambda frame: key(table[frame, 0]))]


def _follows(earlier: np.ndarray, later: np.ndarray) -> bool:
    """Tell whether one volume's counters follow another's: all, or each by the same step."""
    steps = later - earlier
    return bool(later.min() > earlier.max() or (steps[0] > 0 and np.ptp(steps) < 1e-4))


def _read_timing(frames: list[_Attributes]) -> Timing | None:
    """Time the frames by the first clock that advances, if they differ in nothing but time."""
    if len(frames) < 2 or any(len({one[name] for one in frames}) > 1 for name in _STATES):
        return None
    for name, unit in _SECONDS.items():
        stamps = np.array([(one[name] or [np.nan])[0] for one in frames], float)
        if np.diff(stamps).min() > 0:
            return find_timing(((stamps - stamps[0]) * unit).round(6))
    return None


def _gap_error(path: Path, cause: str) -> InputError:
    return InputError(f"{path} has a gap: {cause}. Copy the whole series again.")
