"""A job as its manager reports it, and what it asks of its nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import Enum
from functools import cached_property
from typing import NamedTuple, Optional, Protocol

from clues.model.nodes import Amounts


class NodeTest(Protocol):
    """A hashable test of a node's attributes. Equal tests pass the same nodes."""

    @property
    def text(self) -> str:
        """The clause as it is written in a spec."""

    @property
    def names(self) -> frozenset[str]:
        """The attributes that it reads."""

    def passes(self, attributes: Mapping[str, str]) -> bool: ...


@dataclass(frozen=True)
class Spec:
    """What each vnode of a job needs, and how its vnodes may be laid out."""

    slots: float = 1.0
    needs: Amounts = ()  # need_X: for each vnode
    node_needs: Amounts = ()  # node_need_X: once on each node that the job uses
    tests: tuple[NodeTest, ...] = ()  # keywords=, queues=, hostgroups= and expressions
    hostnames: frozenset[str] = frozenset()  # hostname=: only these
    avoided: frozenset[str] = frozenset()  # job_avoid=: none of these hostnames
    exclusive: bool = False  # job_exclusive: whole, empty nodes
    scatter: bool = False  # job_scatter: one vnode per node, over all parts of the job
    min_nodes: int = 0  # job_min_nodes: this part is spread over at least so many nodes
    max_nodes: int = 0  # job_max_nodes: and over at most so many; 0 is no limit
    pack: bool = False  # job_pack: all parts of the job on one node
    same: str = ""  # job_same: all nodes of the job share this attribute's value
    same_keyword: tuple[str, ...] = ()  # job_same_keyword: all share one of these keywords
    not_before: float = 0.0  # job_not_before, in epoch seconds
    reservation: bool = False  # job_reservation: nodes are wanted, but no job will start

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Every job is looked up by its spec, and most share theirs with many others."""
        return hash(tuple(getattr(self, each.name) for each in fields(self)))


class JobFacts(NamedTuple):
    """The clauses of a spec that do not change where a job can go."""

    user: str = ""
    walltime: float = 0.0  # seconds; 0 is unknown
    copies: int = 1  # job_count: tasks of an array that could run at once
    nodes: tuple[str, ...] = ()  # job_nodes: those that it has been given, while it waits for them


class Part(NamedTuple):
    vnodes: int
    spec: Spec


class Shape(NamedTuple):
    """Jobs of one shape can take each other's place."""

    parts: tuple[Part, ...]
    whole_cluster: bool = False

    @property
    def slots(self) -> float:
        return sum(part.vnodes * part.spec.slots for part in self.parts)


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


JobChanges = Mapping[str, Optional[Job]]  # by id; None for a job that has gone
