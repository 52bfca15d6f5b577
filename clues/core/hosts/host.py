"""A host is one machine with one power state. A node is one manager's view of it.

Both are frozen. Only `HostTable.update` changes them, so that no change escapes the index.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from math import inf
from typing import Any, NamedTuple, Optional

from clues.core.fleet.plan import Cause, Order
from clues.core.fleet.ratings import PowerFigures
from clues.core.hosts.phases import BmcLost, Failed, Off, Phase, Unclear
from clues.core.managers.state import ManagerState
from clues.model.actions import Reason, Visibility
from clues.model.nodes import NodeReport, Power, Seen, State, slots_in_use
from clues.model.settings import Group
from clues.model.watts import UNMEASURED, Measured

# After so many tries to lift our drain, the node no longer counts as room. The tries go on.
UNDRAIN_TRIES = 3
QUARANTINE_AT = 3  # failures in a row
# No supported manager, as shipped, takes longer than this to notice a dead node.
NOTICE = 960.0
_UNREAD = Reason("unread", "no manager has listed it yet")


class Restart(NamedTuple):
    """What must be seen before a node that was off is believed to be up.

    A manager can show a dead node as up for minutes. So we wait for a new `started`, or where the
    plugin gives none, for the node to be shown down and then up. A node that was only suspended may
    show neither, and is back once its agent is heard from again.
    """

    old_start: str
    seen_down: bool
    start_unsure: bool = False  # it may have started again between that read and our power-off
    up_since: Optional[float] = None  # since when it has been shown up, without proof
    old_renewal: str = ""  # its agent's last word before its power was read as off


class Hiding(NamedTuple):
    """What we last told a scheduler that sees sleeping nodes of this one."""

    told: Optional[Visibility] = None
    tries: int = 0
    retry_at: float = -inf


@dataclass(frozen=True, eq=False)
class Node:
    manager: ManagerState
    host: Host
    position: int  # in sets of nodes
    report: NodeReport
    drained_by_us: bool = False
    is_new: bool = False  # we have no record of it, and no report that can be believed
    drain_due_until: float = -inf  # a drain of ours that has not shown yet may still do so
    expects_no_mark: bool = False  # when our last script began, no drain of ours could stand
    foreign_since: Optional[float] = None  # its mark may be another daemon's: see `marks`
    missing: bool = False  # its manager no longer lists it
    awaiting_restart: Optional[Restart] = None
    fresh_from: float = 0  # the first read that can be trusted; inf while a script runs
    undraining: bool = False  # the last script was resume
    script_error: str = ""
    tries: int = 0  # of the script that the host's present state calls for
    retry_at: float = -inf
    hiding: Hiding = field(default=Hiding())
    awaited_since: Optional[float] = None  # since when jobs have waited for it to be in service

    @property
    def up(self) -> bool:
        return self.report.state in (Seen.FREE, Seen.BUSY)

    @property
    def down(self) -> bool:
        return self.report.state is Seen.DOWN

    @property
    def offline(self) -> bool:
        return self.report.state is Seen.OFFLINE

    @property
    def silent(self) -> bool:
        """Its manager does not hear from it, whoever may have drained it."""
        return self.down or (self.offline and self.report.responding is False)

    @property
    def has_work(self) -> bool:
        report = self.report
        return report.state is Seen.BUSY or slots_in_use(report.total_slots, report.free_slots)

    @property
    def in_script(self) -> bool:
        return self.fresh_from == inf

    @property
    def report_is_fresh(self) -> bool:
        """Whether it comes from a read that began after our last script had ended."""
        return self.manager.last_good_read >= self.fresh_from

    @property
    def suspended(self) -> bool:
        return self.manager.sleeping.has_suspended(self.report, self.drained_by_us)

    @property
    def taken_back(self) -> bool:
        """A scheduler that sees sleeping nodes does so only after a boot that it has called for."""
        return self.manager.sleeping.drain_is_final and not self.report.drained

    @property
    def called_for(self) -> bool:
        """A hidden node may still show the call of a job that has since been moved off it."""
        report = self.report
        return report.wanted and self.manager.sleeping.picks_nodes and not report.hidden

    @property
    def open_at_boot(self) -> float:
        """As its plugin says, unless a ready check needs the drain to keep jobs off the node."""
        return 0 if self.host.group.rules.ready_check else self.report.open_at_boot

    @property
    def surely_up(self) -> bool:
        restart = self.awaiting_restart
        if restart is None:
            return self.up
        if restart.start_unsure or self.report.not_ready or not self.up:
            return False
        if restart.old_renewal and self.report.renewed not in ("", restart.old_renewal):
            return self.host.powered
        if self.report.started or restart.old_start:
            return self.report.started not in ("", restart.old_start)
        return restart.seen_down and self.report_is_fresh


class Exclusion(NamedTuple):
    user: str
    note: str
    until: Optional[float]


class Stage(str, Enum):
    WAITING = "waiting"  # for the host to be up, closed and empty
    RUNNING = "running"
    RETURNING = "returning"  # the command has ended well, and the host must show that it is ready
    OPENING = "opening"
    FAILED = "failed"


class Maintenance(NamedTuple):
    """A host's place in a run of `clues maintain`: see `maintenance`."""

    stage: Stage
    run: str
    user: str
    since: float = 0  # when it entered the stage
    failure: str = ""  # why it stays closed. This outlasts a new wait that comes to nothing.
    unreported: bool = False  # the failure is only that we never heard how the command ended
    settle: float = 0
    pinged_at: Optional[float] = None


class HoldCause(str, Enum):
    STARTED_BY_HAND = "started_by_hand"
    RELAUNCHED = "relaunched"
    DRAIN_FAILED = "drain_failed"
    POWEROFF_FAILED = "poweroff_failed"


class Hold(NamedTuple):
    """No automatic shutdown for a while."""

    cause: HoldCause
    text: str
    until: float
    length: float = 0


class Bmc(NamedTuple):
    """A host's last power command, and what reading its power has shown since."""

    power: Optional[Power] = None
    error: str = ""
    offs_after_on: Optional[int] = None  # reads of "off" since a read of "on"
    asking: bool = False
    stale: bool = False  # the answer that we await was asked for before the command
    ask_at: float = -inf
    command_running: bool = False


class ReadyCheck(NamedTuple):
    passed: bool = False
    error: str = ""
    asking: bool = False
    ask_at: float = -inf
    failing_since: float = inf


class WayBack(NamedTuple):
    """Whether the scripts and the like that a host's boot needs are in place."""

    problem: str = ""
    asking: bool = False
    ask_at: float = -inf

    @property
    def reason(self) -> Optional[Reason]:
        text = f"not powered off, since it could not be booted again: {self.problem}"
        return Reason("no_way_back", text) if self.problem else None

    @property
    def is_due(self) -> bool:
        return self.asking or self.ask_at == -inf


class Heartbeat(NamedTuple):
    sent: float = -inf  # by the node's own clock
    boot_id: str = ""
    heard: Optional[float] = None
    work: bool = False


@dataclass(frozen=True, eq=False)
class Host:
    name: str
    group: Group
    since: float  # when it entered its state
    phase: Phase = field(default=Unclear(never_seen=True))
    reason: Reason = _UNREAD
    number: int = -1  # in sets of hosts, once a manager has listed it
    nodes: tuple[Node, ...] = ()
    unlisted: Mapping[str, Any] = field(default_factory=dict)  # saved nodes, until they are listed

    busy: bool = False
    idle_since: float = 0
    powered: bool = True  # unless known to be off
    powered_at: float = -inf
    off_at: float = -inf
    read_off: bool = False  # its power was read as off since it was last on
    cycles: int = 0
    measured: Measured = UNMEASURED
    pool_peak: float = 0  # of the hosts like it, while it has no peak of its own
    stuck_at: Optional[float] = None  # the value that its meter gives whatever it does
    bmc: Bmc = field(default=Bmc())
    ready: ReadyCheck = field(default=ReadyCheck())
    beat: Heartbeat = field(default=Heartbeat())
    way_back: WayBack = field(default=WayBack())
    in_hook: bool = False  # one of those that come before a power command
    boot_untimed: bool = False  # we were not watching when its last boot ended

    failures: int = 0  # of boots, in a row
    off_failures: int = 0
    back_offs: int = 0  # since it was last on, whoever was at fault
    retry_at: float = -inf
    quarantine: str = ""
    fault: str = ""  # why no job should wait for it: its boot or its ready check is going wrong
    over_cap: bool = False  # a cap has no room for it, so it is hidden from its scheduler
    would_be: str = ""  # in a dry run, a `WouldBe`: see `rehearsal`
    in_our_hands: bool = False  # if it hangs now, that is the doing of our boot or shutdown
    cycled: bool = False  # power-cycled since it was last on
    hold: Optional[Hold] = None
    spared: bool = False  # its scheduler has it asleep on our word, but it is still on

    order: Optional[Order] = None
    requested_by: str = ""  # the admin who asked for the boot or shutdown in progress
    ordered_off_at: float = inf  # by an admin, the last time
    maintenance: Optional[Maintenance] = None
    exclusion: Optional[Exclusion] = None
    in_excluded_file: bool = False

    @property
    def state(self) -> State:
        return self.phase.state

    @property
    def never_seen(self) -> bool:
        return isinstance(self.phase, Unclear) and self.phase.never_seen

    @property
    def sent_at(self) -> Optional[float]:
        """When the power command went out whose effect we have not seen."""
        return getattr(self.phase, "sent_at", None)

    @property
    def called(self) -> bool:
        return self.order is not None and self.order.cause is Cause.CALLED

    @property
    def excluded(self) -> bool:
        return self.exclusion is not None or self.in_excluded_file

    @property
    def closed_for_maintenance(self) -> bool:
        return self.maintenance is not None and self.maintenance.stage is not Stage.OPENING

    @property
    def being_worked_on(self) -> bool:
        """A maintenance command may be rebooting it, or writing its firmware."""
        held = self.maintenance
        return held is not None and held.stage in (Stage.RUNNING, Stage.RETURNING)

    @property
    def to_be_closed(self) -> bool:
        """To new jobs, while those that it has go on."""
        return self.over_cap or self.closed_for_maintenance

    @property
    def saves_power(self) -> bool:
        """Only a host that is known to be off counts as a saving."""
        return not self.powered and self.state is not State.UNKNOWN

    @property
    def power_figures(self) -> PowerFigures:
        return PowerFigures(self.group, self.measured, self.pool_peak)

    @property
    def bootable(self) -> bool:
        """Whether we may boot it of our own accord, now or after a wait."""
        off = isinstance(self.phase, (Off, Failed, BmcLost))
        return off and not (self.excluded or self.quarantine or self.maintenance)

    @property
    def boots_from(self) -> float:
        """The end of its least time off, or of its back-off."""
        if isinstance(self.phase, Off):
            return self.off_at + self.group.rules.min_off_time
        return self.retry_at

    @property
    def patience(self) -> float:
        """How long a manager may show it as up after a power-off that may have worked."""
        return min(NOTICE, 4 * self.group.rules.poweroff_timeout)

    @property
    def not_ready(self) -> str:
        """What a manager says that it still lacks, now that it has come back."""
        back = (node for node in self.nodes if node.awaiting_restart and node.up)
        return next((node.report.not_ready for node in back if node.report.not_ready), "")

    def node_seen_as(self, state: Seen) -> Optional[Node]:
        for node in self.nodes:
            if node.report.state is state:
                return node
        return None
