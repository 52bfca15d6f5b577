"""The loop around a scripted engine, and a disk that answers when the test says."""

import math
import socket
import threading
import time

import pytest

from clues.daemon.clock import SteadyClock
from clues.daemon.log import Log
from clues.daemon.loop import DISK_TIMEOUT, Loop, NoAnswer
from clues.daemon.systemd import SystemdNotifier
from clues.model.actions import (
    Amend,
    CheckPower,
    Drain,
    NoteShed,
    PowerOff,
    PowerOn,
    Read,
    Resume,
    Save,
)
from clues.model.events import ClockSet, DiskChanged, Switched
from tests.support.scripts import eventually

CHANGES = [Drain("m", ["a"]), Resume("m", ["b"]), PowerOn(["c"]), PowerOff(["d"])]


class Rig(SteadyClock):
    """Engine, writer and clock in one. A list posted as an event comes back as its actions."""

    added, error, skipped, stepped = 0, "", 0, 0

    def __init__(self, environment=None):
        super().__init__(lambda: time.time() + self.skipped + self.stepped)
        self.events, self.performed, self.lines = [], [], []
        notifier = SystemdNotifier(environment or {})
        self.loop = Loop(self, self, self, Log(self.lines.append), notifier, self.performed.append)

    def __enter__(self):
        self.loop.start()
        return self

    def __exit__(self, *_):
        self.loop.stop(60)

    def now(self):
        return super().now() + self.skipped

    def handle(self, event, now):
        self.events.append(event)
        return event if isinstance(event, list) else []

    def snapshot(self, now):
        return None

    def next_wake(self):
        return math.inf

    def checkpoint(self):
        return Save(values={"last": True})

    def start(self, report):
        self.report = report

    def add(self, entries, now):
        self.added += 1
        self.last_added = entries

    def add_unhurried(self, entries, now):
        self.unhurried = entries

    def close(self, timeout):
        pass

    def settled(self):
        for _ in range(2):  # the second round takes in what the first posted
            self.loop.view(lambda snapshot: None)
        return self.performed


def test_nothing_changes_a_node_before_every_earlier_save_is_on_disk():
    with Rig() as rig:
        rig.loop.post([Save(), Read("m"), CheckPower(["a"])])
        rig.loop.post([Save()])
        rig.loop.post(CHANGES)
        rig.report(1, "")
        assert rig.settled() == [Read("m"), CheckPower(["a"])]
        rig.report(2, "")
        assert rig.settled()[2:] == CHANGES
    assert rig.last_added == [rig.checkpoint()]


def test_nothing_waits_for_meters_or_the_notes_of_a_shed():
    figures = [Amend([]), NoteShed(None)]
    with Rig() as rig:
        rig.loop.post([*figures, *CHANGES])
        assert rig.settled() == CHANGES
        assert rig.unhurried == figures


def test_a_failed_save_withholds_only_the_power_off():
    with Rig() as rig:
        rig.loop.post([Save(), *CHANGES])
        rig.report(1, "full")
        rig.report(1, "full")
        assert rig.settled() == CHANGES[:3]
        assert Switched(["d"], False, "full", unsent=True) in rig.events
        rig.report(1, "")
        rig.loop.post([PowerOff(["d"])])
        assert rig.settled() == CHANGES
        told = [event for event in rig.events if isinstance(event, DiskChanged)]
        assert told == [DiskChanged("full"), DiskChanged()]


def test_a_disk_that_hangs_counts_as_failed():
    with Rig() as rig:
        rig.loop.post([Save(), *CHANGES])
        rig.settled()
        rig.loop.view(lambda snapshot: setattr(rig, "skipped", DISK_TIMEOUT + 1))
        assert rig.settled() == CHANGES[:3]
        assert "has taken over" in rig.loop.disk_error


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_the_system_clock_is_told_once_and_moves_no_timer(step):
    with Rig() as rig:
        before = rig.now()
        rig.loop.view(lambda snapshot: setattr(rig, "stepped", step))
        rig.settled()
        (told,) = [event for event in rig.events if isinstance(event, ClockSet)]
        assert told.offset == pytest.approx(step, abs=60)
        assert 0 <= rig.now() - before < 600


def test_a_stuck_engine_shows_as_lag_and_starves_the_watchdog(tmp_path):
    address = f"\0{tmp_path}"[:100]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address)
        systemd.settimeout(60)
        with Rig({"NOTIFY_SOCKET": f"@{address[1:]}", "WATCHDOG_USEC": "40000"}) as rig:
            assert [systemd.recv(64) for _ in range(3)] == [b"WATCHDOG=1"] * 3
            stuck = threading.Barrier(2)
            rig.loop.post(lambda: (stuck.wait(), stuck.wait()))
            stuck.wait()
            systemd.setblocking(False)
            with pytest.raises(BlockingIOError):
                while True:
                    systemd.recv(64)
            lag = rig.loop.lag()
            eventually(lambda: rig.loop.lag() > lag + 0.2)
            with pytest.raises(BlockingIOError):
                systemd.recv(64)
            stuck.wait()
            systemd.settimeout(60)
            assert systemd.recv(64) == b"WATCHDOG=1"


def test_a_bug_in_a_view_is_the_callers_alone_but_one_in_the_engine_ends_the_loop():
    with Rig() as rig:
        with pytest.raises(ZeroDivisionError):
            rig.loop.view(lambda snapshot: 1 / 0)
        assert rig.loop.view(lambda snapshot: 1) == 1
        with pytest.raises(NoAnswer):
            rig.loop.ask(lambda ticket: lambda: 1 / 0)
        assert not rig.loop.running
        eventually(lambda: any("ZeroDivisionError" in line for line in rig.lines))
