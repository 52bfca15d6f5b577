"""Execution hosts and their queue instances, as `qhost` shows them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from clues.managers import plugin_io
from clues.managers.gridengine import config, messages
from clues.managers.memory import remembered

# A host's value of this complex lists the queues that we disabled on it.
MARK = "clues_disabled"
SEPARATOR = "/"  # no queue's name holds one

# Every queue has these limits, so a host that sets none of its own accepts any request.
QUEUE_LIMIT = re.compile(r"[hs]_(rt|cpu|fsize|data|stack|core|rss|vmem)")
CLOSED = frozenset("dDsCEco")  # by an admin, a calendar or an error
CROWDED = frozenset("aAS")  # by load, or by a job in a superior queue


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
    def drained_by_us(self) -> bool:
        return bool(self.disabled_by_us) and self.disabled == self.queues.keys()

    @cached_property
    def down(self) -> bool:
        return any("u" in queue.states for queue in self.queues.values())

    @cached_property
    def used(self) -> float:
        return sum(queue.used for queue in self.queues.values())

    @cached_property
    def asleep(self) -> bool:
        """The qmaster may show a host as up for minutes after we have switched it off."""
        return self.down or (bool(self.disabled_by_us) and not self.used)

    @property
    def never_started(self) -> bool:
        return "arch" not in self.values

    @cached_property
    def open_queues(self) -> dict[str, Instance]:
        """The queues that would take jobs if the host were up and we had not disabled them."""
        found = {}
        for name, queue in self.queues.items():
            states = queue.states - {"d"} if name in self.disabled_by_us else queue.states
            if queue.slots and not states & CLOSED:
                found[name] = queue
        return found

    def offers(self, name: str) -> bool:
        """Whether nodeinfo gives a total of this consumable."""
        own = name in self.values and self.values[name].source.startswith("h")
        return own or bool(QUEUE_LIMIT.fullmatch(name))


def read_hosts(lapsed: dict[str, Any]) -> dict[str, GridEngineHost]:
    """Reads all hosts, including `global`, and updates `lapsed`.

    When an admin enables a queue by hand, our mark stays on the host. `lapsed` remembers such
    queues for each host, so that if the admin later disables one, we do not take that for our own
    drain. It also remembers those that the qmaster's log shows an admin to have taken over.
    """
    listing = config.parse_xml(plugin_io.run("qhost", "-xml", "-q", "-F"))
    try:
        hosts = {host.name: host for host in map(_host, listing.iter("host"))}
    except (KeyError, ValueError) as error:
        raise plugin_io.CommandError(f"cannot read the output of qhost: {error}") from None
    if "global" not in hosts:
        raise plugin_io.CommandError("qhost did not list the hosts")
    touched = messages.touched_instances()
    for host in hosts.values():
        theirs = {*lapsed.pop(host.name, ()), *touched.get(host.name, ())}
        host.disabled_by_us = (host.queues_in_mark & host.disabled) - theirs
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
