"""A World whose machines draw known watts and have meters, with the daemon's real accounts."""

import random
from collections import defaultdict

from clues.core.status import views
from clues.model import events
from clues.report.accounts import report
from clues.report.settings import ReportSettings
from clues.store import Database, Recorder
from clues.store.kept import KeptDatabase
from clues.store.state import read_state
from tests.support.world import World

HOUR, KWH = 3600, 3_600_000


class Metering(World):
    """`used` and `always_on` are the truth: joules by machine and clock hour."""

    interval = 60
    failing = 0.0  # the share of readings
    noise = 0.0  # of a reading
    gives_watts = True
    counter_step = 0  # joules; 0 is no counter
    folder = None  # of the database, if accounts are kept

    def __init__(self, *details, seed=0, **traits):
        self.random = random.Random(seed)
        self.used, self.always_on = defaultdict(float), defaultdict(float)
        self._recorder = self._database = self._integrated_to = None
        super().__init__(*details, **traits)
        self._integrated_to = self.now

    def add(self, name, up, **traits):
        machine = super().add(name, up, **traits)
        machine.idle, machine.full, machine.off, machine.boot = 200, 500, 10, 300
        machine.counter, machine.lie = 0.0, None  # `lie` gives what its meter says instead
        self.later(self.random.uniform(0, self.interval), lambda: self._read_meter(machine))
        return machine

    def true_watts(self, machine):
        if not machine.power:
            return machine.off
        if not machine.alive:
            return machine.boot
        load = sum(t.slots * getattr(t, "intensity", 1) for t in machine.jobs.values())
        return machine.idle + (machine.full - machine.idle) * load / machine.slots

    def draw(self):
        return sum(map(self.true_watts, self.machines.values()))

    def step(self):
        self._integrate(self.next_due())
        super().step()

    def _integrate(self, until):
        """Machines change only at the steps of the agenda, or between two runs."""
        while self._integrated_to is not None and (start := self._integrated_to) < until:
            hour = start // HOUR * HOUR
            self._integrated_to = min(until, hour + HOUR)
            seconds = self._integrated_to - start
            for name, machine in self.machines.items():
                watts = self.true_watts(machine)
                machine.counter += watts * seconds
                self.used[name, hour] += watts * seconds
                self.always_on[name, hour] += (watts if machine.alive else machine.idle) * seconds

    def run(self, seconds):
        super().run(seconds)
        self._integrate(self.now)
        return self

    def _read_meter(self, machine):
        self.later(self.interval, lambda: self._read_meter(machine))
        if self.random.random() < self.failing:
            reading = events.MeterReading(machine.name, self.now, problem="no answer")
        else:
            watts = round(self.true_watts(machine) * self.random.gauss(1, self.noise))
            watts = machine.lie(watts) if machine.lie else watts
            step = self.counter_step
            joules = machine.counter // step * step if step else None
            reading = events.MeterReading(
                machine.name, self.now, watts if self.gives_watts else None, joules
            )
        self.send(events.Metered([reading]))

    # The accounts

    def restart(self, lose_state=False):
        if self.folder:
            self.close()
            self._database = KeptDatabase(self.folder)
            saved = read_state(self._database)
            self._recorder = Recorder(saved, self.settings, 90 * 86400, self.now)
        super().restart(lose_state)

    def close(self):
        if self._database:
            self._recorder.commit(self._database, self.now)
            self._database.close()
            self._database = None

    def _record(self, entry):
        if self._recorder:
            self._recorder.add(entry, self.now)

    def reload(self, policy="", more=""):
        self._record(events.Reconfigured(self.parse(policy, more)))
        super().reload(policy, more)

    def _on_Save(self, save):
        super()._on_Save(save)
        self._record(save)

    def _on_Amend(self, action):
        self._record(action)

    def _on_JobsStarted(self, action):
        self._record(action)

    def _on_Waited(self, waited):
        super()._on_Waited(waited)
        self._record(waited)

    def _on_NoteShed(self, action):
        super()._on_NoteShed(action)
        self._record(action)

    def report(self, prices=None):
        self._recorder.commit(self._database, self.now)
        with Database(self.folder) as database:
            return report(database, self.settings, prices or ReportSettings())

    def true_kwh(self):
        """Used, and saved."""
        used = sum(self.used.values()) / KWH
        return used, sum(self.always_on.values()) / KWH - used

    def status(self):
        return views.status(self.engine.snapshot())

    def usual(self, name):
        return {key: tuple(each.values()) for key, each in self.why(name)["usual_watts"].items()}
