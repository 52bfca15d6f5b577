"""Judges the limits and the admin's wishes by the pretend machines and the commands sent to them.

Nothing here looks inside the engine, so a fault in its counting cannot hide itself.
"""

from clues.model import events
from clues.model.nodes import Power
from clues.model.settings import Mode
from tests.support.world import Violation, World


class Audited(World):
    def __init__(self, *arguments, **options):
        self.excluded, self.paused = set(), False
        self.exempt = set()  # may be switched all the same: ordered, or halfway there
        self.boots_sent = {}  # when, for each machine that has not come up since
        self.shown_on = set()  # machines whose power the daemon has every reason to count
        self.read_as_on = set()  # falsely, at the last reading
        self.drains_sent = set()
        super().__init__(*arguments, **options)
        self.shown_on.update(self.powered())

    def note_wish(self, event):
        if isinstance(event, events.Exclude) and event.excluded:
            self.excluded.update(event.nodes)
        elif isinstance(event, events.Exclude):
            self.excluded.difference_update(event.nodes)
        elif isinstance(event, events.SetMode):
            self.paused = event.mode is Mode.PAUSED
        elif isinstance(event, events.Switch):
            self.exempt.update(event.nodes)

    def send(self, event):
        self.note_wish(event)
        if isinstance(event, events.PowerRead):
            self.read_as_on.difference_update(event.hosts)
            if event.power is Power.ON:
                self.read_as_on.update(name for name in event.hosts if not self[name].power)
        if isinstance(event, events.Switched) and event.on and event.error:
            self._lose_sight_of(event.hosts)
        elif isinstance(event, events.PowerRead) and event.power is not Power.ON:
            # A BMC that lies or is silent misleads the daemon, and that is not its fault.
            self._lose_sight_of(name for name in event.hosts if self[name].bmc)
        super().send(event)

    def restart(self, lose_state=False):
        self.boot_times = []  # the rate is not kept over a restart
        if lose_state:
            self.excluded, self.paused = set(), False
            self.exempt.update(name for name, each in self.machines.items() if _has_our_drain(each))
            self.exempt |= self.drains_sent
            self._lose_sight_of(name for name, each in self.machines.items() if not each.alive)
        super().restart(lose_state)

    def admin_drain(self, name, drained=True, manager=None):
        self.boots_sent.pop(name, None)
        super().admin_drain(name, drained, manager)

    def come_up(self, machine):
        self.boots_sent.pop(machine.name, None)
        super().come_up(machine)

    def _lose_sight_of(self, names):
        for name in names:
            self.shown_on.discard(name)
            self.boots_sent.pop(name, None)

    def _on_PowerOn(self, action):
        limits = self.settings.limits
        for name in action.hosts:
            self._check_wishes(name)
            machine = self[name]
            if machine.power or name in self._booting() or self._taken_for_on(machine):
                continue  # the command switches nothing on, as far as the daemon can know
            self.boots_sent[name] = self.now
            self.shown_on.add(name)
            self._check_max_booting(*limits.max_booting)
            if len(self._drawing_power()) > limits.max_nodes > 0:
                raise Violation(f"more than max_nodes: {self._drawing_power()}")
        super()._on_PowerOn(action)

    def _on_PowerOff(self, action):
        for name in action.hosts:
            if action.force:
                self.exempt.add(name)  # a power cycle ends with a boot
            else:
                self._check_wishes(name)
        super()._on_PowerOff(action)

    def _press_off(self, machine, force):
        self.boots_sent.pop(machine.name, None)
        return super()._press_off(machine, force)

    def _on_Drain(self, drain):
        self.drains_sent.update(drain.nodes)
        super()._on_Drain(drain)

    def _on_Resume(self, resume):
        self.drains_sent.difference_update(resume.nodes)
        self.shown_on.update(name for name in resume.nodes if self[name].alive)
        super()._on_Resume(resume)

    def power_up(self, machine):
        if not machine.power and machine.name not in self.boots_sent:
            self.shown_on.discard(machine.name)  # someone has pressed its button
        super().power_up(machine)

    def _taken_for_on(self, machine):
        died_unseen = not self.read_back and machine.name in self.shown_on and not machine.killed
        return machine.bmc or machine.name in self.read_as_on or died_unseen

    def _check_max_booting(self, most, per_minute):
        self.boot_times.append(self.now)
        if not per_minute:
            if len(self._booting()) > most > 0:
                raise Violation(f"more than max_booting: {self._booting()}")
            return
        for count, since in enumerate(reversed(self.boot_times), 1):
            if count > most * (1 + (self.now - since) / 60) + 1e-3:
                raise Violation(f"more than max_booting: {count} in {self.now - since:.0f} s")

    def _check_wishes(self, name):
        if name in self.exempt:
            self.exempt.remove(name)
        elif name in self.excluded:
            raise Violation(f"{name} was switched although it is excluded")
        elif self.paused:
            raise Violation(f"{name} was switched during a pause")

    def _booting(self):
        timeout = self.settings.default_group.rules.boot_timeout
        return sorted(name for name, sent in self.boots_sent.items() if self.now < sent + timeout)

    def _drawing_power(self):
        """Without read-back, nothing tells a machine that hangs from one that is off."""
        running = (self[name] for name in self.shown_on)
        seen = (each.name for each in running if each.alive or (each.power and self.read_back))
        return sorted({*seen, *self._booting()})


def _has_our_drain(machine):
    return any(listing.drain == "ours" for listing in machine.listings.values())
