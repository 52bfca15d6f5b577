"""The engine's state as plain JSON, for `status`, `why` and the dashboard."""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import inf
from typing import Any, NamedTuple, Optional

from clues.base import bitsets
from clues.core.hosts.host import Host, Node
from clues.core.planning.job_demand import JobDemand
from clues.core.status.hosts import outlook
from clues.core.status.job_names import find_jobs
from clues.core.status.jobs import JobOutlook, JobOutlooks
from clues.core.status.privacy import TRUSTED, Sight, Viewer
from clues.core.status.sheds import percent_of, shed_rows, shed_warnings
from clues.core.status.snapshot import Snapshot
from clues.core.status.waiting import Waiting, kind_of
from clues.core.status.warnings import breakers, warnings
from clues.model.actions import Reason
from clues.model.alerts import ALREADY_WARNED_OF
from clues.model.jobs import Job, JobState
from clues.model.nodes import NodeReport, Power, State
from clues.model.watts import profile

Json = dict[str, Any]

MOST_ANSWERS = 20  # of `why`, for each manager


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
    found = {name: table.find(name) if sight.sees_nodes else None for name in names or ()}
    shown = list(dict.fromkeys(filter(None, found.values())))
    if names is None and sight.sees_nodes:
        shown = [host for host in table.hosts.values() if host.nodes]
    claims = _claims(snapshot) if shown else {}
    counts = dict.fromkeys(State, 0)
    for usage, hosts in table.index.usage.sets.items():
        counts[usage.state] += bitsets.size(hosts)
    draw, sheds = snapshot.meters.draw(), list(map(sight.word_shed, shed_rows(snapshot)))
    waiting = {jobs: Waiting(snapshot, jobs, sight) for jobs in snapshot.planner.jobs.values()}
    alerts = [sight.word_alert(alert) for alert in snapshot.alerts]
    warned = [sight.word(reason).text for reason in warnings(snapshot)]
    warned += shed_warnings(sheds)
    warned += [alert["reason"] for alert in alerts if alert["code"] not in ALREADY_WARNED_OF]
    return {
        "time": table.clock.wall,
        "trusted": viewer.trusted,
        "hidden": sight.hidden,
        "mode": controls.mode.value,
        "dry_run": controls.dry_run,
        "breaker_open": any(breakers(snapshot)),
        "warnings": list(dict.fromkeys(warned)),
        "alerts": alerts,
        "watts": round(draw.watts, 2),
        "always_on_watts": round(draw.always_on_watts, 2),
        "metered_percent": percent_of(draw.metered_watts, draw.watts),
        "built_in_percent": percent_of(draw.built_in_watts, draw.watts + draw.always_on_watts),
        "sheds": sheds,
        "counts": {state.value: count for state, count in counts.items()},
        "unknown_names": [name for name, host in found.items() if host is None],
        "managers": [_manager(jobs, table.clock.now, waiting[jobs], sight) for jobs in waiting],
        "nodes": [_host(snapshot, host, claims.get(host.number), sight) for host in shown],
        "demand": [row for each in waiting.values() for row in each.rows()],
    }


def why(snapshot: Snapshot, subject: str, viewer: Viewer = TRUSTED) -> list[Json]:
    """Everything of that name: a node, and jobs and reservations in each manager.

    What the viewer may not see is left out, just as if it did not exist.
    """
    sight, found = Sight(snapshot, viewer), []
    if sight.sees_nodes and (host := snapshot.table.find(subject)):
        row = _host(snapshot, host, _claims(snapshot).get(host.number), sight)
        row.update(_usual_watts(snapshot, host, sight), managers=list(map(_node, host.nodes)))
        found.append({"kind": "node", **row})
    for jobs in snapshot.planner.jobs.values():
        found += _jobs(snapshot, jobs, subject, sight)
    return found


def _jobs(snapshot: Snapshot, jobs: JobDemand, subject: str, sight: Sight) -> Iterator[Json]:
    manager, outlooks = jobs.manager, JobOutlooks(snapshot, jobs, sight)
    view = snapshot.view.nodes[manager.name]
    booting = view.nodes_on(snapshot.view.hosts.booting)

    def row(job: Optional[Job], name: str, outlook: JobOutlook) -> Json:
        nodes = outlook.nodes if sight.sees_nodes else 0
        return {
            "kind": kind_of(job),
            "name": name,
            "id": job.id if job else name,
            "manager": manager.name,
            "state": (job.state if job else JobState.OTHER).value,
            **outlook.as_json(),
            "nodes": view.matcher.names(nodes),
            "booting": view.matcher.names(nodes & booting),
        }

    standing_in = (each.job for each in jobs.requests.standing_in.values() if each.job)
    found = find_jobs(chain(jobs.queue.named_like(subject), standing_in), subject)
    found = [each for each in found if sight.sees_job(manager, each.job)]
    # Of a large array, the tasks that wait are the ones that are asked about.
    found.sort(key=lambda each: each.job.state is JobState.RUNNING)
    for job, task in found[:MOST_ANSWERS]:
        yield row(job, job.name if task is None else subject, outlooks.of_job(job, task))
    setback = jobs.queue.setbacks.get(subject)
    if setback and not jobs.job(subject) and sight.sees_jobs_of(manager, setback.user):
        yield row(None, subject, outlooks.of_lost_job(setback))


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
        "maintenance": host.maintenance.stage.value if host.maintenance else "",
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


def _usual_watts(snapshot: Snapshot, host: Host, sight: Sight) -> Json:
    figures = profile(host.group.watts, host.measured)
    return {
        "usual_watts": {name: each._asdict() for name, each in figures._asdict().items()},
        "cap_watts": snapshot.view.layout.rating_of(host.number).watts,
        "meter_problem": sight.detail(snapshot.meters.problem_of(host)),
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


def _manager(jobs: JobDemand, now: float, waiting: Waiting, sight: Sight) -> Json:
    manager = jobs.manager
    return {
        "name": manager.name,
        "ok": not manager.why_stale(now),
        "failing": manager.failing(now),
        "error": sight.detail(manager.error) or manager.why_stale(now),
        "read_age": None if manager.read_at is None else now - manager.read_at,
        **waiting.counts()._asdict(),
    }
