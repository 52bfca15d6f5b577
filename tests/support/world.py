"""The real engine on a virtual clock, with a pretend cluster in the place of the daemon's workers.

The pretend managers behave like real ones: they notice a dead node late, and start jobs on it
meanwhile. The safety rules are checked on every action, so any test that uses a World checks them.
"""

import json
import math
from dataclasses import replace

from clues.base.nodelist import expand
from clues.config import parse
from clues.core.engine import Engine
from clues.core.status import views
from clues.demo.cluster import Listing, Machine, PretendCluster, Task
from clues.managers.lines import Reader
from clues.model import actions, events
from clues.model.jobs import Part, Shape
from clues.model.nodes import Power
from clues.model.specs import parse_spec

START = 1_800_000_000.0  # Friday 15 January 2027, 08:00 UTC
_ON_HOSTS = (
    *(actions.PowerOn, actions.PowerOff, actions.CheckPower, actions.CheckReady),
    *(actions.CheckWayBack, actions.RunHooks),
)


class Violation(AssertionError):
    """A safety rule was broken."""


class FaultyListing(Listing):
    admin_since = math.inf
    line = None  # replaces the true line


class FaultyMachine(Machine):
    """With an infinite `boot_time` it never comes up; with such a `stop_time`, never goes off."""

    killed = False  # by us, and not up since
    bmc = None  # what its BMC says, whatever the truth
    boot_error = ""
    ready = True
    way_back = ""  # what is missing for its boot
    no_power = False  # "power on" is accepted, and nothing happens
    halts_only = False  # its shutdown leaves the power on
    uncuttable = False  # even a forced one does


def shape(vnodes, spec=""):
    return Shape((Part(vnodes, parse_spec(spec)[0]),))


def settings(policy="", more="", managers=("pbs",)):
    keys = {"idle_time": "10m"}
    keys.update(line.replace(" ", "").split("=") for line in policy.split(";") if line.strip())
    sections = "".join(f"[manager {name}]\n" for name in managers if f"[manager {name}" not in more)
    lines = "".join(f"{key} = {value}\n" for key, value in keys.items())
    return parse(f"{sections}[policy]\n{lines}{more}", "/etc/clues/clues.conf").settings


def _in_fixed_order(step):
    """Workers run side by side, so the order within a step must not decide how a seed plays."""

    def key(action):
        details = (getattr(action, name, "") for name in ("manager", "force", "on"))
        return not isinstance(action, actions.Save), type(action).__name__, *details

    for action in sorted(step, key=key):
        if isinstance(action, (actions.Drain, actions.Resume)):
            yield replace(action, nodes=sorted(action.nodes))
        elif isinstance(action, _ON_HOSTS):
            yield replace(action, hosts=sorted(action.hosts))
        else:
            yield action


class World(PretendCluster):
    listing_type = FaultyListing
    notice_time = 90
    gives_started = True
    read_back = True
    pings = True  # whether the plugin has that script
    clock_error = 0  # of the system clock when the daemon started
    hook_time = 0  # of the site's hook before each power command

    def __init__(self, on="", off="", policy="", more="", managers=("pbs",), start=START, **traits):
        super().__init__(start)
        self.__dict__.update(traits)
        self.managers = managers
        self.settings = self.parse(policy, more)
        self.read_errors = {}  # by manager; "hang" never answers
        self.disk_error = ""
        self.records, self.values = {}, {}
        self.log, self.decisions, self.answers, self.waits = [], [], {}, []
        self.sheds, self.alerts = {}, []
        self.story = []  # the decisions, host by host and with their times
        self.ordered_under_drain = set()  # the machines that an admin has since told us to switch
        self._ordered_at = {}  # until every manager has been read since
        self._life = 0
        for names, up in ((on, True), (off, False)):
            for name in expand(names) if names else ():
                self.add(name, up)
        self.restart()

    def add(self, name, up, **traits):
        listings = {each: self.listing_type(up, "first" if up else "") for each in self.managers}
        self.machines[name] = FaultyMachine(name, listings, power=up, alive=up, **traits)
        return self[name]

    def __getitem__(self, name):
        return self.machines[name]

    # Time

    def delay(self):
        """How long a script takes to have its effect, and again to report it."""
        return 0.1

    def run(self, seconds):
        end, steps = self.now + seconds, 0
        while True:
            due = self.next_due()
            time = max(self.now, min(due, self.next_wake()))
            if time > end:
                self.now = end
                return self
            steps = steps + 1 if time == self.now else 0
            if steps > 2000:
                raise Violation("the engine spins without time passing")
            self.now = time
            if due <= time:
                self.step()
            else:
                self.tick()

    def next_wake(self):
        wake = self.engine.next_wake()
        return wake - self.clock_error + 1e-6 if self.clock_error else wake

    def tick(self):
        self.send(events.Tick())

    # The daemon

    def restart(self, lose_state=False):
        """kill -9: scripts under way go on, but their answers are lost."""
        if lose_state:
            self.records, self.values = {}, {}
        self._life, self._backlog = self._life + 1, []
        self._readers = {manager: Reader(manager) for manager in self.managers}
        self._read_began = dict.fromkeys(self.managers, -math.inf)
        self._read_ok = dict.fromkeys(self.managers, False)
        self.engine = Engine(
            self.settings, self.now + self.clock_error, list(self.records.values()), self.values
        )
        self.later(0, lambda: self.send(events.DiskChanged(self.disk_error)))

    def parse(self, policy, more):
        return settings(policy, more, self.managers)

    def reload(self, policy="", more=""):
        self.settings = self.parse(policy, more)
        self.send(events.Reconfigured(self.settings))

    def send(self, event):
        for action in _in_fixed_order(self.engine.handle(event, self.now + self.clock_error)):
            getattr(self, f"_on_{type(action).__name__}")(action)

    def ask(self, kind, *details):
        ticket = self.serial()
        if kind is events.Switch:
            self._ordered_at.update(dict.fromkeys(details[0], self.now))
            self._note_orders_under_drain()
        self.send(kind(ticket, *details))
        return self.answers[ticket]

    def announce(self, vnodes, spec="", wait=True, caller="", manager=None):
        ticket, manager = self.serial(), manager or self.managers[0]
        self.send(events.Announce(ticket, manager, shape(vnodes, spec), wait, caller))
        return ticket

    def _work(self, effect, command=False):
        """Run a script: `effect` happens after a delay, and returns a maker of the answer."""
        life = self._life

        def act():
            answer = effect()
            self.later(self.delay(), lambda: life == self._life and self.send(answer()))

        self.later(self.delay(), act)

    def _on_Save(self, save):
        self._backlog.append(save)
        self.write_backlog()

    def write_backlog(self):
        """The daemon keeps what it could not write, and writes it once it can."""
        while self._backlog and not self.disk_error:
            save = self._backlog.pop(0)
            for record in save.hosts:
                memory = json.loads(json.dumps(record.memory, allow_nan=False))
                self.records[record.name] = record._replace(memory=memory, untimed=False)
                if record.gone:
                    del self.records[record.name]
            self.values = {**self.values, **json.loads(json.dumps(save.values, allow_nan=False))}

    def _on_Decision(self, decision):
        if not (decision.reason.code and decision.reason.text):
            raise Violation(f"a decision without a reason: {decision}")
        self.decisions.append(decision)
        for host in decision.hosts or [""]:
            self.story.append((self.now, host, *decision.reason, decision.before, decision.after))

    def _on_TellProlog(self, action):
        """Only a `Sleeping` world has one."""

    def _on_Amend(self, action):
        """Only a `Metering` world keeps accounts."""

    def _on_NoteShed(self, action):
        self.sheds[action.shed.name, action.shed.start] = action.shed

    def _on_NoteAlert(self, action):
        self.alerts.append((self.now, action.alert, action.ended))

    def _on_AskForPass(self, action):
        self.log.append((self.now, "pass", action.manager))

    def _on_JobsStarted(self, action):
        """Only a `Metering` world keeps accounts."""

    def _on_Waited(self, waited):
        self.waits.append(waited)

    def _on_Release(self, release):
        if release.ticket in self.answers:
            raise Violation("a caller was answered twice")
        self.answers[release.ticket] = (release.code, self.now)

    def _on_Reply(self, reply):
        self.answers[reply.ticket] = reply.outcomes

    def _on_Read(self, read):
        manager, began, reader = read.manager, self.now, self._readers[read.manager]
        self.log.append((self.now, "read", manager))
        error = self.read_error(manager)

        def snapshot():
            nodes, jobs = self.nodeinfo(manager), self.jobinfo(manager)

            def answer():
                self._read_ok[manager] = not error
                if error:
                    return events.ReadFailed(manager, error)
                self._read_began[manager] = began
                self._note_orders_under_drain()
                changes = *reader.nodes(nodes)[:2], *reader.jobs(jobs)[:2]
                return events.Reading(manager, *changes, not_set_up=reader.not_set_up)

            return answer

        life = self._life
        self.later(
            60 if error == "hang" else 0, lambda: life == self._life and self._work(snapshot)
        )

    def read_error(self, manager):
        return self.read_errors.get(manager, "")

    def script_error(self):
        return ""

    def _on_Drain(self, drain):
        self._script(drain, "drain")

    def _on_Resume(self, resume):
        for name in resume.nodes:
            machine = self[name]
            if machine.killed and machine.listings[resume.manager].drain == "ours":
                raise Violation(f"{name} was resumed while we had it switched off")
        self._script(resume, "resume")

    def _on_Ping(self, ping):
        def effect():
            for name in ping.nodes if self.pings else ():
                self[name].listings[ping.manager].up &= self[name].alive
            return lambda: events.ScriptDone(ping.manager, ping.nodes, error)

        error = self.script_error()
        self._work(effect)

    def _script(self, action, verb):
        self.log += [(self.now, verb, name) for name in action.nodes]
        error = self.script_error()

        def effect():
            names, manager = () if error else action.nodes, action.manager
            found = [n for n in names if verb == "drain" and self.drain_of(n, manager) == "ours"]
            self.set_drain(manager, names, verb == "drain")
            return lambda: events.ScriptDone(manager, action.nodes, error, found)

        self._work(effect)

    def _answer(self, seconds, event):
        life = self._life
        self.later(seconds, lambda: life == self._life and self.send(event))

    def _on_CheckWayBack(self, action):
        alike = {}
        for name in action.hosts:
            problem = self[name].way_back if name in self.machines else ""
            alike.setdefault(problem, []).append(name)
        for problem, names in alike.items():
            self._answer(0, events.WayBackRead(names, problem))

    def _on_RunHooks(self, action):
        if self.hook_time:
            self.log += [(self.now, "hook", name) for name in action.hosts]
        self._answer(self.hook_time, events.HooksDone(action.hosts, bool(self.hook_time)))

    def _note_orders_under_drain(self):
        """Only a new read tells the daemon whether a drain came before an order."""
        for name, ordered_at in list(self._ordered_at.items()):
            listings = self[name].listings.values() if name in self.machines else ()
            if any(each.drain == "admin" for each in listings):
                self.ordered_under_drain.add(name)
            if min(self._read_began.values()) > ordered_at + 10:
                del self._ordered_at[name]

    def _check_ours(self, machine):
        if machine.name in self.ordered_under_drain:
            return
        for manager, listing in machine.listings.items():
            seen = listing.admin_since < self._read_began[manager] and listing.line is None
            if listing.drain == "admin" and seen:
                raise Violation(f"{machine.name} was powered under an admin's drain")

    def _on_PowerOn(self, action):
        for name in action.hosts:
            self.log.append((self.now, "boot", name))
            self._check_ours(self[name])
            self._work(lambda machine=self[name]: self._press_on(machine), command=True)

    def _press_on(self, machine):
        unreachable = machine.bmc is Power.UNKNOWN
        error = "the BMC does not answer" if unreachable else machine.boot_error
        if not error:
            self.power_up(machine)
        return lambda: events.Switched([machine.name], True, error, unreachable)

    def _on_PowerOff(self, action):
        for name in action.hosts:
            machine = self[name]
            if self.disk_error:
                self._work(lambda n=name: lambda: events.Switched([n], False, "disk", unsent=True))
                continue
            self.log.append((self.now, "force" if action.force else "poweroff", name))
            self._check_ours(machine)
            if not all(self._read_ok[manager] for manager in machine.listings):
                raise Violation(f"{name} was powered off although a read had failed")
            if self.records[name].state != "stopping":
                raise Violation(f"{name} was powered off before that was recorded")
            self._work(lambda machine=machine: self._press_off(machine, action.force), command=True)

    def _press_off(self, machine, force):
        if machine.bmc is Power.UNKNOWN:
            return lambda: events.Switched([machine.name], False, "no answer", True)
        self.power_off(machine, force)
        return lambda: events.Switched([machine.name], False)

    def _on_CheckPower(self, action):
        def look(machine):
            power = machine.bmc or (Power.ON if machine.power else Power.OFF)
            power = power if self.read_back else Power.UNREADABLE
            return lambda: events.PowerRead([machine.name], power, "no answer")

        for name in action.hosts:
            self._work(lambda machine=self[name]: look(machine))

    def _on_CheckReady(self, action):
        def look(machine):
            error = "" if machine.ready else "the fabric is down"
            return lambda: events.ReadyRead(machine.name, error)

        for name in action.hosts:
            self._work(lambda machine=self[name]: look(machine))

    # The machines

    def power_up(self, machine):
        if not machine.no_power:
            super().power_up(machine)

    def power_off(self, machine, force=False):
        if machine.halts_only and (machine.uncuttable or not force):
            self._after(5, machine, self.halt)
        else:
            super().power_off(machine, force)

    def come_up(self, machine):
        machine.killed = False
        super().come_up(machine)

    def halt(self, machine):
        if machine.alive:
            if lost := self.loses(machine):
                raise Violation(f"lost job {lost[0]} on {machine.name}")
            machine.killed = True
        super().halt(machine)

    # The managers

    def set_drain(self, manager, names, drained):
        super().set_drain(manager, names, drained)
        self.schedule()

    def admin_drain(self, name, drained=True, manager=None):
        listing = self[name].listings[manager or self.managers[0]]
        listing.drain, listing.admin_since = ("admin", self.now) if drained else (None, math.inf)
        self.schedule()

    def submit(self, vnodes=1, slots=1, seconds=300, spec="", manager=None, blocked=False):
        task = Task(vnodes, slots, seconds, spec)
        task.blocked = blocked  # by something that the plugin does not show
        self.enqueue(task, f"j{self.serial()}", manager or self.managers[0])
        return task

    def takes(self, machine, task):
        return not task.blocked and super().takes(machine, task) and self.suits(machine, task)

    def suits(self, machine, task):
        attributes = dict(each.split("=", 1) for each in machine.extra.split(";") if each)
        return all(test.passes(attributes) for test in parse_spec(task.spec)[0].tests)

    def start(self, task, machines):
        for machine in machines:
            if machine.killed:
                self.started_on_dead(task, machine)
        super().start(task, machines)

    def started_on_dead(self, task, machine):
        raise Violation(f"lost job {task.id}: started on {machine.name}, which we switched off")

    def node_line(self, machine, manager):
        if machine.listings[manager].line is not None:
            return machine.listings[manager].line
        line = super().node_line(machine, manager)
        line = line if self.gives_started else line.partition(";started=")[0]
        listing = machine.listings[manager]
        return line + f";responding={'y' if listing.up else 'n'}" * (listing.drain == "admin")

    # What tests look at

    def did(self, verb):
        return [name for _, what, name in self.log if what == verb]

    def when(self, verb, name):
        return [time for time, what, who in self.log if (what, who) == (verb, name)]

    def why(self, subject):
        return views.why(self.engine.snapshot(), subject)[0]

    def state(self, name):
        return self.why(name)["state"]

    def powered(self):
        return [name for name, machine in self.machines.items() if machine.power]

    def drain_of(self, name, manager=None):
        return self[name].listings[manager or self.managers[0]].drain

    def codes(self):
        return [decision.reason.code for decision in self.decisions]
