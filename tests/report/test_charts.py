import random
from xml.etree import ElementTree

import pytest

from clues.report.charts import Series, line_chart, scatter_chart, stacked_area_chart
from tests.support.history import HOSTILE, HOSTILE_SHOWN, T0

CHARTS = [line_chart, scatter_chart, stacked_area_chart]


def drawn(chart, path):
    return ElementTree.fromstring(chart).findall(f"div/svg/{path}")


def test_a_line_is_placed_to_scale_and_broken_at_a_gap():
    chart = line_chart([Series("a", [(0, 0), (1, 30), (2, None), (3, 15), (4, 15)])], "y", "x")
    assert drawn(chart, "svg/path")[0].get("d") == "M0.0 1000L250.0 0M750.0 500L1000.0 500"


def test_areas_are_stacked():
    series = [Series(name, [(0, y), (1, y)]) for name, y in (("low", 10), ("high", 20))]
    top, bottom = drawn(stacked_area_chart(series, "y", "x"), "clipPath/path")
    assert "L0.0 0L" in top.get("d")
    assert "L0.0 667L" in bottom.get("d")


@pytest.mark.parametrize("chart", CHARTS)
def test_names_stay_text(chart):
    series = [Series(HOSTILE, [(0, 1), (1, 2)], labels=[HOSTILE] * 2)]
    figure = ElementTree.fromstring(chart(series, HOSTILE, HOSTILE))
    assert figure.find(".//img") is None
    assert figure.find(".//li/svg").tail == figure.find("p").text == HOSTILE_SHOWN


@pytest.mark.parametrize("chart", CHARTS)
def test_any_range_gets_a_few_ticks_and_stays_in_the_frame(chart):
    assert "Nothing" in chart([Series("a", [])], "y")
    chance = random.Random(1)
    for _ in range(150):
        width, height = 10 ** chance.uniform(0.5, 9), chance.choice((0, -3, 1e-7, 7, 1e12))
        x_label = chance.choice(("", "x"))
        xs = [T0 * (not x_label) + width * n for n in range(chance.randint(1, 2))]
        figure = chart([Series("a", [(x, height * chance.random()) for x in xs])], "y", x_label)
        labels = drawn(figure, "text")
        assert 2 <= len(labels) <= 17
        for placed in labels + drawn(figure, "svg[@x]"):
            assert all(0 <= float(placed.get(axis, "0").rstrip("%")) <= 100 for axis in "xy")
