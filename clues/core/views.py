"""The engine's state as plain JSON, for `status`, `why` and the dashboard."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple, Optional

from clues.core import breaker, explain
from clues.core.cluster import Cluster
from clues.core.demand import Demand
from clues.core.engine import Engine
from clues.core.hosts import Host
from clues.model.actions import Reason
from clues.model.nodes import NodeReport, State

Json = dict[str, Any]

DEMAND_ROWS = 50  # shapes listed for each manager, oldest first


class NodeRow(NamedTuple):
    name: str
    report: NodeReport
    state: State
    excluded: bool
    retrying: bool  # booting after a failure
    clock: float  # when it was last used, or entered its state


def node_rows(engine: Engine) -> dict[str, list[NodeRow]]:
    cluster = engine.cluster

    def row(name: str, report: NodeReport, host: Host) -> NodeRow:
        clock = cluster.now if host.busy else max(host.since, host.idle_since)
        retrying = host.state is State.BOOTING and host.failures > 0
        return NodeRow(name, report, host.state, host.excluded, retrying, clock + cluster.offset)

    return {
        name: [row(node.name, node.report, node.host) for node in table.nodes.values()]
        for name, table in cluster.tables.items()
    }


def status(engine: Engine, names: Optional[Sequence[str]] = None) -> Json:
    cluster = engine.cluster
    hosts = [host for host in cluster.hosts.values() if host.nodes]
    found = {name: cluster.find(name) for name in names or ()}
    shown = hosts if names is None else list(dict.fromkeys(filter(None, found.values())))
    claims = _claims(engine) if shown else {}
    counts = dict.fromkeys(State, 0)
    watts = always_on = 0.0
    for host in hosts:
        counts[host.state] += 1
        draw, usual = _watts(host)
        watts, always_on = watts + draw, always_on + usual
    return {
        "time": cluster.wall,
        "mode": cluster.mode.value,
        "dry_run": cluster.dry_run,
        "breaker_open": cluster.breaker.open,
        "warnings": _warnings(cluster),
        "watts": round(watts, 2),
        "always_on_watts": round(always_on, 2),
        "counts": {state.value: count for state, count in counts.items()},
        "unknown_names": [name for name, host in found.items() if host is None],
        "managers": [_manager(demand) for demand in engine.demands.values()],
        "nodes": [_node(cluster, host, claims.get(host)) for host in shown],
        "demand": [row for demand in engine.demands.values() for row in _demand(demand)],
    }


def why(engine: Engine, subject: str) -> list[Json]:
    """Everything of that name: a node, and a job in each manager."""
    found = []
    host = engine.cluster.find(subject)
    if host:
        managers = [
            {
                "manager": node.table.name,
                "node": node.name,
                "state": node.report.state.value,
                "drained": node.report.drained,
                "marked": node.marked,
                "free_slots": node.report.free_slots,
                "total_slots": node.report.total_slots,
            }
            for node in host.nodes
        ]
        row = _node(engine.cluster, host, _claims(engine).get(host))
        found.append({"kind": "node", **row, "managers": managers})
    for name, demand in engine.demands.items():
        job = demand.job(subject)
        if job:
            reason, mask = explain.job_outlook(demand, job)
            nodes = demand.table.select(mask)
            found.append(
                {
                    "kind": "job",
                    "name": job.id,
                    "manager": name,
                    "state": job.state.value,
                    "code": reason.code,
                    "reason": reason.text,
                    "nodes": [node.name for node in nodes],
                    "booting": [node.name for node in nodes if node.host.state is State.BOOTING],
                }
            )
    return found


def _watts(host: Host) -> tuple[float, float]:
    return host.group.watts.draw(host.state, host.busy, not host.saves_power)


def _claims(engine: Engine) -> dict[Host, Reason]:
    reasons: dict[Host, Reason] = {}
    for demand in engine.demands.values():
        seen = 0
        for claim in demand.claims:
            nodes, reason = demand.table.select(claim.nodes & ~seen), claim.reason
            reasons.update((node.host, reason) for node in nodes)
            seen |= claim.nodes
    return reasons


def _node(cluster: Cluster, host: Host, claim: Optional[Reason]) -> Json:
    reason, coming, at = explain.outlook(cluster, host, claim)
    idle = host.state is State.ON and not host.busy
    return {
        "name": host.name,
        "state": host.state.value,
        "since": (max(host.since, host.idle_since) if idle else host.since) + cluster.offset,
        "busy": host.busy and host.state is not State.OFF,
        "group": host.group.name,
        "excluded": host.excluded,
        "quarantined": bool(host.quarantine),
        "code": reason.code,
        "reason": reason.text,
        "next": coming if at > cluster.now or host.state is State.OFF else "",
        "next_at": at + cluster.offset if cluster.now < at < inf else None,
        "watts": _watts(host)[0],
    }


def _manager(demand: Demand) -> Json:
    table, now = demand.table, demand.cluster.now
    return {
        "name": table.name,
        "ok": not table.doubt(now),
        "error": table.error or table.doubt(now),
        "read_age": None if table.read_at is None else now - table.read_at,
        "queued_jobs": demand.queue.queued + len(demand.requests.standing_in),
        "waiting_requests": len(demand.requests.waiting),
    }


def _demand(demand: Demand) -> list[Json]:
    claims = {claim.line: claim for claim in demand.claims}
    rows = []
    for line in sorted(demand.queue.lines.values(), key=lambda line: line.first.time)[:DEMAND_ROWS]:
        reason = explain.line_reason(demand, line, claims.get(line), doubted=not line.trusted)
        rows.append(
            {
                "manager": demand.table.name,
                "first_job": line.first.id,
                "jobs": line.trusted_copies + line.doubted_copies,
                "code": reason.code,
                "reason": reason.text,
            }
        )
    return rows


def _warnings(cluster: Cluster) -> list[str]:
    warnings = []
    if cluster.disk_error:
        warnings.append(f"saving fails, so nothing is powered off: {cluster.disk_error}")
    if cluster.breaker.open:
        warnings.append(breaker.OPEN.text)
    for table in cluster.tables.values():
        if not table.can_drain:
            warnings.append(table.no_drain_warning)
    return warnings
