"""A World whose manager is Slurm with `sleeping = schedulable`, as our plugin shows it.

Slurm gives sleeping nodes to jobs and calls for them. It takes a node back only if that booted
after the call, and requeues the job if none does in time. Any other manager is an ordinary one.
"""

import math
import random
from dataclasses import replace
from enum import Enum, auto

from clues.core.status import views
from clues.model import events
from clues.model.settings import Mode
from tests.support.world import FaultyListing, Violation, World

SLURM = "slurm"
SECTION = "[manager slurm]\nsleeping = schedulable\n"


class Phase(Enum):
    """Slurm's power flags."""

    AWAKE = auto()
    POWER_DOWN = auto()  # asked for; it takes no new job, and waits for those that it has
    POWERING_DOWN = auto()
    POWERED_DOWN = auto()
    POWERING_UP = auto()


ASLEEP = (Phase.POWERING_DOWN, Phase.POWERED_DOWN)
GONE = (Phase.POWERED_DOWN, Phase.POWERING_UP)


class SlurmListing(FaultyListing):
    phase = Phase.AWAKE
    changes = 0  # of phase; each voids the timeout of the last


class Sleeping(World):
    listing_type = SlurmListing
    suspend_timeout = 120
    resume_timeout = 900
    hook_works = True  # whether ResumeProgram reaches the daemon
    sleeping_section = SECTION

    def __init__(self, on="", off="", policy="", more="", managers=(SLURM,), **traits):
        self.requeued, self.calls = [], []
        super().__init__(on, off, policy, self.sleeping_section + more, managers, **traits)

    def reload(self, policy="", more=""):
        super().reload(policy, self.sleeping_section + more)

    def phase(self, name):
        return self[name].listings[SLURM].phase

    def _empty(self, machine):
        return all(task.manager != SLURM for task in machine.jobs.values())

    # Slurm's power saving

    def _enter(self, machine, phase, timeout=math.inf, then=None):
        listing = machine.listings[SLURM]
        listing.phase, listing.changes = phase, listing.changes + 1
        changes = listing.changes
        self.later(timeout, lambda: listing.changes == changes and then(machine))

    def power_down(self, machine):
        """`scontrol update state=power_down`"""
        if self.phase(machine.name) is Phase.AWAKE:
            self._enter(machine, Phase.POWER_DOWN)
            self.schedule()

    def _suspended(self, machine):
        self._enter(machine, Phase.POWERED_DOWN)
        self.schedule()

    def _call(self, machine):
        self._enter(machine, Phase.POWERING_UP, self.resume_timeout, self._give_up)
        self.calls.append(machine.name)
        if self.hook_works:
            self.later(self.delay(), lambda: self._resume_program(machine))

    def _resume_program(self, machine):
        if not self.ask(events.Wake, SLURM, [machine.name])[0].done:
            self._press_on(machine)

    def _give_up(self, machine):
        """ResumeTimeout: the node is DOWN, and its jobs are requeued."""
        machine.listings[SLURM].up = False
        self._enter(machine, Phase.AWAKE)
        for task in list(machine.jobs.values()):
            if task.state == "B":
                task.state = "Q"
                self.requeued.append(task.id)
                for each in self.machines.values():
                    each.jobs.pop(task.id, None)
        self.schedule()

    def register(self, machine):
        """slurmd has started."""
        listing = machine.listings[SLURM]
        listing.up, listing.started = True, f"t{self.now}"
        if listing.phase is Phase.POWERING_UP:
            self._enter(machine, Phase.AWAKE)
        self.schedule()

    def come_up(self, machine):
        super().come_up(machine)
        self.register(machine)

    def loses(self, machine):
        """A job that waits for the node has not started, and so outlives it."""
        called = self.phase(machine.name) is Phase.POWERING_UP
        return [job for job, task in machine.jobs.items() if not (called and task.state == "B")]

    # Slurm's scheduler

    def schedule(self):
        for machine in self.machines.values():
            if self.phase(machine.name) is Phase.POWER_DOWN and self._empty(machine):
                self._enter(machine, Phase.POWERING_DOWN, self.suspend_timeout, self._suspended)
                self.later(self.delay(), lambda: self.send(events.Poke(SLURM)))
        awake_first = sorted(self.machines.values(), key=lambda m: self.phase(m.name).value)
        for task in self.tasks.values():
            if task.state == "Q" and (chosen := self.first_fit(task, awake_first)):
                self._allocate(task, chosen)
            if task.state == "B":
                given = [m for m in awake_first if task.id in m.jobs]
                if task.manager != SLURM or not any(self.phase(m.name) in GONE for m in given):
                    self.start(task, given)

    def takes(self, machine, task):
        listing = machine.listings[SLURM]
        if task.manager != SLURM:
            return super().takes(machine, task)
        usable = listing.phase in GONE or (listing.phase is Phase.AWAKE and listing.up)
        fits = machine.free(SLURM)[0] >= task.slots
        return usable and fits and not (listing.drain or task.blocked)

    def _allocate(self, task, machines):
        task.state = "B"
        for machine in machines:
            machine.jobs[task.id] = task
            if task.manager == SLURM and self.phase(machine.name) is Phase.POWERED_DOWN:
                self._call(machine)

    # The plugin

    def set_drain(self, manager, names, drained):
        if manager != SLURM:
            return super().set_drain(manager, names, drained)
        for name in names:
            if self.drain_of(name, SLURM):
                continue
            if drained:
                self._drain(self[name])
            elif self.phase(name) in ASLEEP:
                self._call(self[name])

    def _drain(self, machine):
        if self._empty(machine):
            self.power_down(machine)

    def node_line(self, machine, manager):
        if manager != SLURM:
            return super().node_line(machine, manager)
        listing, phase = replace(machine.listings[SLURM]), self.phase(machine.name)
        listing.up &= phase not in GONE
        if phase in ASLEEP and not listing.drain:
            listing.drain = "ours"
        line = super().node_line(replace(machine, listings={SLURM: listing}), SLURM)
        return f"{line};wanted=y" if phase is Phase.POWERING_UP and not listing.drain else line


class Restless(Sleeping):
    """Random jobs, admins, restarts and faults, and then peace.

    Every machine boots if it is asked to in time, so no job may be requeued.
    """

    POLICIES = (
        "idle_time=1s",
        "idle_time=30s;max_booting=1;max_powering_off=1",
        "idle_time=20s;spare_nodes=1;min_off_time=5m",
        "idle_time=10s;max_nodes=2",
        "idle_time=10s;force_off=on;cycle_hung=on",
        "mode=adaptive;idle_time=1m",
    )

    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.stormy = True
        super().__init__(
            on="n[1-2]",
            off="n[3-4]",
            policy=f"{chance.choice(self.POLICIES)};boot_timeout=3m;poweroff_timeout=3m",
            more="poll_interval = 30s\n",
            read_back=chance.random() < 0.7,
            notice_time=chance.choice((15, 300)),
            suspend_timeout=chance.choice((30, 120)),
        )
        for machine in self.machines.values():
            machine.boot_time = 20
        self.later(0, self.strike)

    def delay(self):
        return self.random.uniform(0.2, 2)

    def _unlucky(self):
        return "it broke" if self.stormy and self.random.random() < 0.04 else ""

    def read_error(self, manager):
        return self._unlucky()

    def script_error(self):
        return self._unlucky()

    def _drain(self, machine):
        """A job may land before the plugin looks at the node, or just after."""
        empty = self._empty(machine)
        if self.stormy and self.random.random() < 0.2:
            self.submit(seconds=40)
        if empty and self.random.random() < 0.5:
            self.power_down(machine)
        else:
            super()._drain(machine)

    def strike(self):
        if not self.stormy:
            return
        chance = self.random
        machine, yes = chance.choice([*self.machines.values()]), chance.random() < 0.5
        size = chance.choice((1, 1, 2, 3)), chance.choice((1, 8))
        faults = {
            "job": lambda: self.submit(*size, chance.uniform(2, 90)),
            "request": lambda: self.announce(size[0]),
            "exclude": lambda: self.ask(events.Exclude, [machine.name], yes),
            "switch": lambda: self.ask(events.Switch, [machine.name], yes),
            "mode": lambda: self.ask(events.SetMode, chance.choice([*Mode, Mode.RUNNING])),
            "suspend": lambda: self.power_down(machine),
            "restart": lambda: self.restart(lose_state=yes),
            "reload": lambda: self.send(events.Reconfigured(self.settings)),
            "hook": lambda: setattr(self, "hook_works", yes),
        }
        kind = chance.choice([*faults, *["job"] * 5])
        self.log.append((self.now, kind, (machine.name, yes, size)))
        faults[kind]()
        views.status(self.engine.snapshot())
        self.later(chance.expovariate(1 / 40), self.strike)

    def play(self):
        self.run(1200).stormy = False
        self.ask(events.SetMode, Mode.RUNNING)
        self.ask(events.Exclude, list(self.machines), False)
        for _ in range(12):
            amiss = self.run(300)._amiss()
            if self.requeued:
                raise Violation(f"{self.requeued[0]} was requeued")
            if not amiss:
                return self
        raise Violation(amiss)

    def _amiss(self):
        if self.tasks:
            return f"{next(iter(self.tasks))} never ran"
        for name, machine in self.machines.items():
            found = self.state(name), machine.power, self.phase(name)
            if found not in (("on", True, Phase.AWAKE), ("off", False, Phase.POWERED_DOWN)):
                return f"{name} is stranded: {found} {self.why(name)}"
        fixed = self.settings.policy.mode == "fixed"
        if fixed and len(self.powered()) != self.settings.limits.spare_nodes:
            return f"{self.powered()} are on"
        return ""
