"""What a dry run would have saved, from the real engine to the report."""

import csv
import io
import json
from dataclasses import replace

import pytest
from pytest import approx

from clues.model.prices import Prices, Steps
from clues.report.accounts import account, priced_all_time, report
from clues.report.document import as_html
from clues.report.settings import ReportSettings
from clues.report.tabular import as_csv, as_text
from clues.store import Database, Recorder
from clues.store.retention import Caps
from clues.store.state import read_state
from tests.support.cluster import Cluster
from tests.support.history import rows_in
from tests.support.metering import HOUR, KWH, Metering
from tests.support.rehearsals import SITES, WATTS, DrainedSite, compare, short_jobs
from tests.support.scripts import eventually
from tests.support.world import START

DRY = "dry_run=on"
ASLEEP = 190 / KWH  # kWh that a node saves in a second
IDLE_TIME, BOOT, SHUTDOWN = 600, 180, 100


@pytest.fixture
def site(tmp_path):
    made = []

    def make(policy=DRY, kind=DrainedSite, **details):
        made.append(kind(policy=policy, folder=tmp_path, **{"poll_interval": 60, **details}))
        return made[-1]

    yield make
    for world in made:
        world.close()


def seconds_saved(world):
    return world.report()["cluster"]["would_save_kwh"] / ASLEEP


def between(world, start, end, prices=None):
    world.report()
    with Database(world.folder) as database:
        return report(database, world.settings, prices or ReportSettings(), start, end)


@pytest.mark.parametrize("policy", ["mode=fixed", "mode=adaptive"])
@pytest.mark.parametrize("sleeping", SITES)
def test_it_is_what_the_same_jobs_save_live(tmp_path, sleeping, policy):
    cluster, truth, boots = compare(SITES[sleeping], policy, tmp_path, 1, 6, poll_interval=90)
    assert boots > 10
    assert cluster["would_save_kwh"] == approx(truth, rel=0.04)
    assert cluster["would_boots"] == approx(boots, rel=0.25)
    assert cluster["saved_kwh"] == cluster["saved_money"] == cluster["boots"] == 0


@pytest.mark.parametrize("policy", ["mode=fixed", "mode=adaptive"])
def test_jobs_that_no_poll_sees_do_not_swell_the_saving(tmp_path, policy):
    cluster, truth, _ = compare(SITES["schedulable"], policy, tmp_path, 2, 6, jobs=short_jobs)
    assert 0.7 * truth < cluster["would_save_kwh"] < 1.15 * truth


def test_a_job_on_a_node_that_would_be_off_costs_a_whole_power_cycle(site):
    world = site(on="n1", poll_interval=5).run(HOUR)
    assert seconds_saved(world) == approx(HOUR - IDLE_TIME, abs=1)
    world.submit(slots=8, seconds=1000)
    assert world.run(10).report()["cluster"]["would_boots"] == 1
    on_for = BOOT + 1000 + IDLE_TIME + SHUTDOWN
    boot_above_idle = BOOT * (500 - 200) / 190
    expected = 2 * HOUR - IDLE_TIME - on_for - boot_above_idle
    assert seconds_saved(world.run(HOUR - 10)) == approx(expected, abs=10)
    assert world.report()["cluster"]["would_boots"] == 1


def test_a_busy_node_saves_nothing_even_if_a_limit_delays_its_boot(site):
    world = site(f"{DRY};max_booting=1/min", on="n[1-8]").run(HOUR)
    world.submit(vnodes=8, seconds=HOUR)
    before = seconds_saved(world.run(60))
    assert seconds_saved(world.run(HOUR - 100)) < before


def test_a_node_that_really_is_off_is_counted_once(site):
    n1, n2 = site(on="n1", off="n2").run(HOUR).report()["nodes"]
    assert (n1["saved_kwh"], n2["would_save_kwh"]) == (0, 0)
    assert n1["would_save_kwh"] == approx((HOUR - IDLE_TIME) * ASLEEP, rel=0.01)
    assert n2["saved_kwh"] == approx(HOUR * ASLEEP, rel=0.01)


def test_a_node_that_goes_off_by_other_hands_moves_to_the_real_saving(site):
    world = site(on="n1").run(HOUR)
    world.crash(world["n1"], power=False)
    before = seconds_saved(world.run(300))
    assert seconds_saved(world.run(HOUR)) == approx(before)


def test_a_spare_that_is_really_off_would_cost_energy_over_a_restart_too(site):
    world = site(f"{DRY};spare_nodes=1", off="n1").run(HOUR)
    world.restart()
    assert seconds_saved(world.run(HOUR)) == approx(-2 * HOUR - BOOT * 300 / 190, abs=5)
    assert world.report()["cluster"]["would_boots"] == 1


def test_a_reload_or_a_restart_spoils_nothing_and_downtime_counts_for_nothing(site):
    world = site(on="n[1-2]").run(HOUR)
    world.reload(DRY)
    world.run(HOUR).close()
    world.now += 5 * HOUR
    world.restart()
    world._agenda.clear()  # what the dead daemon had asked for
    assert seconds_saved(world.run(HOUR)) == approx(2 * (3 * HOUR - IDLE_TIME), abs=2)
    assert world.report()["dry_run_seconds"] == approx(3 * HOUR)
    assert world.codes().count("dry_run") == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_nothing_is_claimed_for_hours_in_which_jobs_could_not_be_seen(site, restarts):
    world = site(on="n1").run(HOUR)
    world.read_errors["pbs"] = "it broke"
    if restarts:
        world.restart()
    blind = seconds_saved(world.run(3 * HOUR))
    assert HOUR - IDLE_TIME < blind < HOUR - IDLE_TIME + 400
    world.read_errors.clear()
    assert seconds_saved(world.run(HOUR)) > blind + HOUR - IDLE_TIME - 100


def test_a_second_dry_run_begins_with_the_nodes_as_they_are(site):
    world = site(on="n1").run(HOUR)
    world.reload("idle_time=2h")
    world.run(60).restart()
    world.run(60).reload(DRY)
    assert seconds_saved(world.run(IDLE_TIME - 1)) == approx(HOUR - IDLE_TIME, abs=1)


def test_meters_give_the_watts_and_the_share_is_of_what_they_read(site):
    world = site(f"{DRY};{WATTS};idle_watts=90", Metering, on="n1", noise=0.01).run(3 * HOUR)
    cluster = world.report()["cluster"]
    assert cluster["would_save_kwh"] == approx((3 * HOUR - IDLE_TIME) * ASLEEP, rel=0.05)
    assert "The cluster saved" not in as_text(world.report())
    share = cluster["would_save_kwh"] / cluster["always_on_kwh"]
    assert cluster["would_save_percent"] == approx(100 * share)


def dry_then_live(site):
    """Three hours of each. The node would be, and then is, off after ten minutes."""
    world = site(on="n1").run(3 * HOUR)
    world.reload()
    return world.run(3 * HOUR)


def fold(world, caps):
    world.report()
    recorder = Recorder(read_state(world._database), world.settings, 1, world.now, caps)
    for later in (100, 200, 300):
        recorder.commit(world._database, world.now + later)
    world.report = lambda: None
    assert not rows_in(world._database, "spans")
    world._database.close()
    world._database = None


@pytest.mark.parametrize("folding", [None, Caps(), Caps(days=0)], ids=["spans", "days", "months"])
def test_dry_and_live_hours_stay_apart_and_are_priced_by_the_hour(site, monkeypatch, folding):
    world = dry_then_live(site)
    price = Steps([(0, 1), (START + HOUR, 10), (START + 2 * HOUR, 100), (START + 3 * HOUR, 1000)])
    prices = Prices(price, Steps([(0, 0.5)]))
    monkeypatch.setattr("clues.report.accounts.prices_between", lambda *_: prices)
    cooled = ReportSettings(pue=1.5)
    if folding:
        fold(world, folding)
    ends = (None, None), (START, START + 3 * HOUR), (START + 3 * HOUR, START + 6 * HOUR)
    whole, dry, live = (between(world, *each, cooled) for each in ends)
    with Database(world.folder) as database, database.reading() as sql:
        all_time = account(priced_all_time(sql, cooled), cooled)
    hour = 1.5 * HOUR * ASLEEP
    for cluster in (whole["cluster"], dry["cluster"], dry["nodes"][0], all_time):
        assert cluster["would_save_kwh"] == approx(hour * 17 / 6, rel=1e-3)
        assert cluster["would_save_money"] == approx(hour * (5 / 6 + 10 + 100), rel=1e-3)
        assert cluster["would_save_co2_kg"] == approx(hour * 17 / 12, rel=1e-3)
        assert cluster["would_save_percent"] == approx(95 * 17 / 18, rel=1e-3)
    assert dry["cluster"]["saved_kwh"] == live["cluster"]["would_save_kwh"] == 0
    assert live["cluster"]["saved_kwh"] == approx(3 * hour, rel=0.02)
    assert [each["dry_run_seconds"] for each in (whole, dry, live)] == [3 * HOUR, 3 * HOUR, 0]


def test_the_base_load_lowers_the_share_and_not_the_saving(site):
    world = site(on="n1").run(HOUR)
    bare, loaded = (world.report(ReportSettings(base_watts=w))["cluster"] for w in (0, 200))
    assert loaded["would_save_kwh"] == bare["would_save_kwh"]
    assert loaded["would_save_percent"] == approx(bare["would_save_percent"] / 2, rel=1e-3)


def test_a_real_daemon_records_it_and_the_jobs_that_start(tmp_path):
    with Cluster(tmp_path, policy={"dry_run": "on", "idle_time": "0.2s"}) as cluster:
        eventually(lambda: "would power off" in cluster.log)
        cluster.submit(nodes=1)
        eventually(lambda: "would boot" in cluster.log)
    report = json.loads(cluster.cli("report", "--json").stdout)
    assert max(node["would_save_kwh"] for node in report["nodes"]) > 0
    assert (report["cluster"]["saved_kwh"], report["cluster"]["jobs_started"]) == (0, 1)


def test_every_form_gives_it_and_only_where_there_was_a_dry_run(site):
    world = dry_then_live(site)
    prices = replace(ReportSettings(), price=2, co2_per_kwh=4)
    ends = (None, None), (START, START + 3 * HOUR), (START + 3 * HOUR, None)
    whole, dry, live = (between(world, *each, prices) for each in ends)
    said = "In a dry run of 3h, clues would have saved 538 Wh (89.7%), 1.08 EUR and 2.15 kg of CO2."
    assert said in " ".join(as_text(dry).split())
    assert "The cluster saved" not in as_text(dry)
    assert "would have saved 538 Wh" in as_text(whole) and "The cluster saved" in as_text(whole)
    for shown in ("538 Wh", "1.08 EUR", "2.15 kg", "If clues had been live"):
        assert shown in as_html(dry)
    assert "would have" not in as_text(live) + as_html(live)
    for row in csv.DictReader(io.StringIO(as_csv(whole))):
        figures = [float(row[f"would_save_{unit}"]) for unit in ("kwh", "money", "co2_kg")]
        assert figures == approx([0.538, 1.077, 2.153], abs=1e-3)


def test_a_job_that_no_poll_saw_is_charged_its_boot(site):
    world = site(f"{DRY};idle_time=10m", on="n1").run(1990)
    world.submit(seconds=2)
    on_again = BOOT + IDLE_TIME + SHUTDOWN
    boot_costs = BOOT * (500 - 200) / 190
    expected = 4000 - IDLE_TIME - on_again - boot_costs
    assert seconds_saved(world.run(2010)) == approx(expected, abs=5)
    assert world.report()["cluster"]["would_boots"] == 1


@pytest.mark.parametrize("share, estimate_first", [(0.1, False), (0.9, True)])
def test_what_covers_most_of_the_period_comes_first(site, share, estimate_first):
    found = site(on="n1").run(60).report()
    found["dry_run_seconds"] = share * found["recorded_seconds"]
    for page, real in ((as_text(found), "The cluster saved"), (as_html(found), "Energy saved")):
        assert (page.index("would have saved") < page.index(real)) == estimate_first
