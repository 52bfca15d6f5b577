"""A scheduler that goes by more than its plugin shows."""

import math

from tests.support.world import World


class HiddenNeeds:
    """For a World. A job may need `only` some machines, `times` as many, or to be `alone`."""

    most_running = math.inf

    def submit(self, *arguments, only=None, times=1, alone=False, blocked=False, **options):
        task = super().submit(*arguments, blocked=True, **options)
        task.only, task.times, task.alone, task.blocked = only, times, alone, blocked
        task.submitted_at = self.now
        self.schedule()
        return task

    def first_fit(self, task, machines):
        if task.blocked:
            return []
        suitable = [
            machine
            for machine in machines
            if self.takes(machine, task)
            and (task.only is None or task.only(machine))
            and not (task.alone and machine.jobs)
        ]
        wanted = task.vnodes * task.times
        return suitable[:wanted] if len(suitable) >= wanted else []

    def schedule(self):
        running = sum(task.state == "R" for task in self.tasks.values())
        for task in self.tasks.values():
            if running >= self.most_running:
                return
            if task.state == "Q" and (chosen := self.first_fit(task, self.machines.values())):
                self.start(task, chosen)
                running += 1


class Secretive(HiddenNeeds, World):
    """It also meters its machines. If it is `lazy`, it makes a pass only when asked."""

    lazy = False
    most_on = 0

    def delay(self):
        """Reads that take a while are made less often, and long runs then cost far less."""
        return 4

    def parse(self, policy, more):
        return super().parse(policy, more or "[manager pbs]\npoll_interval = 30s")

    def schedule(self):
        if not self.lazy:
            self.schedule_now()

    def schedule_now(self):
        super().schedule()

    def _on_AskForPass(self, action):
        super()._on_AskForPass(action)
        self.later(self.delay(), self.schedule_now)

    def power_up(self, machine):
        super().power_up(machine)
        self.most_on = max(self.most_on, len(self.powered()))

    @property
    def node_hours(self):
        """From each boot command to the next power-off, or until now."""
        on = [self.now - time for time, what, _ in self.log if what == "boot"]
        off = [self.now - time for time, what, _ in self.log if what == "poweroff"]
        return (sum(on) - sum(off)) / 3600
