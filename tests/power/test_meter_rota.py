"""Whose meter is read when, on a virtual clock."""

from collections import Counter

import pytest

from clues.power import PowerError
from clues.power.meters.meter import NoMeter, NoReading
from clues.power.meters.roster import MeterRoster
from clues.power.meters.rota import Lane, MeteredHost
from clues.power.settings import PowerSettings

REDFISH = PowerSettings(power="redfish", bmc="{node}.invalid")
DEAD = PowerError("no answer", unreachable=True)


def nodes(count, settings=REDFISH, prefix="n"):
    return {f"{prefix}{number}": settings for number in range(count)}


def roster_of(wanted, warn=print):
    roster = MeterRoster(None, warn)
    roster.arrange(wanted, "/absent", 0, True)
    return roster


def turns(roster, start, end):
    times = (tenths / 10 for tenths in range(10 * start, 10 * end))
    return [(now, host.name) for now in times for host in roster.due(now)]


def test_turns_are_in_order_and_evenly_spread_over_each_groups_interval():
    taken = turns(roster_of(nodes(4) | nodes(1, PowerSettings(meter_interval=50), "g")), 0, 120)
    assert [turn for turn in taken if turn[1] != "g0"] == [(15 * n, f"n{n % 4}") for n in range(8)]
    assert [now for now, name in taken if name == "g0"] == [0, 50, 100]


def test_hosts_that_come_and_go_cost_the_others_no_turn():
    roster, taken = roster_of(nodes(60)), []
    for now in range(0, 600, 5):
        roster.arrange({f"new{now}": REDFISH} | nodes(60), "/absent", now, reloaded=now % 2)
        taken += turns(roster, now, now + 5)
    counts = Counter(name for _, name in taken)
    assert {counts[name] for name in nodes(60)} <= {9, 10, 11}
    assert all(now - int(name[3:]) < 5 for now, name in taken if name.startswith("new"))


def test_missed_turns_are_not_rushed_through():
    assert len(turns(roster_of(nodes(600)), 3600, 3601)) <= 21


def test_many_programs_stretch_the_interval_and_that_is_said_once():
    said, programs = [], nodes(6000, PowerSettings(), "s")
    roster = roster_of(programs | nodes(600), said.append)
    roster.arrange(programs | nodes(600) | {"s-new": PowerSettings()}, "/absent", 0, True)
    kinds = Counter(name[0] for _, name in turns(roster, 0, 60))
    assert kinds == {"s": pytest.approx(1200, abs=5), "n": pytest.approx(600, abs=2)}
    assert len(said) == 1 and "stretched from 1m to 5m: 6000 nodes" in said[0]


def tries(host, error, rounds):
    taken = []
    for number in range(rounds):
        if host.takes_turn():
            taken.append(number)
            host.note_failure(error, 0.1)
    return taken


@pytest.mark.parametrize(
    "error, has_read, expected",
    [
        (NoMeter("none"), False, [0, 61]),
        (NoReading("0 W"), False, [0, 1, 2, 4, 7, 12, 21, 38, 71]),
        (PowerError("exited with 1"), True, [0, 1, 2, 4, 7, 12, 21, 38, 71]),
        (NoReading("0 W"), True, [0, 1, 2, 4, 7, *range(12, 100, 9)]),
        (DEAD, False, [0, 1, 2, 4, 7, *range(12, 100, 9)]),
    ],
)
def test_a_meter_that_keeps_failing_is_asked_ever_more_seldom(error, has_read, expected):
    host = MeteredHost("n1")
    if has_read:
        host.note_reading(0.1)
    assert tries(host, error, 100) == expected
    host.wake()
    assert host.takes_turn()


def test_a_bmc_gets_more_time_once_it_needs_it_and_other_workers():
    host = MeteredHost("n1")
    host.note_reading(0.1)
    assert host.errand().patience < 2
    assert not host.was_hurried(DEAD, 0.01)  # a refused connection holds up nobody
    assert host.was_hurried(DEAD, 1.2)
    assert (host.lane, host.errand().patience) == (Lane.SLOW, 30)
    host.note_reading(3)
    assert host.lane is Lane.PROMPT and host.errand().patience > 6
    for _ in range(3):
        host.note_failure(DEAD, 30)
    assert host.lane is Lane.SILENT
