"""The engine's state as plain JSON, for `status`, `why` and the dashboard."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple, Optional

from clues.base import bitsets
from clues.base.nodelist import fold
from clues.core.hosts.host import Host, Node
from clues.core.planning import limits
from clues.core.planning.job_demand import JobDemand
from clues.core.status.hosts import outlook
from clues.core.status.jobs import job_outlook, progress, why_gone, why_unplaced, widening_outlook
from clues.core.status.privacy import TRUSTED, Sight, Viewer
from clues.core.status.sheds import percent_of, shed_rows, shed_warnings
from clues.core.status.snapshot import Snapshot
from clues.model.actions import Reason
from clues.model.jobs import JobState
from clues.model.nodes import NodeReport, Power, State
from clues.model.watts import profile

Json = dict[str, Any]

DEMAND_ROWS = 50  # shapes listed for each manager, oldest first


class NodeRow(NamedTuple):
    name: str
    report: NodeReport
    state: State
    excluded: bool
    retrying: bool  # booting after a failure
    clock: float  # when it was last used, or entered its state


def node_rows(snapshot: Snapshot) -> dict[str, list[NodeRow]]:
    table = snapshot.table

    def row(report: NodeReport, host: Host) -> NodeRow:
        time = table.clock.now if host.busy else max(host.since, host.idle_since)
        retrying = host.state is State.BOOTING and host.failures > 0
        time += table.clock.offset
        return NodeRow(report.name, report, host.state, host.excluded, retrying, time)

    return {m: [row(n.report, n.host) for n in table.nodes[m].values()] for m in table.managers}


def status(
    snapshot: Snapshot, names: Optional[Sequence[str]] = None, viewer: Viewer = TRUSTED
) -> Json:
    sight = Sight(snapshot, viewer)
    table, controls = snapshot.table, snapshot.view.controls
    found = {name: table.find(name) for name in names or ()}
    shown = list(dict.fromkeys(filter(None, found.values())))
    if names is None:
        shown = [host for host in table.hosts.values() if host.nodes]
    claims = _claims(snapshot) if shown else {}
    counts = dict.fromkeys(State, 0)
    for usage, hosts in table.index.usage.sets.items():
        counts[usage.state] += bitsets.size(hosts)
    draw, sheds = snapshot.meters.draw(), shed_rows(snapshot)
    demands = snapshot.planner.jobs.values()
    return {
        "time": table.clock.wall,
        "mode": controls.mode.value,
        "dry_run": controls.dry_run,
        "breaker_open": any(_breakers(snapshot)),
        "warnings": [*_warnings(snapshot), *shed_warnings(sheds)],
        "watts": round(draw.watts, 2),
        "always_on_watts": round(draw.always_on_watts, 2),
        "metered_percent": percent_of(draw.metered_watts, draw.watts),
        "built_in_percent": percent_of(draw.built_in_watts, draw.watts + draw.always_on_watts),
        "sheds": sheds,
        "counts": {state.value: count for state, count in counts.items()},
        "unknown_names": [name for name, host in found.items() if host is None],
        "managers": [_manager(jobs, table.clock.now) for jobs in demands],
        "nodes": [_host(snapshot, host, claims.get(host.number), sight) for host in shown],
        "demand": [row for jobs in demands for row in _job_groups(snapshot, jobs)],
    }


def why(snapshot: Snapshot, subject: str, viewer: Viewer = TRUSTED) -> list[Json]:
    """Everything of that name: a node, and a job in each manager."""
    sight, found = Sight(snapshot, viewer), []
    if host := snapshot.table.find(subject):
        row = _host(snapshot, host, _claims(snapshot).get(host.number), sight)
        row.update(_usual_watts(snapshot, host), managers=[_node(node) for node in host.nodes])
        found.append({"kind": "node", **row})
    for manager, jobs in snapshot.planner.jobs.items():
        job, setback = jobs.job(subject), jobs.queue.setbacks.get(subject)
        if job:
            reason, nodes = job_outlook(snapshot, jobs, job)
            if setback:
                reason = reason._replace(text=f"{reason.text}; earlier, {setback.text}")
        elif setback:
            reason, nodes = why_gone(manager, setback.text), 0
        else:
            continue
        view = snapshot.view.nodes[manager]
        found.append(
            {
                "kind": "job",
                "name": subject,
                "manager": manager,
                "state": (job.state if job else JobState.OTHER).value,
                "code": reason.code,
                "reason": reason.text,
                "nodes": view.matcher.names(nodes),
                "booting": view.matcher.names(nodes & view.nodes_on(snapshot.view.hosts.booting)),
            }
        )
    return found


def _claims(snapshot: Snapshot) -> dict[int, Reason]:
    """The reason of the first claim on each host, by its number."""
    reasons: dict[int, Reason] = {}
    seen = 0
    for claim in snapshot.planner.demand.claims:
        reasons.update(dict.fromkeys(bitsets.members(claim.hosts & ~seen), claim.reason))
        seen |= claim.hosts
    return reasons


def _host(snapshot: Snapshot, host: Host, claim: Optional[Reason], sight: Sight) -> Json:
    reason, coming, at = outlook(snapshot, host, claim)
    reason = sight.word(reason)
    clock, state = snapshot.table.clock, host.state
    idle = state is State.ON and not host.busy
    return {
        "name": host.name,
        "state": state.value,
        "since": (max(host.since, host.idle_since) if idle else host.since) + clock.offset,
        "busy": host.busy and state is not State.OFF,
        "power": _power(host).value,
        "group": host.group.name,
        "excluded": host.excluded,
        "quarantined": bool(host.quarantine),
        "code": reason.code,
        "reason": reason.text,
        "next": coming if at > clock.now or state is State.OFF else "",
        "next_at": at + clock.offset if clock.now < at < inf else None,
        **_watts(snapshot, host),
    }


def _power(host: Host) -> Power:
    """What the BMC last read, or else what we believe."""
    if host.state is State.ON:
        return Power.ON
    if host.bmc.command_running:
        return Power.UNKNOWN
    if host.bmc.power and host.bmc.power is not Power.UNREADABLE:
        return host.bmc.power
    if not host.powered:
        return Power.OFF
    in_doubt = host.never_seen or host.state in (State.DOWN, State.FAILED, State.UNKNOWN)
    return Power.UNKNOWN if in_doubt and not host.busy else Power.ON


def _watts(snapshot: Snapshot, host: Host) -> Json:
    meter = snapshot.meters.meter_of(host)
    if meter and meter.watts is not None:
        return {"watts": round(meter.watts, 2), "watts_source": "meter"}
    figures = profile(host.group.watts, host.measured)
    watts, source = figures.used(host.state, host.busy, not host.saves_power)
    return {"watts": watts, "watts_source": source}


def _usual_watts(snapshot: Snapshot, host: Host) -> Json:
    figures = profile(host.group.watts, host.measured)
    return {
        "usual_watts": {name: each._asdict() for name, each in figures._asdict().items()},
        "cap_watts": snapshot.view.layout.rating_of(host.number).watts,
        "meter_problem": snapshot.meters.problem_of(host),
    }


def _node(node: Node) -> Json:
    return {
        "manager": node.manager.name,
        "node": node.report.name,
        "state": node.report.state.value,
        "drained": node.report.drained,
        "marked": node.drained_by_us,
        "hidden": node.report.hidden,
        "free_slots": node.report.free_slots,
        "total_slots": node.report.total_slots,
    }


def _manager(jobs: JobDemand, now: float) -> Json:
    manager = jobs.manager
    return {
        "name": manager.name,
        "ok": not manager.why_stale(now),
        "error": manager.error or manager.why_stale(now),
        "read_age": None if manager.read_at is None else now - manager.read_at,
        "queued_jobs": jobs.queue.queued + len(jobs.requests.standing_in),
        "waiting_requests": len(jobs.requests.waiting),
    }


def _job_groups(snapshot: Snapshot, jobs: JobDemand) -> Iterator[Json]:
    placements = {claim.group: claim.placed for claim in jobs.claims if not claim.widens}
    for group in sorted(jobs.queue.groups.values(), key=lambda each: each.first.time)[:DEMAND_ROWS]:
        if not group.active and (tried := widening_outlook(snapshot, jobs, group)):
            reason = tried[0]
        elif placed := placements.get(group):
            reason = progress(snapshot, jobs, placed.nodes, placed.jobs > 0)
        else:
            reason = why_unplaced(snapshot, jobs, group, group.first)
        yield {
            "manager": jobs.manager.name,
            "first_job": group.first.id,
            "jobs": group.active_copies + group.stalled_copies,
            "code": reason.code,
            "reason": reason.text,
        }


def _warnings(snapshot: Snapshot) -> Iterator[str]:
    controls = snapshot.view.controls
    if controls.disk_error:
        yield f"saving fails, so nothing is powered off: {controls.disk_error}"
    yield from filter(None, (controls.doubt, controls.slips))
    yield from dict.fromkeys(reason.text for reason in _breakers(snapshot))
    yield from _no_way_back(snapshot)
    for manager in snapshot.table.managers.values():
        if not manager.can_drain:
            yield manager.no_drain_warning
        if manager.not_set_up:
            yield manager.set_up_warning.text
    yield from _needed_on(snapshot)
    if snapshot.view.layout.caps:
        yield from dict.fromkeys(_caps_that_cannot_bind(snapshot))


def _breakers(snapshot: Snapshot) -> Iterator[Reason]:
    controls = snapshot.view.controls
    return filter(None, map(controls.breaker_reason, controls.settings.all_groups))


def _no_way_back(snapshot: Snapshot) -> Iterator[str]:
    if hosts := snapshot.table.select(snapshot.table.index.sets().no_way_back):
        names, problem = fold(host.name for host in hosts), hosts[0].way_back.problem
        yield f"{names} could not be booted, and will not be powered off: {problem}"


def _needed_on(snapshot: Snapshot) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for host in snapshot.table.select(snapshot.view.hosts.needed_on):
        for cause in {node.report.needed_on for node in host.nodes} - {""}:
            names.setdefault(cause, []).append(host.name)
    for cause, hosts in sorted(names.items()):
        yield f"{fold(hosts)} must stay on, since {cause}"


def _caps_that_cannot_bind(snapshot: Snapshot) -> Iterator[str]:
    view = snapshot.view
    for rating in view.layout.ratings:
        if rating.hosts & view.hosts.needed_on:
            for cap in limits.caps_beside(view, rating, view.hosts.powered | view.hosts.booting):
                if cap.room < 0:
                    yield f"{cap.reason.text}, but that target is missed: some nodes must stay on"
        free_to_call = rating.hosts & view.hosts.preempting
        caps = limits.caps_beside(view, rating, view.hosts.powered | view.hosts.booting)
        at_worst = limits.caps_beside(view, rating, view.hosts.powered | view.hosts.preempting)
        for cap, worst in zip(caps, at_worst):
            if free_to_call and worst.room < 0:
                names = fold(host.name for host in snapshot.table.select(view.hosts.preempting))
                missed = "is missed" if cap.room < 0 else "may be missed"
                yield (
                    f"{cap.reason.text}, but that target {missed}: {names} are not hidden from "
                    "the scheduler, which would then preempt jobs"
                )
