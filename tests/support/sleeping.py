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
from clues.model.actions import Readiness, Visibility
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
    hidden = False
    withdrawn = False  # NoResp: it gets no new job, although one still waits for it
    given_up = False  # DOWN after ResumeTimeout, even if its slurmd starts later


class Sleeping(World):
    listing_type = SlurmListing
    suspend_timeout = 120
    resume_timeout = 900
    hook_works = True  # whether ResumeProgram reaches the daemon
    sleeping_section = SECTION
    preempts = False

    def __init__(self, on="", off="", policy="", more="", managers=(SLURM,), **traits):
        self.requeued, self.cancelled, self.calls = [], [], []
        self.held = set()  # the nodes for which the prolog holds jobs
        self.most_powered = 0
        self._wakes = {}  # the machine of each ticket that ResumeProgram waits for
        super().__init__(on, off, policy, more, managers, **traits)

    def parse(self, policy, more):
        found = super().parse(policy, self.sleeping_section + more)
        managers = (replace(each, can_hide=each.name == SLURM) for each in found.managers)
        return replace(found, managers=tuple(managers))

    def restart(self, lose_state=False):
        super().restart(lose_state)
        self._first_briefing = True  # it replaces the last daemon's

    def submit(self, *size, requeueable=True, **more):
        task = super().submit(*size, **more)
        task.requeueable = requeueable
        return task

    def power_up(self, machine):
        super().power_up(machine)
        self.most_powered = max(self.most_powered, len(self.powered()))

    def hidden(self):
        return [name for name, each in self.machines.items() if each.listings[SLURM].hidden]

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
        ticket = self.serial()
        self._wakes[ticket] = machine
        self.later(5, lambda: self._boot_without_the_daemon(self._wakes.pop(ticket, None)))
        self.send(events.Wake(ticket, SLURM, [machine.name]))

    def _on_Reply(self, reply):
        super()._on_Reply(reply)
        machine = self._wakes.pop(reply.ticket, None)
        if machine and not reply.outcomes[0].done:
            self._boot_without_the_daemon(machine)

    def _boot_without_the_daemon(self, machine):
        if machine and self.phase(machine.name) is Phase.POWERING_UP:
            self._press_on(machine)

    def _give_up(self, machine):
        """ResumeTimeout: the node is DOWN, our drain is gone, and its jobs are requeued."""
        listing = machine.listings[SLURM]
        listing.up, listing.hidden, listing.given_up = False, False, True
        self._enter(machine, Phase.AWAKE)
        self._move_jobs(machine, cancel=True)

    def _move_jobs(self, machine, cancel):
        for task in list(machine.jobs.values()):
            if task.state == "B" and (task.requeueable or cancel):
                for each in self.machines.values():
                    each.jobs.pop(task.id, None)
                task.state = "Q"
                if task.requeueable:
                    self.requeued.append(task.id)
                else:
                    self.cancelled.append(self.tasks.pop(task.id).id)
        self.schedule()

    def register(self, machine):
        """slurmd has started."""
        listing = machine.listings[SLURM]
        listing.up, listing.started, listing.withdrawn = True, f"t{self.now}", False
        if listing.phase is Phase.POWERING_UP or listing.drain:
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
                listing = machine.listings[SLURM]
                listing.hidden = listing.withdrawn = listing.given_up = False
                self.later(self.delay(), lambda: self.send(events.Poke(SLURM)))
        awake_first = sorted(self.machines.values(), key=lambda m: self.phase(m.name).value)
        for task in self.tasks.values():
            if task.state == "Q" and (chosen := self.first_fit(task, awake_first)):
                self._allocate(task, chosen)
            if task.state == "B":
                given = [m for m in awake_first if task.id in m.jobs]
                waits = any(self.phase(m.name) in GONE or m.name in self.held for m in given)
                if task.manager != SLURM or not waits:
                    self.start(task, given)

    def takes(self, machine, task):
        listing = machine.listings[SLURM]
        if task.manager != SLURM:
            return super().takes(machine, task)
        usable = listing.phase in GONE or (listing.phase is Phase.AWAKE and listing.up)
        fits = machine.free(SLURM)[0] >= task.slots
        closed = listing.drain or listing.hidden or listing.withdrawn or listing.given_up
        return usable and fits and not (closed or task.blocked) and self.suits(machine, task)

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
                self[name].listings[SLURM].hidden &= self.phase(name) is Phase.POWERED_DOWN
                self._call(self[name])

    def _drain(self, machine):
        if self._empty(machine):
            self.power_down(machine)

    def _on_TellProlog(self, action):
        self.held = set() if self._first_briefing else self.held - action.changes.keys()
        self._first_briefing = False
        self.held |= {name for name, told in action.changes.items() if told is Readiness.UNCHECKED}
        self.later(0, self.schedule)

    def _on_SetVisibility(self, action):
        verb, error = action.visibility, self.script_error()
        self.log += [(self.now, verb.value, name) for name in action.nodes]

        def effect():
            for name in () if error else action.nodes:
                if not self.drain_of(name, SLURM):
                    (self._show if verb is Visibility.SHOW else self._hide)(self[name], verb)
            self.schedule()
            return lambda: events.ScriptDone(action.manager, action.nodes, error)

        self._work(effect)

    def _show(self, machine, verb):
        listing = machine.listings[SLURM]
        if listing.phase is Phase.POWERING_DOWN and not listing.hidden:
            self._enter(machine, Phase.POWERED_DOWN)
        elif listing.hidden and listing.phase is Phase.AWAKE and not listing.up:
            self.power_down(machine)
        listing.hidden = listing.withdrawn = listing.given_up = False

    def _hide(self, machine, verb):
        listing = machine.listings[SLURM]
        if verb is not Visibility.HIDE:
            listing.withdrawn = True
            self._move_jobs(machine, cancel=verb is Visibility.CANCEL)
        if self._empty(machine) or listing.phase not in GONE:
            listing.hidden = True

    def node_line(self, machine, manager):
        if manager != SLURM:
            return super().node_line(machine, manager)
        real = machine.listings[SLURM]
        listing, phase = SlurmListing(real.up, real.started, real.drain), real.phase
        listing.up &= phase not in GONE and (real.hidden or not real.given_up)
        if phase in ASLEEP and not listing.drain:
            listing.drain = "ours"
        machine.listings[SLURM] = listing
        line = super().node_line(machine, SLURM)
        machine.listings[SLURM] = real
        flags = {
            "wanted": phase is Phase.POWERING_UP,
            "hidden": real.hidden,
            "unoffered": phase is Phase.POWERING_DOWN and not real.hidden,
            "preempts": self.preempts,
        }
        shown = [f"{name}=y" for name, is_set in flags.items() if is_set and not real.drain]
        return ";".join([line, *shown, *[f"shutdown_time={self.suspend_timeout}"] * self.preempts])

    def jobinfo(self, manager):
        def line(task):
            given = ",".join(name for name, each in self.machines.items() if task.id in each.jobs)
            return f"{task.line()};job_nodes={given}" if task.state == "B" else task.line()

        return "\n".join(line(task) for task in self.tasks.values() if task.manager == manager)


def asleep(nodes, policy="", **traits):
    """Nodes that were off before the first start, and have been put to sleep since."""
    world = Sleeping(off=nodes, policy=policy, **traits).run(130)
    assert all(world.phase(name) is Phase.POWERED_DOWN for name in world.machines)
    world.log.clear()
    return world


class Restless(Sleeping):
    """Random jobs, admins, restarts and faults, and then peace.

    Every machine boots if it is asked to in time, so no job may be requeued. The one exception
    is a boot that is sent to a machine which still has power, when neither our records nor a BMC
    could yet tell of that. Such a machine may also be left running. If Slurm's call had erased
    our mark by then, nothing shows that we shut it down, so it may end in quarantine.
    """

    POLICIES = (
        "idle_time=1s",
        "idle_time=30s;max_booting=1;max_powering_off=1",
        "idle_time=20s;spare_nodes=1;min_off_time=5m",
        "idle_time=10s;max_nodes=3",
        "idle_time=10s;force_off=on;cycle_hung=on",
        "mode=adaptive;idle_time=1m",
    )

    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.stormy, self.state_lost_at, self.excused = True, math.inf, set()
        self.unseen, self.unmarked = set(), set()
        super().__init__(
            on="n[1-2]",
            off="n[3-4]",
            policy=f"{chance.choice(self.POLICIES)};boot_timeout=3m;poweroff_timeout=3m",
            more="poll_interval = 30s\n",
            read_back=chance.random() < 0.7,
            notice_time=chance.choice((15, 300)),
            suspend_timeout=chance.choice((30, 120)),
            preempts=seed % 4 == 3,
        )
        for machine in self.machines.values():
            machine.boot_time = 20
        self.later(0, self.strike)

    def delay(self):
        return self.random.uniform(0.2, 2)

    def restart(self, lose_state=False):
        self.state_lost_at = self.now if lose_state else self.state_lost_at
        if lose_state and not self.read_back:  # Slurm shows these just as it does off ones
            self.unseen |= {n for n in self.powered() if self.phase(n) is Phase.POWERED_DOWN}
            self.unmarked |= {n for n in self.powered() if self.phase(n) is Phase.POWERING_UP}
        super().restart(lose_state)

    def power_up(self, machine):
        unread_for = 10 if self.read_back else math.inf
        if machine.power and 0 <= self.now - self.state_lost_at < unread_for:
            self.excused.update([machine.name, *machine.jobs])
        super().power_up(machine)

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
            if requeued := sorted(set(self.requeued) - self.excused):
                raise Violation(f"{requeued[0]} was requeued")
            if not amiss:
                return self
        raise Violation(amiss)

    def _amiss(self):
        if self.tasks:
            return f"{next(iter(self.tasks))} never ran"
        left_running = 0
        for name, machine in self.machines.items():
            found = self.state(name), machine.power, self.phase(name)
            seems_off = found == ("off", True, Phase.POWERED_DOWN)
            left_to_admin = name in self.unmarked & self.excused and self.why(name)["quarantined"]
            if left_to_admin or (seems_off and name in self.excused | self.unseen):
                left_running += 1
            elif found not in (("on", True, Phase.AWAKE), ("off", False, Phase.POWERED_DOWN)):
                return f"{name} is stranded: {found} {self.why(name)}"
        fixed = self.settings.policy.mode == "fixed"
        if fixed and len(self.powered()) - left_running != self.settings.limits.spare_nodes:
            return f"{self.powered()} are on"
        return ""
