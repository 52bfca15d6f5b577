"""The manual and the example say what the loader does."""

import re

import pytest

from clues.config import parse
from clues.config.schema import KINDS, keys_of
from tests.support.cluster import ROOT

MANUAL = (ROOT / "docs/configuration.md").read_text()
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
    lines = [f"{key} = {value}" for key, value in defaults.items() if value]
    assert lines
    assert parse("\n".join([f"[{title}]", *lines])) == parse(f"[{title}]")


def test_the_manuals_examples_load():
    examples = re.findall(r"```ini\n(.*?)```", MANUAL, re.S)
    assert examples
    assert all(parse(example) != parse("") for example in examples)


def test_the_example_is_a_dry_run_that_shows_the_real_defaults():
    assert parse(EXAMPLE).settings.policy.dry_run
    assert parse(re.sub(r"(?m)^;", "", EXAMPLE)) == parse(EXAMPLE)


def test_the_examples_optional_sections_load():
    config = parse(re.sub(r"(?m)^#(?=\S)", "", EXAMPLE))
    assert config.power["gpu"].power == "ipmi"
    assert config.settings.schedules[0].min_nodes == 4
    assert not config.hooks["FAIL"].wait
