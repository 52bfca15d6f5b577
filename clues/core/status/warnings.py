"""What `status` warns of."""

from collections.abc import Iterator

from clues.base.nodelist import fold
from clues.core.planning import limits
from clues.core.status.snapshot import Snapshot
from clues.model.actions import Reason


def warnings(snapshot: Snapshot) -> Iterator[Reason]:
    controls = snapshot.view.controls
    if controls.disk_error:
        yield Reason("disk", f"saving fails, so nothing is powered off: {controls.disk_error}")
    if controls.doubt:
        yield Reason("wishes_lost", controls.doubt)
    if controls.slips:
        yield Reason("slip", controls.slips)
    yield from breakers(snapshot)
    yield from (Reason("no_way_back", text) for text in _no_way_back(snapshot))
    for manager in snapshot.table.managers.values():
        if not manager.can_drain:
            yield Reason("no_drain", manager.no_drain_warning)
        if manager.not_set_up:
            yield manager.set_up_warning
    yield from (Reason("needed_on", text) for text in _needed_on(snapshot))
    if snapshot.view.layout.caps:
        yield from (Reason("cap_missed", text) for text in _caps_that_cannot_bind(snapshot))


def breakers(snapshot: Snapshot) -> Iterator[Reason]:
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
