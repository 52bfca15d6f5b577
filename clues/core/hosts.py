"""A host is one machine with one power state. A node is one manager's view of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple, Optional

from clues.core.caps import Charge, Tally
from clues.core.placement import Lot
from clues.model.actions import HostRecord, Reason
from clues.model.nodes import SLACK, NodeReport, Power, Seen, State
from clues.model.settings import Group

if TYPE_CHECKING:
    from clues.core.pools import Hosts, Pool
    from clues.core.table import Table

UP = (Seen.FREE, Seen.BUSY)
_BUSY, _DOWN = Seen.BUSY, Seen.DOWN


class Node:
    def __init__(self, table: Table, host: Host, position: int, report: NodeReport) -> None:
        self.table = table
        self.host = host
        self.position = position  # its bit in the table's masks
        self.name = report.name
        self.update(report)
        self.marked = report.drained  # our drain stands, as far as we know
        self.in_script = False  # drain or resume is running
        self.settled = True  # `report` comes from a read begun after our last script ended
        self.lifting = False  # that script was resume
        self.error = ""  # of that script
        self.tries = 0  # of the script that the host's present state calls for
        self.retry_at = -inf
        self.away = False  # off, or was; "up" is not believed until `is_back`
        self.old_start = ""
        self.start_unsure = False  # it may have started again between that read and our power-off
        self.seen_away = False
        self.up_since: Optional[float] = None  # while away and yet reported up
        self.claimed = False
        self.lot: Optional[Lot] = None  # as it is now
        self.whole_lot: Optional[Lot] = None  # as it would be on an empty cluster

    def update(self, report: NodeReport) -> None:
        self.report = report
        self.up = report.state in UP
        self.down = report.state is _DOWN
        self.has_work = report.state is _BUSY or report.free_slots < report.total_slots - SLACK

    @property
    def is_back(self) -> bool:
        """Up beyond doubt. A manager can show a dead node as up for minutes."""
        if not (self.up and self.away):
            return self.up
        if self.start_unsure:
            return False
        if self.report.started or self.old_start:
            return self.report.started not in ("", self.old_start)
        return self.seen_away and self.settled

    def leave(self, old_start: str) -> None:
        self.away, self.old_start, self.up_since = True, old_start, None
        self.seen_away, self.start_unsure = self.down, False


class Order(NamedTuple):
    """A power change that was asked for, not worked out."""

    on: bool
    reason: Reason
    user: str = ""
    binding: bool = False  # the manager's own call, which no limit may delay


class Exclusion(NamedTuple):
    user: str
    note: str
    until: Optional[float]


@dataclass
class Bmc:
    """What reading a host's power has shown."""

    power: Optional[Power] = None  # since the last command
    error: str = ""
    off_after_on: int = -1  # reads of "off" since a read of "on" in this boot; -1 before any
    asking: bool = False
    stale: bool = False  # the answer that we await was asked for before the last command
    ask_at: float = -inf


@dataclass
class ReadyCheck:
    passed: bool = False
    error: str = ""
    asking: bool = False
    ask_at: float = -inf


@dataclass
class Heartbeat:
    sent: float = -inf  # by the node's own clock
    heard: Optional[float] = None
    boot_id: str = ""
    work: bool = False


@dataclass(eq=False)
class Host:
    name: str
    group: Group
    since: float  # when it entered its state
    state: State = State.UNKNOWN
    reason: Reason = field(default=Reason("unread", "no manager has listed it yet"))
    known: bool = False  # it has been seen, by this daemon or an earlier one
    nodes: list[Node] = field(default_factory=list)
    busy: bool = False
    idle_since: float = 0
    powered: bool = True  # unless known to be off
    powered_at: float = -inf
    off_at: float = -inf
    read_off: bool = False  # its power was read as off since it was last on
    cycles: int = 0

    # The boot or shutdown in progress.
    sent_at: Optional[float] = None  # when the power command went out
    switching: bool = False  # and it is still running
    command_error: str = ""
    forced: bool = False
    firm: bool = False  # this shutdown cannot be cancelled
    down_at: Optional[float] = None
    by: str = ""  # the admin who asked for it

    bmc: Bmc = field(default_factory=Bmc)
    ready: ReadyCheck = field(default_factory=ReadyCheck)
    beat: Heartbeat = field(default_factory=Heartbeat)

    # Faults.
    power_lost: bool = False  # unknown because of its BMC, not its manager
    failures: int = 0  # of boots, in a row
    off_failures: int = 0
    delays: int = 0  # back-offs since it was last on, whoever was at fault
    retry_at: float = -inf
    quarantine: str = ""
    cycled: bool = False  # power-cycled since it was last on
    hold_until: float = -inf  # no automatic shutdown before this
    hold_length: float = 0
    hold_reason: Optional[Reason] = None

    # Wishes.
    order: Optional[Order] = None
    exclusion: Optional[Exclusion] = None
    in_excluded_file: bool = False
    pretend: Optional[State] = None  # in a dry run, the state that it would be in

    # Where the cluster has filed it.
    pool: Optional[Pool] = None
    shelf: Optional[Hosts] = None
    tally: Optional[Tally] = None
    counted: tuple[State, Charge, bool] = (State.UNKNOWN, Charge.NONE, False)
    number: int = -1  # in the order in which hosts were first listed
    claims: int = 0
    wake_at: float = inf
    memory: dict[str, Any] = field(default_factory=dict)  # of nodes that are not yet listed
    saved: Optional[HostRecord] = None

    @property
    def excluded(self) -> bool:
        return self.exclusion is not None or self.in_excluded_file

    @property
    def saves_power(self) -> bool:
        """Only a host that is known to be off counts as a saving."""
        return not self.powered and self.state is not State.UNKNOWN

    @property
    def bootable(self) -> bool:
        """Whether we may boot it of our own accord, now or after a wait."""
        off = self.state in (State.OFF, State.FAILED) or self.power_lost
        return off and not (self.excluded or self.quarantine)

    @property
    def boots_from(self) -> float:
        """The end of its least time off, or of its back-off."""
        if self.state is State.OFF:
            return self.off_at + self.group.rules.min_off_time
        return -inf if self.state is State.ON else self.retry_at

    @property
    def pinned(self) -> bool:
        """Whether it must never be switched off automatically."""
        if self.exclusion or self.in_excluded_file or self.quarantine:
            return True
        for node in self.nodes:  # noqa: SIM110  (twice as quick as `any`, and called all the time)
            if not node.report.off_when_idle:
                return True
        return False

    def first_seen_as(self, state: Seen) -> Optional[Node]:
        for node in self.nodes:
            if node.report.state is state:
                return node
        return None
