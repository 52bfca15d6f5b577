"""Worlds with an alert hook, which notes what it is told."""

from clues.core.status import views
from clues.model import events
from tests.support.chaos import Chaos
from tests.support.daemons import Daemons
from tests.support.sleeping import Sleeping
from tests.support.world import Violation

HOOK = "\n[hooks]\nalert = /etc/clues/alert\n"


class _WithHook:
    hook_section = HOOK
    hook_error = ""
    hook_takes = 0.5  # seconds

    def __init__(self, *details, **more):
        self.taken, self.tries = [], []  # by the hook, each with its time
        super().__init__(*details, **more)

    def parse(self, policy, more):
        return super().parse(policy, more + self.hook_section)

    def _on_SendAlert(self, notice):
        life, error = self._life, self.hook_error
        self.tries.append((self.now, notice))

        def end():
            if life == self._life:  # a hook dies with its daemon
                if not error:
                    self._check_story(notice)
                    self.taken.append((self.now, notice))
                self.send(events.AlertSent(notice.alert.code, error))

        self.later(self.hook_takes, end)

    def _check_story(self, notice):
        before = [each.ended for _, each in self.taken if each.alert.id == notice.alert.id]
        if before != [False] * notice.ended:
            raise Violation(f"the hook has had {before}, and now gets {notice}")

    def told(self, code=None):
        """As in ["+boot_failed n1 n2", "-boot_failed n1 n2"]."""
        return [
            " ".join([f"{'-' if each.ended else '+'}{each.alert.code}", *each.alert.nodes])
            for _, each in self.taken
            if code in (None, each.alert.code)
        ]

    def first(self, code):
        """When the hook took the first such alert, and that alert."""
        return next((time, each.alert) for time, each in self.taken if each.alert.code == code)

    def status(self):
        return views.status(self.engine.snapshot())

    def open_codes(self):
        return [alert["code"] for alert in self.status()["alerts"]]

    def disable(self, *names, note=""):
        self.ask(events.Exclude, names, True, "ana", note)

    def enable(self, *names):
        self.ask(events.Exclude, names, False)

    def set_mode(self, mode):
        self.ask(events.SetMode, mode)


class Alerting(_WithHook, Daemons):
    pass


class AlertingChaos(_WithHook, Chaos):
    hook_takes = 0


class AlertingSlurm(_WithHook, Sleeping):
    """With `sleeping = schedulable`."""

    schedules = True

    def schedule(self):
        if self.schedules:
            super().schedule()
