import pytest

from clues.base.text import plain, spreadsheet_cell
from tests.support.history import HOSTILE, HOSTILE_SHOWN


def test_plain_spells_out_controls_and_keeps_the_rest():
    assert plain(HOSTILE) == HOSTILE_SHOWN
    assert plain("nœud 節点 a\\b") == "nœud 節点 a\\b"


def test_any_character_comes_out_printable_on_one_line():
    text = plain("".join(map(chr, range(0x10000))))
    assert text.isprintable()
    assert len(text.encode().splitlines()) == 1


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@a", "  =1", "\t=1", "\r=1"])
def test_no_cell_starts_like_a_formula(text):
    assert spreadsheet_cell(text)[0] in "'\\"


def test_an_ordinary_cell_is_unchanged():
    assert spreadsheet_cell("n-1") == "n-1"
