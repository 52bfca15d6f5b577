"""The state that all rules share, and the only ways to change a host's place in it."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from itertools import count
from math import inf
from typing import Any, Optional

from clues.core import records
from clues.core.breaker import Breaker
from clues.core.caps import Charge, Scope, Tally
from clues.core.hosts import Exclusion, Host, Node
from clues.core.lifecycle import TRANSITIONS, Trigger
from clues.core.outbox import Outbox
from clues.core.pools import Hosts, Pool
from clues.core.schedules import Calendar
from clues.core.table import Table
from clues.model.actions import HostRecord, Reason, Save
from clues.model.nodes import State
from clues.model.settings import Mode, Settings

ON, OFF, BOOTING = State.ON, State.OFF, State.BOOTING
DRAINING, STOPPING = State.DRAINING, State.STOPPING
NONE, LOOSE, CLAIMED, BUSY, PINNED = Charge


class Cluster:
    def __init__(
        self, settings: Settings, now: float, saved: Sequence[HostRecord], values: Mapping[str, Any]
    ) -> None:
        self.now = now
        self.offset = 0.0  # the system clock is `now + offset`
        self.step = 0
        self.setbacks = 0  # counts the moves that choosing a boot or a shutdown does not intend
        self.outbox = Outbox()
        self.tables: dict[str, Table] = {}
        mode, self.mode_by = values.get("mode", (Mode.RUNNING, ""))
        self.mode = Mode(mode)
        self.breaker = Breaker(list(values.get("failed_boots", ())))
        self.disk_error = ""
        self.in_doubt = True  # whether the disk or some manager bars power-offs in this step
        self.numbers = count()
        self.strangers: set[str] = set()  # unknown senders of heartbeats
        self.unlisted = {key: Exclusion(*each) for key, each in values.get("unlisted", {}).items()}
        self.pools: dict[str, Pool] = {}
        self.boot_times: dict[str, float] = dict(values.get("boot_times", {}))

        self.dirty: Hosts = {}  # to be looked at in this step
        self.unsaved: Hosts = {}
        self.preparing: Hosts = {}  # booting, but the command has not gone out
        self.draining: Hosts = {}
        self.ordered: Hosts = {}
        self.awaited: Hosts = {}  # their managers are about to show a change
        self.unjudged: Hosts = {}  # overdue while a manager cannot be read
        self.retries: Hosts = {}  # failed, and due for another try
        self._timers: list[tuple[float, int, Host]] = []
        self._serial = count()
        self.wake_at = inf  # asked for by a rule in this step

        restored = (records.restore(each, settings.group_of(each.name), now) for each in saved)
        self.hosts = {settings.host_key(host.name): host for host in restored}
        self.by_name = {host.name: host for host in self.hosts.values()}
        self.configure(settings)
        self._saved_values = self._values()

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.dry_run = settings.policy.dry_run
        self._tallies = {group.name: Tally(group) for group in settings.all_groups}
        self.whole = Scope("", settings.limits, list(self._tallies.values()))
        own = {g.name: Scope(g.name, g.limits, [self._tallies[g.name]]) for g in settings.groups}
        self.scopes = [*own.values(), self.whole]
        self.scopes_of = {name: [scope, self.whole] for name, scope in own.items()}
        self.scopes_of.setdefault(settings.default_group.name, [self.whole])
        self.excluded_in_file = {settings.host_key(name) for name in settings.excluded}
        self.pools = {}
        for key, host in self.hosts.items():
            host.pool = host.shelf = host.tally = host.pretend = None
            self._apply_settings(key, host)
            self.join_pool(host)
            self.dirty[host] = None
        self.renew_calendar()

    def _apply_settings(self, key: str, host: Host) -> None:
        host.group = self.settings.group_of(host.name)
        host.in_excluded_file = key in self.excluded_in_file

    def find(self, name: str) -> Optional[Host]:
        host = self.by_name.get(name) or self.hosts.get(self.settings.host_key(name))
        return host if host and host.nodes else None

    def host_for(self, node: str) -> Host:
        key = self.settings.host_key(node)
        if key not in self.hosts:
            name = self.settings.hosts.get(node.lower(), node)
            self.hosts[key] = self.by_name[name] = Host(name, self.settings.default_group, self.now)
            self._apply_settings(key, self.hosts[key])
            self.hosts[key].exclusion = self.unlisted.pop(key, None)
        return self.hosts[key]

    def forget(self, node: Node) -> None:
        """Its manager has gone, or no longer has it."""
        host = node.host
        host.nodes.remove(node)
        del node.table.nodes[node.name]
        node.table.unsettled.pop(node, None)
        node.table.moved[node] = self.dirty[host] = None
        if not host.nodes:
            host.state, host.known = State.UNKNOWN, False
            for hosts in (self.preparing, self.draining, self.ordered, self.awaited, self.retries):
                hosts.pop(host, None)
        self.join_pool(host)

    def pools_in(self, scope: Scope) -> list[Pool]:
        return [pool for pool in self.pools.values() if scope.group in ("", pool.group.name)]

    def join_pool(self, host: Host) -> None:
        if host.pool:
            host.pool.size -= 1
            host.pool = None
        if host.nodes:
            node = min(host.nodes, key=lambda node: node.table.name)
            report, manager = node.report, node.table.name
            # Memory differs by a few pages between like machines.
            sizes = (f"{name}={total:.2g}" for name, total in report.total)
            kind = (f"slots={report.total_slots:g}", *sizes, report.attributes.get("queues", ""))
            name = " ".join((manager, host.group.name, *kind)).strip()
            if name not in self.pools:
                self.pools[name] = Pool(name, node.table.manager, host.group, report)
                if name in self.boot_times:
                    self.pools[name].note_boot(self.boot_times[name])
            host.pool = self.pools[name]
            host.pool.size += 1

    # Time

    @property
    def wall(self) -> float:
        return self.now + self.offset

    def boot_lead(self) -> float:
        """How long before they are needed nodes are booted."""
        leads = (
            min(pool.group.rules.boot_timeout, 2 * pool.boot_time + 5)
            if pool.measured
            else pool.group.rules.boot_timeout / 2
            for pool in self.pools.values()
        )
        return max(leads, default=0.0)

    def renew_calendar(self) -> None:
        self.calendar = Calendar(self.settings, self.wall, self.boot_lead())

    def due(self, time: float) -> bool:
        """Whether the time has come. If not, the engine is woken for it."""
        if time <= self.now:
            return True
        self.wake_at = min(self.wake_at, time)
        return False

    def due_by_wall(self, time: float) -> bool:
        return self.due(time - self.offset + (1e-3 if self.offset else 0))

    def due_for(self, host: Host, time: float) -> bool:
        """Whether the time has come. If not, the host is looked at again then."""
        if time <= self.now:
            return True
        if time < host.wake_at:
            host.wake_at = time
            heapq.heappush(self._timers, (time, next(self._serial), host))
        return False

    def next_timer(self) -> float:
        """Mark the hosts whose time has come, and say when the next one's will."""
        timers = self._timers
        while timers and (timers[0][0] <= self.now or timers[0][0] != timers[0][2].wake_at):
            time, _, host = heapq.heappop(timers)
            if time == host.wake_at:
                host.wake_at = inf
                self.dirty[host] = None
        return timers[0][0] if timers else inf

    # Changes

    def move(self, host: Host, trigger: Trigger, reason: Reason, warning: bool = False) -> None:
        before, after = host.state, TRANSITIONS[host.state][trigger]
        self.outbox.tell(host.name, reason, before if host.known else None, after, host.by, warning)
        host.state, host.since, host.reason, host.known = after, self.now, reason, True
        self.setbacks += after not in (BOOTING, DRAINING, STOPPING)
        host.power_lost = False
        host.pretend = None
        self.awaited.pop(host, None)
        self.preparing.pop(host, None)
        if before is DRAINING:
            del self.draining[host]
        elif after is DRAINING:
            self.draining[host] = None
        if after is not DRAINING and after is not STOPPING and after is not BOOTING:
            host.by = ""
        for node in host.nodes:
            node.tries, node.retry_at = 0, -inf
        self.dirty[host] = None
        self.file(host)

    def note(self, host: Host, reason: Reason, warning: bool = False, user: str = "") -> None:
        """Give a new reason for the same state."""
        if reason != host.reason:
            host.reason = reason
            self.outbox.tell(host.name, reason, user=user, warning=warning)

    def file(self, host: Host) -> None:
        """Bring every index of this host up to date."""
        pool, state = host.pool, host.pretend or host.state
        shelf, charge = _place_of(host, pool, state) if pool else (None, NONE)
        if pool and not pool.slots:  # it can take no job, so it is no spare
            shelf = None
        if shelf is not host.shelf:
            if host.shelf is not None:
                del host.shelf[host]
            if shelf is not None:
                shelf[host] = None
            if pool and shelf is pool.idle:
                pool.in_order = False
            host.shelf = shelf
        powered = state is BOOTING or (host.powered and host.pretend is not OFF)
        counted = (state, charge, powered)
        if counted != host.counted or host.tally is None or pool is None:
            if host.tally:
                host.tally.add(host.counted, -1)
            host.tally, host.counted = self._tallies[host.group.name] if pool else None, counted
            if host.tally:
                host.tally.add(counted, +1)
        for node in host.nodes:
            node.table.moved[node] = None
        self.unsaved[host] = None

    # Saving

    def _values(self) -> dict[str, Any]:
        return {
            "mode": [self.mode.value, self.mode_by],
            "failed_boots": list(self.breaker.failed),
            "unlisted": {key: list(each) for key, each in self.unlisted.items()},
            "boot_times": {pool: round(time, 1) for pool, time in self.boot_times.items()},
        }

    def changes(self) -> Save:
        """What differs from the last time that this was asked."""
        changed = []
        for host in self.unsaved:
            record = records.record(host, self.offset)
            if record != host.saved:
                host.saved = record
                changed.append(record)
        self.unsaved.clear()
        before, self._saved_values = self._saved_values, self._values()
        return Save(changed, {k: v for k, v in self._saved_values.items() if v != before[k]})


def _place_of(host: Host, pool: Pool, state: State) -> tuple[Optional[Hosts], Charge]:
    """The set of its pool that holds a host, and its charge against the caps."""
    shelf: Optional[Hosts]
    if state is ON:
        if host.busy:
            return None, PINNED if host.pinned else BUSY
        shelf, charge = pool.idle, PINNED if host.pinned else LOOSE
    elif state is BOOTING:
        shelf, charge = pool.coming, LOOSE
    elif state is OFF:
        barred = host.exclusion or host.in_excluded_file or host.quarantine
        shelf, charge = None if barred else pool.off, NONE
    elif state is DRAINING or state is STOPPING:
        shelf, charge = pool.leaving, NONE
    elif host.claims and host.bootable:
        return None, CLAIMED
    else:
        return None, PINNED if host.powered else NONE
    if host.order and host.order.on:
        # Slurm calls for our own spares too, and they must still count as coming.
        spare = state is BOOTING and host.order.binding and not host.claims
        return shelf if spare and not any(node.has_work for node in host.nodes) else None, BUSY
    if host.claims:
        return None, max(charge, CLAIMED)
    return shelf, charge
