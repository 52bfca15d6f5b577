import csv
import json
import random
import re
import time
from collections import Counter
from dataclasses import replace

import pytest
from pytest import approx

from clues.base.errors import InputError
from clues.model.actions import JobsStarted, Save, Waited
from clues.model.events import ClockSet, Reconfigured
from clues.model.settings import Group
from clues.model.watts import Watts
from clues.report.settings import ReportSettings
from clues.report.tabular import as_csv, as_text
from clues.store import Database, load_state
from clues.store.retention import Caps
from clues.store.series import all_time
from tests.support.history import DAY, HOUR, PRICES, SETTINGS, T0, Run, record, report_of, rows_in


def test_figures_worked_out_on_paper_over_a_crash_and_two_clock_changes(tmp_path):
    with Run(tmp_path) as run:
        run.set(n1="idle", g1="busy").wait(HOUR)
        run.set(n1="stopping").wait(HOUR / 10).set(n1="off").wait(0.9 * HOUR)
        run.add(ClockSet(5 * HOUR)).wait(HOUR)
        run.now += 3  # it dies before this is committed
        run.set(g1="idle")
    with Run(tmp_path, T0 + 10 * HOUR) as run:
        run.wait(HOUR).set(n1="booting").wait(100)
        run.add(ClockSet(-2 * HOUR)).wait(260)
        run.set(n1="busy", g1="idle").add(
            Waited("batch", "7", 360, ["n1"]), Waited("batch", "", 40)
        )
        run.wait(0.9 * HOUR)
    report = report_of(tmp_path, prices=replace(PRICES, base_watts=50))

    # The daemon ran for five hours. In Wh:
    # n1: idle 1 h, stopping 0.1 h, off 2.9 h, booting 0.1 h, busy 0.9 h
    n1_used, n1_always_on = 100 + 10 + 29 + 20 + 180, 410 + 180
    # g1: busy 4.1 h, idle 0.9 h
    g1_used = 4100 + 360
    assert report["recorded_seconds"] == approx(5 * HOUR)
    g1, n1 = report["nodes"]
    assert (n1["used_kwh"], n1["always_on_kwh"]) == approx((n1_used / 1e3, n1_always_on / 1e3))
    assert (g1["used_kwh"], g1["saved_kwh"]) == approx((g1_used / 1e3, 0))
    spent = {state: seconds / HOUR for state, seconds in n1["seconds"].items() if seconds}
    assert spent == approx({"idle": 1, "stopping": 0.1, "off": 2.9, "booting": 0.1, "busy": 0.9})
    assert (n1["power_cycles"], n1["boots"], n1["mean_boot_seconds"]) == (1, 1, 360)
    assert [(g["name"], g["used_kwh"]) for g in report["groups"]] == [
        ("default", n1["used_kwh"]),
        ("gpu", g1["used_kwh"]),
    ]
    cluster = report["cluster"]
    assert cluster["used_kwh"] == approx((n1_used + g1_used + 5 * 50) / 1e3)
    assert cluster["saved_kwh"] == approx(0.251)
    assert cluster["saved_percent"] == approx(100 * 251 / (590 + 4460 + 250))
    assert (cluster["saved_money"], cluster["saved_co2_kg"]) == approx((0.0502, 0.1255))
    assert cluster["waits"] == {"jobs": 2, "seconds": 400, "longest_seconds": 360}
    assert (n1["waits"]["seconds"], g1["waits"]["seconds"]) == (360, 0)
    assert "configured" in report["notes"][0]
    assert "left out: 6h" in report["notes"][1]


def test_a_wait_counts_once_for_each_node_and_group_that_it_was_for(tmp_path):
    with Run(tmp_path) as run:
        run.set(n1="idle", n2="idle", n3="off", g1="idle")
        run.add(Waited("batch", "1", 90, ["n1", "n2", "g1"]), Waited("batch", "2", 30, ["n1"]))
        run.add(Waited("batch", "3", 5)).wait(HOUR)
    report = report_of(tmp_path)
    accounts = report["cluster"], *report["groups"], *report["nodes"]
    assert {each.get("name"): tuple(each["waits"].values()) for each in accounts} == {
        None: (3, 125, 90),
        **dict.fromkeys(("default", "n1"), (2, 120, 90)),
        **dict.fromkeys(("gpu", "g1", "n2"), (1, 90, 90)),
        "n3": (0, 0, 0),
    }
    assert re.search(r"^n1 .* 1m$", as_text(report), re.MULTILINE)
    rows = csv.DictReader(as_csv(report).splitlines())
    assert [row["waits_jobs"] for row in rows] == list("3211210")


NEXT = {
    "off": ["booting"],
    "booting": ["idle", "busy", "failed"],
    "failed": ["off"],
    "idle": ["busy", "stopping", "offline"],
    "offline": ["idle"],
    "busy": ["idle"],
    "stopping": ["off"],
}


@pytest.mark.parametrize("seed", range(12))
def test_any_period_agrees_with_a_meter_read_every_minute(tmp_path, seed):
    chance = random.Random(seed)
    doing = {"n1": "idle", "n2": "off", "g1": "busy"}
    watts = {"n": (200, 100, 10), "g": (1000, 400, 20)}
    settings, clock, meter = SETTINGS, T0, []
    run = Run(tmp_path).set(**doing)
    for _ in range(150):
        luck = chance.random()
        if luck < 0.04:
            run.wait(0).database.close()
            clock += 60 * chance.randint(1, 90)
            run = Run(tmp_path, clock, settings)
        elif luck < 0.08:
            clock += 60 * chance.randint(-90, 90) + chance.choice((-0.5, 0.25))
            run.add(ClockSet(clock - run.now))
        elif luck < 0.11:
            watts["n"] = tuple(chance.randint(1, 300) for _ in range(3))
            settings = replace(settings, default_group=Group(watts=Watts(*watts["n"])))
            run.add(Reconfigured(settings))
        elif luck < 0.6:
            name = chance.choice(list(doing))
            doing[name] = chance.choice(NEXT[doing[name]])
            run.set(**{name: doing[name]})
        for name, what in doing.items():
            busy, idle, off = watts[name[0]]
            drawn = {"busy": busy, "booting": busy, "off": off}.get(what, idle)
            meter.append((clock, name, what, drawn, busy if what == "busy" else idle))
        clock += 60
        run.now += 60
    run.wait(0).database.close()

    moments = [minute[0] for minute in meter]
    for start, end in [(1, 2 * T0), *(sorted(chance.sample(moments, 2)) for _ in range(3))]:
        expected = Counter()
        for minute, name, what, drawn, always_on in meter:
            seconds = max(0, min(minute + 60, end + 7) - max(minute, start))
            expected[name, what] += seconds
            expected[name, "used_kwh"] += seconds * drawn / 3.6e6
            expected[name, "always_on_kwh"] += seconds * always_on / 3.6e6
        report = report_of(tmp_path, start, end + 7)
        found = {
            (node["name"], key): value
            for node in report["nodes"]
            for key, value in {**node, **node["seconds"]}.items()
        }
        assert {key: found[key] for key in expected} == approx(dict(expected))
        assert 3 * report["recorded_seconds"] == approx(sum(report["cluster"]["seconds"].values()))
    with Database(tmp_path) as database, database.reading() as sql:
        assert all_time(sql)["joules"] == approx(60 * sum(minute[3] for minute in meter))


def test_boots_count_in_the_period_in_which_they_end(tmp_path):
    with Run(tmp_path) as run:
        run.set(n1="booting", n2="booting", n3="booting", n4="booting").wait(100)
        run.set(n1="idle", n2="failed", n4="off").wait(100)
    with Run(tmp_path, T0 + DAY) as run:
        run.set(n3="idle").wait(100)

    def boots(*period):
        cluster = report_of(tmp_path, *period)["cluster"]
        return cluster["boots"], cluster["failed_boots"], cluster["longest_boot_seconds"]

    assert boots() == (2, 1, 100)
    assert boots(T0, T0 + 99) == (0, 0, None)
    assert boots(T0 + 99, T0 + 100) == (1, 1, 100)
    assert boots(T0 + 100) == (1, 0, None)  # it spanned the restart, so its time is unknown


def test_a_host_that_changes_group_is_in_each_for_its_time(tmp_path):
    with Run(tmp_path) as run:
        run.set(g1="idle").wait(HOUR).add(Reconfigured(replace(SETTINGS, groups=()))).wait(HOUR)
    report = report_of(tmp_path)
    assert {n["group"]: n["used_kwh"] for n in report["nodes"]} == {"gpu": 0.4, "default": 0.1}
    assert report["cluster"]["nodes"] == 1


def test_the_series_follows_the_watts_and_breaks_where_the_daemon_was_down(tmp_path):
    for day, activity in ((0, "busy"), (2, "off")):
        with Run(tmp_path, T0 + day * DAY) as run:
            run.set(n1=activity).wait(DAY)
    series = report_of(tmp_path)["series"]
    assert 100 < len(series) <= 200
    assert {(s["start"] > T0 + DAY, round(s["watts"])) for s in series} == {(0, 200), (1, 10)}
    assert not [s for s in series if s["start"] < T0 + 1.5 * DAY < s["end"]]


def test_an_empty_period_is_plain_json_and_a_reversed_one_is_refused(tmp_path):
    with Run(tmp_path):
        report = json.loads(json.dumps(report_of(tmp_path), allow_nan=False))
    assert (report["start"], report["nodes"], report["cluster"]["used_kwh"]) == (None, [], 0)
    with pytest.raises(InputError, match="start before it ends"):
        report_of(tmp_path, T0, T0)


@pytest.mark.parametrize(
    "bad", [{"price": -1}, {"retention": 0}, {"base_watts": float("nan")}, {"co2_per_kwh": 1e99}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        ReportSettings(**bad)


def test_a_host_that_has_gone_keeps_its_past_and_is_charged_no_more(tmp_path):
    gone = record("n2", "unknown")._replace(memory={}, gone=True)
    with Run(tmp_path) as run:
        run.set(n1="off", n2="busy").wait(HOUR).add(Save([gone])).wait(HOUR)
    with Run(tmp_path, T0 + DAY) as run:
        assert [each.name for each in load_state(run.wait(HOUR).database)[0]] == ["n1"]
        report = report_of(tmp_path)
        assert [node["used_kwh"] for node in report["nodes"]] == approx([0.03, 0.2])
        assert report["series"][-1]["watts"] == approx(10)
        run.set(n2="idle").add(Save([gone])).set(n2="busy").wait(HOUR)
    assert report_of(tmp_path)["nodes"][1]["used_kwh"] == approx(0.4)


def test_an_unknown_host_is_charged_only_once_it_has_been_known(tmp_path):
    with Run(tmp_path) as run:
        run.set(stray="unknown", n1="unknown").wait(HOUR).set(n1="idle").set(n1="unknown")
        run.add(ClockSet(60), Reconfigured(SETTINGS)).wait(HOUR)
    with Run(tmp_path, T0 + DAY) as run:
        run.wait(HOUR)
    assert {n["name"]: n["used_kwh"] for n in report_of(tmp_path)["nodes"]} == approx({"n1": 0.2})


@pytest.mark.parametrize("said_while", ["booting", "idle"])
def test_a_boot_that_the_engine_did_not_time_is_counted_but_not_timed(tmp_path, said_while):
    with Run(tmp_path) as run:
        run.set(n1="booting", n2="booting").wait(100).set(n2="idle").wait(1400)
        run.add(Save([record("n1", said_while)._replace(untimed=True)])).set(n1="idle").wait(1)
    cluster = report_of(tmp_path)["cluster"]
    assert (cluster["boots"], cluster["longest_boot_seconds"]) == (2, 100)


def test_a_period_that_is_not_over_ends_now(tmp_path):
    began = time.time() - 3 * HOUR
    with Run(tmp_path, began) as run:
        run.set(n1="idle").wait(HOUR)
        stopped = report_of(tmp_path, began, began + 30 * DAY)
        run.wait(time.time() - 2 - run.now)
        running = report_of(tmp_path, began, began + 30 * DAY)
    assert stopped["end"] == approx(began + 3 * HOUR, abs=600)
    assert "left out: 2h" in str(stopped["notes"])
    assert running["end"] == run.now and "left out." in str(running["notes"])


def test_a_period_that_has_not_begun_is_empty(tmp_path):
    with Run(tmp_path) as run:
        run.set(n1="idle").wait(HOUR)
    start = time.time() + 3 * DAY
    report = report_of(tmp_path, start, start + DAY)
    assert (report["start"], report["end"]) == (start, start)
    assert "left out." in str(report["notes"])


@pytest.mark.parametrize("caps", [Caps(waits=0), Caps(waits=0, days=0)], ids=["days", "months"])
def test_the_jobs_that_started_outlive_the_retention(tmp_path, caps):
    with Run(tmp_path, caps=caps) as run:
        for _ in range(3):
            run.set(n1="busy").add(JobsStarted(7), Waited("batch", "1", 30, ["n1"])).wait(DAY)
        assert not rows_in(run.database, "waits")
    cluster = report_of(tmp_path)["cluster"]
    assert cluster["jobs_started"] == 21
    assert cluster["waits"] == {"jobs": 3, "seconds": 90, "longest_seconds": 30}
