"""A World in which everything goes wrong at random, and then stops going wrong."""

import math
import random

from clues.core.status import views
from clues.model import events
from clues.model.nodes import Power
from clues.model.settings import Mode
from tests.support.audit import Audited
from tests.support.world import Violation

STORM = 1200  # seconds of faults
POLICIES = (
    "idle_time=1s",
    "idle_time=30s;max_booting=2;max_powering_off=1",
    "idle_time=2m;spare_nodes=1;boot_block=2",
    "idle_time=20s;min_nodes=1;min_on_time=2m;min_off_time=1m;max_booting=1/min",
    "idle_time=10s;max_nodes=4",
    "idle_time=10s;force_off=on;cycle_hung=on;ready_check=/bin/true",
    "mode=adaptive;idle_time=1m",
)


class Unsettled(Violation):
    """Something is still amiss although the faults have stopped."""


class Chaos(Audited):
    off = "n[4-6]"

    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.stormy = True
        self.excused, self.lied_about, self._left_out = set(), set(), set()
        managers = ("pbs", "sge")[: chance.choice((1, 1, 2))]
        polls = "".join(f"[manager {name}]\npoll_interval = 30s\n" for name in managers)
        super().__init__(
            on="n[1-3]",
            off=self.off,
            policy=f"{chance.choice(POLICIES)};boot_timeout=4m;poweroff_timeout=3m",
            more=polls,
            managers=managers,
            read_back=chance.random() < 0.7,
            gives_started=chance.random() < 0.7,
        )
        # A manager that gives no `started` must notice an absence, or nothing proves a return.
        self.notice_time = chance.choice((2, 15, 90)) if self.gives_started else 2
        self["n3"].extra = self["n6"].extra = "keywords=gpu"
        for machine in self.machines.values():
            machine.boot_time = 30
        self.later(0, self.strike)

    def delay(self):
        slow = self.stormy and self.random.random() < 0.05
        return self.random.uniform(0.2, 8 if slow else 2)

    def read_error(self, manager):
        if self.stormy and self.random.random() < 0.02:
            return self.random.choice(("it broke", "it broke", "hang"))
        return super().read_error(manager)

    def script_error(self):
        return "it broke" if self.stormy and self.random.random() < 0.05 else ""

    # An admin who lifts a drain from a node that is off, or going, causes what follows.

    def started_on_dead(self, task, machine):
        if machine.name not in self.excused:
            super().started_on_dead(task, machine)

    def come_up(self, machine):
        self.excused.discard(machine.name)
        super().come_up(machine)

    def _on_Drain(self, drain):
        super()._on_Drain(drain)
        if self.stormy and self.random.random() < 0.2:  # a job that races with the drain
            self.later(0.01, lambda: self.submit(seconds=100, manager=drain.manager))

    def send(self, event):
        if isinstance(event, events.Reading):
            self._left_out |= {(event.manager, name) for name in event.missing_nodes}
            self._left_out -= {(event.manager, report.name) for report in event.nodes}
        super().send(event)

    def strike(self):
        if not self.stormy:
            return
        chance = self.random
        machine, manager = chance.choice([*self.machines.values()]), chance.choice(self.managers)
        faults = [self._job] * 6 + [self._hardware] * 2 + [self._admin] * 2
        fault = chance.choice([*faults, self._manager, self._daemon])
        self.log.append((self.now, fault.__name__, (machine.name, fault(machine, manager))))
        self.look_at_status()
        self.later(chance.expovariate(1 / 20), self.strike)

    def look_at_status(self):
        views.status(self.engine.snapshot())
        for job in list(self.tasks)[:2]:
            views.why(self.engine.snapshot(), job)

    def _job(self, machine, manager):
        chance = self.random
        vnodes, slots = chance.choice((1, 1, 1, 2, 3)), chance.choice((1, 4, 8))
        spec = "keywords=gpu" if vnodes < 3 and chance.random() < 0.2 else ""
        if chance.random() < 0.3:
            self.announce(vnodes, f"slots={slots};{spec}", chance.random() < 0.5, manager=manager)
        self.submit(vnodes, slots, chance.uniform(2, 120), spec, manager)
        if chance.random() < 0.5:
            self.send(events.Poke(manager))

    def _hardware(self, machine, manager):
        kind = self.random.choice(("slow", "dead", "error", "deaf", "mute", "lie", "crash", "mend"))
        if kind in ("slow", "dead"):
            machine.boot_time = 400 if kind == "slow" else math.inf
        elif kind == "error":
            machine.boot_error = "it broke"
        elif kind == "deaf":
            machine.stop_time = math.inf
        elif kind == "mute":
            machine.bmc = Power.UNKNOWN
        elif kind == "lie":
            self.lied_about.add(machine.name)
            machine.bmc = self.random.choice((Power.ON, Power.OFF))
            self.later(self.random.uniform(5, 100), lambda: setattr(machine, "bmc", None))
        elif kind == "crash" and machine.alive:
            machine.epoch += 1
            self.crash(machine, power=self.random.random() < 0.5)
        else:
            self._mend(machine)
        return kind

    def _mend(self, machine):
        machine.boot_time, machine.stop_time, machine.boot_error, machine.bmc = 30, 20, "", None

    def _admin(self, machine, manager):
        kind = self.random.choice(("drain", "undrain", "exclude", "switch", "mode", "button"))
        yes, listing = self.random.random() < 0.5, machine.listings[manager]
        if kind == "drain":
            self.admin_drain(machine.name, manager=manager)
        elif kind == "undrain" and listing.drain == "admin" and not listing.up:
            self.admin_drain(machine.name, False, manager)
        elif kind == "exclude" and not self.disk_error and not self._hidden():
            self.ask(events.Exclude, [machine.name], yes)
        elif kind == "switch":
            self.ask(events.Switch, [machine.name], yes)
        elif kind == "mode":
            self.ask(events.SetMode, self.random.choice([*Mode, Mode.RUNNING, Mode.RUNNING]))
        elif kind == "button":
            self.power_up(machine)
        return kind, yes

    def _manager(self, machine, manager):
        listing = machine.listings[manager]
        kind = self.random.choice(("garbage", "missing", "outage"))
        if kind == "outage":
            self.read_errors[manager] = "it is stopped"
            self.later(self.random.uniform(10, 200), lambda: self.read_errors.pop(manager, None))
        elif kind == "garbage" or self._recorded(machine, manager):
            listing.line = f"{machine.name};sideways" if kind == "garbage" else ""
            self.later(self.random.uniform(10, 200), lambda: setattr(listing, "line", None))
        return kind

    def _daemon(self, machine, manager):
        kind = self.random.choice(("kill", "kill", "amnesia", "disk", "reload"))
        if kind == "disk":
            self._set_disk("no space")
            self.later(self.random.uniform(10, 200), lambda: self._set_disk(""))
        elif kind == "reload":
            self.send(events.Reconfigured(self.settings))
        elif kind == "amnesia" and self._hidden():
            pass  # with no record, nothing can tell that a manager has dropped a node
        elif not self.disk_error:
            self.restart(lose_state=kind == "amnesia")
        return kind

    def _recorded(self, machine, manager):
        record = self.records.get(machine.name)
        listed = record and f"{manager} {machine.name}" in record.memory["nodes"]
        return listed and "reason" in record.memory

    def _hidden(self):
        """Whether a manager leaves out a node, or did at its last read."""
        listings = (each for m in self.machines.values() for each in m.listings.values())
        return bool(self._left_out) or any(listing.line == "" for listing in listings)

    def _set_disk(self, error):
        self.disk_error = error
        self.write_backlog()
        self.send(events.DiskChanged(error))

    def play(self):
        self.run(STORM)
        self.stormy = False
        for machine in self.machines.values():
            self._mend(machine)
        self.run(450)
        self._repair()
        for attempt in range(30):
            if attempt == 10:
                self.forgive_lies()
            try:
                return self.run(300)._check_settled()
            except Unsettled:
                pass
        return self._check_settled()

    def forgive_lies(self):
        """A BMC's lie can get a sound node quarantined, until an admin looks."""
        self.ask(events.Exclude, sorted(self.lied_about), False)

    def _repair(self):
        """What only a person can do: lift their own drains, and reset what hangs."""
        self.ask(events.SetMode, Mode.RUNNING)
        for machine in self.machines.values():
            if machine.power and not machine.alive:
                self.come_up(machine)
            for manager, listing in machine.listings.items():
                if listing.drain == "admin":
                    self.admin_drain(machine.name, False, manager)
        self.ask(events.Exclude, list(self.machines), False)

    def _check_settled(self):
        if self.tasks:
            job = next(iter(self.tasks))
            raise Unsettled(f"{job} never ran: {self.why(job)['reason']}")
        for name, machine in self.machines.items():
            state, drains = self.state(name), [each.drain for each in machine.listings.values()]
            in_service = state == "on" and machine.alive and not any(drains)
            if not (in_service or (state == "off" and not machine.power)):
                raise Unsettled(f"{name} is stranded: {self.why(name)} {machine}")
        wanted = self.settings.limits.spare_nodes + self.settings.limits.min_nodes
        if self.settings.policy.mode == "fixed" and len(self.powered()) != wanted:
            raise Unsettled(f"{[self.why(name) for name in self.powered()]} are on, for nothing")
        return self
