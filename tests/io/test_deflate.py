import gzip
import io

import numpy as np
import pytest

from vqseg.io import deflate


@pytest.mark.parametrize("length", [0, 1, 2**18 - 1, 2**18, 2**18 + 1, 2**19 + 300, 5 * 10**6])
@pytest.mark.parametrize("levels", [1, 3, 256])
def test_it_agrees_with_the_standard_library(tmp_path, rng, length, levels):
    content = rng.integers(0, levels, length, np.uint8).tobytes()
    deflate.write_gzip(file := io.BytesIO(), [content[:7], content[7:]])
    assert gzip.decompress(file.getvalue()) == content
    (tmp_path / "a.gz").write_bytes(gzip.compress(content, 1) + file.getvalue() + bytes(9))
    assert b"".join(deflate.inflate(tmp_path / "a.gz")) == 2 * content
