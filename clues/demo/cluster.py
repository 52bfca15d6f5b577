"""A pretend cluster: machines that take a while to boot and halt, and a first-fit batch queue.

It reads no clock. What takes time goes onto an agenda, which the caller plays in real or in virtual
time. The demo and the tests both build on it.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial


@dataclass
class Listing:
    """What one manager believes of a machine."""

    up: bool = True
    started: str = "first"  # changes with every boot
    drain: str | None = None  # "ours" or "admin"


@dataclass
class Task:
    """A batch job. It wants `slots` and `gpus` on each of `vnodes` machines."""

    vnodes: int
    slots: int
    seconds: float
    spec: str = ""
    gpus: int = 0
    state: str = "Q"
    id: str = ""
    manager: str = ""
    time: float = 0  # when it was submitted or, once it runs, when it started
    started_at: float | None = None

    def line(self) -> str:
        head = f"{self.manager};{self.id};{self.state};{self.vnodes};False;{int(self.time)}"
        gpus = f"need_gpus={self.gpus}" if self.gpus else ""
        return ";".join(filter(None, [head, f"slots={self.slots};job_scatter=y", gpus, self.spec]))


@dataclass
class Machine:
    name: str
    listings: dict[str, Listing]  # by manager
    power: bool = True
    alive: bool = True
    slots: int = 8
    gpus: int = 0
    extra: str = ""  # more fields for its nodeinfo line
    boot_time: float = 60
    stop_time: float = 20
    jobs: dict[str, Task] = field(default_factory=dict)
    epoch: int = 0  # changes with the power, and voids what was under way

    def cut_power(self) -> None:
        self.power, self.epoch = False, self.epoch + 1

    def free(self, manager: str) -> tuple[int, int]:
        """Slots and GPUs. A manager knows only of its own jobs."""
        own = [task for task in self.jobs.values() if task.manager == manager]
        return self.slots - sum(t.slots for t in own), self.gpus - sum(t.gpus for t in own)


class PretendCluster:
    notice_time: float = 0  # before a manager sees that a machine is dead

    def __init__(self, now: float) -> None:
        self.now = now
        self.machines: dict[str, Machine] = {}
        self.tasks: dict[str, Task] = {}  # those that have not ended
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._serial = -1

    # Time

    def serial(self) -> int:
        self._serial += 1
        return self._serial

    def later(self, seconds: float, effect: Callable[[], object]) -> None:
        if seconds < math.inf:
            heapq.heappush(self._agenda, (self.now + seconds, self.serial(), effect))

    def next_due(self) -> float:
        return self._agenda[0][0] if self._agenda else math.inf

    def step(self) -> None:
        self.now, _, effect = heapq.heappop(self._agenda)
        effect()

    def advance(self, now: float) -> None:
        while self.next_due() <= now:
            self.step()
        self.now = now

    # The machines

    def power_up(self, machine: Machine) -> None:
        if not machine.power:
            machine.power, machine.epoch = True, machine.epoch + 1
            self._after(machine.boot_time, machine, self.come_up)

    def come_up(self, machine: Machine) -> None:
        machine.power, machine.alive, machine.epoch = True, True, machine.epoch + 1
        for listing in machine.listings.values():
            listing.up, listing.started = True, f"t{self.now}"
        self.schedule()

    def power_off(self, machine: Machine, force: bool = False) -> None:
        """The system halts some time before the power goes."""
        seconds = 0 if force else machine.stop_time
        self._after(seconds / 4, machine, self.halt)
        self._after(seconds, machine, Machine.cut_power)

    def halt(self, machine: Machine) -> None:
        if machine.alive:
            self.crash(machine, power=True)

    def crash(self, machine: Machine, power: bool) -> None:
        machine.alive, machine.power = False, power
        for job in self.loses(machine):
            self.finish(job, lost_on=machine.name)
        self.later(self.notice_time, partial(self._notice, machine))

    def loses(self, machine: Machine) -> list[str]:
        """The jobs that would die with it."""
        return list(machine.jobs)

    def _notice(self, machine: Machine) -> None:
        for listing in machine.listings.values():
            listing.up &= machine.alive

    def _after(self, seconds: float, machine: Machine, effect: Callable[[Machine], None]) -> None:
        # The agenda holds no closures, so that a cluster can be pickled.
        self.later(seconds, partial(self._unless_void, machine, machine.epoch, effect))

    def _unless_void(self, machine: Machine, epoch: int, effect: Callable[[Machine], None]) -> None:
        if machine.epoch == epoch:
            effect(machine)

    # The scheduler

    def enqueue(self, task: Task, job: str, manager: str) -> None:
        task.id, task.manager, task.time = job, manager, self.now
        self.tasks[job] = task
        self.schedule()

    def schedule(self) -> None:
        """First fit with backfill, one vnode to a machine."""
        for task in self.tasks.values():
            if task.state == "Q" and (chosen := self.first_fit(task, self.machines.values())):
                self.start(task, chosen)

    def first_fit(self, task: Task, machines: Iterable[Machine]) -> list[Machine]:
        chosen = [machine for machine in machines if self.takes(machine, task)][: task.vnodes]
        return chosen if len(chosen) == task.vnodes else []

    def takes(self, machine: Machine, task: Task) -> bool:
        listing = machine.listings.get(task.manager)
        if listing is None or listing.drain or not listing.up:
            return False
        slots, gpus = machine.free(task.manager)
        return slots >= task.slots and gpus >= task.gpus

    def start(self, task: Task, machines: list[Machine]) -> None:
        task.state, task.time, task.started_at = "R", self.now, self.now
        for machine in machines:
            machine.jobs[task.id] = task
        self.later(task.seconds, partial(self.finish, task.id))

    def finish(self, job: str, lost_on: str = "") -> None:
        for machine in self.machines.values():
            machine.jobs.pop(job, None)
        if job in self.tasks:
            self.ended(self.tasks.pop(job), lost_on)
            self.later(0, self.schedule)

    def ended(self, task: Task, lost_on: str) -> None:
        """A subclass may record the job. `lost_on` names the machine that died under it."""

    # The plugin

    def set_drain(self, manager: str, names: Iterable[str], drained: bool) -> None:
        for name in names:
            listing = self.machines[name].listings[manager]
            if listing.drain != "admin":
                listing.drain = "ours" if drained else None

    def nodeinfo(self, manager: str) -> str:
        listed = (machine for machine in self.machines.values() if manager in machine.listings)
        return "\n".join(self.node_line(machine, manager) for machine in listed)

    def node_line(self, machine: Machine, manager: str) -> str:
        listing, (slots, gpus) = machine.listings[manager], machine.free(manager)
        state = "down" if not listing.up else "free" if slots else "busy"
        fields = [machine.name, "offline" if listing.drain == "admin" else state]
        fields += [f"total_slots={machine.slots}", f"free_slots={slots}", machine.extra]
        if machine.gpus:
            fields += [f"total_gpus={machine.gpus}", f"free_gpus={gpus}"]
        if listing.drain == "ours":
            fields.append("drained=y")
        return ";".join(filter(None, [*fields, f"started={listing.started}"]))

    def jobinfo(self, manager: str) -> str:
        return "\n".join(task.line() for task in self.tasks.values() if task.manager == manager)
