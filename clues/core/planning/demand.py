"""What is wanted of the fleet in one step: the hosts that jobs claim, and those to keep on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Optional

from clues.base.bitsets import NodeSet
from clues.core.managers.queue import JobGroup
from clues.core.placement.capacity import Placed
from clues.core.planning.emptying import EmptyTimes
from clues.core.policy.interface import SpareTarget
from clues.model.actions import Reason


class Claim(NamedTuple):
    hosts: NodeSet
    placed: Placed
    group: Optional[JobGroup]  # announced jobs have none
    boots: bool = True  # otherwise its scheduler is shown the hosts, and calls for them itself
    times_closed: int = 0  # in a `Turn`: busy hosts are closed, to make room under a cap
    widens: bool = False  # the hosts are tried for a job that did not start on others
    caller: str = ""  # who announced the job

    @property
    def reason(self) -> Reason:
        if self.caller:
            return Reason("request", f"it is needed for a job announced by {self.caller}")
        if self.group is None:
            return Reason("request", "an announced job needs it")
        if self.widens:
            job = self.group.first_stalled.name
            return Reason("job", f"job {job} did not start on other nodes, and may need it")
        if self.group.reservation:
            return Reason("job", f"reservation {self.group.first.name} needs it")
        first = self.group.first.name
        others = min(self.placed.jobs, len(self.group.active) + len(self.group.stalled)) - 1
        if others > 0:
            return Reason("job", f"job {first} and {others} like it need it")
        return Reason("job", f"job {first} needs it")


class Target(NamedTuple):
    """Some of these hosts are wanted on although no job needs them."""

    hosts: NodeSet
    boot: int  # boot until so many are on or booting
    keep: int  # and stop none unless more than so many are on
    why: Callable[[], Reason]
    spares_only: bool = True  # hosts that jobs have or need do not count

    def counted(self, free: NodeSet) -> NodeSet:
        """The hosts that count towards it once they are on."""
        return self.hosts & free if self.spares_only else self.hosts


class Demand(NamedTuple):
    claims: Sequence[Claim] = ()  # in order of service
    claimed: NodeSet = 0  # all their hosts
    pools: Sequence[SpareTarget] = ()
    targets: Sequence[Target] = ()
    # Those that might suit jobs which did not start on the hosts that a cap let us show for them.
    guessed_wrong: NodeSet = 0
    empty_times: Callable[[], EmptyTimes] = tuple
