"""Pictures of a result that has a mask of its own, as a brain's has: channels and further maps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from vqseg.analysis.report.overlay import Painter, side_by_side
from vqseg.analysis.volumes import has_volumes
from vqseg.core.image import Image, Labels
from vqseg.core.result import Result
from vqseg.io.display import encode_picture

LESION_COLOUR = "#ff3b30"


def with_cached_maps(result: Result) -> Result:
    """For pictures and tables, which ask for each map several times."""
    return replace(result, maps={name: cache(compute) for name, compute in result.maps.items()})


def painter_of(result: Result, image: Image, labels: Labels, size: int, views: int = 6) -> Painter:
    """Draws ``labels``, which are the result's own or one of its maps, on the first channel."""
    focus = result.map("mask") if "mask" in result.maps else None
    background = result.background if labels is result.labels else 0
    return Painter(image, labels, size, views, background, focus)


def channels_of(result: Result, image: Image) -> list[Image]:
    """Each channel alone, as the preset saw it: registered, without bias and within the mask."""
    if "corrected" not in result.maps or "mask" not in result.maps:
        return []
    # Within a recognised brain there is no screen's text to blank.
    modality = "MR" if "structures" in result.maps else image.modality
    corrected = replace(result.map("corrected"), modality=modality)
    return [replace(corrected, stack=each[np.newaxis, np.newaxis]) for each in corrected.stack[0]]


def flair_place(result: Result, image: Image) -> int:
    """The index of the channel that the lesions were found on."""
    names = (*result.model.settings.get("contrasts", ()),) or image.channel_names
    return next((place for place, name in enumerate(names) if "flair" in name.lower()), 0)


def lesions_of(result: Result) -> Labels:
    return replace(result.map("lesions"), colours={1: LESION_COLOUR})


def thumbnail(result: Result, image: Image, size: int) -> bytes:
    """A JPEG of one view; or of a volume's three planes, and then its further channels."""
    return encode_picture(side_by_side(list(_tiles(result, image, size))), "jpeg")


def _tiles(result: Result, image: Image, size: int) -> Iterator[np.ndarray]:
    painter = painter_of(result, image, result.labels, size, 3 if has_volumes(result.labels) else 1)
    yield from map(painter.overlay, painter.views)
    flair = flair_place(result, image) if "lesions" in result.maps else None
    if image.channels * image.frames > 1 or flair is not None:
        for place, channel in enumerate(channels_of(result, image)):
            if place == flair:
                painter = painter_of(result, channel, lesions_of(result), size, 1)
                yield painter.overlay(painter.views[0])
            elif place:
                painter = painter_of(result, channel, result.labels, size, 1)
                yield np.dstack([painter.scan(painter.views[0])] * 3)
