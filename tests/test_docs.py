import re
from pathlib import Path

import pytest

from clues.core.hosts.phases import MOVES

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_moves_in_the_docs_are_those_that_the_engine_allows():
    page = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|.*\| ([a-z, ]+) \|$", page, re.M)
    assert {state: set(moves.split(", ")) for state, moves in rows if state in MOVES} == MOVES


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)(#([^)\s]+))?", page.read_text()
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = (str(page.relative_to(ROOT / "docs")) for page in PAGES[1:])
    assert [page for page in pages if f"({page}" not in index] == ["README.md"]


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_files_that_a_newcomer_is_sent_to_exist(page):
    named = re.findall(r"`(\w+/[a-z_/]*(?:\.py|/))`", (ROOT / page).read_text())
    assert len(named) > 10
    assert [
        n for n in named if not any((top / n).exists() for top in (ROOT, ROOT / "clues/core"))
    ] == []
