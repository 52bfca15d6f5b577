"""Worlds whose jobs have time limits and say where they run, for tests of sheds."""

import math
from dataclasses import replace

from clues.core.status import views
from clues.model import events
from tests.support.sleeping import Sleeping
from tests.support.world import World

# A node counts 100 W when on, and nothing when off.
ROUND_WATTS = "busy_watts=100;idle_watts=50;off_watts=0"


class _WithLimits:
    reserves = False
    reserve_error = ""

    def __init__(self, on="", off="", policy="", **traits):
        self.reservations, self.power_log, self.finished = {}, [], []
        super().__init__(on, off, f"{ROUND_WATTS};{policy}", **traits)

    def parse(self, policy, more):
        found = super().parse(policy, more)
        managers = (replace(each, can_reserve=self.reserves) for each in found.managers)
        return replace(found, managers=tuple(managers))

    def step(self):
        super().step()
        if not self.power_log or self.power_log[-1][1] != len(self.powered()):
            self.power_log.append((self.now, len(self.powered())))

    def most_powered_between(self, start, end):
        before = [count for time, count in self.power_log if time <= start][-1:]
        return max(before + [count for time, count in self.power_log if start < time < end])

    def job(self, seconds, limit=None, vnodes=1, spec=""):
        """By default it uses all of its time. A limit of 0 is none."""
        limit = seconds if limit is None else limit
        spec = ";".join(filter(None, [spec, limit and f"job_walltime={limit}"]))
        return self.submit(vnodes, 8, seconds, spec)

    def start(self, task, machines):
        super().start(task, machines)
        task.hosts = [machine.name for machine in machines]

    def ended(self, task, lost_on):
        self.finished.append(task)

    def takes(self, machine, task):
        _, _, limit = task.spec.partition("job_walltime=")
        ends = self.now + (float(limit) if limit else math.inf)
        for start, end, nodes in self.reservations.values():
            if machine.name in nodes and start < ends and self.now < end:
                return False
        return super().takes(machine, task)

    def jobinfo(self, manager):
        def line(task):
            given = ",".join(name for name, each in self.machines.items() if task.id in each.jobs)
            return f"{task.line()};job_nodes={given}" if given else task.line()

        return "\n".join(line(task) for task in self.tasks.values() if task.manager == manager)

    def _on_Reserve(self, action):
        self.log.append((self.now, "reserve", tuple(action.nodes)))
        error = self.reserve_error

        def effect():
            if action.nodes and not error:
                self.reservations[action.name] = action.start, action.end, action.nodes
                self.later(action.end - self.now, self.schedule)
            elif not error:
                self.reservations.pop(action.name, None)
            self.schedule()
            return lambda: events.Reserved(action.manager, action.name, error)

        self._work(effect)

    def shed(self, watts, at=0, seconds=0):
        (outcome,) = self.ask(events.Shed, watts, at and self.now + at, seconds)
        assert outcome.done, outcome
        return self.shed_status()

    def shed_status(self):
        return views.status(self.engine.snapshot(), [])["sheds"]

    def warnings(self):
        return views.status(self.engine.snapshot(), [])["warnings"]


class Drained(_WithLimits, World):
    def closed(self):
        return [name for name in self.powered() if self.drain_of(name)]


class Schedulable(_WithLimits, Sleeping):
    reserves = True

    def closed(self):
        return [name for name in self.hidden() if self[name].power]
