"""Execution hosts and their queue instances, and the lines of nodeinfo."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Optional
from xml.etree.ElementTree import Element

from clues.managers import plugin_io
from clues.managers.gridengine import agents, config
from clues.managers.gridengine.config import UNLIMITED, Complex, number, resource
from clues.managers.memory import remembered

# A host's value of this complex lists the queues that we disabled on it.
MARK = "clues_disabled"
SEPARATOR = "/"  # no queue's name holds one

# Every queue has these limits, so a host that sets none of its own accepts any request.
_QUEUE_LIMIT = re.compile(r"[hs]_(rt|cpu|fsize|data|stack|core|rss|vmem)")
_CLOSED = frozenset("dDsCEco")  # by an admin, a calendar or an error
_CROWDED = frozenset("aAS")  # by load, or by a job in a superior queue


class Instance(NamedTuple):
    slots: float
    used: float
    states: frozenset[str]


class ComplexValue(NamedTuple):
    source: str  # h for host or g for global; then c consumable, f fixed, l load
    text: str


@dataclass
class GridEngineHost:
    name: str
    queues: dict[str, Instance]
    values: dict[str, ComplexValue]
    disabled_by_us: frozenset[str] = frozenset()  # the queues that we disabled

    @property
    def queues_in_mark(self) -> frozenset[str]:
        mark = self.values.get(MARK)
        return frozenset(mark.text.split(SEPARATOR) if mark else ())

    @property
    def disabled(self) -> frozenset[str]:
        return frozenset(name for name, queue in self.queues.items() if "d" in queue.states)

    @property
    def down(self) -> bool:
        return any("u" in queue.states for queue in self.queues.values())

    @cached_property
    def open_queues(self) -> dict[str, Instance]:
        """The queues that would take jobs if the host were up and we had not disabled them."""
        found = {}
        for name, queue in self.queues.items():
            states = queue.states - {"d"} if name in self.disabled_by_us else queue.states
            if queue.slots and not states & _CLOSED:
                found[name] = queue
        return found

    def offers(self, name: str) -> bool:
        """Whether nodeinfo gives a total of this consumable."""
        own = name in self.values and self.values[name].source.startswith("h")
        return own or bool(_QUEUE_LIMIT.fullmatch(name))


def read_hosts(lapsed: dict[str, Any]) -> dict[str, GridEngineHost]:
    """Reads all hosts, including `global`, and updates `lapsed`.

    When an admin enables a queue by hand, our mark stays on the host. `lapsed` remembers such
    queues for each host, so that if the admin later disables one, we do not take that for our own
    drain.
    """
    listing = config.parse_xml(plugin_io.run("qhost", "-xml", "-q", "-F"))
    try:
        hosts = {host.name: host for host in map(_host, listing.iter("host"))}
    except (KeyError, ValueError) as error:
        raise plugin_io.CommandError(f"cannot read the output of qhost: {error}") from None
    if "global" not in hosts:
        raise plugin_io.CommandError("qhost did not list the hosts")
    for host in hosts.values():
        host.disabled_by_us = (host.queues_in_mark & host.disabled).difference(
            lapsed.pop(host.name, ())
        )
        if host.queues_in_mark - host.disabled_by_us:
            lapsed[host.name] = sorted(host.queues_in_mark - host.disabled_by_us)
    return hosts


def current_hosts() -> dict[str, GridEngineHost]:
    with remembered("lapsed") as lapsed:
        return read_hosts(lapsed)


def _host(element: Element) -> GridEngineHost:
    queues = {}
    for queue in element.iter("queue"):
        facts = {value.attrib["name"]: value.text or "" for value in queue}
        slots, used = float(facts["slots"]), float(facts["slots_used"])
        queues[queue.attrib["name"]] = Instance(slots, used, frozenset(facts["state_string"]))
    values = {
        value.attrib["name"]: ComplexValue(value.attrib["dominance"], value.text or "")
        for value in element.iter("resourcevalue")
    }
    return GridEngineHost(element.attrib["name"], queues, values)


def nodeinfo(_: Sequence[str]) -> Iterator[str]:
    hosts = [host for host in current_hosts().values() if host.queues]
    complexes = config.complexes()
    # qhost gives what remains of a consumable; only qconf has the total.
    limits = {
        host.get("hostname"): config.assignments(host.get("complex_values", ""))
        for host in config.show("-se", (host.name for host in hosts))
    }
    up = [host.name for host in hosts if not host.down]
    starts = agents.start_times(up, drained={host.name for host in hosts if host.disabled_by_us})
    for host in hosts:
        try:
            yield _line(host, starts.get(host.name), limits[host.name], complexes)
        except (KeyError, ValueError):
            yield plugin_io.node_line(host.name, "unknown", {})


def _line(
    host: GridEngineHost,
    started: Optional[str],
    limits: Mapping[str, str],
    complexes: Mapping[str, Complex],
) -> str:
    usable = host.open_queues
    sizes = [queue.slots for queue in (usable or host.queues).values()]
    # Queues overlap, unless a limit on the host shows that they are meant to add up.
    total = min(number(limits["slots"]), sum(sizes)) if "slots" in limits else max(sizes)
    used = sum(queue.used for queue in host.queues.values())
    taken = used and any(
        complexes[name].relation == "EXCL" and number(limits[name]) and not number(value.text)
        for name, value in host.values.items()
        if name in limits
    )
    down = host.down or (started == "" and bool(host.disabled_by_us) and not used)
    crowded = not down and all(queue.states & _CROWDED for queue in usable.values())
    free = 0.0 if taken or (usable and crowded) else max(0.0, total - used)
    if any(queue.states - _CLOSED - _CROWDED - {"u"} for queue in host.queues.values()):
        state = "unknown"
    elif not usable or not total:
        state = "offline"
    elif down:
        state = "down"
    else:
        state = "free" if free else "busy"
    fields: dict[str, object] = {
        "total_slots": total,
        "free_slots": free,
        "drained": bool(host.disabled_by_us) and host.disabled == host.queues.keys(),
        "started": started,
        "queues": sorted(usable),
    }
    for name, queue in usable.items():
        fields[f"total_slots.{resource(name)}"] = queue.slots
        fields[f"free_slots.{resource(name)}"] = queue.slots - queue.used if queue.used else None
    for name, kind in complexes.items():
        if kind.counted and host.offers(name):
            fields.update(_amounts(host, kind, limits.get(name), bool(used)))
    return plugin_io.node_line(host.name, state, {**_attributes(host, limits, complexes), **fields})


def _amounts(
    host: GridEngineHost, kind: Complex, limit: Optional[str], in_use: bool
) -> dict[str, float]:
    name = resource(kind.name)
    if limit is None:
        return {f"total_{name}": UNLIMITED}
    amounts = {f"total_{name}": kind.amount(limit)}
    left = host.values.get(kind.name)
    if in_use and left and left.source.startswith("h"):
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
