"""Writes a layout as the parts of a jobinfo job, on the hosts where it is likely to start.

The daemon sees a host's slots and consumables, but not the quotas and queue limits that may let a
job have less of it. Those are passed on by leaving hosts out, and as shares of a host.
"""

from __future__ import annotations

from collections import Counter

from clues.base.nodelist import fold
from clues.managers.gridengine.config import resource
from clues.managers.gridengine.layouts import HostOption, Layout, VnodeGroup
from clues.managers.gridengine.sensors import Prospect
from clues.managers.gridengine.site import SHARE, WHOLE_SHARE, GridEngineSite

GridEngineParts = list[tuple[int, dict[str, object]]]  # vnodes, and what each needs
Options = dict[str, HostOption]


def parts_of(site: GridEngineSite, layout: Layout, overdue: bool) -> GridEngineParts:
    """An `overdue` job has had room for long, so our preferences may be what keeps it out."""
    vnodes = sum(group.count for group in layout.groups)
    likely = [_likely(site, group, vnodes, overdue) for group in layout.groups]
    others = likely[-1].values()
    most = max(option.empty.real for option in others)
    uneven = any(one.now.real < min(one.now.apparent, most, vnodes) for one in others)
    if uneven and vnodes > 1 and not overdue and _enough(site, likely[-1], vnodes):
        return _by_room(site, layout, likely, vnodes)
    hidden = most if most < max(option.empty.apparent for option in others) else 0
    pairs = zip(layout.groups, likely)
    return [(group.count, _spec(site, group, options, hidden)) for group, options in pairs]


def _enough(site: GridEngineSite, options: Options, vnodes: int, now: bool = True) -> bool:
    usable = (option for name, option in options.items() if site.hosts[name].open_queues)
    return sum((option.now if now else option.empty).real for option in usable) >= vnodes


def _likely(site: GridEngineSite, group: VnodeGroup, vnodes: int, overdue: bool) -> Options:
    """Leaves out the hosts that promise more than they would give, if the rest are enough."""
    options = group.options
    if not overdue:
        met = {name: one for name, one in options.items() if one.prospect is Prospect.MET}
        hopeful = {name: one for name, one in options.items() if one.prospect <= Prospect.UNKNOWN}
        if _enough(site, met, vnodes):
            options = met
        elif _enough(site, hopeful, vnodes, now=False):
            options = hopeful
    honest = {name: one for name, one in options.items() if one.now.real or not one.now.apparent}
    return honest if _enough(site, honest, vnodes) else options


def _by_room(
    site: GridEngineSite, layout: Layout, likely: list[Options], vnodes: int
) -> GridEngineParts:
    """A part for each amount of room that hosts have, using first those that are up or roomy."""
    masters, options = likely[0], likely[-1]

    def room(name: str) -> int:
        return min(options[name].now.real, vnodes)

    usable = [name for name in options if room(name) and site.hosts[name].open_queues]
    usable.sort(key=lambda name: (site.hosts[name].asleep, -room(name)))
    parts: GridEngineParts = []
    left = {name: room(name) for name in usable}
    if len(layout.groups) > 1:
        first = next((name for name in usable if name in masters and masters[name].now.real), None)
        if first:
            masters = {
                name: masters[name] for name in masters.keys() & left if room(name) == room(first)
            }
            left = {first: left.pop(first) - 1, **left}
        parts.append((1, _spec(site, layout.groups[0], masters, room(first) if first else 0)))
    due = layout.groups[-1].count
    counts: Counter[int] = Counter()
    for name, free in left.items():
        counts[room(name)] += min(free, due)
        due -= min(free, due)
    for size, count in sorted((+counts).items(), reverse=True):
        alike = {name: options[name] for name in usable if room(name) == size}
        parts.append((count, _spec(site, layout.groups[-1], alike, size)))
    return parts


def _spec(
    site: GridEngineSite, group: VnodeGroup, options: Options, most: int
) -> dict[str, object]:
    """A host takes at `most` so many vnodes, unless that is 0."""
    request = group.request
    spec: dict[str, object] = {"slots": request.slots}
    for prefix, amounts in (("need", request.amounts), ("node_need", group.per_host)):
        for name, amount in amounts.items():
            # Otherwise it is counted by queue or over the cluster, and not by host.
            if all(site.hosts[host].offers(name) for host in options):
                spec[f"{prefix}_{resource(name)}"] = amount
    queues = {name for option in options.values() for name in option.queues}
    if len(queues) == 1:
        spec[f"need_slots.{resource(queues.pop())}"] = request.slots
    if most:
        spec[f"need_{SHARE}"] = WHOLE_SHARE // most
    if len(options) < len(site.hosts):
        spec["hostname"] = fold(options)
    return spec | {"job_exclusive": request.exclusive, "job_scatter": request.alone}
