"""What the engine asks for.

A step's `Save` comes first in its list. Nothing that changes a node may start before that
and every earlier `Save` is on disk or has failed; after a failure only `PowerOff` is withheld.
Every action that names an answer gets exactly one for each node or host, within a time limit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any, NamedTuple, Optional, Union

from clues.model.alerts import Alert
from clues.model.nodes import State
from clues.model.watts import Measured, Wattage


class Reason(NamedTuple):
    """Why: a stable code for programs and a sentence for people."""

    code: str
    text: str


@dataclass(frozen=True)
class Read:
    """Run nodeinfo, then jobinfo. One is outstanding per manager at most."""

    manager: str


@dataclass(frozen=True)
class Drain:
    manager: str
    nodes: Sequence[str]


@dataclass(frozen=True)
class Resume:
    manager: str
    nodes: Sequence[str]


@dataclass(frozen=True)
class Ping:
    """Have the manager find out now whether these nodes' agents answer."""

    manager: str
    nodes: Sequence[str]


@dataclass(frozen=True)
class AskForPass:
    """Have the scheduler look at its queue now. Nothing answers this."""

    manager: str


class Visibility(str, Enum):
    """What a scheduler that sees sleeping nodes is told of one. The values name its scripts."""

    SHOW = "show"
    HIDE = "hide"  # from new jobs only
    REQUEUE = "requeue"  # hide it, and requeue those of the jobs waiting for it that allow this
    CANCEL = "cancel"  # the same, and cancel the others
    RELAUNCH = "relaunch"  # requeue those of its jobs that the scheduler will never launch


@dataclass(frozen=True)
class SetVisibility:
    manager: str
    nodes: Sequence[str]
    visibility: Visibility


@dataclass(frozen=True)
class Reserve:
    """Keep off these nodes every job that could run at this time. With no nodes, stop doing so.

    It replaces the last one of its name. Times are by the system clock.
    """

    manager: str
    name: str
    start: float
    end: float
    nodes: Sequence[str]


class Readiness(Enum):
    """What a scheduler's prolog is to do with a job that has been given a node."""

    IN_SERVICE = "start it"
    NOT_UP = "hold it while the scheduler waits for a boot"
    UNCHECKED = "hold it, since the node has yet to pass its ready check"


@dataclass(frozen=True)
class TellProlog:
    """Only what has changed, by node. One that has never been named is in service."""

    changes: Mapping[str, Readiness]


@dataclass(frozen=True)
class CheckWayBack:
    """Whether all is in place to boot these hosts. It reaches no host and no BMC."""

    hosts: Sequence[str]


@dataclass(frozen=True)
class RunHooks:
    """The site's programs that come before a `PowerOn`, or before a `PowerOff`."""

    hosts: Sequence[str]
    on: bool


@dataclass(frozen=True)
class PowerOn:
    hosts: Sequence[str]


@dataclass(frozen=True)
class PowerOff:
    hosts: Sequence[str]
    force: bool = False


@dataclass(frozen=True)
class CheckPower:
    hosts: Sequence[str]


@dataclass(frozen=True)
class CheckReady:
    hosts: Sequence[str]


class HostRecord(NamedTuple):
    """A host as it stands. Sent whenever any field changes."""

    name: str
    state: State
    busy: bool  # it has work
    powered: bool  # False only where it is known to be off, which alone counts as a saving
    excluded: bool  # by `disable`
    memory: Mapping[str, Any]  # JSON of the engine's own; {} is valid
    # These two are news for the accounts. They are not stored, nor given to a new engine.
    gone: bool = False  # it has left the cluster: its record is deleted, and its accounts end
    untimed: bool = False  # the boot that it is in, or that this record ends, has no true length

    @property
    def measured(self) -> Measured:
        return Measured(*self.memory.get("watts", ()))


@dataclass(frozen=True)
class Save:
    """Keep these, each replacing the last of its name. A new engine is given them all back."""

    hosts: Sequence[HostRecord] = ()
    values: Mapping[str, Any] = field(default_factory=dict)  # JSON of the engine's own


@dataclass(frozen=True)
class Decision:
    """One line for the log and the history. Without states, nothing moved."""

    hosts: Sequence[str]  # none if it concerns the daemon or a job
    reason: Reason
    before: Optional[State] = None  # None with an `after`: seen for the first time
    after: Optional[State] = None
    user: str = ""  # at whose request
    warning: bool = False


@dataclass(frozen=True)
class Waited:
    """A job has started, or a request was released, after `seconds` spent waiting for boots."""

    manager: str
    job: str  # empty for a request
    seconds: float
    hosts: Sequence[str] = ()  # to which the wait is charged


@dataclass(frozen=True)
class JobsStarted:
    """So many have started since the last read, with or without a wait. Nothing waits for it."""

    jobs: int


class Amendment(NamedTuple):
    """Over this stretch of the steady clock, a host drew so much more than the accounts hold.

    The accounts go by `Profile.assumed` and by earlier amendments. Any field may be negative.
    """

    host: str
    start: float
    end: float
    more: Wattage


@dataclass(frozen=True)
class Amend:
    """What meters have shown. It can wait for the next commit, and nothing waits for it."""

    amendments: Sequence[Amendment]


class ShedRecord(NamedTuple):
    """How a shed has gone so far. Times are by the system clock."""

    name: str  # `clues shed`, or `schedule NAME`
    group: str  # "" for the cluster
    start: float
    end: float  # up to which it has been watched
    max_watts: Optional[float]
    max_nodes: Optional[int]
    seconds: float = 0  # for which the daemon has watched it
    joules: float = 0
    metered_joules: float = 0
    peak_watts: float = 0
    peak_nodes: int = 0
    seconds_over: float = 0  # above either target
    met_at: Optional[float] = None  # when it was first within both
    built_in_joules: float = 0


@dataclass(frozen=True)
class NoteShed:
    """It replaces the last one with the same name and start. Nothing waits for it."""

    shed: ShedRecord


@dataclass(frozen=True)
class NoteAlert:
    """An alert has begun or ended. This is for the log, and nothing answers it."""

    alert: Alert
    ended: bool


@dataclass(frozen=True)
class SendAlert:
    """Run the alert hook. `AlertSent` answers it. One is outstanding for each code at most."""

    alert: Alert
    ended: bool
    time: float  # at which it began or ended, by the system clock


class Code(IntEnum):
    """The replies of `new_job`."""

    GO = 0
    TIMED_OUT = 1
    NO_MANAGER = 3


@dataclass(frozen=True)
class Release:
    ticket: int
    code: Code
    reason: Reason


class Outcome(NamedTuple):
    """Refusals have the codes unknown_node, wrong_state, has_work, excluded_in_file, dry_run,
    cannot_power_off, not_called and stale."""

    node: str
    done: bool
    reason: Reason


@dataclass(frozen=True)
class Reply:
    ticket: int
    outcomes: Sequence[Outcome]


Action = Union[
    Save,
    Read,
    Drain,
    Resume,
    Ping,
    AskForPass,
    SetVisibility,
    Reserve,
    TellProlog,
    CheckWayBack,
    RunHooks,
    PowerOn,
    PowerOff,
    CheckPower,
    CheckReady,
    Decision,
    Waited,
    JobsStarted,
    Amend,
    NoteShed,
    NoteAlert,
    SendAlert,
    Release,
    Reply,
]
