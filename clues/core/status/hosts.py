"""The rule that holds a host where it is, and what happens to it next."""

from math import inf
from typing import NamedTuple, Optional

from clues.base.durations import format_duration
from clues.core.fleet.controls import Block, by
from clues.core.hosts import blocks, maintenance, repairs
from clues.core.hosts.host import UNDRAIN_TRIES, Host, Maintenance, Stage
from clues.core.planning import limits
from clues.core.planning.decide import ALL_ON
from clues.core.status.snapshot import Snapshot
from clues.model.actions import Reason
from clues.model.nodes import Seen, State
from clues.model.settings import Mode


class Outlook(NamedTuple):
    reason: Reason
    next: str = ""
    at: float = inf


def outlook(snapshot: Snapshot, host: Host, claim: Optional[Reason]) -> Outlook:
    """`claim` is the reason of the first claim on the host."""
    if host.in_hook:
        return Outlook(Reason("hook", f"{host.reason.text}; the site's hooks are running"))
    state, rules, began = host.state, host.group.rules, host.sent_at or host.since
    shown_on = snapshot.view.hosts.on >> host.number & 1
    if bool(shown_on) != (state is State.ON):
        would = "on" if shown_on else "off"
        return Outlook(Reason("dry_run", f"dry run: it would be {would} by now"))
    if host.maintenance and (held := _maintained(snapshot, host, host.maintenance)):
        return held
    if state is State.ON:
        return _on(snapshot, host, claim)
    if host.not_ready and state in (State.BOOTING, State.DOWN, State.OFF):
        reason = Reason("not_ready", f"it is up, but {host.not_ready}")
        return Outlook(reason, "gets jobs once it is ready")
    if state is State.BOOTING:
        reason = host.reason
        if host.ready.error:
            reason = Reason("not_ready", f"its ready check fails: {host.ready.error}")
        return Outlook(reason, "counts as failed", began + rules.boot_timeout)
    if state is State.DRAINING:
        reason = host.reason
        if cause := next(filter(None, (node.report.settling for node in host.nodes)), ""):
            reason = Reason("settling", f"{reason.text}; it waits, since {cause}")
        return Outlook(reason, "is powered off if a new read shows no job")
    if state is State.STOPPING:
        return Outlook(host.reason, "is flagged", began + rules.poweroff_timeout)
    if state is State.DOWN:
        return Outlook(host.reason, "its grace period ends", host.since + rules.boot_timeout)
    if state is State.OFF or state is State.FAILED:
        return _off(snapshot, host, claim)
    if state is State.OFFLINE and host.order:
        limit = boot_limit(snapshot, host) if host.order.on else None
        delay = limit.reason if limit else snapshot.table.unsafe_reason(host)
        return Outlook(
            Reason("admin", host.order.reason.text + (f", but {delay.text}" if delay else ""))
        )
    if state is State.OFFLINE and (node := host.node_seen_as(Seen.OFFLINE)):
        return Outlook(repairs.drained_by_another(node))  # its admin may have changed the reason
    return Outlook(host.reason)


def _maintained(snapshot: Snapshot, host: Host, held: Maintenance) -> Optional[Outlook]:
    """Nothing while it is being woken or switched, as that has a story of its own."""
    if held.stage is Stage.RUNNING:
        reason = Reason("maintenance", f"a maintenance command{by(held.user)} is running")
        return Outlook(reason, "is handed back once that has ended and it is ready")
    if held.stage is Stage.RETURNING:
        settled_at = held.since + held.settle
        if snapshot.table.clock.now < settled_at:
            text = f"it stays closed for {format_duration(held.settle)}, in case a reboot follows"
            return Outlook(
                Reason("maintenance", f"its command has ended; {text}"), "is checked", settled_at
            )
        reason = Reason("maintenance", f"its command has ended; {maintenance.what_it_lacks(host)}")
        return Outlook(reason, "counts as failed", settled_at + host.group.rules.boot_timeout)
    if host.state is State.ON and held.stage is Stage.WAITING:
        awaited = maintenance.not_yet_free(snapshot.table, host) or "it is empty"
        return Outlook(Reason("maintenance", f"closed for maintenance{by(held.user)}; {awaited}"))
    if held.stage is Stage.OPENING:
        return Outlook(Reason("maintenance", "its maintenance is over, and it is being opened"))
    if held.stage is Stage.FAILED and host.state in (State.ON, State.DOWN, State.OFFLINE):
        return (failed := blocks.maintenance_block(host)) and Outlook(failed)
    return None


def boot_limit(
    snapshot: Snapshot, host: Host, but_for_resting: bool = False
) -> Optional[limits.Limit]:
    """The first limit that keeps the host from booting now."""
    view, claimed = snapshot.view, snapshot.planner.demand.claimed
    found = limits.on_boots(
        view, claimed, view.layout.rating_of(host.number), view.controls.clock.now
    )
    if but_for_resting:
        found = (limit for limit in found if limit.reason is not limits.RESTING)
    return next(iter(limits.in_the_way(found, 1 << host.number)), None)


def _off(snapshot: Snapshot, host: Host, claim: Optional[Reason]) -> Outlook:
    wanted = host.order.reason if host.order else claim
    if snapshot.view.controls.mode is Mode.ALL_ON and host.bootable:
        wanted = wanted or ALL_ON
    if not (host.bootable or wanted):
        reason = blocks.host_block(host) or host.reason
        until = host.exclusion.until if host.exclusion else None
        return Outlook(reason, "is enabled", until) if until else Outlook(reason)
    if host.state is State.FAILED:
        return Outlook(host.reason, "is tried again", host.retry_at)
    if wanted and (limit := boot_limit(snapshot, host)):
        reason = Reason(limit.reason.code, f"{wanted.text}, but {limit.reason.text}")
        return Outlook(reason, "boots", host.boots_from)
    if host.over_cap:
        return Outlook(_hidden(snapshot, host), "is shown again when there is room")
    return Outlook(Reason("not_needed", "no job needs it"), "boots when a job needs it")


def _hidden(snapshot: Snapshot, host: Host) -> Reason:
    view = snapshot.view
    using = view.hosts.powered | view.hosts.exposed | snapshot.planner.demand.claimed
    caps = limits.caps_beside(view, view.layout.rating_of(host.number), using)
    cap = min(caps, key=lambda cap: cap.room, default=None)
    cause = cap.reason.text if cap else "a cap was in force when this dry run began"
    how = "closed to new jobs" if host.state is State.ON else "hidden from its scheduler"
    return Reason("cap", f"{how}, since {cause}")


def _on(snapshot: Snapshot, host: Host, claim: Optional[Reason]) -> Outlook:
    view, demand, now = snapshot.view, snapshot.planner.demand, snapshot.table.clock.now
    if any(node.drained_by_us and node.tries > UNDRAIN_TRIES for node in host.nodes):
        return Outlook(host.reason)
    for node in host.nodes:
        if node.foreign_since is not None:
            text = "its drain may be another daemon's, whose power-off may be under way"
            ends = node.foreign_since + host.patience
            return Outlook(Reason("foreign_mark", text), "is resumed, if it is still up", ends)
    if host.over_cap and host.busy:
        return Outlook(_hidden(snapshot, host), "goes off when its work ends")
    if (host.busy or claim) and not blocks.host_block(host):
        if claim and not host.busy:
            return Outlook(Reason("claimed", f"claimed: {claim.text}"))
        text = "its heartbeat reports work" if host.beat.work else "it has work"
        return Outlook(Reason("busy", text), "may go off once its work has ended")
    unsafe, breaker = snapshot.table.unsafe_reason(host), view.controls.breaker_reason(host.group)
    block = blocks.idle_block(host, now) or (unsafe and Block(unsafe))
    if block := block or view.controls.global_block(host.group) or (breaker and Block(breaker)):
        return Outlook(block.reason, "may be powered off" if block.until < inf else "", block.until)
    wait = min(each.idle_time for each in demand.pools if each.pool.hosts >> host.number & 1)
    if host.idle_since + wait <= now:
        found = limits.on_idle_stops(view, demand, host.group)
        if in_the_way := limits.in_the_way(found, 1 << host.number):
            return Outlook(in_the_way[-1].reason)
    reason = Reason("idle", f"idle for less than {format_duration(wait)}")
    return Outlook(reason, "is powered off, unless it is needed", host.idle_since + wait)
