"""A job as its manager reports it, and what it asks of its nodes."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, fields, replace
from enum import Enum
from operator import attrgetter
from typing import Any, NamedTuple, Optional, Protocol, TypeVar, cast

from clues.model.host_list import HostList
from clues.model.nodes import Amounts

RESERVATION_PREFIX = "reservation:"  # by custom, before its name in the id of a reservation

_Class = TypeVar("_Class", bound=type)


class NodeTest(Protocol):
    """A hashable test of a node's attributes. Equal tests pass the same nodes."""

    @property
    def text(self) -> str:
        """The clause as it is written in a spec."""

    @property
    def names(self) -> frozenset[str]:
        """The attributes that it reads."""

    @property
    def footprint(self) -> int:
        """The most bytes that it takes."""

    def __hash__(self) -> int: ...

    def passes(self, attributes: Mapping[str, str]) -> bool: ...


def _with_slots(cls: _Class) -> _Class:
    """As `dataclass(slots=True)` of Python 3.10, with a slot for the hash. It halves the size."""
    names = [each.name for each in fields(cls)]
    dropped = {*names, "__dict__", "__weakref__"}
    body = {name: value for name, value in cls.__dict__.items() if name not in dropped}
    return cast(_Class, type(cls.__name__, (), {**body, "__slots__": (*names, "_hash")}))


@_with_slots
@dataclass(frozen=True)
class Spec:
    """What each vnode of a job needs, and how its vnodes may be laid out."""

    slots: float = 1.0
    needs: Amounts = ()  # need_X: for each vnode
    node_needs: Amounts = ()  # node_need_X: once on each node that the job uses
    tests: tuple[NodeTest, ...] = ()  # keywords=, queues=, hostgroups= and expressions
    hostnames: Set[str] = frozenset()  # hostname=: only these
    avoided: Set[str] = frozenset()  # job_avoid=: none of these hostnames
    exclusive: bool = False  # job_exclusive: whole, empty nodes
    scatter: bool = False  # job_scatter: one vnode per node, over all parts of the job
    min_nodes: int = 0  # job_min_nodes: this part is spread over at least so many nodes
    max_nodes: int = 0  # job_max_nodes: and over at most so many; 0 is no limit
    pack: bool = False  # job_pack: all parts of the job on one node
    same: str = ""  # job_same: all nodes of the job share this attribute's value
    same_keyword: tuple[str, ...] = ()  # job_same_keyword: all share one of these keywords
    apart: tuple[str, ...] = ()  # job_apart: NAME or NAME@ATTRIBUTE, kept from others so named
    not_before: float = 0.0  # job_not_before, in epoch seconds
    reservation: bool = False  # job_reservation: nodes are wanted, but no job will start

    def __post_init__(self) -> None:
        # Every job is looked up by its spec, and most share theirs with many others.
        object.__setattr__(self, "_hash", hash(_values_of(self)))

    def __hash__(self) -> int:
        return self._hash  # type: ignore[attr-defined, no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, _values_of(self)

    def with_amounts(self, amounts: Iterable[float]) -> "Spec":
        """The same with other amounts: one for each of `needs`, then of `node_needs`."""
        left = iter(amounts)
        needs = tuple([(name, next(left)) for name, _ in self.needs])
        node_needs = tuple([(name, next(left)) for name, _ in self.node_needs])
        return replace(self, needs=needs, node_needs=node_needs)

    @property
    def footprint(self) -> int:
        """The most bytes that it takes, if it shares nothing."""
        size = 400 + len(self.same)
        for name, _ in (*self.needs, *self.node_needs):
            size += 150 + len(name)
        for keyword in (*self.same_keyword, *self.apart):
            size += 70 + len(keyword)
        for test in self.tests:
            size += test.footprint
        for hosts in (self.hostnames, self.avoided):
            if hosts:
                size += 200 + (len(hosts.text) if isinstance(hosts, HostList) else 150 * len(hosts))
        return size


_values_of = attrgetter(*(each.name for each in fields(Spec)))


class JobFacts(NamedTuple):
    """The clauses of a spec that do not change where a job can go."""

    user: str = ""
    walltime: float = 0.0  # seconds; 0 is unknown
    copies: int = 1  # job_count: tasks of an array that could run at once
    nodes: tuple[str, ...] = ()  # job_nodes: those that it has been given, while it waits for them
    held_by: str = ""  # job_held_by: its manager's reason, if that is not a lack of nodes
    names: tuple[str, ...] = ()  # job_known_as: other ids by which its manager shows it
    expected_start: float = 0.0  # job_expected_start: the manager's estimate, in epoch seconds

    @property
    def footprint(self) -> int:
        listed = sum(70 + len(name) for name in (*self.nodes, *self.names))
        return 270 + len(self.user) + len(self.held_by) + listed


class Part(NamedTuple):
    vnodes: int
    spec: Spec


class Shape(NamedTuple):
    """Jobs of one shape can take each other's place."""

    parts: tuple[Part, ...]
    whole_cluster: bool = False

    @property
    def outline(self) -> "Shape":
        """For a look at anything but the amounts of its needs. It spares unpacking a packed one."""
        return self

    @property
    def slots(self) -> float:
        return sum(part.vnodes * part.spec.slots for part in self.parts)

    @property
    def footprint(self) -> int:
        return 100 + sum(100 + part.spec.footprint for part in self.parts)


class JobState(str, Enum):
    QUEUED = "Q"  # would start if it had nodes
    LIMITED = "L"  # waits on a limit that its manager shows only while nodes are up
    BOOTING = "B"  # has been given sleeping nodes, and waits for them
    RUNNING = "R"
    OTHER = "H"  # any other state: held, ending, not understood


class Job(NamedTuple):
    """All lines of jobinfo with one id."""

    id: str
    state: JobState
    shape: Shape
    time: float = 0.0  # epoch seconds: submitted, or started once it runs
    facts: JobFacts = JobFacts()

    @property
    def name(self) -> str:
        """What its owner calls it."""
        return self.facts.names[0] if self.facts.names else self.id.removeprefix(RESERVATION_PREFIX)

    @property
    def is_reservation(self) -> bool:
        return any(part.spec.reservation for part in self.shape.outline.parts)


JobChanges = Mapping[str, Optional[Job]]  # by id; None for a job that has gone
