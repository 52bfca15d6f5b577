"""Meter readings in the accounts. n1 is configured at 200 W busy, 100 W idle and 10 W off."""

import math
import sqlite3
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest
from pytest import approx

from clues.model.actions import Amend, Amendment, Save
from clues.model.events import ClockSet, Reconfigured
from clues.model.watts import Wattage
from clues.store import DiskError, Recorder
from clues.store.series import STEPS, all_time, hourly_energy, most_used
from tests.support.history import DAY, HOUR, SETTINGS, T0, Run, record, report_of, rows_in
from tests.support.stored import Life

AMENDED = "spans WHERE activity = ''"


def watt_hours(folder, *period):
    return report_of(folder, *period)["cluster"]["used_kwh"] * 1000


def read_every_minute(run, minutes, watts, assumed):
    for _ in range(minutes):
        run.now += 60
        run.amend("n1", 60, watts - assumed, 0, watts).wait(0)
    return run


def test_readings_share_a_row_for_each_hour_and_span_and_every_commit_has_them_all(tmp_path):
    with Run(tmp_path, T0 + HOUR / 2) as run:
        read_every_minute(run.set(n1="busy"), 45, 320, assumed=200)
        assert watt_hours(tmp_path) == approx(240)
        read_every_minute(run.set(n1="idle"), 15, 80, assumed=100)
        assert rows_in(run.database, AMENDED) == 3
    report = report_of(tmp_path)
    assert report["cluster"]["used_kwh"] == approx(0.260)
    assert report["cluster"]["metered_percent"] == 100
    assert report["cluster"]["seconds"]["busy"] == 45 * 60
    assert {round(step["watts"]) for step in report["series"]} == {320, 80}
    assert {step["metered_percent"] for step in report["series"]} == {100}


def test_a_commit_writes_only_the_hosts_that_were_read(tmp_path):
    names = [f"n{number}" for number in range(500)]
    with Run(tmp_path) as run:
        run.set(**dict.fromkeys(names, "idle")).wait(60)
        for name in names:
            run.amend(name, 60, 5)
        with run.wait(0).database.reading() as sql:
            before = sql.total_changes
        run.amend("n1", 60, 5).wait(5)
        assert 0 < sql.total_changes - before < 25


def test_part_of_an_hour_gets_only_the_readings_of_its_own_span(tmp_path):
    with Run(tmp_path) as run:
        read_every_minute(run.set(n1="busy"), 9, 20, assumed=200).wait(60)
        # The last reading of the busy stretch comes after its end.
        run.set(n1="stopping").wait(10).set(n1="off").amend("n1", 60, -180, 0, 20, ago=10).wait(50)
        read_every_minute(run, 49, 12, assumed=10)
        assert rows_in(run.database, AMENDED) == 2
    assert watt_hours(tmp_path, T0 + 120, T0 + 480) == approx(2)
    assert watt_hours(tmp_path, T0 + 900, T0 + 1800) == approx(3)


def test_only_time_that_is_in_the_accounts_is_amended(tmp_path):
    gone = record("n1", "unknown")._replace(gone=True)
    with Run(tmp_path) as run:
        run.set(n1="unknown", stray="unknown").wait(HOUR).set(n1="idle").wait(HOUR)
        run.add(Save([gone])).wait(60).amend("n1", 3 * HOUR, -40).amend("stray", 60, -40)
        run.amend("n1", 600, math.nan).wait(0)
    assert {n["name"]: n["used_kwh"] for n in report_of(tmp_path)["nodes"]} == approx({"n1": 0.06})


def test_an_amendment_across_a_reload_goes_to_both_groups(tmp_path):
    with Run(tmp_path) as run:
        run.set(g1="idle").wait(HOUR).add(Reconfigured(replace(SETTINGS, groups=())))
        for activity in ("busy", "idle") * 10:
            run.set(g1=activity).wait(HOUR / 20)
        run.amend("g1", 2 * HOUR, 50).wait(0)
    used = {group["name"]: group["used_kwh"] for group in report_of(tmp_path)["groups"]}
    assert used == approx({"gpu": 0.45, "default": 0.2})


def test_an_amendment_across_a_step_of_the_clock_leaves_the_gap_empty(tmp_path):
    with Run(tmp_path) as run:
        run.set(n1="idle").wait(360).add(ClockSet(1800)).wait(360).amend("n1", 720, 100).wait(0)
    edges = T0, T0 + 360, T0 + 2160, T0 + HOUR
    assert [watt_hours(tmp_path, *part) for part in zip(edges, edges[1:])] == approx([20, 0, 20])


@pytest.mark.parametrize("error", [365 * DAY, -365 * DAY])
def test_amendments_follow_what_is_redated(tmp_path, error):
    def live(folder, error):
        with Run(folder) as run:
            run.set(n1="idle").wait(HOUR).add(ClockSet(error)).wait(30).set(n1="busy").wait(30)
            run.amend("n1", 120, 60).wait(HOUR - 60).amend("n1", 600, 30).wait(0)
            run.add(ClockSet(0)).wait(60).amend("n1", 120, 90).wait(HOUR)
            with run.database.reading() as sql:
                series = [joules for _, joules, *_ in hourly_energy(sql)]
        periods = [(), *((T0 + hour * HOUR, T0 + (hour + 1) * HOUR) for hour in range(3))]
        return [*(watt_hours(folder, *period) for period in periods), *series]

    assert live(tmp_path / "wrong", error) == approx(live(tmp_path / "right", 0))


def test_the_counter_stands_still_until_a_negative_amendment_is_made_up_for(tmp_path):
    def counted(run):
        with run.database.reading() as sql:
            return [most_used(sql) / HOUR, all_time(sql)["metered_joules"] / HOUR]

    with Run(tmp_path) as run:
        run.set(n1="idle").wait(HOUR).amend("n1", HOUR, 50, 50, 150, 150).wait(0)
        assert counted(run) == approx([150, 150])
        assert counted(run.amend("n1", HOUR, -50, -50, -150, -150).wait(0)) == approx([150, 0])
    with Run(tmp_path, T0 + DAY) as run:
        assert counted(run.wait(HOUR / 4)) == approx([150, 0])
        assert counted(run.wait(HOUR)) == approx([225, 0])


def test_a_failing_disk_keeps_the_newest_amendments_and_counts_none_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("clues.store.recorder._BACKLOG", 3)
    monkeypatch.setitem(STEPS, 5, 60)

    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with Run(tmp_path) as run:
        run.set(n1="idle").wait(0)
        with monkeypatch.context() as broken:
            broken.setattr("clues.store.recorder.write_decisions", fail)
            for _ in range(5):
                run.now += HOUR
                with pytest.raises(DiskError):
                    run.amend("n1", HOUR, 20).wait(0)
        run.wait(0)
    hours = [watt_hours(tmp_path, T0 + n * HOUR, T0 + (n + 1) * HOUR) for n in range(5)]
    assert hours == approx([100, 100, 120, 120, 120])


def last_second(watts):
    now = time.time()
    return Amend([Amendment("n1", now - 1, now, Wattage(watts))])


def test_the_writer_makes_no_commit_for_amendments_and_loses_none_at_a_stop(tmp_path, monkeypatch):
    monkeypatch.setattr("clues.daemon.writer.COMMIT_INTERVAL", math.inf)
    monkeypatch.setattr("clues.daemon.writer._CHECK_INTERVAL", 0.01)
    looks = threading.Semaphore(0)

    with Life(tmp_path / "state") as life:
        life.save(record("n1", "idle"))
        monkeypatch.setattr(life.folder, "catch_up", looks.release)
        life.writer.add_unhurried([last_second(50)], time.time())
        while looks.acquire(blocking=False):
            pass
        for _ in range(3):  # the thread has then been round once with it
            assert looks.acquire(timeout=60)
        assert life.writer.added == 1
        with closing(sqlite3.connect(tmp_path / "state/clues.db")) as sql:
            assert not sql.execute(f"SELECT * FROM {AMENDED}").fetchall()
    with closing(sqlite3.connect(tmp_path / "state/clues.db")) as sql:
        assert sql.execute(f"SELECT watts FROM {AMENDED}").fetchall() == [(approx(50),)]


def test_amendments_do_not_pile_up_behind_a_write_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr("clues.daemon.writer._MOST_AMENDMENTS", 4)
    hanging, freed, taken = threading.Event(), threading.Event(), []
    with Life(tmp_path / "state") as life:
        monkeypatch.setattr(life.folder, "catch_up", lambda: (hanging.set(), freed.wait(60)))
        monkeypatch.setattr(Recorder, "add", lambda self, entry, now: taken.append(entry))
        life.writer.add([], time.time())
        assert hanging.wait(60)
        for _ in range(20):
            life.writer.add_unhurried([last_second(1)], time.time())
        freed.set()
        life.add()
        life.writer.add_unhurried([last_second(2)], time.time())
    watts = [each.amendments[0].more.watts for each in taken if isinstance(each, Amend)]
    assert watts == [1] * 5 + [2]
