import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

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


def test_exif_rotation_is_applied(tmp_path, rng):
    values = rng.integers(0, 256, (5, 6), np.uint8)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(values).save(tmp_path / "a.png", exif=exif)
    assert_array_equal(read_image(tmp_path / "a.png").array, np.rot90(values, -1))


def test_an_animation_is_not_cut_to_its_first_frame(tmp_path):
    first, second = (PIL.Image.new("L", (4, 4), shade) for shade in (0, 9))
    first.save(tmp_path / "a.png", save_all=True, append_images=[second])
    with pytest.raises(InputError, match="animated"):
        read_image(tmp_path / "a.png")


def test_sixteen_bit_jpeg(tmp_path, rng, lossless_jpeg):
    values = rng.integers(1, 2**15, (9, 11))
    (tmp_path / "a.jpg").write_bytes(content := lossless_jpeg(values))
    assert_array_equal(read_image(tmp_path / "a.jpg").array, values)
    (tmp_path / "a.jpg").write_bytes(content[:-30])
    with pytest.raises(InputError, match="cut off"):
        read_image(tmp_path / "a.jpg")
