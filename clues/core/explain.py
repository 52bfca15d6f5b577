"""The rule that holds a host or a job where it is, and what happens next."""

from __future__ import annotations

from dataclasses import replace
from math import inf
from typing import NamedTuple, Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.base.durations import format_duration
from clues.core import lots, power_off, power_on, shutdown
from clues.core.caps import Budget
from clues.core.cluster import Cluster
from clues.core.demand import Claim, Demand
from clues.core.floors import ALL_ON
from clues.core.hosts import Host
from clues.core.jobs import Line
from clues.core.placement import Room, Space, fits
from clues.core.table import Table
from clues.model.actions import Reason
from clues.model.jobs import Job, JobState, Part, Shape, Spec
from clues.model.nodes import State
from clues.model.settings import Mode

DRY_RUN = Reason("dry_run", "this is a dry run")
_JOB_STATES = {
    JobState.RUNNING: Reason("running", "it is running"),
    JobState.BOOTING: Reason("booting", "it has been given nodes, and waits for them to boot"),
    JobState.LIMITED: Reason("blocked", "it waits on a limit of its manager, and not for nodes"),
    JobState.OTHER: Reason(
        "blocked",
        "it does not wait for nodes: it is held, blocked or ending, or the log shows a bad line",
    ),
}


class Outlook(NamedTuple):
    reason: Reason
    next: str = ""
    at: float = inf


def outlook(cluster: Cluster, host: Host, claim: Optional[Reason]) -> Outlook:
    """`claim` is the reason of the first claim on the host."""
    state, rules = host.state, host.group.rules
    if host.pretend:
        would = "off" if host.pretend is State.OFF else "on"
        return Outlook(Reason("dry_run", f"dry run: it would be {would} by now"))
    if state is State.ON:
        return _on(cluster, host, claim)
    if state is State.BOOTING:
        reason = host.reason
        if host.ready.error:
            reason = Reason("not_ready", f"its ready check fails: {host.ready.error}")
        return Outlook(
            reason, "counts as failed", (host.sent_at or host.since) + rules.boot_timeout
        )
    if state is State.DRAINING:
        return Outlook(host.reason, "is powered off if a new read shows no job")
    if state is State.STOPPING:
        return Outlook(
            host.reason, "is flagged", (host.sent_at or host.since) + rules.poweroff_timeout
        )
    if state is State.DOWN:
        return Outlook(host.reason, "its grace period ends", host.since + rules.boot_timeout)
    if state is not State.OFF and state is not State.FAILED:
        return Outlook(host.reason)
    wanted = host.order.reason if host.order else claim
    if cluster.mode is Mode.ALL_ON and host.bootable:
        wanted = wanted or ALL_ON
    if not (host.bootable or wanted):
        until = host.exclusion.until if host.exclusion else None
        return Outlook(
            shutdown.pin(host) or host.reason, "is enabled" if until else "", until or inf
        )
    if state is State.FAILED:
        return Outlook(host.reason, "is tried again", host.retry_at)
    obstacle = power_on.obstacle(cluster, host) if wanted else None
    if wanted and obstacle:
        reason = Reason(obstacle.code, f"{wanted.text}, but {obstacle.text}")
        return Outlook(reason, "boots", host.boots_from)
    return Outlook(Reason("not_needed", "no job needs it"), "boots when a job needs it")


def _on(cluster: Cluster, host: Host, claim: Optional[Reason]) -> Outlook:
    if host.reason.code == "resume_failed" and any(node.marked for node in host.nodes):
        return Outlook(host.reason)
    held = power_off.hold(cluster, host)
    if host.busy and not host.pinned:
        text = "its heartbeat reports work" if host.beat.work else "it has work"
        return Outlook(Reason("busy", text), "its idle timer starts when the work ends")
    if claim and not host.pinned:
        return Outlook(Reason("claimed", f"claimed: {claim.text}"))
    if held:
        return Outlook(held.reason, "may be powered off" if held.until < inf else "", held.until)
    bar = shutdown.bar(cluster, host)
    if bar:
        opens = cluster.calendar.window_opens(host.group) if bar.code == "schedule" else None
        return Outlook(bar, "may be powered off", opens - cluster.offset) if opens else Outlook(bar)
    wait = power_off.idle_time(cluster, host.pool) if host.pool else 0
    if host.pool and host.pool.held and host.idle_since + wait <= cluster.now:
        return Outlook(host.pool.held)
    reason = Reason("idle", f"idle for less than {format_duration(wait)}")
    return Outlook(reason, "is powered off, unless it is needed", host.idle_since + wait)


def job_outlook(demand: Demand, job: Job) -> tuple[Reason, NodeSet]:
    """Why a job waits, and the nodes that it has claimed."""
    stand_in = demand.requests.standing_in.get(job.id)
    if stand_in:
        return _progress(demand, stand_in.nodes, True), stand_in.nodes
    line = demand.queue.line_of(job.id)
    if line is None:
        return _JOB_STATES[job.state], 0
    ahead = 0
    for each in line.jobs():
        if each.id == job.id:
            break
        ahead += each.facts.copies
    claim = next((claim for claim in demand.claims if claim.line is line), None)
    if claim and ahead <= claim.placed.jobs and ahead < line.claiming:
        nodes = _share(demand, claim, line, ahead, job.facts.copies)
        if nodes:
            return _progress(demand, nodes, ahead < claim.placed.jobs), nodes
    return line_reason(demand, line, None, doubted=job.id in line.doubted), 0


def _share(demand: Demand, claim: Claim, line: Line, ahead: int, copies: int) -> NodeSet:
    """Jobs of one shape are placed together, so one job's nodes are found by doing it again."""
    if line.claiming <= copies or line.shape.whole_cluster:
        return claim.nodes
    room = Room(demand.table.lots, Budget({}, {}))
    choices = demand.table.matcher.choices(line.shape)
    room.place(line.shape, ahead, choices, claim.nodes)
    if ahead == claim.placed.jobs:
        return room.hold(line.shape, choices, claim.nodes)
    return room.place(line.shape, copies, choices, claim.nodes).nodes


def line_reason(demand: Demand, line: Line, claim: Optional[Claim], doubted: bool) -> Reason:
    cluster = demand.cluster
    if claim:
        return _progress(demand, claim.nodes, claim.placed.jobs > 0)
    demand.stale |= lots.refresh(cluster, demand.table)
    demand.judge_afresh()
    if not demand.possible(line.shape):
        return Reason("impossible", f"nothing is booted for it: {_unmet(demand, line.shape)}")
    if line.not_before > cluster.wall:
        return Reason("not_yet", "its start time is still ahead; nodes boot shortly before it")
    if demand.table.schedulable:
        return Reason("scheduler", f"{demand.table.name} asks for sleeping nodes itself")
    if doubted and not line.allowance:
        wait = format_duration(max(1, round(line.retry_at - cluster.now)))
        text = f"it left ready nodes unused, so something else blocks it; next try in {wait}"
        return Reason("claim_lapsed", text)
    if demand.overfull:
        return Reason("full", f"it waits behind jobs of {len(demand.claims)} other shapes")
    capped = ", or over a cap" if demand.room.budget else ""
    return Reason("full", f"every node that suits it is busy or claimed by earlier jobs{capped}")


def _progress(demand: Demand, nodes: NodeSet, in_full: bool) -> Reason:
    cluster, table = demand.cluster, demand.table
    hosts = [node.host for node in table.select(nodes & ~table.ready)]
    if hosts and all(host.bootable for host in hosts):
        stop = DRY_RUN if cluster.dry_run else power_on.obstacle(cluster, hosts[0])
        if stop:
            return Reason(stop.code, f"its nodes are not booting: {stop.text}")
    if not in_full:
        return Reason("holding", "it waits for busy nodes, and holds the others that it needs")
    unready = len(hosts)
    if unready:
        return Reason("booting", f"it waits for {unready} node{'s' * (unready > 1)} to come up")
    return Reason("ready", f"its nodes are ready, and {table.name} has yet to start it")


def _unmet(demand: Demand, shape: Shape) -> str:
    """The first need that leaves no node, or too few."""
    table = demand.table
    usable = sum(table.whole_lots.values())
    every = bitsets.of(table.by_position)
    spaces = [(lot.space, nodes) for lot, nodes in table.whole_lots.items()]
    spaces += _spaces(table, every & ~usable).items()
    for vnodes, spec in shape.parts:
        nodes = every
        for index, (text, passing) in enumerate(_needs(table, spec, spaces)):
            if not nodes & passing:
                also = " as well as its other needs" if index and passing else ""
                return f"no node meets {text}{also}"
            nodes &= passing
        if not nodes & usable:
            return "every node that suits it is offline, down, disabled or quarantined"
        alone = Shape((Part(vnodes, spec),))
        room = Room(table.whole_lots, Budget({}, {}))
        if not room.place(alone, 1, table.matcher.choices(alone)).jobs:
            lost = bitsets.size(nodes & ~usable)
            more = f" ({lost} more are offline, down, disabled or quarantined)" if lost else ""
            count = bitsets.size(nodes & usable)
            return f"it needs {vnodes} x {spec.slots:g} slots, and only {count} nodes suit it{more}"
    if Room(table.whole_lots, Budget({}, {})).place(shape, 1, table.matcher.choices(shape)).jobs:
        return "it needs more than max_watts or max_nodes allows"
    return "its parts do not fit on the cluster together"


def _spaces(table: Table, nodes: NodeSet) -> dict[Space, NodeSet]:
    positions: dict[Space, list[int]] = {}
    for node in table.select(nodes):
        space = Space(node.report.total_slots, node.report.total)
        positions.setdefault(space, []).append(node.position)
    return {space: bitsets.of(each) for space, each in positions.items()}


def _needs(
    table: Table, spec: Spec, spaces: list[tuple[Space, NodeSet]]
) -> list[tuple[str, NodeSet]]:
    matcher = table.matcher
    needs = [(test.text, matcher.passing(test)) for test in spec.tests]
    if spec.hostnames:
        names = ",".join(sorted(spec.hostnames))
        needs.append((f"hostname={names}", matcher.having("hostname", spec.hostnames)))
    if spec.avoided:
        needs.append(("job_avoid", ~matcher.having("hostname", spec.avoided)))
    tiny = Spec(slots=1e-3)
    sizes = [(f"slots={spec.slots:g}", Spec(slots=spec.slots))]
    sizes += [(f"need_{n}={v:g}", replace(tiny, needs=((n, v),))) for n, v in spec.needs]
    sizes += [(f"node_need_{n}={v:g}", replace(tiny, needs=((n, v),))) for n, v in spec.node_needs]
    return needs + [
        (text, sum(nodes for space, nodes in spaces if fits(space, size))) for text, size in sizes
    ]
