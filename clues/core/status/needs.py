"""Why a job could not run even on an empty cluster."""

from dataclasses import replace

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.base.nodelist import fold
from clues.core.fleet.view import NodeView
from clues.core.placement.budget import Budget
from clues.core.placement.classes import Resources, fits
from clues.core.planning import limits
from clues.core.planning.limits import CapUsage
from clues.core.status.snapshot import Snapshot
from clues.model.jobs import Part, Shape, Spec

_OUT_OF_USE = "offline, down, disabled or quarantined"


def unmet(view: NodeView, shape: Shape) -> str:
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


def over_cap(snapshot: Snapshot) -> str:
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
