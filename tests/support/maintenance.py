"""`clues maintain` on a virtual clock: its caller's side, as plainly as it can be played."""

from clues.core.status.orders import maintenance_rows
from clues.model import events
from clues.model.events import MaintenanceStep
from tests.support.world import Violation


def step(world, what, names, run="run", failure="", settle=None):
    return world.ask(events.Maintain, run, MaintenanceStep(what), names, "ana", failure, settle)


def row(world, name, run="run"):
    return maintenance_rows(world.engine.snapshot(), run, [name])[0]


def reboot(world, machine, seconds=100):
    """The power stays on. A job that is on the machine, or comes to it meanwhile, is lost."""
    world.halt(machine)
    machine.killed = False  # not by the daemon
    world.rebooting = {*getattr(world, "rebooting", ()), machine.name}

    def come_back():
        if not machine.power:
            raise Violation(f"{machine.name} was switched off during its reboot")
        world.rebooting.discard(machine.name)
        world.come_up(machine)

    world.later(seconds, come_back)


class Patching:
    """`command(machine)` begins the work, and returns its seconds and its failure, if any."""

    def __init__(self, world, names, command, batch=1):
        self.world, self.queue, self.command, self.batch = world, list(names), command, batch
        self.held, self.working = set(), set()
        self.done, self.failed, self.skipped = [], {}, {}
        self.silent = False
        self._ended = {}
        world.later(0, self._tick)

    @property
    def over(self):
        return not (self.queue or self.held)

    def _tick(self):
        world = self.world
        self._check()
        if not self.over:
            world.later(15 if self.held and self.held == self.working else 3, self._tick)
        if self.silent or self.over or not world.engine.snapshot().table.all_listed:
            return
        step(world, "watch", [])
        for name in sorted(self.held):
            self._follow(name, row(world, name))
        while self.queue and len(self.held) < self.batch:
            name = self.queue.pop(0)
            (outcome,) = step(world, "take", [name])
            if outcome.done:
                self.held.add(name)
            else:
                self.skipped[name] = outcome.reason.text

    def _check(self):
        for name in (*self.working, *getattr(self.world, "rebooting", ())):
            machine = self.world[name]
            if machine.jobs or not machine.power:
                raise Violation(f"{name} has a job, or is off, in the middle of its maintenance")

    def _follow(self, name, seen):
        if name in self._ended:
            failure = self._ended.pop(name)
            step(self.world, "fail" if failure else "finish", [name], failure=failure)
        elif name in self.working:
            return
        elif seen["stage"] in ("", "failed"):
            self.held.remove(name)
            if seen["stage"]:
                self.failed[name] = seen["failure"]
            else:
                self.done.append(name)
        elif seen["obstacle"]:
            step(self.world, "release", [name])
            self.held.remove(name)
            self.skipped[name] = seen["obstacle"]
        elif seen["free"] and step(self.world, "start", [name])[0].done:
            self._begin(name)

    def _begin(self, name):
        machine = self.world[name]
        if machine.jobs or not machine.alive:
            raise Violation(f"the command ran on {name}, which had a job or was not up")
        self.working.add(name)
        self.world.log.append((self.world.now, "command", name))
        seconds, failure = self.command(machine)

        def end():
            self.working.remove(name)
            self._ended[name] = failure
            if not self.silent and self.world.engine.snapshot().table.all_listed:
                self._follow(name, None)

        self.world.later(seconds, end)

    def finish(self, seconds=7200):
        for _ in range(seconds // 10):
            if self.over:
                return self
            self.world.run(10)
        raise Violation(f"it never ended: {[self.world.why(name) for name in self.held]}")
