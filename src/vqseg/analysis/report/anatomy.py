"""Views of a result with its channels and further maps, and thumbnails of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vqseg.analysis.report.overlay import Painter, side_by_side
from vqseg.analysis.volumes import has_volumes
from vqseg.core.image import Image, Labels
from vqseg.core.outputs import Output
from vqseg.core.result import Result
from vqseg.io.display import encode_image


def painter_of(result: Result, image: Image, labels: Labels, size: int, views: int = 6) -> Painter:
    """Prepare to draw the result's labels, or one of its maps, on the first channel."""
    focus = result.map("mask") if "mask" in result.maps else None
    background = result.background if labels is result.labels else 0
    return Painter(image, labels, size, views, background, focus)


def channels_of(result: Result, image: Image) -> list[Image]:
    """Give each channel as the preset saw it: registered, bias-corrected and masked."""
    if "corrected" not in result.maps or "mask" not in result.maps:
        return []
    # Within a recognised brain there is no screen's text to blank.
    modality = "MR" if "structures" in result.maps else image.modality
    corrected = replace(result.map("corrected"), modality=modality)
    return [replace(corrected, stack=one[np.newaxis, np.newaxis]) for one in corrected.stack[0]]


def best_channel(result: Result, image: Image, output: Output) -> int:
    """Find the index of the channel that shows a map best; by default the first."""
    names = (*result.model.settings.get("contrasts", ()),) or image.channel_names
    suited = (i for i, name in enumerate(names) if (output.contrast or "") in name.lower())
    return next(suited, 0)


def thumbnail(result: Result, image: Image, size: int) -> bytes:
    """Make a JPEG of one view; or of a volume's three planes, and then its further channels."""
    return encode_image(side_by_side(list(_draw_tiles(result, image, size))), "jpeg")


def _draw_tiles(result: Result, image: Image, size: int) -> Iterator[np.ndarray]:
    painter = painter_of(result, image, result.labels, size, 3 if has_volumes(result.labels) else 1)
    yield from map(painter.overlay, painter.views)
    findings = [o for o in result.outputs if o.kind == "mask" and o.contrast and not o.space]
    # With one channel, the first views have shown all that the labels hold.
    if image.channels * image.frames == 1 and not any(o.count for o in findings):
        return
    for place, channel in enumerate(channels_of(result, image)):
        if masks := [o for o in findings if best_channel(result, image, o) == place]:
            painter = painter_of(result, channel, _combine_masks(result, masks), size, 1)
            yield painter.overlay(painter.views[0])
        elif place:
            painter = painter_of(result, channel, result.labels, size, 1)
            yield np.dstack([painter.scan(painter.views[0])] * 3)


def _combine_masks(result: Result, masks: Sequence[Output]) -> Labels:
    """Number the masks from 1, each in its own colour."""
    stack = np.zeros_like(result.labels.array, np.uint8)[np.newaxis]
    for value, output in enumerate(masks, 1):
        stack[0][result.map(output.name).array != 0] = value
    colours = {value: output.colour for value, output in enumerate(masks, 1) if output.colour}
    return Labels(stack, result.labels.grid, colours=colours)
