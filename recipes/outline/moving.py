"""Loops made by moving a still, so that real anatomy has a known outline in every frame."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from vqseg.core.frames import LazyStack
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.imaging.morphology import signed_distance
from vqseg.phantoms.phantom import Phantom
from vqseg.presets.outline.trained.augment import blur_quickly, smooth_noise


@dataclass(frozen=True)
class Movement:
    """How the tissue moves, and what disturbs its picture. Lengths are in the object's radii.

    Attributes
    ----------
    period
        Frames in a beat, on average. A breath takes about four beats.
    squeeze, bend
        The share of its width that the object loses in a beat, and how unevenly.
    sway, turn
        How far everything travels with breathing, and turns, in radians.
    memory
        Frames after which the speckle is new. The slice changes ten times more slowly.
    shadow
        The share of the echo that a rib takes, which does not move with the tissue.
    valve
        Whether a bright leaflet flaps within the object.
    noise, quality
        Grey levels of noise that is new in each frame; and the JPEG quality.
    """

    period: float = 36
    squeeze: float = 0.22
    bend: float = 0.08
    sway: float = 0.12
    turn: float = 0.04
    memory: float = 5
    shadow: float = 0.0
    valve: bool = False
    noise: float = 4
    quality: int = 90


def moving_phantom(
    grey: np.ndarray, labels: np.ndarray, movement: Movement, frames: int = 200, seed: int = 0
) -> Phantom:
    """A loop from a still in bytes. Its truth is ``labels`` + 1, so the background is 1.

    The black surround of a sector stays where it is. Frames are simulated when they are read.
    """
    rng, shape = np.random.default_rng(seed), grey.shape
    region, columns = labels > 0, np.arange(shape[1], dtype=np.float32)
    places = columns + 1j * np.arange(shape[0], dtype=np.float32)[:, np.newaxis]
    centre, radius = places[region].mean(), float(np.sqrt(region.sum() / np.pi))
    field = np.zeros(shape, np.uint8)
    cv2.fillConvexPoly(field, cv2.convexHull(cv2.findNonZero((grey > 4).view(np.uint8))), 1)
    tissue = cv2.inpaint(grey, 1 - cv2.erode(field, np.ones((3, 3))), 2, cv2.INPAINT_TELEA).astype(
        np.float32
    )
    grain = max(min(shape) / 200, 0.8)
    level = blur_quickly(tissue, 1.6 * grain)
    roughness = np.sqrt(blur_quickly(np.square(tissue - level), 5 * grain).clip(0))
    near = np.exp(-np.square(signed_distance(region).clip(0) / (1.2 * radius)))
    bends = [
        smooth_noise(rng, shape, 1.3 * radius) + 1j * smooth_noise(rng, shape, 1.3 * radius)
        for _ in range(2)
    ]
    apex = centre - 0.7j * radius  # which the object contracts towards
    breaths = movement.period * rng.uniform(3, 6, 3)
    heading = np.exp(2j * np.pi * rng.random())
    rib = centre.real + radius * rng.choice([-0.8, 0.8])
    shade = 1 - movement.shadow * np.exp(-np.square((columns - rib) / (0.4 * radius)))
    hinge = places[region][np.argmax(places[region].imag - 0.5 * places[region].real)]
    distances = [signed_distance(labels == value) for value in range(labels.max() + 1)]

    def phase_at(frame: int) -> float:
        """Of the beat, from 0 to 1. Beats differ in length."""
        return (frame / movement.period + 0.15 * np.sin(0.9 * frame / movement.period)) % 1

    def moved(values: np.ndarray, frame: int, border: int = cv2.BORDER_REFLECT) -> np.ndarray:
        phase = phase_at(frame)
        beat = 2 * np.pi * np.interp(phase, [0, 0.38, 0.62, 0.85, 1], [0, 0.5, 0.82, 0.88, 1])
        squeezed, (along, across, turn) = (1 - np.cos(beat)) / 2, np.sin(6.28 * frame / breaths)
        shift = movement.sway * radius * heading * (along + 0.4j * across)
        source = centre + (places - centre - shift) * np.exp(1j * movement.turn * turn)
        widening = (source - apex) * (1 / (1 - movement.squeeze * squeezed) - 1)
        bent = movement.bend * radius * (squeezed * bends[0] + 0.5 * np.sin(beat) * bends[1])
        source = (source + near * (widening + bent)).astype(np.complex64)
        return cv2.remap(
            values, source[..., None].view(np.float32), None, cv2.INTER_LINEAR, None, border
        )

    @lru_cache(8)
    def pattern(size: float, number: int) -> np.ndarray:
        own = np.random.default_rng([seed, round(10 * size), number])
        return smooth_noise(own, shape, size, 1.6)

    def changing(size: float, time: float) -> np.ndarray:
        number, angle = int(time), float(time % 1 * np.pi / 2)
        return np.cos(angle) * pattern(size, number) + np.sin(angle) * pattern(size, number + 1)

    def picture_at(frame: int) -> np.ndarray:
        time = frame / movement.memory
        echo = 0.2 * tissue + 0.8 * level + 1.4 * roughness * changing(2 * grain, time)
        echo *= np.exp(0.25 * changing(0.25 * radius, time / 10))
        if movement.valve:
            opening = np.interp(phase_at(frame), [0.42, 0.5, 0.7, 0.88, 1], [0, 1.3, 0.5, 1.1, 0])
            tip = hinge + 0.9 * radius * np.exp(-1j * (0.2 + opening))
            start, stop = ((round(end.real), round(end.imag)) for end in (hinge, tip))
            leaflet = cv2.line(np.zeros(shape, np.float32), start, stop, 1, round(0.1 * radius + 1))
            echo += 0.6 * np.percentile(level, 95) * blur_quickly(leaflet, grain)
        noise = smooth_noise(np.random.default_rng([seed, frame]), shape, grain, 1.6)
        picture = (moved(echo.astype(np.float32), frame) * shade + movement.noise * noise) * field
        options = [cv2.IMWRITE_JPEG_QUALITY, movement.quality]
        packed = cv2.imencode(".jpg", picture.clip(0, 255).astype(np.uint8), options)[1]
        return np.array([cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE)])

    def truth_at(frame: int) -> np.ndarray:
        nearest = np.argmin([moved(each, frame, cv2.BORDER_CONSTANT) for each in distances], axis=0)
        return 1 + nearest.astype(np.uint8) * field

    return Phantom(
        Image(LazyStack(frames, picture_at), Grid(shape), modality="US", frame_interval=0.025),
        Labels(LazyStack(frames, truth_at), Grid(shape), frame_interval=0.025),
    )
