"""Judges the daemon's conduct on a bad day by the machines, the admin's wishes and the log."""

import math
from collections import Counter

from clues.model import events
from clues.model.settings import Mode
from tests.support.daemons import Daemons
from tests.support.world import Violation

BLAME = ("boot_failed", "poweroff_failed", "forced", "hung", "quarantined")


class Conduct(Daemons):
    paused = False
    at_next_command = None  # called once, while that command runs
    tinkered_with = ""  # the name of a machine that an admin has started into its firmware
    beating = ""  # the name of the machine that sends heartbeats
    outside_work = None  # the machine whose heartbeats list work that no manager shows

    def __init__(self, *arguments, **options):
        self.faulty = set()  # machines that have had a fault
        self.disabled_until, self.meant = {}, {}
        self.cuts, self.cut_in_vain, self.failed_shutdowns = Counter(), set(), Counter()
        self._cut_since_up = set()
        self.not_provably_ours, self._by_command = set(), False
        self._told_to_stop, self._cut_in_shutdown = set(), set()
        self._drained_at, self._hook_ended = {}, {}
        self._no_way_back_since = math.inf
        self._begun = set()  # those that we may have been switching when the state was lost
        self._shutdowns_have_worked, self._lost_in_a_row = False, {}
        self._loss_is_evident = False
        # Those whose boots have failed since the last good one, and those from before it.
        self._boots_failing, self._outdone = set(), set()
        self.failed_alone = set()  # quarantined with nothing to show for a common cause
        super().__init__(*arguments, **options)

    # Wishes

    def disable(self, name, seconds):
        self.ask(events.Exclude, [name], True, "", "", seconds)
        self.disabled_until[name] = self.now + seconds

    def meant_to_exclude(self, names):
        self.meant = dict.fromkeys(names, self.now)

    def take_way_back_away(self):
        self._no_way_back_since = self.now
        for machine in self.machines.values():
            machine.way_back = "bootnode is missing"

    def give_way_back(self):
        self._no_way_back_since = math.inf
        for machine in self.machines.values():
            machine.way_back = ""

    def restart(self, lose_state=False):
        if abs(self.now + self.clock_error - self.values.get("last_seen", self.now)) > 3600:
            self.not_provably_ours.update(n for n in self.machines if not self.is_in_service(n))
        self.cuts = Counter({name: count - 1 for name, count in self.cuts.items() if count})
        if lose_state and not self.is_second:
            self.disabled_until, self.paused, self._lost_in_a_row = {}, False, {}
            self._begun |= {n for n in self.machines if self.is_marked(n) or self.is_called(n)}
            self._loss_is_evident = False
        super().restart(lose_state)

    def is_marked(self, name):
        return "drained=y" in self.node_line(self[name], self.managers[0])

    def is_in_service(self, name):
        shown_down = f"{name};down" in self.node_line(self[name], self.managers[0])
        return self[name].alive and not (self.is_marked(name) or shown_down)

    def is_called(self, name):
        return "wanted=y" in self.node_line(self[name], self.managers[0])

    def send(self, event):
        if self.running and not self.is_second:
            self._note(event)
        super().send(event)

    def _note(self, event):
        if isinstance(event, events.SetMode):
            self.paused = event.mode is Mode.PAUSED
            if not self.paused:
                self._lost_in_a_row, self._loss_is_evident = {}, False
                self.cuts.clear()
        elif isinstance(event, events.Exclude) and not event.excluded:
            for name in event.nodes:
                self.cuts[name] = self.failed_shutdowns[name] = 0
        elif isinstance(event, events.Reading) and not self.records:
            self._loss_is_evident = any(each.drained and each.started for each in event.nodes)

    # Commands

    def _on_PowerOn(self, action):
        for name in action.hosts:
            called = self.is_called(name)
            if not (called or self.cuts[name] or self.picks_nodes):
                self._check_wishes(name, "booted")
            self._check_last_look(name, called)
        self._interrupt()
        super()._on_PowerOn(action)

    def _on_PowerOff(self, action):
        for name in action.hosts:
            self._check_last_look(name, False)
            if self.now > self._no_way_back_since + 600:
                raise Violation(f"{name} was powered off with no way back")
            if self.outside_work is self[name]:
                raise Violation(f"{name} was powered off although its heartbeats list work")
            if action.force:
                self._check_force(name)
            else:
                self._check_shutdown(name)
        self._interrupt()
        super()._on_PowerOff(action)

    @property
    def picks_nodes(self):
        return self.settings.managers[0].sleeping == "schedulable"

    def _interrupt(self):
        if self.at_next_command and not self.is_second:
            self.later(self.delay() + self.command_time / 2, self.at_next_command)
            self.at_next_command = None

    def _check_wishes(self, name, verb):
        if self.is_second:
            return
        if self.paused:
            raise Violation(f"{name} was {verb} during a pause")
        if self.now < self.disabled_until.get(name, 0) - 1:
            raise Violation(f"{name} was {verb} although it is disabled")

    def _check_last_look(self, name, called):
        listing = self[name].listings[self.managers[0]]
        read = self._read_ok[self.managers[0]] and not called
        if read and listing.admin_since < self._hook_ended.pop((self.is_second, name), 0):
            raise Violation(f"{name} was switched under a drain that an admin set during its hook")

    def _check_shutdown(self, name):
        self._told_to_stop.add(name)
        # A node that its scheduler has asleep is of no use to anyone until it has been off.
        if self.picks_nodes and (self.is_called(name) or self._other or not self[name].power):
            return
        self._check_wishes(name, "powered off")
        if self._loss_is_evident and not self.is_second:
            raise Violation(f"{name} was powered off although the admin's wishes are lost")
        # A scheduler that has put the node to sleep already does not take that back.
        drained_at = self._drained_at.get(name, 0) if self.picks_nodes else self.now
        if drained_at > self.meant.get(name, math.inf) and not self.is_second:
            raise Violation(f"{name} was powered off although the admin meant to exclude it")

    def _check_force(self, name):
        self._cut_since_up.add(name)
        rules = self.settings.default_group.rules
        if False in (rules.force_off, rules.cycle_hung):
            raise Violation(f"the power of {name} was cut although that is forbidden")
        if not rules.force_off:
            self._check_wishes(name, "cut")
            if name == self.tinkered_with:
                raise Violation(f"the power of {name} was cut although someone else switched it on")
            if name in self._cut_in_shutdown and name not in self._told_to_stop:
                self.cuts[name] = 0  # it has been off since, and this hang is another
            self._cut_in_shutdown.discard(name)
            if name in self._told_to_stop:
                self._cut_in_shutdown.add(name)
            self.cuts[name] += 1
            if self.cuts[name] > 1 and not self._other:
                raise Violation(f"the power of {name} was cut a second time")

    def _on_Drain(self, drain):
        if not self.is_second:
            self._drained_at.update(dict.fromkeys(drain.nodes, self.now))
        super()._on_Drain(drain)

    def _on_RunHooks(self, action):
        if self.hook_time:
            ended = self.now + self.hook_time
            self._hook_ended.update(((self.is_second, name), ended) for name in action.hosts)
        super()._on_RunHooks(action)

    def _on_Decision(self, decision):
        if decision.reason.code == "breaker_closed":
            self.cuts.clear()
        if decision.reason.code in ("boot_failed", "quarantined") and decision.before == "booting":
            self._boots_failing.update(decision.hosts)
            if decision.reason.code == "quarantined":
                alone = len(self._boots_failing) == 1
                self.failed_alone.update(n for n in decision.hosts if alone or n in self._outdone)
                for name in decision.hosts:
                    self._check_quarantine(name)
        sound = set(decision.hosts) - self.faulty
        if self.settings.default_group.rules.cycle_hung and not self.read_back:
            sound = set()  # the admin has asked for power cycles on a guess
        if decision.reason.code in BLAME and sound and not (self._other or self._begun):
            raise Violation(f"{min(sound)} is sound, but is blamed: {decision.reason.text}")
        super()._on_Decision(decision)

    def _check_quarantine(self, name):
        rules, machine = self.settings.default_group.rules, self[name]
        forbidden = False in (rules.force_off, rules.cycle_hung)
        ours = not (name in self.not_provably_ours or self._other or self._begun)
        hangs = machine.power and not machine.alive and name != self.beating
        if hangs and ours and self.read_back and not (forbidden or name in self._cut_since_up):
            raise Violation(f"{name} was quarantined before a power cycle had been tried")

    def _on_Save(self, save):
        for seconds in save.values.get("boot_times", {}).values():
            if seconds > 150 and not (self.faulty or self._other):
                raise Violation(f"boots are believed to take {seconds} s")
        super()._on_Save(save)

    # The machines

    def come_up(self, machine):
        self.cuts[machine.name] = 0
        self._cut_since_up.discard(machine.name)
        self.not_provably_ours.discard(machine.name)
        self._outdone = (self._outdone | self._boots_failing) - {machine.name}
        self._boots_failing.clear()
        super().come_up(machine)

    def _press_on(self, machine):
        self._by_command = self._is_booting(machine.name)
        return super()._press_on(machine)

    def _is_booting(self, name):
        """As against a boot by Slurm's ResumeProgram, when the daemon has not answered it."""
        return self.running and any(time > self.now - 10 for time in self.when("boot", name))

    def power_up(self, machine):
        if not machine.power:
            self._told_to_stop.discard(machine.name)
            seen_off = self.read_back or machine.name in self.did("poweroff")
            if not (seen_off and self._by_command):
                self.not_provably_ours.add(machine.name)
        super().power_up(machine)

    def power_off(self, machine, force=False):
        if force:
            if machine.boot_time == math.inf:
                self.cut_in_vain.add(machine.name)
        elif machine.halts_only or machine.stop_time == math.inf:
            self._note_failed_shutdown(machine)
        else:
            self.failed_shutdowns[machine.name] = 0
            self._shutdowns_have_worked, self._lost_in_a_row = True, {}
        super().power_off(machine, force)

    def _note_failed_shutdown(self, machine):
        rules, lost = self.settings.default_group.rules, self._lost_in_a_row
        self.failed_shutdowns[machine.name] += 1
        if self.failed_shutdowns[machine.name] > 1:
            return  # one that is tried again has come through the last time
        if self.picks_nodes and self.now > self._drained_at.get(machine.name, 0) + 120:
            return  # its scheduler has had it asleep for a while, and wants it only after a reboot
        lost.setdefault(machine.name, self.now)
        trials = (self.now - min(lost.values())) // (3 * rules.boot_timeout)
        waves = 2 * self.settings.limits.max_powering_off if self._shutdowns_have_worked else 0
        can_know = self.read_back and not (rules.force_off or self._other or self._begun)
        in_sight = [name for name in lost if self.drain_of(name) != "admin"]
        if can_know and len(in_sight) > 3 + waves + trials:
            raise Violation(f"shutdowns go on although {len(lost)} have failed in a row")

    # Heartbeats

    def start_heartbeats(self, machine):
        self.outside_work, self.beating = False, machine.name
        self._beat(machine, self.now)

    def _beat(self, machine, clock):
        """The node's own clock steps back whenever its work begins."""
        in_service = self.running and machine.alive and not self.is_marked(machine.name)
        draining = self.now < self._drained_at.get(machine.name, 0) + 30
        may_change = self.outside_work is not None and in_service and not draining
        if may_change and self.random.random() < 0.15:
            self.outside_work = False if self.outside_work else machine
            clock -= 600 if self.outside_work else 0
        if machine.alive:
            jobs = ["ssh"] if self.outside_work else []
            self.send(
                events.Beat(machine.name, clock, machine.listings[self.managers[0]].started, jobs)
            )
        self.later(30, lambda: self._beat(machine, clock + 30))
