"""What a report says of meters, built-in watts, prices, cooling and sheds."""

import csv
import re
from dataclasses import replace
from datetime import datetime

import pytest
from pytest import approx

from clues.base.errors import InputError
from clues.model.actions import NoteShed, Save, ShedRecord
from clues.model.settings import Group
from clues.report.accounts import account, priced_all_time
from clues.report.document import as_html, power_chart
from clues.report.tabular import as_csv, as_text
from clues.store import Database
from clues.store.retention import Caps
from tests.support.history import (
    DAY,
    HOSTILE,
    HOSTILE_SHOWN,
    HOUR,
    PRICES,
    SETTINGS,
    T0,
    Run,
    local_zone,
    record,
    report_of,
    rows_in,
)

BUILT_IN = replace(SETTINGS, default_group=Group())
SHARES = ("metered_percent", "always_on_metered_percent", "built_in_percent")


def words(html):
    return " ".join(re.sub("<[^>]*>", " ", html).split())


def test_each_account_says_what_is_metered_and_what_is_built_in(tmp_path):
    with Run(tmp_path, settings=BUILT_IN) as run:
        run.set(n1="idle", n2="idle", g1="idle").wait(2 * HOUR)
        # For one of its two hours, n1 was read at 100 W in place of the built-in 130.88.
        run.amend("n1", HOUR, -30.88, -30.88, 100, 100, -2 * 130.88).wait(0)
    report = report_of(tmp_path, prices=replace(PRICES, base_watts=50, pue=1.25))
    g1, n1, n2 = ([node[key] for key in SHARES] for node in report["nodes"])
    assert (g1, n2) == ([0, 0, 0], [0, 0, 100])
    assert n1 == approx([100 * 100 / 230.88] * 2 + [100 * 130.88 / 230.88])
    drawn = 230.88 + 2 * 130.88 + 800 + 100
    cluster = report["cluster"]
    shares = [100 * 100 / drawn] * 2 + [100 * 3 * 130.88 / drawn]
    assert [cluster[key] for key in SHARES] == approx(shares)
    assert (cluster["used_kwh"], cluster["cooling_kwh"]) == approx((drawn / 800, drawn / 4000))
    assert (cluster["used_money"], cluster["base_kwh"]) == approx((0.2 * drawn / 800, 0.1))
    assert report["series"][0]["watts"] == approx(661.76)

    text, page = as_text(report), words(as_html(report))
    assert "against always-on: 7.2% metered, 28.2% built-in watts." in text
    assert "0.00 EUR 7.2% metered, 28.2% built-in watts" in page
    for shown in (" ".join(text.split()), page):
        assert "Energy, kWh 1.74 1.74 0 28.2% built-in watts" in shown
        assert "n2 default 0.327 0 0.0% 0% 100%" in shown
        assert "PUE of 1.25" in shown
    heads, *rows = csv.reader(as_csv(report).splitlines())
    assert heads[-12:-6] == ["waits_longest_seconds", "base_kwh", "cooling_kwh", *SHARES]
    assert rows[-1][-9:-6] == ["0.0", "0.0", "100.0"]


def test_a_measured_idle_draw_counts_for_always_on_and_shares_stay_within_bounds(tmp_path):
    measured = record("n1", "off")._replace(memory={"watts": [None, 90, 5]})
    with Run(tmp_path, settings=BUILT_IN) as run:
        run.add(Save([measured])).set(g1="idle").wait(HOUR)
        run.amend("g1", HOUR, 0, 0, 999, -999, -999).wait(0)
    report = report_of(tmp_path)
    assert [[node[key] for key in SHARES] for node in report["nodes"]] == [[100, 0, 0], [0, 100, 0]]
    assert report["nodes"][1]["saved_kwh"] == approx(0.085)
    assert "built-in watts" not in as_text(report)


def write_prices(file, start, seconds, prices):
    times = (datetime.fromtimestamp(start + n * seconds).astimezone() for n in range(len(prices)))
    lines = (f"{time.isoformat()},{price}\n" for time, price in zip(times, prices))
    file.write_text("time,price\n" + "".join(lines))
    return replace(PRICES, prices_file=str(file))


def test_a_corrected_file_corrects_the_past_to_the_quarter_of_an_hour(tmp_path):
    with Run(tmp_path) as run:
        run.set(n1="busy").wait(HOUR / 4).set(n1="off").wait(3 * HOUR / 4)
    file = tmp_path / "prices.csv"
    for first in (4, -0.25):
        site = write_prices(file, T0, 900, [first, 1, 2, 3])
        node = report_of(tmp_path, prices=site)["nodes"][0]
        assert node["used_money"] == approx(0.05 * first + 0.0025 * 6)
        assert node["saved_money"] == approx(0.0225 * 6)
    file.unlink()
    with pytest.raises(InputError, match=r"prices\.csv"):
        report_of(tmp_path, prices=site)


def test_the_quick_total_of_all_time_is_priced_by_the_hour(tmp_path):
    with local_zone("UTC0"):
        with Run(tmp_path, T0 // HOUR * HOUR) as run:
            site = write_prices(tmp_path / "prices.csv", run.now, HOUR, [1, 3])
            run.set(n1="busy").wait(HOUR).set(n1="off").wait(HOUR)
        with Database(tmp_path) as database, database.reading() as sql:
            total = account(priced_all_time(sql, site), site)
    assert (total["used_money"], total["saved_money"]) == approx((0.23, 0.27))


def test_a_damaged_shape_costs_a_total_its_hours_and_nothing_else(tmp_path):
    with Run(tmp_path, retention=60) as run:
        run.set(n1="busy").wait(HOUR).set(n1="off").wait(HOUR)
        with run.database.writing() as sql:
            assert sql.execute("UPDATE totals SET shape = x'0102'").rowcount
        assert "kept no hours" in str(report_of(tmp_path, T0 + 60)["notes"])
        assert not rows_in(run.set(n1="idle").wait(HOUR).database, "spans")
    assert report_of(tmp_path, T0, T0 + HOUR)["cluster"]["used_kwh"] == approx(0.2, rel=1e-4)


def test_a_month_keeps_its_hours_where_summer_time_is_half_an_hour(tmp_path):
    with local_zone("LHST-10:30LHDT-11,M10.1.0,M4.1.0"):
        began = datetime(2026, 10, 5).timestamp()
        with Run(tmp_path, began, retention=60, caps=Caps(days=0)) as run:
            run.set(n1="off").wait(6 * HOUR).set(n1="busy").wait(HOUR).set(n1="off").wait(6 * HOUR)
            assert rows_in(run.set(n1="idle").wait(HOUR).database, "totals WHERE monthly") == 1
        report = report_of(tmp_path, began + 5.5 * HOUR, began + 7.5 * HOUR)
    assert report["cluster"]["used_kwh"] == approx(0.21, rel=0.01)


def test_sheds_are_listed_as_last_noted_and_the_chart_draws_the_target(tmp_path):
    shed = ShedRecord("clues shed", "", T0 + HOUR, T0 + HOUR + 60, 150, None)
    ended = ShedRecord(*shed[:3], T0 + 2 * HOUR, 150, None, HOUR, 120 * HOUR, 90 * HOUR, 210, 2, 90)
    of_group = ShedRecord(HOSTILE, "gpu", T0 + 2 * HOUR, T0 + 3 * HOUR, 50, 0)
    with Run(tmp_path, retention=60) as run:
        run.set(n1="idle").wait(HOUR + 60).add(NoteShed(shed)).wait(HOUR)
        run.add(NoteShed(ended._replace(met_at=T0 + HOUR + 90)), NoteShed(of_group)).wait(DAY)
    report = report_of(tmp_path)
    assert report["sheds"][0] == {
        "built_in_percent": 0,
        **{"name": "clues shed", "group": None, "start": T0 + HOUR, "end": T0 + 2 * HOUR},
        **{"recorded_seconds": HOUR, "max_watts": 150, "max_nodes": None, "mean_watts": 120},
        **{"peak_watts": 210, "peak_nodes": 2, "met_at": T0 + HOUR + 90, "seconds_over": 90},
        "metered_percent": 75,
    }
    for shown in (" ".join(as_text(report).split()), words(as_html(report))):
        assert "1h 150 W 120 W 210 W 75.0% 2 after 1m 30s 1m 30s" in shown
        assert "1h (0s watched) 50 W, 0 nodes - - 0% 0 unknown -" in shown
    assert HOSTILE_SHOWN in as_text(report)
    assert "<img" not in as_html(report)

    steps = [step for step in report["series"] if step["target_watts"] is not None]
    assert {step["target_watts"] for step in steps} == {150}
    assert (steps[0]["start"], steps[-1]["end"]) == approx((T0 + HOUR, T0 + 2 * HOUR), abs=300)
    assert "Shed target" in power_chart(report["series"])
    later = report_of(tmp_path, T0 + 2 * HOUR)
    assert [each["group"] for each in later["sheds"]] == ["gpu"]
    assert "Shed target" not in power_chart(later["series"])
