"""The lines of nodeinfo."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Optional

from clues.managers import plugin_io
from clues.managers.gridengine import accounting, agents, crowding
from clues.managers.gridengine.config import UNLIMITED, Complex, number, resource
from clues.managers.gridengine.hosts import CLOSED, CROWDED, MARK, GridEngineHost
from clues.managers.gridengine.sensors import Sensors
from clues.managers.gridengine.site import SHARE, WHOLE_SHARE, GridEngineSite


def nodeinfo(_: Sequence[str]) -> Iterator[str]:
    site = GridEngineSite()
    Sensors(site)  # notes their values while the hosts are up
    hosts = site.hosts.values()
    up = [host.name for host in hosts if not host.down]
    # An admin's own drain counts too, since `clues poweron` must see such a host come back.
    drained = {h.name for h in hosts if h.disabled_by_us or (h.disabled and not h.open_queues)}
    starts = agents.start_times(up, drained)
    needed, unseen = crowding.needed_on(site), accounting.unseen_jobs()
    for host in hosts:
        try:
            yield _line(site, host, *(each.get(host.name) for each in (starts, needed, unseen)))
        except (KeyError, ValueError):
            yield plugin_io.node_line(host.name, "unknown", {})


def _line(
    site: GridEngineSite,
    host: GridEngineHost,
    started: Optional[str],
    needed: Optional[str],
    last_busy: Optional[str],
) -> str:
    usable, limits, total = host.open_queues, site.limits[host.name], site.size(host)
    down = host.down or (started == "" and host.asleep)
    crowded = not down and all(queue.states & CROWDED for queue in usable.values())
    free = 0.0 if site.taken(host) or (usable and crowded) else max(0.0, total - host.used)
    if any(queue.states - CLOSED - CROWDED - {"u"} for queue in host.queues.values()):
        state = "unknown"
    elif not usable or not total:
        state = "offline"
    elif down:
        state = "down"
    else:
        state = "free" if free else "busy"
    fields: dict[str, object] = {
        **_attributes(host, limits, site.complexes),
        "total_slots": total,
        "free_slots": free,
        "drained": host.drained_by_us,
        "started": started,
        "last_busy": last_busy,
        "queues": sorted(usable),
        "held_by": _why_offline(host) if state == "offline" else None,
        "needed_on": needed,
        "boot_order": min((site.sequence(host.name, q) or 0 for q in usable), default=0) or None,
        f"total_{SHARE}": WHOLE_SHARE,
    }
    if state == "offline":
        fields.update(plugin_io.offline_fields(not host.down and started != ""))
    for name, queue in usable.items():
        fields[f"total_slots.{resource(name)}"] = queue.slots
        fields[f"free_slots.{resource(name)}"] = queue.slots - queue.used if queue.used else None
    for name, kind in site.complexes.items():
        if kind.counted and host.offers(name):
            fields.update(_amounts(host, kind, limits.get(name)))
    return plugin_io.node_line(host.name, state, fields)


def _why_offline(host: GridEngineHost) -> str:
    """Grid Engine keeps no reason for a disabled queue, so its states are all that can be told."""
    if host.open_queues or not host.queues:
        return "it has no slots in any queue"
    states = (f"{name} ({''.join(sorted(one.states))})" for name, one in host.queues.items())
    return plugin_io.sentence(f"its queues are disabled or suspended: {', '.join(states)}")


def _amounts(host: GridEngineHost, kind: Complex, limit: Optional[str]) -> dict[str, float]:
    name = resource(kind.name)
    if limit is None:
        return {f"total_{name}": UNLIMITED}
    amounts = {f"total_{name}": kind.amount(limit)}
    left = host.values.get(kind.name)
    if host.used and left and left.source.startswith("h"):
        amounts[f"free_{name}"] = max(0.0, kind.amount(left.text))
    return amounts


def _attributes(
    host: GridEngineHost, limits: Mapping[str, str], complexes: Mapping[str, Complex]
) -> dict[str, object]:
    """What does not change with load, for the expressions of `clues new-job`."""
    fixed = [name for name in limits if complexes[name].consumable == "NO" and name != MARK]
    fields: dict[str, object] = {resource(name): limits[name] for name in fixed}
    if "arch" in host.values:
        fields["arch"] = host.values["arch"].text
    if "mem_total" in host.values:
        fields["total_mem"] = int(number(host.values["mem_total"].text) / 2**20)
    return fields
