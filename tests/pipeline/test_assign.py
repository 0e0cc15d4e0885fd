import pytest

import vqseg
from vqseg.pipeline.assign import read_assignment


@pytest.fixture
def codebook(rng):
    return vqseg.segment(rng.normal(3, size=(30, 30, 2)), "multispectral").model


def test_a_table_that_was_filled_in_is_never_replaced(codebook, tmp_path):
    path = tmp_path / "codebook.csv"
    vqseg.write_codebook(vqseg.assign(codebook, {1: 1, 2: 2}), path)
    vqseg.write_codebook(codebook, path)
    path.write_bytes(filled := path.read_bytes().replace(b"\n1,,", b"\n1,CSF,"))
    with pytest.raises(vqseg.InputError, match="would be replaced"):
        vqseg.write_codebook(codebook, path)
    assert path.read_bytes() == filled


def test_a_blank_that_r_wrote_as_na_is_no_class(codebook, tmp_path):
    (path := tmp_path / "codebook.csv").write_text('"","prototype","class"\n"1",1,2\n"2",2,NA\n')
    assert read_assignment(path, codebook) == {1: 2}
