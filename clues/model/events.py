"""What the engine is told. Hosts are named as in the action that is being answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Optional, Union

from clues.model.jobs import Job, Shape
from clues.model.nodes import NodeReport, Power, Private
from clues.model.settings import Mode, Settings


@dataclass(frozen=True)
class Tick:
    """Time has passed."""


@dataclass(frozen=True)
class ClockSet:
    """The system clock now reads `offset` seconds ahead of the engine's steady one."""

    offset: float


@dataclass(frozen=True)
class Reading:
    """Answers `Read`: what changed since the last Reading. Nodes were read before jobs."""

    manager: str
    nodes: Sequence[NodeReport] = ()
    missing_nodes: Sequence[str] = ()
    jobs: Sequence[Job] = ()
    ended_jobs: Sequence[str] = ()
    jobs_error: str = ""  # the nodes were read, but the jobs were not
    not_set_up: str = ""  # what the manager lacks for `sleeping = schedulable`
    private: frozenset[Private] = frozenset()  # what the manager hides from its users


@dataclass(frozen=True)
class ReadFailed:
    """Answers `Read` when nodeinfo failed, overran or listed no node."""

    manager: str
    error: str


@dataclass(frozen=True)
class ScriptDone:
    """Answers `Drain`, `Resume`, `Ping` and `SetVisibility`."""

    manager: str
    nodes: Sequence[str]
    error: str = ""
    found_marks: Sequence[str] = ()  # the nodes that had our mark before a drain could set it


@dataclass(frozen=True)
class Reserved:
    """Answers `Reserve`."""

    manager: str
    name: str
    error: str = ""


class MeterReading(NamedTuple):
    """One try at a host's meter, good or not. The engine decides what to believe."""

    host: str
    began: float  # by the steady clock
    watts: Optional[float] = None
    joules: Optional[float] = None  # of a counter
    problem: str = ""  # why there is neither


@dataclass(frozen=True)
class Metered:
    """Readings come unasked, in batches."""

    readings: Sequence[MeterReading]


@dataclass(frozen=True)
class WayBackRead:
    """Answers `CheckWayBack`."""

    hosts: Sequence[str]
    problem: str = ""


@dataclass(frozen=True)
class HooksDone:
    """Answers `RunHooks`."""

    hosts: Sequence[str]
    waited: bool = False  # for some program, so time has passed


@dataclass(frozen=True)
class Switched:
    """Answers `PowerOn` and `PowerOff`: the command has ended, not the boot or shutdown."""

    hosts: Sequence[str]
    on: bool
    error: str = ""
    unreachable: bool = False  # the BMC did not answer
    unsent: bool = False  # withheld, because the intent could not be recorded


@dataclass(frozen=True)
class PowerRead:
    """Answers `CheckPower`."""

    hosts: Sequence[str]
    power: Power
    error: str = ""


@dataclass(frozen=True)
class ReadyRead:
    """Answers `CheckReady`."""

    host: str
    error: str = ""


@dataclass(frozen=True)
class DiskChanged:
    """Saving has begun to fail, or with no error works again."""

    error: str = ""


@dataclass(frozen=True)
class Reconfigured:
    settings: Settings


@dataclass(frozen=True)
class Poke:
    """A job is being submitted: read this manager soon. Bursts are coalesced."""

    manager: str


@dataclass(frozen=True)
class Announce:
    """`new_job`. Gets exactly one `Release`, which comes at once unless the caller waits."""

    ticket: int
    manager: str
    shape: Shape
    wait: bool = True
    caller: str = ""  # a user of this machine, or else an address


@dataclass(frozen=True)
class HungUp:
    """The caller of an `Announce` has gone. Brings on its `Release`, unless that has been sent."""

    ticket: int
    manager: str


@dataclass(frozen=True)
class Wake:
    """Someone says that a manager has called for nodes. Gets a `Reply` once that has been read."""

    ticket: int
    manager: str
    nodes: Sequence[str]


@dataclass(frozen=True)
class Beat:
    """A compute node's heartbeat."""

    node: str
    sent: float
    boot_id: str
    jobs: Sequence[str] = ()


@dataclass(frozen=True)
class Exclude:
    """`disable`, or `enable`, which also clears a quarantine. Gets a `Reply`."""

    ticket: int
    nodes: Sequence[str]
    excluded: bool
    user: str = ""
    note: str = ""
    seconds: float = 0  # 0 is until enabled
    listed_only: bool = False  # refuse a name that no manager lists, as a slip in typing


@dataclass(frozen=True)
class Switch:
    """`poweron` or `poweroff`. Gets a `Reply` once accepted or refused."""

    ticket: int
    nodes: Sequence[str]
    on: bool
    user: str = ""


class MaintenanceStep(str, Enum):
    TAKE = "take"  # close the nodes, and wake those that sleep
    WATCH = "watch"  # only keep in touch
    START = "start"  # the command is about to run. Refused unless the node is closed and empty.
    FINISH = "finish"  # it has ended well
    FAIL = "fail"
    RELEASE = "release"  # stop waiting for nodes on which it has not run


@dataclass(frozen=True)
class Maintain:
    """From one run of `clues maintain`. Gets a `Reply`."""

    ticket: int
    run: str
    step: MaintenanceStep
    nodes: Sequence[str]
    user: str = ""
    failure: str = ""
    settle: Optional[float] = None  # seconds in which a reboot may yet follow the command


@dataclass(frozen=True)
class SetMode:
    """`pause`, `resume` or `resume --all-on`. Gets a `Reply`."""

    ticket: int
    mode: Mode
    user: str = ""


@dataclass(frozen=True)
class Shed:
    """`shed`. With no watts, it ends every earlier one. Gets a `Reply`."""

    ticket: int
    watts: Optional[float]
    start: float = 0  # by the system clock; 0 is now
    seconds: float = 0  # 0 is until it is ended
    user: str = ""


@dataclass(frozen=True)
class AlertSent:
    """The alert hook has ended for the `SendAlert` of that code."""

    code: str
    error: str = ""


Event = Union[
    Tick,
    ClockSet,
    Reading,
    ReadFailed,
    ScriptDone,
    Reserved,
    Metered,
    WayBackRead,
    HooksDone,
    Switched,
    PowerRead,
    ReadyRead,
    DiskChanged,
    AlertSent,
    Reconfigured,
    Poke,
    Announce,
    HungUp,
    Wake,
    Beat,
    Exclude,
    Switch,
    Maintain,
    SetMode,
    Shed,
]
