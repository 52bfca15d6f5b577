"""What is believed of meters, what is learned from them, and what that changes."""

from datetime import datetime, timezone

import pytest
from pytest import approx

from clues.config import parse
from tests.support.metering import HOUR, KWH, Metering
from tests.support.world import START

CONFIGURED = "busy_watts=400;idle_watts=100;off_watts=5"


@pytest.fixture
def metering(tmp_path):
    worlds = []

    def make(*details, **traits):
        worlds.append(Metering(*details, folder=tmp_path / str(len(worlds)), **traits))
        return worlds[-1]

    yield make
    for world in worlds:
        world.close()


def through_a_cycle(world, nodes=1):
    """Idle, busy, idle and off."""
    world.run(300).submit(nodes, 8, seconds=600)
    return world.run(1800)


def vary(world, task):
    task.intensity = world.random.uniform(0.3, 1)
    if task.id in world.tasks:
        world.later(world.random.expovariate(1 / 200), lambda: vary(world, task))


def work_for_a_day(world):
    """Most jobs come in the day, when power is dear."""
    chance = world.random
    for machine in world.machines.values():
        machine.idle, machine.off = chance.uniform(90, 420), chance.uniform(6, 25)
        machine.full = machine.idle * chance.uniform(1.5, 3.5)
        machine.boot, machine.boot_time = machine.idle * 1.4, chance.uniform(90, 200)
    for hour in range(24):
        for _ in range(10):
            if chance.random() < (0.8 if hour < 10 else 0.1):
                size = chance.choice((1, 1, 1, 2, 4)), chance.choice((2, 4, 8))
                vary(world, world.submit(*size, seconds=chance.expovariate(1 / 2400)))
            world.run(HOUR / 10)
        if hour == 8:
            world.restart()


METERS = {
    "watts": {},
    "a fine counter": {"counter_step": 3600},
    "a coarse counter": {"counter_step": KWH},
    "only a counter": {"counter_step": 360, "gives_watts": False},
}


@pytest.mark.parametrize(
    ("seed", "meters"),
    [
        pytest.param(seed, meters, marks=[pytest.mark.full] * (seed > 0 or meters != "watts"))
        for seed in range(8)
        for meters in METERS
    ],
)
def test_energy_and_money_are_within_two_percent_of_the_truth(metering, tmp_path, seed, meters):
    world = metering(on="n[1-12]", seed=seed, failing=0.1, noise=0.02, **METERS[meters])
    if not world.gives_watts:  # a counter tells nothing of a node that is off
        world.reload("off_watts=15")
    work_for_a_day(world)
    prices = {
        START + hour * HOUR: world.random.uniform(-20, 90) + 200 * (hour < 10) for hour in range(25)
    }
    rows = (f"{datetime.fromtimestamp(t, timezone.utc).isoformat()},{p}" for t, p in prices.items())
    (tmp_path / "prices.csv").write_text("\n".join(["time,price (EUR/MWh)", *rows]))
    settings = parse("[report]\nprices_file = prices.csv", tmp_path / "clues.conf").report

    def cost(joules):
        return sum(each * prices[hour] for (_, hour), each in joules.items()) / KWH / 1000

    found, (used, saved) = world.report(settings)["cluster"], world.true_kwh()
    truth = {
        "used_kwh": used,
        "saved_kwh": saved,
        "used_money": cost(world.used),
        "saved_money": cost(world.always_on) - cost(world.used),
    }
    print({key: f"{found[key] / value - 1:+.2%}" for key, value in truth.items()})
    assert {key: found[key] for key in truth} == approx(truth, rel=0.02)
    assert saved > used / 3 and 80 < found["metered_percent"] < 100


def test_measured_watts_replace_the_configured_ones_and_outlast_a_restart(metering):
    world = metering(on="n1", policy=CONFIGURED)
    assert world.run(1).usual("n1")["idle"] == (100, "configured")
    through_a_cycle(world).restart()
    world.failing = 1
    usual = world.run(5).usual("n1")
    assert [usual[each] for each in ("busy", "idle", "off")] == [
        (500, "measured"),
        (200, "measured"),
        (10, "measured"),
    ]
    status = world.status()
    assert (status["watts"], status["always_on_watts"], status["metered_percent"]) == (10, 200, 0)


def test_status_shows_the_readings_and_says_what_the_rest_rests_on(metering):
    world = metering(on="n[1-2]")
    world["n2"].lie = lambda watts: None
    status = world.run(130).status()
    assert status["watts"] == approx(200 + 130.88)
    assert status["metered_percent"] == approx(60.44) and status["built_in_percent"] == approx(
        39.56
    )
    assert [node["watts_source"] for node in status["nodes"]] == ["meter", "built-in"]


@pytest.mark.parametrize(
    ("lie", "problem"),
    [(0, "reads 0 W while it runs"), (65535, "which no node draws"), (0.35, "may be kW")],
)
def test_an_impossible_reading_is_not_believed(metering, lie, problem):
    world = metering(on="n1", policy=CONFIGURED)
    world["n1"].lie = lambda watts: lie if world["n1"].power else 0
    assert problem in world.run(200).why("n1")["meter_problem"]
    assert through_a_cycle(world).usual("n1")["off"] == (5, "configured")
    assert world.report()["cluster"]["metered_percent"] == 0


@pytest.mark.parametrize("when_off", [750, 0, None])
@pytest.mark.parametrize("job_after", [400, 4000])
def test_a_rating_is_taken_back_once_the_load_has_changed(metering, when_off, job_after):
    rated, plain = metering(on="n1", policy=CONFIGURED), metering(on="n1", policy=CONFIGURED)
    rated["n1"].lie = lambda watts: 750 if rated["n1"].power else when_off
    plain["n1"].lie = lambda watts: None
    for world in (rated, plain):
        world.run(job_after).submit(1, 8, seconds=900)
        world.run(3000).restart()
        world.submit(1, 8, seconds=900)
        world.run(3000)
    found, expected = rated.report()["cluster"], plain.report()["cluster"]
    for key in ("used_kwh", "saved_kwh", "metered_percent"):
        assert found[key] == approx(expected[key], abs=1e-6)
    assert rated.usual("n1") == plain.usual("n1") and "meter_stuck" in rated.codes()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_rating_is_found_out_on_a_node_that_is_hardly_ever_idle(restarts):
    world = Metering(on="n1", policy=f"{CONFIGURED};idle_time=70s")
    world["n1"].lie = lambda watts: 1400 if world["n1"].power else watts
    for _ in range(4):
        world.submit(1, 8, seconds=600)
        world.run(400)
        if restarts:
            world.restart()
        world.run(800)
    assert (world.usual("n1")["busy"], world.usual("n1")["idle"][1]) == (
        (400, "configured"),
        "configured",
    )


def test_a_value_that_has_never_moved_is_dropped_before_a_restart_can_make_it_final(metering):
    world = metering(on="n1", policy=f"{CONFIGURED};idle_time=15m")
    world["n1"].lie = lambda watts: 1400 if world["n1"].power else None
    world.run(HOUR).restart()
    found = world.run(9 * HOUR).report()["cluster"]
    assert (found["always_on_kwh"], found["metered_percent"]) == approx((1, 0), abs=1e-3)


def test_one_wild_reading_counts_for_nothing_but_a_hungry_node_is_believed(metering):
    world = metering(on="n[1-2]", policy=CONFIGURED)
    wild = iter([32767])
    world["n1"].lie = lambda watts: next(wild, watts)
    world["n2"].idle, world["n2"].full, world["n2"].boot = 2500, 9000, 2500
    through_a_cycle(world, nodes=2)
    assert [world.why(name)["cap_watts"] for name in ("n1", "n2")] == [500, 9000]
    assert world.report()["nodes"][0]["used_kwh"] < 0.15


def test_a_meter_that_freezes_is_not_believed_until_it_moves_again(metering):
    world = through_a_cycle(metering(on="n1", policy=CONFIGURED, noise=0.01))
    world.submit(1, 8, seconds=HOUR)
    world.run(600)["n1"].lie = lambda watts: 512
    world.run(3 * HOUR)
    assert "stays at 512 W" in world.why("n1")["meter_problem"]
    assert world.usual("n1")["idle"] == (approx(200, rel=0.02), "measured")
    found = world.report()["cluster"]
    assert (found["used_kwh"], found["saved_kwh"]) == approx(world.true_kwh(), rel=0.04)
    world["n1"].lie = None
    world.submit(1, 8, seconds=HOUR)
    assert world.run(300).why("n1")["watts_source"] == "meter"


def test_a_meter_that_shows_a_job_before_the_manager_does_is_not_taken_for_stuck(metering):
    world = metering(on="n1", more="[manager pbs]\npoll_interval = 30s\n", interval=1)
    for pause in (100, 47, 71, 13, 88):
        world.run(pause).submit(1, 8, seconds=95)
        world.run(95)
    assert "meter_stuck" not in world.run(100).codes()
    assert world.usual("n1")["idle"] == (200, "measured")


def test_a_counter_catches_what_falls_between_the_readings(metering):
    world = metering(on="n1", counter_step=3600)
    world["n1"].lie = lambda watts: round(watts * 0.6) + world.random.randrange(3)
    world.submit(1, 8, seconds=9 * HOUR)
    assert world.run(8 * HOUR).report()["cluster"]["used_kwh"] == approx(4, rel=0.005)


@pytest.mark.parametrize("gives_watts", [True, False])
def test_a_counter_that_is_reset_or_jumps_adds_nothing(metering, gives_watts):
    world = metering(on="n1", counter_step=360, gives_watts=gives_watts)
    world.submit(1, 8, seconds=9 * HOUR)
    for value in (0, 1.2 * KWH, 5000 * KWH, 1):
        world.run(HOUR)["n1"].counter = value
    assert world.run(4 * HOUR).report()["cluster"]["used_kwh"] == approx(4, rel=0.01)


@pytest.mark.parametrize("read_back", [True, False])
def test_a_running_nodes_draw_from_an_off_one_counts_only_if_it_may_be_true(metering, read_back):
    world = metering(on="n1", policy=CONFIGURED, read_back=read_back, noise=0.01)
    world["n1"].off = 190
    node = world.run(HOUR).why("n1")
    assert node["state"] == "off" and world.usual("n1")["off"] == (5, "configured")
    assert node["watts"] == (5 if read_back else approx(190, rel=0.05))


def test_why_names_the_trouble_of_a_meter_that_has_never_answered():
    assert Metering(on="n1", failing=1).run(100).why("n1")["meter_problem"] == "no answer"


def test_a_reading_lapses_when_no_more_come(metering):
    world = metering(on="n1", policy="idle_time=1d")
    assert world.run(600).status()["metered_percent"] == 100
    world.interval = 1e9
    assert world.run(900).status()["metered_percent"] == 0
    assert world.run(9 * HOUR).report()["cluster"]["metered_percent"] < 2


def test_switching_the_meters_off_brings_the_configured_watts_back(metering):
    world = through_a_cycle(metering(on="n1", policy=CONFIGURED))
    world.reload(f"{CONFIGURED};meter_interval=0")
    before = world.report()["cluster"]["saved_kwh"]
    assert (world.run(HOUR).status()["watts"], world.status()["always_on_watts"]) == (5, 100)
    assert world.report()["cluster"]["saved_kwh"] - before == approx(0.095)


def measured(full, policy="", slots=()):
    """Nodes that have worked at these watts, and are off now."""
    world = Metering(on=f"n[1-{len(full)}]", policy=CONFIGURED)
    for index, machine in enumerate(world.machines.values()):
        machine.idle, machine.full = full[index] / 2, full[index]
        machine.slots = slots[index] if slots else 8
    world.run(300)
    for machine in world.machines.values():
        world.submit(1, machine.slots, seconds=600)
    assert not world.run(1800).powered()
    world.log.clear()
    world.reload(f"{CONFIGURED};{policy}")
    return world


def test_the_nodes_that_draw_least_boot_first():
    world = measured([500, 300, 700, 350])
    world.submit(2, 8)
    assert sorted(world.run(100).did("boot")) == ["n2", "n4"]


def test_what_boots_is_what_costs_least_for_the_work():
    world = measured([900, 300, 300, 300, 300], slots=[32, 8, 8, 8, 8])
    world.announce(32, "slots=1")
    assert world.run(100).did("boot") == ["n1"]
    world.run(2000).announce(4, "slots=1")
    assert world.run(100).did("boot") == ["n1", "n2"]


def test_a_spare_is_the_node_with_the_least_watts_for_each_slot():
    world = measured([900, 300, 300], "spare_nodes=1", slots=[32, 8, 8])
    assert world.run(100).did("boot") == ["n1"]


@pytest.mark.parametrize(("full", "fit"), [(600, 2), (200, 3)])
def test_a_cap_counts_the_higher_of_the_measured_and_the_configured_watts(full, fit):
    world = measured([full] * 6, "max_watts=1200")
    for _ in range(6):
        world.submit(1, 8, seconds=HOUR)
    assert len(world.run(900).powered()) == fit


def test_one_hungry_node_does_not_use_up_the_cap_of_the_frugal_ones_in_its_group():
    world = measured([5000, 450, 450, 450, 450], "max_watts=1800")
    task = world.submit(4, 8)
    assert world.run(200) and task.started_at and "n1" not in world.powered()


def test_the_adaptive_policy_weighs_the_measured_watts():
    """Where a boot costs much beside what being off saves, fewer cycles pay."""

    slow = "[manager pbs]\npoll_interval = 1m\n"

    def cycles(off):
        world = Metering(
            on="n[1-4]", policy=f"mode=adaptive;{CONFIGURED}", more=slow, interval=120, noise=0.01
        )
        for machine in world.machines.values():
            machine.idle, machine.off, machine.full = 100, off, 3000 if off > 10 else 120
        for _ in range(20):
            world.submit(4, 8, seconds=300)
            world.run(world.random.expovariate(1 / 2400) + 300)
        return len(world.did("boot"))

    assert cycles(off=45) < 0.8 * cycles(off=5)
