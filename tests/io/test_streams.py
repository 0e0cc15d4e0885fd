import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqseg import Grid, Image, Labels, read_image, write
from vqseg.core.frames import LazyStack
from vqseg.io.streams import ForwardStack


def counting_stack(length):
    decoded = []

    def decode():
        for index in range(length):
            decoded.append(index)
            yield np.full(2, index)

    return ForwardStack(length, decode), decoded


@given(st.lists(st.integers(0, 19), max_size=40))
def test_any_order(indices):
    stack, _ = counting_stack(20)
    assert [stack[index][0] for index in indices] == indices


@pytest.mark.parametrize(("step", "passes"), [(1, 1), (-1, 3)])
def test_walking_either_way_takes_linear_work(step, passes):
    stack, decoded = counting_stack(200)
    for index in range(200)[::step]:
        stack[index]
    assert len(decoded) <= passes * 200


@pytest.mark.parametrize("extension", [".nii.gz", ".nii", ".tif", ".dcm", ".avi"])
def test_a_loop_passes_through_without_being_held(tmp_path, dicom, save_video, rng, extension):
    outputs = {".nii.gz": "labels.nii.gz", ".nii": "labels.nrrd"}
    frames = np.broadcast_to(rng.integers(0, 256, (200, 400), np.uint8), (200, 200, 400))
    path = tmp_path / f"loop{extension}"
    if extension == ".dcm":
        dicom.save(dicom.dataset(frames), path)
    elif extension == ".avi":
        save_video(path, frames.copy(), "rawvideo", "gray")
    else:
        write(Image(frames[:, np.newaxis], Grid((200, 400))), path)
    output = tmp_path / outputs.get(extension, "labels.tif")
    write(Labels(frames[:2], read_image(path).grid), output)  # imports the libraries
    tracemalloc.start()
    try:
        loop = read_image(path)
        write(Labels(LazyStack(loop.frames, lambda i: loop.grey(i) > 99), loop.grid), output)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert loop.frames == 200
    assert peak < frames.size / 3
