import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqseg.io.tables import as_csv, as_text, escape_cell, unescape_cell


@pytest.mark.parametrize(
    "text",
    ["007", "=A1", "+1", "-2", "@x", " =A1", "1e5", "1-2", "3.10", "MAR1", "true", "1" * 16],
)
def test_text_that_a_spreadsheet_would_change_is_protected(text):
    assert escape_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["12", "0", "sub-007", "009_HC", "O'Neil", "case 1", ""])
def test_other_text_is_left_alone(text):
    assert escape_cell(text) == text


@given(st.text("'=07 a-"))
def test_protection_can_be_undone(text):
    assert unescape_cell(escape_cell(text)) == text


def test_csv_keeps_numbers_as_numbers_and_quotes_separators():
    rows = [{"case": "=A1", "mean": -1.5}, {"case": "a,b", "dice": None}]
    assert as_csv(rows) == 'case,mean,dice\n\'=A1,-1.5,\n"a,b",,\n'


def test_text_is_aligned_and_has_no_empty_column():
    rows = [{"class": 1, "name": None, "size": 1234567.8}, {"class": 2, "size": 0.5}]
    assert as_text(rows).splitlines() == ["class     size", "    1  1234568", "    2   0.5000"]
