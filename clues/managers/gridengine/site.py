"""The cluster's configuration, each part read when it is first needed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Optional

from clues.managers.gridengine import config
from clues.managers.gridengine.config import UNLIMITED, number
from clues.managers.gridengine.groups import Memberships
from clues.managers.gridengine.hosts import GridEngineHost, current_hosts
from clues.managers.gridengine.quotas import Quotas

# Every host has this much of one more resource. A job that a limit unknown to the daemon lets have
# only N vnodes on a host asks for an Nth of it with each.
SHARE, WHOLE_SHARE = "host.share", 1_000_000

_OVERRIDE = re.compile(r",?\s*\[([^=\]]+)=([^\]]*)\]")
_QUEUE_SETTINGS = (
    *("seq_no", "qtype", "ckpt_list", "complex_values", "subordinate_list", "suspend_thresholds"),
    *("user_lists", "xuser_lists", "projects", "xprojects"),
)


class GridEngineSite:
    def __init__(self) -> None:
        everything = current_hosts()
        self.cluster = everything["global"]
        self.hosts = {name: host for name, host in everything.items() if host.queues}
        self.complexes = config.complexes()
        self.scheduler = config.scheduler()
        self.groups = Memberships()

    @cached_property
    def host_settings(self) -> dict[str, dict[str, str]]:
        found = {host.get("hostname"): host for host in config.show("-se", self.hosts)}
        return {name: found.get(name, {}) for name in self.hosts}

    @cached_property
    def limits(self) -> dict[str, dict[str, str]]:
        """Each host's `complex_values`. qhost gives only what remains of a consumable."""
        return {
            name: config.assignments(settings.get("complex_values", ""))
            for name, settings in self.host_settings.items()
        }

    @cached_property
    def queue_settings(self) -> dict[str, dict[str, dict[str, str]]]:
        """By host and queue, with the overrides for that host and its groups applied."""
        found: dict[str, dict[str, dict[str, str]]] = {
            name: {queue: {} for queue in host.queues} for name, host in self.hosts.items()
        }
        names = sorted({queue for queues in found.values() for queue in queues})
        for queue in config.show("-sq", names):
            instances = {
                h: own[queue["qname"]] for h, own in found.items() if queue["qname"] in own
            }
            for key in _QUEUE_SETTINGS:
                text = queue.get(key, "")
                default, overrides = _OVERRIDE.sub("", text), self._overrides(text)
                for host, settings in instances.items():
                    settings[key] = overrides.get(host, default)
        return found

    def _overrides(self, text: str) -> dict[str, str]:
        pairs = dict(_OVERRIDE.findall(text))
        groups = (name for name in pairs if name.startswith("@"))
        return {host: pairs[group] for group in groups for host in self.groups.hosts(group)} | pairs

    def queue_limits(self, host: str, queue: str) -> dict[str, str]:
        return config.assignments(self.queue_settings[host][queue].get("complex_values", ""))

    def forced(self, host: str, queue: str) -> frozenset[str]:
        """The complexes that a job must request to run in this instance."""
        names = (self.limits[host].keys() | self.queue_limits(host, queue)) & self.complexes.keys()
        return frozenset(name for name in names if self.complexes[name].requestable == "FORCED")

    def sequence(self, host: str, queue: str) -> Optional[int]:
        """The instance's `seq_no`, if the scheduler goes by it."""
        if self.scheduler.get("queue_sort_method") != "seqno":
            return None
        return int(self.queue_settings[host][queue].get("seq_no") or 0)

    @cached_property
    def quotas(self) -> Quotas:
        return Quotas(self.complexes, self.groups, self.fixed_values)

    def fixed_values(self, host: str) -> Mapping[str, str]:
        reported = {name: value.text for name, value in self.hosts[host].values.items()}
        return reported | self.limits[host]

    def slot_limit(self, host: GridEngineHost) -> Optional[float]:
        """What the site allows in all the host's queues together, if it says."""
        own = self.limits[host.name].get("slots")
        if own is not None:
            return number(own)
        slots = {name: queue.slots for name, queue in host.open_queues.items()}
        return self.quotas.host_slots(host.name, slots, cores(host))

    def size(self, host: GridEngineHost) -> float:
        """Queues overlap. They add up as far as the site's limit or, without one, the cores."""
        sizes = [queue.slots for queue in (host.open_queues or host.queues).values()]
        own = number(self.limits[host.name].get("slots", str(UNLIMITED)))
        return min(own, sum(sizes), max(*sizes, self.slot_limit(host) or cores(host)))

    def taken(self, host: GridEngineHost) -> bool:
        """Whether an exclusive job runs on it."""
        limits = self.limits[host.name]
        return bool(host.used) and any(
            self.complexes[name].relation == "EXCL"
            and number(limits[name])
            and not number(value.text)
            for name, value in host.values.items()
            if name in limits
        )


def cores(host: GridEngineHost) -> float:
    """0 for a host that has never started."""
    return number(host.values["num_proc"].text) if "num_proc" in host.values else 0
