"""A fleet that obeys at once and never fails. It moves a whole set of hosts in one operation.

The simulator and the dry run hand their plans to it, in the place of the real hosts.
"""

from collections import deque
from math import inf

from clues.base.bitsets import NodeSet, size
from clues.core.fleet.plan import Cause, Order, Plan
from clues.core.fleet.view import NO_WEAR, FleetView, HostSets
from clues.model.actions import Reason

_CALL = Order(True, Cause.CALLED, Reason("job", "a job needs it"))


class IdealFleet:
    def __init__(self, boot_time: float = 0, shutdown_time: float = 0) -> None:
        self._boot_time, self._shutdown_time = boot_time, shutdown_time
        self.on = self.booting = self.stopping = self.off = 0
        self.in_use: NodeSet = 0  # given to jobs, whether they are up or not
        self.idle_since: dict[float, NodeSet] = {}  # longest idle first
        self.boots: deque[tuple[float, NodeSet]] = deque()  # by when they end
        self.shutdowns: deque[tuple[float, NodeSet]] = deque()
        self._followed = HostSets()

    @property
    def next_change(self) -> float:
        boot = self.boots[0][0] if self.boots else inf
        return min(boot, self.shutdowns[0][0]) if self.shutdowns else boot

    def follow(self, real: HostSets, now: float) -> NodeSet:
        """Take over the real hosts' work and changes of state. Returns the hosts that changed."""
        old, self._followed = self._followed, real
        changed = (real.on ^ old.on) | (real.off ^ old.off) | (real.bootable ^ old.bootable)
        self._no_longer_idle(changed)
        self.on = self.on & ~changed | real.on & changed
        self.off = self.off & ~changed | real.off & changed
        self.release(changed | self.in_use & ~(real.busy | real.called), now)
        self.allocate(real.busy | real.called)
        return changed

    def resume(self, on: NodeSet, off: NodeSet, now: float) -> None:
        """Put hosts back in the states that an earlier fleet had brought them to."""
        on, off = on & self.off, off & self.on
        self._no_longer_idle(off)
        self.on, self.off = self.on & ~off | on, self.off & ~on | off
        self.release(on & ~self.in_use, now)

    def allocate(self, hosts: NodeSet) -> None:
        self.in_use |= hosts
        self._no_longer_idle(hosts)

    def release(self, hosts: NodeSet, now: float) -> None:
        self.in_use &= ~hosts
        if hosts & self.on:
            self.idle_since[now] = self.idle_since.get(now, 0) | hosts & self.on

    def _no_longer_idle(self, hosts: NodeSet) -> None:
        if hosts & self.on:
            others, before = ~hosts, self.idle_since.items()
            self.idle_since = {since: rest for since, idle in before if (rest := idle & others)}

    def carry_out(self, plan: Plan, view: FleetView) -> None:
        now = view.controls.clock.now
        for hosts, _, _ in plan.boots:
            for group, members in view.layout.groups:
                view.controls.note_boots(group, size(hosts & members))
            self.off &= ~hosts
            self.booting |= hosts
            self.boots.append((now + self._boot_time, hosts))
        for hosts, _, _ in plan.stops:
            self._no_longer_idle(hosts)
            self.on &= ~hosts
            self.stopping |= hosts
            self.shutdowns.append((now + self._shutdown_time, hosts))

    def advance(self, now: float) -> NodeSet:
        """End the boots and shutdowns that are due. Returns the hosts that have come up."""
        while self.shutdowns and self.shutdowns[0][0] <= now:
            hosts = self.shutdowns.popleft()[1]
            self.stopping &= ~hosts
            self.off |= hosts
        up = 0
        while self.boots and self.boots[0][0] <= now:
            up |= self.boots.popleft()[1]
        if up:
            self.booting &= ~up
            self.on |= up
            self.release(up & ~self.in_use, now)
        return up

    def view(self, real: FleetView) -> FleetView:
        """The real fleet as it would be by now. Hosts that are in trouble stay as they are."""
        was, powered = real.hosts, self.on | self.booting | self.stopping
        called = self.in_use & ~self.on
        hosts = HostSets(
            on=self.on,
            booting=self.booting | was.booting,
            stopping=self.stopping | was.stopping,
            off=self.off,
            busy=self.in_use & self.on,
            powered=powered | was.powered & ~self.off,
            bootable=(was.bootable | self.off & was.on & ~was.pinned) & ~powered,
            resting=was.resting,
            pinned=was.pinned,
            held=was.held | was.pinned,
            needed_on=was.needed_on,
            ordered_on=called,
            called=called,
        )
        orders = {_CALL: called & self.off} if called & self.off else {}
        retries = {due: failed & ~(powered | self.off) for due, failed in real.retries.items()}
        return real._replace(
            hosts=hosts,
            idle_since=self.idle_since,
            orders=orders,
            retries=retries,
            cycles=NO_WEAR,
            ideal=True,
        )
