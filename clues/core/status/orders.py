"""How far an admin's orders have come, for the commands that wait for them."""

from collections.abc import Sequence
from math import inf
from typing import Any, Optional

from clues.base import bitsets
from clues.base.nodelist import fold
from clues.core.hosts import maintenance, repairs
from clues.core.hosts.answers import why_unknown
from clues.core.hosts.host import Host, Stage
from clues.core.hosts.phases import Offline, On, Stopping
from clues.core.planning import limits
from clues.core.planning.limits import CapUsage
from clues.core.status.hosts import boot_limit, outlook
from clues.core.status.snapshot import Snapshot
from clues.model.nodes import Power, State

Json = dict[str, Any]

_WAKING = {
    **dict.fromkeys((State.OFF, State.FAILED, State.BOOTING), "it is being booted"),
    **dict.fromkeys((State.DRAINING, State.STOPPING), "it is shutting down, and is booted next"),
}


def may_yet_be_listed(snapshot: Snapshot, names: Sequence[str]) -> bool:
    """Just after a start, a name that is unknown is not therefore wrong."""
    return not (snapshot.table.all_listed or all(map(snapshot.table.find, names)))


def power_progress(snapshot: Snapshot, names: Sequence[str], on: bool) -> list[Json]:
    """`result` is waiting, done or failed. `patience` is the longest that one step should take."""
    rows = []
    for name in names:
        row: Json = {"node": name, "result": "failed", "state": "", "patience": 0}
        if host := snapshot.table.find(name):
            rules, (result, reason) = host.group.rules, _power_result(snapshot, host, on)
            patience = 2 * max(rules.boot_timeout, rules.poweroff_timeout)
            row.update(result=result, state=host.state.value, reason=reason, patience=patience)
        else:
            row.update(reason=why_unknown(snapshot.table).text)
        rows.append(row)
    return rows


def _power_result(snapshot: Snapshot, host: Host, on: bool) -> tuple[str, str]:
    phase, reason = host.phase, outlook(snapshot, host, None).reason.text
    drained = isinstance(phase, Offline)
    if not on and (result := _if_off(host)):
        return result
    given_up = isinstance(phase, Stopping) and phase.unconfirmed
    switching = (State.BOOTING,) if on else (State.DRAINING, State.STOPPING)
    if not given_up and (host.state in switching or (host.order and host.order.on == on)):
        return "waiting", reason
    if on and drained and repairs.is_up(host):
        return "done", "on, and its drain stays"
    if on and isinstance(phase, On):
        closed = any(node.drained_by_us or node.report.hidden for node in host.nodes)
        if closed and not host.to_be_closed:
            return "waiting", "it is being opened"
        return "done", "on"
    if drained and not on and host.sent_at is not None:
        return "failed", "the power-off went out, but nothing shows that it is off"
    return "failed", f"it is {host.state.value}: {host.reason.text}"


def _if_off(host: Host) -> Optional[tuple[str, str]]:
    """A job may have had it booted again since, and the order was carried out all the same."""
    done = "done", "off, and its drain stays" if isinstance(host.phase, Offline) else "off"
    if host.off_at >= host.ordered_off_at and not host.order:
        return done
    if host.powered or host.state not in (State.OFF, State.OFFLINE):
        return None
    if host.bmc.power is None:
        return "waiting", "its power is being read"
    if host.bmc.power is Power.UNKNOWN:
        return "failed", f"its power cannot be read: {host.bmc.error}"
    return done


def maintenance_rows(snapshot: Snapshot, run: str, names: Sequence[str]) -> list[Json]:
    """`host` is empty for a name that no manager lists."""
    hosts = [snapshot.table.find(name) for name in names]
    empty_at: dict[int, Optional[float]] = {}
    if any(host and host.busy for host in hosts):
        for time, busy in snapshot.planner.empty_times(snapshot.view):
            empty_at.update(dict.fromkeys(bitsets.members(busy), time if time < inf else None))
    return [
        {"node": name, "host": ""}
        | (_maintenance_row(snapshot, run, host, empty_at) if host else {})
        for name, host in zip(names, hosts)
    ]


def _maintenance_row(
    snapshot: Snapshot, run: str, host: Host, empty_at: dict[int, Optional[float]]
) -> Json:
    held, table = host.maintenance, snapshot.table
    claimed = snapshot.planner.demand.claimed >> host.number & 1
    row = {
        "host": host.name,
        "state": host.state.value,
        "in_use": bool(host.busy or claimed or host.called),
        "empty_at": empty_at.get(host.number),
        "stage": held.stage.value if held else "",
        "ours": bool(held and held.run == run),
    }
    if held:
        progress = outlook(snapshot, host, None).reason.text
        if held.stage is Stage.WAITING and host.state is not State.ON:
            limit = boot_limit(snapshot, host) if host.state is State.OFF else None
            progress = (
                f"its boot waits: {limit.reason.text}"
                if limit
                else _WAKING.get(host.state, progress)
            )
        row.update(
            free=held.stage is Stage.WAITING and not maintenance.not_yet_free(table, host),
            progress=progress,
            obstacle=maintenance.obstacle(table, host) or _cap_without_room(snapshot, host),
            failure=held.failure,
        )
    return row


def _cap_without_room(snapshot: Snapshot, host: Host) -> str:
    """For a boot that would wait for ever. A shed ends, and so does another node's maintenance."""
    view = snapshot.view
    if host.powered or not (host.order and view.layout.caps):
        return ""
    pinned = snapshot.table.select(limits.using_caps(view, 0, CapUsage.PINNED))
    for_good = [h for h in pinned if not h.maintenance or h.maintenance.stage is Stage.FAILED]
    using, rating = bitsets.of(each.number for each in for_good), view.layout.rating_of(host.number)
    for cap in view.layout.caps:
        has_room = cap.left(view.layout.ratings, using) >= cap.cost(rating)
        if cap.covers(rating) and not (has_room or cap.is_shed):
            names = fold(each.name for each in for_good)
            return (
                f"{cap.reason.text}, and {names} cannot be switched off"
                if names
                else cap.reason.text
            )
    return ""
