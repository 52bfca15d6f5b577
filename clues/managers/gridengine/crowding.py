"""Finds the hosts that must stay on because, without them, jobs would suspend or crowd others.

With every host on, the scheduler sends a job to an empty one. With those off, it starts the job at
once wherever a queue has a free slot, even if that suspends another job or oversubscribes the
host. No job waits, so no host is booted. The hosts that must stay on are therefore all those to
which such a job could have gone, and not only the one on which it does harm.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from clues.base.nodelist import fold
from clues.managers.gridengine import config
from clues.managers.gridengine.config import UNLIMITED, number
from clues.managers.gridengine.hosts import GridEngineHost
from clues.managers.gridengine.sensors import LOAD
from clues.managers.gridengine.site import GridEngineSite, cores

_SLOTWISE = re.compile(r"slots=(\d+)\s*\((.*)\)")
_SUBORDINATE = (
    "a job in {queues} can suspend others on {hosts} while an empty host is off. To save"
    " power, empty that subordinate_list, or limit the slots of those hosts so that it never acts"
)
_THRESHOLD = (
    "jobs packed into {queues} on {hosts} can reach its suspend_thresholds while an empty host is"
    " off. To save power, set those to NONE"
)
_OVERLAP = (
    "{queues} together can oversubscribe {hosts} while an empty host is off. To save power, set"
    " slots in the complex_values of those hosts"
)


class Harm(NamedTuple):
    text: str
    queues: tuple[str, ...]  # a job that starts in one of these can do it


def needed_on(site: GridEngineSite) -> dict[str, str]:
    """The hosts that must stay on, each with the cause and the way out."""
    scenes: dict[Harm, list[str]] = {}
    for host in site.hosts.values():
        with suppress(KeyError, ValueError):  # nodeinfo calls such a host unknown
            for harm in _harms(site, host):
                scenes.setdefault(harm, []).append(host.name)
    found: dict[str, str] = {}
    for harm, hosts in scenes.items():
        others = _alternatives(site, harm.queues, hosts)
        if len(others) > 1:  # with nowhere else to go, the job would do the same on any cluster
            text = harm.text.format(queues=" and ".join(harm.queues), hosts=fold(hosts))
            found = dict.fromkeys(others, text) | found
    return found


def _alternatives(site: GridEngineSite, queues: tuple[str, ...], scenes: list[str]) -> list[str]:
    """The hosts of these queues, and of others that would take the same job no later."""
    latest: dict[frozenset[str], int] = {}  # by the complexes that a job must request
    for name in scenes:
        for queue in queues:
            forced = site.forced(name, queue)
            latest[forced] = max(latest.get(forced, 0), site.sequence(name, queue) or 0)

    def takes_it(host: str, queue: str) -> bool:
        return queue in queues or any(
            (site.sequence(host, queue) or 0) <= sequence
            and site.forced(host, queue) <= forced
            and all(_offers(site, host, queue, name) for name in forced)
            for forced, sequence in latest.items()
        )

    return [h.name for h in site.hosts.values() if any(takes_it(h.name, q) for q in h.open_queues)]


def _offers(site: GridEngineSite, host: str, queue: str, name: str) -> bool:
    return name in site.limits[host] or name in site.queue_limits(host, queue)


def _harms(site: GridEngineSite, host: GridEngineHost) -> Iterator[Harm]:
    slots = {name: queue.slots for name, queue in host.open_queues.items()}
    settings = site.queue_settings[host.name]
    limit = site.slot_limit(host)
    most = UNLIMITED if limit is None else limit
    lists = {name: settings[name].get("subordinate_list", "") for name in slots}
    thresholds = {name: _thresholds(lists[name], slots[name]) for name in slots}

    def apart(one: str, other: str) -> bool:
        """The first job in either closes the other, so they never both have jobs."""
        return thresholds[one].get(other) == thresholds[other].get(one) == 1

    for name in sorted(slots):
        if slotwise := _SLOTWISE.search(lists[name]):
            below = sum(slots.get(queue, 0) for queue in _below(name, lists))
            suspends = below > 0 and min(most, slots[name] + below) > int(slotwise[1])
        else:
            suspends = any(
                other in slots and count <= slots[name] and count < most and not apart(name, other)
                for other, count in thresholds[name].items()
            )
        if suspends:
            yield Harm(_SUBORDINATE, (name,))
        alarms = config.assignments(settings[name].get("suspend_thresholds", ""))
        if any(_reachable(site, host, *alarm) for alarm in alarms.items()):
            yield Harm(_THRESHOLD, (name,))
    if limit is None:
        for first in sorted(slots):
            together = [first]
            for name in sorted(slots.keys() - {first}):
                if not any(apart(name, other) for other in together):
                    together.append(name)
            if sum(slots[name] for name in together) > _meant_size(host):
                yield Harm(_OVERLAP, tuple(sorted(together)))


def _meant_size(host: GridEngineHost) -> float:
    """One queue with more slots than cores is the site's choice. Unknown cores show no harm."""
    return max(cores(host) or UNLIMITED, *(queue.slots for queue in host.open_queues.values()))


def _thresholds(text: str, slots: float) -> dict[str, float]:
    """For each subordinate queue, the slots that must be in use to suspend it."""
    if _SLOTWISE.search(text):
        return {}
    items = (item.partition("=") for item in config.listed(text))
    return {name: float(count or slots) for name, _, count in items}


def _below(top: str, lists: dict[str, str]) -> set[str]:
    """The queues under one in a tree of slotwise subordination."""
    found, due = {top}, [top]
    while due:
        if slotwise := _SLOTWISE.search(lists.get(due.pop(), "")):
            due += {item.partition(":")[0] for item in config.listed(slotwise[2])} - found
            found.update(due)
    return found - {top}


def _reachable(site: GridEngineSite, host: GridEngineHost, name: str, value: str) -> bool:
    """Whether two or more jobs that keep to their slots can reach a suspend threshold."""
    size = site.size(host)
    if size < 2:
        return False
    if name.startswith("np_load_"):
        return size / (cores(host) or size) >= number(value)
    if name.startswith("load_"):
        return size >= number(value)
    # A site's own sensor, such as one for a desktop's keyboard, does not depend on the packing,
    # and a threshold on a consumable suspends nothing.
    return bool(LOAD.fullmatch(name))
