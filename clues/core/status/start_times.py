"""When a job should start: by the boots that it waits for, or else by its manager's estimate."""

from collections.abc import Sequence
from typing import NamedTuple, Optional

from clues.core.hosts.host import Host
from clues.core.status.hosts import boot_limit
from clues.core.status.snapshot import Snapshot
from clues.model.jobs import Job
from clues.model.nodes import State

# A boot that has taken this many times as long as usual says nothing of when it will end.
OVERDUE = 1.5


class StartTime(NamedTuple):
    at: Optional[float]  # by the system clock
    text: str  # what that time rests on, or why there is none


STARTED = StartTime(None, "it has started")


def not_known(why: str) -> StartTime:
    return StartTime(None, f"not known, since {why}")


def by_manager(snapshot: Snapshot, manager: str, job: Optional[Job], why_not: str) -> StartTime:
    """For a job whose start does not hang on boots of ours."""
    if job and job.facts.expected_start >= snapshot.table.clock.wall:
        return StartTime(job.facts.expected_start, f"by {manager}'s own estimate")
    return not_known(why_not)


def by_boots(snapshot: Snapshot, hosts: Sequence[Host], not_before: float = 0) -> StartTime:
    """For a job that can start once these hosts are in service."""
    clock = snapshot.table.clock
    latest = StartTime(clock.wall, "as soon as the scheduler gets to it")
    # Hosts that are in the same position give the same answer, and a job may have thousands.
    alike = {_position(snapshot, host): host for host in hosts}
    for host in alike.values():
        ready = _ready(snapshot, host)
        if ready.at is None:
            return ready
        if latest.at is None or ready.at >= latest.at:
            latest = ready
    if latest.at is not None and not_before > latest.at:
        return StartTime(not_before, "at its begin time")
    return latest


def _position(snapshot: Snapshot, host: Host) -> tuple[object, ...]:
    pools = tuple(snapshot.table.pools.names_of(host.number))
    return host.state, host.sent_at, host.boots_from, host.failures, bool(host.ready.error), pools


def _ready(snapshot: Snapshot, host: Host) -> StartTime:
    """When the host should be in service."""
    clock, controls, state = snapshot.table.clock, snapshot.view.controls, host.state
    if state in (State.ON, State.DRAINING):
        return StartTime(clock.wall, "as soon as the scheduler gets to it")
    if controls.dry_run:
        return not_known("this is a dry run, and no node is booted")
    if host.failures or host.fault or state not in (State.BOOTING, State.OFF, State.STOPPING):
        return not_known("one of its nodes has had trouble booting")
    boot_time = snapshot.table.pools.measured_boot_time(host.number)
    if not boot_time:
        return not_known("no boot of such a node has been timed yet")
    begins = clock.now
    if state is State.BOOTING and host.sent_at is not None:
        begins = host.sent_at
        if clock.now > begins + OVERDUE * boot_time + host.nodes[0].manager.poll_interval:
            return not_known("a boot is taking longer than usual")
    elif state is State.STOPPING:
        off_at = max(clock.now, host.since + controls.shutdown_time(host.group))
        begins = off_at + host.group.rules.min_off_time
    elif state is State.OFF and boot_limit(snapshot, host):
        if boot_limit(snapshot, host, but_for_resting=True):
            return not_known("its nodes may not be booted yet")
        begins = max(clock.now, host.boots_from)
    return StartTime(max(clock.now, begins + boot_time) + clock.offset, "going by earlier boots")
