"""The manual and the example say what the loader does."""

import re

import pytest

from clues.config import parse
from clues.config.schema import KINDS, keys_of
from clues.model.alerts import AlertCode
from clues.model.watts import Watts
from clues.report.prices_file import parse_prices
from tests.support.cluster import ROOT

MANUAL = (ROOT / "docs/reference/configuration.md").read_text()
TARIFFS = (ROOT / "docs/reference/tariffs.md").read_text(encoding="utf-8")
EXAMPLE = (ROOT / "conf/clues.conf").read_text()


def documented(kind):
    """The keys in the tables under that section's heading, with their defaults."""
    chapter = re.search(rf"^## \[{kind}\b.*?(?=^## |\Z)", MANUAL, re.M | re.S)[0]
    return dict(re.findall(r"^\| `(\w+)` \| (?:`([^`]*)`)?", chapter, re.M))


@pytest.mark.parametrize("kind", KINDS)
def test_the_manual_lists_exactly_the_keys(kind):
    shared = keys_of("policy").keys() if kind == "group" else set()
    assert documented(kind).keys() == keys_of(kind).keys() - shared


@pytest.mark.parametrize("title", ["server", "manager m", "policy", "schedule s", "report"])
def test_the_manual_gives_the_real_defaults(title):
    defaults = documented(title.split()[0])
    if title == "policy":  # writing this one makes it the site's own figure
        assert float(defaults.pop("off_watts")) == Watts.off_watts
    lines = [f"{key} = {value}" for key, value in defaults.items() if value]
    assert lines
    assert parse("\n".join([f"[{title}]", *lines])) == parse(f"[{title}]")


def test_the_manuals_examples_load():
    examples = re.findall(r"```ini\n(.*?)```", MANUAL + TARIFFS, re.S)
    assert examples
    assert all(parse(example) != parse("") for example in examples)


def test_the_manuals_prices_file_is_read():
    (example,) = re.findall(r"```csv\n(.*?)```", TARIFFS, re.S)
    price, co2 = parse_prices(example).rates.values()
    assert list(price.values) == pytest.approx([0.0855, -0.0025, 0.0712])
    assert list(co2.values) == pytest.approx([0.21, 0.18])


def test_the_example_is_a_dry_run_that_shows_the_real_defaults():
    assert parse(EXAMPLE).settings.policy.dry_run
    assert parse(re.sub(r"(?m)^;", "", EXAMPLE)) == parse(EXAMPLE)


def test_the_examples_optional_sections_load():
    config = parse(re.sub(r"(?m)^#(?=\S)", "", EXAMPLE))
    assert config.power["gpu"].power == "ipmi"
    assert config.settings.schedules[0].min_nodes == 4
    assert config.settings.schedules[1].max_watts == 20_000
    assert config.report.tariffs[0].price == 0.06
    assert not config.hooks["FAIL"].wait


def test_the_manual_lists_exactly_the_codes_of_alerts():
    page = (ROOT / "docs/reference/monitoring.md").read_text()
    chapter = page[page.index("\n## Alerts\n") : page.index("\n## The alert hook\n")]
    assert set(re.findall(r"^\| `(\w+)` \|", chapter, re.M)) == {code.value for code in AlertCode}
