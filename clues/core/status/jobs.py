"""Why a job waits."""

from dataclasses import replace
from typing import Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.base.durations import format_duration
from clues.base.nodelist import fold
from clues.core.fleet.view import NodeView
from clues.core.hosts import fitness
from clues.core.managers.queue import JobGroup
from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity, Placed
from clues.core.placement.classes import Resources, fits
from clues.core.planning import limits
from clues.core.planning.job_demand import MOST_CLAIMS, JobDemand
from clues.core.planning.limits import CapUsage
from clues.core.planning.widening import STEPS
from clues.core.status.hosts import boot_limit
from clues.core.status.snapshot import Snapshot
from clues.model.actions import Reason
from clues.model.jobs import Job, JobState, Part, Shape, Spec
from clues.model.nodes import State
from clues.model.settings import Mode

_JOB_STATES = {
    JobState.RUNNING: Reason("running", "it is running"),
    JobState.BOOTING: Reason("booting", "it has been given nodes, and waits for them to boot"),
    JobState.LIMITED: Reason("blocked", "it waits on a limit of its manager, and not for nodes"),
    JobState.OTHER: Reason(
        "blocked",
        "it does not wait for nodes: it is held, blocked or ending, or the log shows a bad line",
    ),
}
_OUT_OF_USE = "offline, down, disabled or quarantined"


def job_outlook(snapshot: Snapshot, jobs: JobDemand, job: Job) -> tuple[Reason, NodeSet]:
    """Why a job waits, and the nodes that it has claimed."""
    if stand_in := jobs.requests.standing_in.get(job.id):
        return progress(snapshot, jobs, stand_in.nodes, True), stand_in.nodes
    group = jobs.queue.group_of(job.id)
    if job.state is JobState.BOOTING and job.facts.nodes:
        return _awaited_nodes(snapshot, jobs, job)
    if job.state is JobState.OTHER and job.facts.held_by:
        return Reason("blocked", f"it does not wait for nodes: {job.facts.held_by}"), 0
    reason, nodes = _queued(snapshot, jobs, group, job) if group else (_JOB_STATES[job.state], 0)
    lesson = jobs.lessons.by_user(job.shape, snapshot.table.clock.wall).get(job.facts.user)
    if lesson and lesson.job == job.id:
        return _with(reason, f"our first guess was wrong: {lesson.text}"), nodes
    if lesson and group and nodes & group.taught.get(job.facts.user, 0):
        return _with(reason, f"its nodes were chosen since {lesson.text}"), nodes
    return reason, nodes


def _with(reason: Reason, more: str) -> Reason:
    return reason._replace(text=f"{reason.text}; {more}")


def _queued(
    snapshot: Snapshot, jobs: JobDemand, group: JobGroup, job: Job
) -> tuple[Reason, NodeSet]:
    if job.id in group.stalled and (tried := widening_outlook(snapshot, jobs, group)):
        if job.id == group.first_stalled.id:
            return tried
        other = group.first_stalled.id
        text = f"it left ready nodes unused; more are tried for job {other} first, which is like it"
        return Reason("widened", text), 0
    ahead = 0
    for each in group.jobs():
        if each.id == job.id:
            break
        ahead += each.facts.copies
    placed = next((c.placed for c in jobs.claims if c.group is group and not c.widens), None)
    if placed and ahead <= placed.jobs and ahead < group.claiming:
        view = snapshot.view.nodes[jobs.manager.name]
        if nodes := _share(view, placed, group, ahead, job.facts.copies):
            return progress(snapshot, jobs, nodes, ahead < placed.jobs), nodes
    return why_unplaced(snapshot, jobs, group, job), 0


def widening_outlook(
    snapshot: Snapshot, jobs: JobDemand, group: JobGroup
) -> Optional[tuple[Reason, NodeSet]]:
    """If more nodes are being tried for the group: the story so far, and those nodes."""
    widening = jobs.stalls.widening_of(group)
    if widening is None:
        return None
    view = snapshot.view.nodes[jobs.manager.name]
    refused = fold(view.matcher.names(widening.refused)) or "ready nodes"
    story = f"it did not start on {refused}"
    if not widening.held:
        held = bitsets.union(c.placed.nodes for c in jobs.claims if c.group is group)
        capped = ", or for room under a cap" if snapshot.view.layout.caps else ""
        return Reason("full", f"{story}, and waits for nodes with no other job{capped}"), held
    new = fold(view.matcher.names(widening.held & ~widening.refused))
    if not widening.step:
        story += f" earlier, and is tried again on {new}"
    elif new:
        story += f", so it is offered {new} as well (widening {widening.step} of {STEPS})"
    now = progress(snapshot, jobs, widening.held, in_full=True)
    return Reason("widened", f"{story}; {now.text}"), widening.held


def _awaited_nodes(snapshot: Snapshot, jobs: JobDemand, job: Job) -> tuple[Reason, NodeSet]:
    nodes = list(filter(None, map(snapshot.table.nodes[jobs.manager.name].get, job.facts.nodes)))
    reason = _JOB_STATES[job.state]
    for node in nodes:
        check_error = node.host.ready.error and f"its ready check fails: {node.host.ready.error}"
        if cause := fitness.fault(node.host, node) or check_error:
            timeout = format_duration(node.host.group.rules.boot_timeout)
            text = f"it waits for {node.report.name}, for {timeout} at most, but {cause}"
            reason = Reason("node_failing", text)
    return reason, bitsets.of(node.position for node in nodes)


def why_gone(manager: str, setback: str) -> Reason:
    text = f"it left the queue without starting, after {setback}"
    return Reason("node_failed", f"{text}; {manager} then cancels a job that cannot be requeued")


def _share(view: NodeView, placed: Placed, group: JobGroup, ahead: int, copies: int) -> NodeSet:
    """Jobs of one shape are placed together, so one job's nodes are found by doing it again."""
    if group.claiming <= copies or group.shape.whole_cluster:
        return placed.nodes
    capacity, choices = FreeCapacity(view.classes, Budget()), view.matcher.choices(group.shape)
    capacity.place(group.shape, ahead, choices, placed.nodes)
    if ahead == placed.jobs:
        return capacity.hold(group.shape, choices, placed.nodes)
    return capacity.place(group.shape, copies, choices, placed.nodes).nodes


def why_unplaced(snapshot: Snapshot, jobs: JobDemand, group: JobGroup, job: Job) -> Reason:
    stalled = job.id in group.stalled
    view, clock = snapshot.view, snapshot.table.clock
    nodes = view.nodes[jobs.manager.name]
    if not jobs.empty_cluster(view).could_run(group.shape):
        unmet = _unmet(nodes, group.shape) or _over_cap(snapshot)
        return Reason("impossible", f"nothing is booted for it: {unmet}")
    if group.not_before > clock.wall:
        return Reason("not_yet", "its start time is still ahead; nodes boot shortly before it")
    if jobs.sees_all or (jobs.manager.sleeping.picks_nodes and group.reservation):
        text = f"{jobs.manager.name} asks for sleeping nodes itself"
        return Reason("scheduler", text + _out_of_reach(snapshot, nodes, group.shape))
    if stalled and not group.allowance and jobs.manager.sleeping.picks_nodes:
        text = "a cap hides some nodes, and those shown did not start it; others are shown in turn"
        return Reason("claim_lapsed", text)
    if stalled and not group.allowance:
        wait = format_duration(max(1, round(group.retry_at - clock.now)))
        search = jobs.stalls.searches.get(group)
        tried = (search and search.last_tried) or "ready nodes"
        text = f"it did not start on {tried}, so something else blocks it"
        if job.id not in jobs.queue.stall_count:
            text = f"it left ready nodes unused, and {tried} were tried in vain for a job like it"
        return Reason("claim_lapsed", f"{text}; next try in {wait}")
    if len(jobs.claims) >= MOST_CLAIMS:
        return Reason("full", f"it waits behind jobs of {len(jobs.claims)} other shapes")
    capped = ", or over a cap" if view.layout.caps else ""
    return Reason("full", f"every node that suits it is busy or claimed by earlier jobs{capped}")


def _out_of_reach(snapshot: Snapshot, view: NodeView, shape: Shape) -> str:
    """The nodes that suit a job, and that its scheduler cannot give it for now."""
    suitable = bitsets.union(view.matcher.choices(shape).parts) & view.matcher.listed()
    in_reach = view.ready | view.visible_asleep | view.nodes_on(snapshot.view.hosts.busy)
    reports = [view.matcher.reports[each] for each in bitsets.members(suitable & ~in_reach)]
    text = ""
    if hidden := fold(report.name for report in reports if report.hidden):
        paused = ", and clues is paused" if snapshot.view.controls.mode is Mode.PAUSED else ""
        text += f"; hidden from it, as `clues why` explains: {hidden}{paused}"
    if leaving := fold(report.name for report in reports if report.unoffered):
        text += f"; still shutting down: {leaving}"
    return text


def progress(snapshot: Snapshot, jobs: JobDemand, nodes: NodeSet, in_full: bool) -> Reason:
    hosts = snapshot.table.select(nodes & ~snapshot.view.nodes[jobs.manager.name].ready)
    if hosts and all(host.bootable for host in hosts):
        visible = snapshot.view.nodes[jobs.manager.name].visible_asleep
        if in_full and all(visible >> host.number & 1 for host in hosts):
            text = f"the caps have room for its nodes, and {jobs.manager.name} can call for them"
            return Reason("scheduler", text)
        if snapshot.view.controls.dry_run:
            return Reason("dry_run", "its nodes are not booting: this is a dry run")
        if limit := boot_limit(snapshot, hosts[0]):
            return Reason(limit.reason.code, f"its nodes are not booting: {limit.reason.text}")
    if not in_full:
        return Reason("holding", "it waits for busy nodes, and holds the others that it needs")
    if leaving := fold(host.name for host in hosts if host.state is State.STOPPING):
        return Reason("booting", f"it waits for the shutdown of {leaving} to end, and then a boot")
    if hosts:
        nodes_to_come = "1 node" if len(hosts) == 1 else f"{len(hosts)} nodes"
        return Reason("booting", f"it waits for {nodes_to_come} to come up")
    return Reason("ready", f"its nodes are ready, and {jobs.manager.name} has yet to start it")


def _unmet(view: NodeView, shape: Shape) -> str:
    """The first need that leaves no node, or too few. Empty if only a cap is in the way."""
    usable, every = sum(view.classes_when_empty.values()), view.matcher.listed()
    uncapped = view.when_empty(Budget())
    sizes = [(kind.resources, nodes) for kind, nodes in view.classes_when_empty.items()]
    others: dict[Resources, list[int]] = {}
    for position in bitsets.members(every & ~usable):
        report = view.matcher.reports[position]
        others.setdefault(Resources(report.total_slots, report.total), []).append(position)
    sizes += [(resources, bitsets.of(positions)) for resources, positions in others.items()]
    for vnodes, spec in shape.parts:
        nodes = every
        for index, (text, passing) in enumerate(_needs(view, spec, sizes)):
            if not nodes & passing:
                also = " as well as its other needs" if index and passing else ""
                return f"no node meets {text}{also}"
            nodes &= passing
        if not nodes & usable:
            return f"every node that suits it is {_OUT_OF_USE}"
        if not uncapped.could_run(Shape((Part(vnodes, spec),))):
            count, lost = bitsets.size(nodes & usable), bitsets.size(nodes & ~usable)
            more = f" ({lost} more are {_OUT_OF_USE})" if lost else ""
            return f"it needs {vnodes} x {spec.slots:g} slots, and only {count} nodes suit it{more}"
    return "" if uncapped.could_run(shape) else "its parts do not fit on the cluster together"


def _over_cap(snapshot: Snapshot) -> str:
    shed = next((cap for cap in snapshot.view.layout.caps if cap.is_shed), None)
    text = "it needs more than max_watts or max_nodes allows"
    if shed:
        text = f"it needs more than is allowed while {shed.reason.text}"
    pinned = limits.using_caps(snapshot.view, 0, CapUsage.PINNED)
    names = fold(host.name for host in snapshot.table.select(pinned))
    return f"{text} beside {names}, which cannot be switched off" if names else text


def _needs(
    view: NodeView, spec: Spec, sizes: list[tuple[Resources, NodeSet]]
) -> list[tuple[str, NodeSet]]:
    """Each clause of the spec, with the nodes that meet it."""
    matcher = view.matcher
    needs = [(test.text, matcher.passing(test)) for test in spec.tests]
    if spec.hostnames:
        names = ",".join(sorted(spec.hostnames))
        needs.append((f"hostname={names}", matcher.having("hostname", spec.hostnames)))
    if spec.avoided:
        needs.append(("job_avoid", ~matcher.having("hostname", spec.avoided)))
    tiny = Spec(slots=1e-3)
    amounts = [(f"slots={spec.slots:g}", Spec(slots=spec.slots))]
    amounts += [(f"need_{n}={v:g}", replace(tiny, needs=((n, v),))) for n, v in spec.needs]
    amounts += [
        (f"node_need_{n}={v:g}", replace(tiny, needs=((n, v),))) for n, v in spec.node_needs
    ]
    for text, amount in amounts:
        needs.append((text, sum(nodes for resources, nodes in sizes if fits(resources, amount))))
    return needs
