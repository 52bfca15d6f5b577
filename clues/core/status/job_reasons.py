"""The sentences about a queued job: how far its nodes are, or why it has none."""

from typing import Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.base.durations import format_duration
from clues.base.nodelist import fold
from clues.core.fleet.view import NodeView
from clues.core.managers.queue import JobGroup
from clues.core.planning.job_demand import MOST_CLAIMS, JobDemand
from clues.core.planning.widening import STEPS
from clues.core.status import needs
from clues.core.status.hosts import boot_limit
from clues.core.status.snapshot import Snapshot
from clues.model.actions import Reason
from clues.model.jobs import Job, Shape
from clues.model.nodes import State
from clues.model.settings import Mode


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


def why_unplaced(snapshot: Snapshot, jobs: JobDemand, group: JobGroup, job: Job) -> Reason:
    stalled = job.id in group.stalled
    view, clock = snapshot.view, snapshot.table.clock
    nodes = view.nodes[jobs.manager.name]
    if not jobs.empty_cluster(view).could_run(group.shape):
        unmet = needs.unmet(nodes, group.shape) or needs.over_cap(snapshot)
        return Reason("impossible", f"nothing is booted for it: {unmet}")
    if group.not_before > clock.wall:
        return Reason("not_yet", "its start time is still ahead; nodes boot shortly before it")
    if jobs.sees_all or (jobs.manager.sleeping.picks_nodes and group.reservation):
        return _left_to_scheduler(snapshot, jobs.manager.name, group.shape)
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


def _left_to_scheduler(snapshot: Snapshot, manager: str, shape: Shape) -> Reason:
    view = snapshot.view.nodes[manager]
    suitable = bitsets.union(view.matcher.choices(shape).parts) & view.matcher.listed()
    closed = _out_of_reach(snapshot, view, suitable)
    text = f"{manager} has not given it nodes yet"
    if suitable & view.visible_asleep:
        text += ", and calls for sleeping ones itself when it can use them"
    elif not closed:
        text = f"it waits for its turn in {manager}, and not for a boot"
    return Reason("scheduler", text + closed)


def _out_of_reach(snapshot: Snapshot, view: NodeView, suitable: NodeSet) -> str:
    """Those of the nodes that suit a job which its scheduler cannot give it for now."""
    in_reach = view.ready | view.visible_asleep | view.nodes_on(snapshot.view.hosts.busy)
    reports = [view.matcher.reports[each] for each in bitsets.members(suitable & ~in_reach)]
    text = ""
    if hidden := fold(report.name for report in reports if report.hidden):
        paused = ", and clues is paused" if snapshot.view.controls.mode is Mode.PAUSED else ""
        text += f"; clues keeps jobs off {hidden} for now (see `clues why NODE`){paused}"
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
