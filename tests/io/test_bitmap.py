import struct
import subprocess
import sys
import zlib

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal
from PIL import ImageOps

from vqseg import InputError, read_image


def test_sixteen_bit_grey(tmp_path, rng):
    values = rng.integers(0, 65536, (5, 6), np.uint16)
    PIL.Image.fromarray(values).save(tmp_path / "é a.PNG", dpi=(72, 72))
    image = read_image(tmp_path / "é a.PNG")
    assert_array_equal(image.array, values)
    assert image.grid.spacing is None


@pytest.mark.parametrize(("kind", "samples"), [(2, 3), (6, 4), (4, 2)])
def test_sixteen_bit_colour_keeps_its_low_bytes(tmp_path, rng, kind, samples):
    values = rng.integers(0, 4096, (5, 6, samples))
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", 6, 5, 16, kind, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks]
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    expected = values[..., 0] if samples == 2 else np.moveaxis(values[..., :3], -1, 0)
    assert_array_equal(read_image(tmp_path / "a.png").array, expected)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_grey_in_a_colour_file_is_one_channel(tmp_path, rng, mode):
    values = rng.integers(0, 256, (5, 6), np.uint8)
    PIL.Image.fromarray(values).convert(mode).save(tmp_path / "a.png")
    image = read_image(tmp_path / "a.png")
    assert not image.colour
    assert_array_equal(image.array, values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_are_applied(tmp_path, rng, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(rng.integers(0, 256, (5, 6), np.uint8)).save(tmp_path / "a.png", exif=exif)
    with PIL.Image.open(tmp_path / "a.png") as picture:
        assert_array_equal(read_image(tmp_path / "a.png").array, ImageOps.exif_transpose(picture))


def test_an_animation_is_not_cut_to_its_first_frame(tmp_path):
    first, second = (PIL.Image.new("L", (4, 4), shade) for shade in (0, 9))
    first.save(tmp_path / "a.png", save_all=True, append_images=[second])
    with pytest.raises(InputError, match="animated"):
        read_image(tmp_path / "a.png")


def test_a_jpeg_of_twelve_bits_is_refused_by_name(tmp_path):
    PIL.Image.new("L", (11, 9)).save(tmp_path / "a.jpg")
    size = struct.pack(">HH", 9, 11)
    content = (tmp_path / "a.jpg").read_bytes().replace(b"\x08" + size, b"\x0c" + size)
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match="more than 8 bits"):
        read_image(tmp_path / "a.jpg")


def test_a_png_in_and_out_loads_no_other_format_and_no_compiler(tmp_path):
    PIL.Image.fromarray(np.eye(9, dtype=np.uint8) * 255).save(tmp_path / "a.png")
    script = """
import sys, vqseg
image, mask = vqseg.read_image("a.png"), vqseg.read_labels("a.png")
vqseg.write(vqseg.Labels(mask.stack, image.grid, sources=image.sources), "labels.png")
slow = {"numba", "nibabel", "pydicom", "tifffile", "nrrd", "av", "SimpleITK", "scipy", "cv2"}
assert not slow & set(sys.modules), slow & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
