"""Each shed, and when its target is expected to be met or why we cannot tell."""

from collections.abc import Iterator
from math import inf
from typing import Any, NamedTuple, Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet, size
from clues.base.durations import format_duration
from clues.base.nodelist import fold
from clues.base.text import counted
from clues.core.fleet.caps import caps_of
from clues.core.fleet.sheds import Cut
from clues.core.hosts import blocks
from clues.core.planning import closing, limits
from clues.core.planning.lead_up import time_to_stop
from clues.core.planning.limits import CapUsage
from clues.core.status.snapshot import Snapshot
from clues.model.actions import Reason


class Expectation(NamedTuple):
    reason: Reason
    at: Optional[float] = None  # by the system clock


def shed_rows(snapshot: Snapshot) -> list[dict[str, Any]]:
    return [_row(snapshot, cut) for cut in snapshot.view.controls.sheds.known]


def shed_warnings(rows: list[dict[str, Any]]) -> Iterator[str]:
    for row in rows:
        if row["code"] in ("held_up", "out_of_reach", "late"):
            yield f"the shed to {row['target']} ({row['name']}): {row['reason']}"


def percent_of(part: float, whole: float) -> float:
    return round(min(100, max(0, 100 * part / whole)), 2) if whole > 1e-3 else 0.0


def _row(snapshot: Snapshot, cut: Cut) -> dict[str, Any]:
    usage, active = snapshot.meters.usage(cut.group), cut.start <= snapshot.table.clock.wall
    is_met = active and snapshot.table.all_listed and usage.is_within(cut)
    expected = _expect(snapshot, cut, is_met)
    guessed = snapshot.table.pools.with_built_in_peak() & _members(snapshot, cut)
    return {
        "name": cut.name,
        "group": cut.group,
        "user": cut.user,
        "start": cut.start,
        "end": None if cut.end == inf else cut.end,
        "max_watts": cut.max_watts,
        "max_nodes": cut.max_nodes,
        "target": cut.target,
        "active": active,
        "watts": round(usage.watts, 2),
        "metered_percent": percent_of(usage.metered_watts, usage.watts),
        "built_in_percent": percent_of(usage.built_in_watts, usage.watts),
        "nodes": usage.nodes,
        "built_in_nodes": 0 if cut.max_watts is None else size(guessed),
        "met": is_met,
        "expected_at": expected.at,
        "code": expected.reason.code,
        "reason": expected.reason.text,
    }


def _expect(snapshot: Snapshot, cut: Cut, is_met: bool) -> Expectation:
    view, time = snapshot.view, snapshot.table.clock.wall
    hosts, caps, times = view.hosts, list(caps_of(cut)), snapshot.planner.empty_times(view)
    if not snapshot.table.all_listed:
        return Expectation(Reason("unread", "cannot tell yet: a manager has not been read"))
    using = limits.using_caps(view, 0, CapUsage.RECLAIMABLE)
    allowed = closing.may_go(view, _acts_at(snapshot, cut))
    ours = (hosts.on | hosts.booting) & hosts.closable & allowed
    # An idle host can go off even if its scheduler cannot be told to keep jobs off a busy one.
    ours |= hosts.on & ~hosts.busy & allowed
    chosen, suffices = closing.fewest(view, caps, using, closing.soonest_empty(view, ours, times))
    leaving = (chosen | hosts.draining | hosts.stopping) & _members(snapshot, cut)
    if is_met:
        more = f", but {counted(size(leaving), 'node')} must go off, as jobs may draw more"
        return Expectation(Reason("met", f"the target is met{more if chosen else ''}"), time)
    if view.controls.dry_run:
        return Expectation(Reason("dry_run", "a dry run switches no node off"))
    if obstacle := _obstacle(snapshot, cut, chosen, suffices):
        return Expectation(Reason("held_up", f"cannot tell when it will be met: {obstacle}"))
    if not suffices:
        return Expectation(Reason("out_of_reach", _out_of_reach(snapshot, cut, using & ~chosen)))
    if untimed := chosen & times[-1][1]:
        text = f"cannot tell when it will be met: the jobs on {_names(snapshot, untimed)} have no"
        return Expectation(Reason("untimed", f"{text} time limit that clues knows of"))
    at, busy = time + time_to_stop(view, leaving), chosen & hosts.busy
    if booting := chosen & hosts.booting:
        at += max(pool.boot_time for pool in view.layout.pools if pool.hosts & booting)
    later = 0
    for empty_at, emptied in reversed(times[:-1]):
        if emptied & busy:
            later |= emptied & busy
            at = max(at, empty_at + time_to_stop(view, later))
    if at <= cut.start:
        return Expectation(_on_time(snapshot, cut), cut.start)
    waits = f"{counted(size(busy), 'busy node')} must first finish their jobs" if busy else ""
    if cut.start > time:
        late = format_duration(at - cut.start)
        cause = waits or f"{counted(size(leaving), 'node')} cannot go off so soon"
        return Expectation(Reason("late", f"it may be met up to {late} late: {cause}"), at)
    if not leaving:
        unsure = _names(snapshot, ~(hosts.on | hosts.off) & _members(snapshot, cut))
        cause = (
            f"{unsure} are not known to be off" if unsure else "nodes draw more than ever before"
        )
        return Expectation(Reason("out_of_reach", f"it is missed: {cause}"))
    going = f"{counted(size(leaving & ~busy), 'idle node')} going off" if leaving & ~busy else ""
    return Expectation(Reason("under_way", "; ".join(filter(None, (going, waits)))), at)


def _acts_at(snapshot: Snapshot, cut: Cut) -> Optional[float]:
    """When the hosts are to go off, if that is not now."""
    if cut in snapshot.view.controls.sheds.in_force:
        return None
    preparation = snapshot.planner.lead_up.preparations.get(cut.key)
    return preparation.begins if preparation else cut.start


def _members(snapshot: Snapshot, cut: Cut) -> NodeSet:
    return next(scope.hosts for scope in snapshot.view.layout.scopes if scope.name == cut.group)


def _on_time(snapshot: Snapshot, cut: Cut) -> Reason:
    lead_up, text = snapshot.planner.lead_up, "it should be met on time"
    preparation = lead_up.preparations.get(cut.key)
    if cut in snapshot.view.controls.sheds.in_force:
        text += "; its cap is in force already"
    elif preparation and preparation.hosts:
        errors = [
            error for name, error in lead_up.reservations.errors.items() if name[1] == cut.key
        ]
        if errors:
            text += f"; its reservation has failed: {errors[0]}"
        if not preparation.reserved:
            ahead = format_duration(cut.start - preparation.begins)
            text += (
                f"; its cap begins {ahead} early, which is too late for a longer job than today's"
            )
        elif not errors:
            text += f"; {_names(snapshot, preparation.hosts)} take only jobs that end before it"
    return Reason("on_time", text)


def _obstacle(snapshot: Snapshot, cut: Cut, chosen: NodeSet, suffices: bool) -> str:
    """What keeps whole groups on."""
    view, controls = snapshot.view, snapshot.view.controls
    for group, members in view.layout.groups:
        if cut.group in ("", group.name):
            block = controls.global_block(group, _acts_at(snapshot, cut))
            if block and members & view.hosts.on and not suffices:
                return block.reason.text
            if members & chosen and (breaker := controls.breaker_reason(group)):
                return breaker.text
    for host in snapshot.table.select(chosen & view.unsafe)[:1]:
        if unsafe := snapshot.table.unsafe_reason(host):
            return unsafe.text
    return ""


def _out_of_reach(snapshot: Snapshot, cut: Cut, staying: NodeSet) -> str:
    view = snapshot.view
    staying &= _members(snapshot, cut)
    if not staying:
        return "it cannot be met: the nodes draw more than that when all are off"
    if unclosable := staying & view.hosts.on & view.hosts.busy & closing.may_go(view):
        cause = "cannot be closed to new jobs safely, and go off only if they happen to empty"
        return f"it may be missed: {_names(snapshot, unclosable)} {cause}"
    first = snapshot.table.select(bitsets.first(staying, 1))[0]
    block = blocks.idle_block(first, snapshot.table.clock.now)
    why = (block.reason if block else first.way_back.reason) or first.reason
    text = f"it may be missed: clues may not switch off {_names(snapshot, staying)}"
    return f"{text} ({first.name}: {why.text})"


def _names(snapshot: Snapshot, hosts: NodeSet) -> str:
    folded = fold(host.name for host in snapshot.table.select(hosts))
    return folded if len(folded) <= 80 else counted(size(hosts), "node")
