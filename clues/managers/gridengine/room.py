"""Which queues of a host take a job, and how much of the job they hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from clues.managers import plugin_io
from clues.managers.gridengine import config
from clues.managers.gridengine.config import UNLIMITED
from clues.managers.gridengine.hosts import CROWDED, GridEngineHost, Instance
from clues.managers.gridengine.queue import QstatEntry
from clues.managers.gridengine.quotas import QuotaScope
from clues.managers.gridengine.site import GridEngineSite

_ROUNDING = 1e-9


class VnodeRequest(NamedTuple):
    slots: int
    amounts: Mapping[str, float]  # of consumables
    alone: bool  # the job has only one on a host
    exclusive: bool
    scope: QuotaScope  # with no queue or host


class HostRoom(NamedTuple):
    """How many vnodes fit on a host."""

    real: int
    apparent: int  # going by its line of nodeinfo, which shows no quota or queue consumable


def queues_of(host: GridEngineHost) -> dict[str, Instance]:
    """A wholly closed host is offline, which the engine knows and can give as the reason."""
    return host.open_queues or host.queues


class RoomFinder:
    def __init__(self, site: GridEngineSite) -> None:
        self._site = site
        # Hosts that are alike give the same answers, so only the first of each kind is examined.
        firsts: dict[str, str] = {}
        self.example = {name: name for name in site.hosts}
        for name, host in site.hosts.items():
            with suppress(KeyError, ValueError):  # a value that we cannot read
                self.example[name] = firsts.setdefault(self._kind(host), name)

    def _kind(self, host: GridEngineHost) -> str:
        site, name = self._site, host.name
        access = ("user_lists", "xuser_lists", "projects", "xprojects")
        facts = (
            [(queue, one.slots, one.used) for queue, one in queues_of(host).items()],
            [site.host_settings[name].get(key) for key in access],
            (site.limits[name], site.queue_settings[name], site.quotas.view_of(name)),
            (host.values.get("num_proc"), host.down, bool(host.open_queues)),
            [bool(one.states & CROWDED) for one in host.queues.values()],
            self._in_use(host) if host.used else None,
        )
        return repr(facts)

    def _in_use(self, host: GridEngineHost) -> object:
        site = self._site
        if any(site.queue_limits(host.name, queue) for queue in host.queues):
            return host.name  # what is left of a queue's consumables is read only when needed
        return host.used, site.taken(host), self._left(site.limits[host.name], _texts(host))

    def standing(self, user: str) -> str:
        """Equal for two users whom the access lists and the quotas treat alike."""
        listed = [self._site.groups.on_list(user, name) for name in self._access_lists]
        return repr((listed, self._site.quotas.standing(user)))

    @cached_property
    def _access_lists(self) -> list[str]:
        site = self._site
        queues = (one for own in site.queue_settings.values() for one in own.values())
        settings = [*queues, *site.host_settings.values()]
        texts = {one.get(key, "") for one in settings for key in ("user_lists", "xuser_lists")}
        return sorted({name for text in texts for name in config.listed(text)})

    def obstacle(self, job: QstatEntry, checkpointing: str, host: str, queue: str) -> str:
        """What surely keeps the job out of an instance that qselect lists, or ""."""
        site = self._site
        own = site.queue_settings[host][queue]
        if queue not in queues_of(site.hosts[host]):
            return "queue"
        for settings in (own, site.host_settings[host]):
            allowed, barred = (
                config.listed(settings.get(k, "")) for k in ("projects", "xprojects")
            )
            if site.groups.shut_out(job.user, settings):
                return "user"
            if job.project in barred or (allowed and job.project not in allowed):
                return "project"
        if site.forced(host, queue).difference(job.requests_of(True), job.slave_requests):
            return "forced"
        if checkpointing:
            return "" if checkpointing in config.listed(own.get("ckpt_list", "")) else "ckpt"
        return "" if job.environment or "BATCH" in (own.get("qtype") or "BATCH") else "qtype"

    def room(self, vnode: VnodeRequest, name: str, queues: Iterable[str], now: bool) -> HostRoom:
        """Beside the jobs that run `now`, or else on the empty host."""
        site, host = self._site, self._site.hosts[name]
        used = host.used if now else 0
        if used and (vnode.exclusive or site.taken(host)):
            return HostRoom(0, 0)
        left = self._left(site.limits[name], _texts(host) if used else {})
        apparent = min(site.size(host) - used, _slots_in(left, vnode))
        slots = {queue: self._queue_slots(vnode, host, queue, now) for queue in queues}
        real = min(apparent, self._within_quotas(vnode, name, slots, now))
        most = 1 if vnode.alone else int(UNLIMITED)
        return HostRoom(*(min(most, max(0, int(n // vnode.slots))) for n in (real, apparent)))

    def _queue_slots(
        self, vnode: VnodeRequest, host: GridEngineHost, name: str, now: bool
    ) -> float:
        queue, limits = host.queues[name], self._site.queue_limits(host.name, name)
        if now and not host.down and queue.states & CROWDED:
            return 0
        used = queue.used if now else 0
        in_use = used and limits.keys() & vnode.amounts.keys()
        remains = self._queue_remains.get(f"{name}@{host.name}", {}) if in_use else {}
        return min(queue.slots - used, _slots_in(self._left(limits, remains), vnode))

    def _left(self, limits: Mapping[str, str], remains: Mapping[str, str]) -> dict[str, float]:
        kinds = (self._site.complexes[name] for name in limits)
        return {k.name: k.amount(remains.get(k.name, limits[k.name])) for k in kinds if k.counted}

    def _within_quotas(
        self, vnode: VnodeRequest, host: str, slots: Mapping[str, float], now: bool
    ) -> float:
        """A counter lets through only so many slots in all the queues that it covers."""
        quotas, most = self._site.quotas, sum(slots.values())
        limits = {q: quotas.limits(vnode.scope._replace(queues=q, hosts=host)) for q in slots}
        allowed = {
            counter: _slots_in(
                {counter.resource: limit - (quotas.used.get(counter, 0) if now else 0)}, vnode
            )
            for own in limits.values()
            for counter, limit in own.items()
        }
        for counter, count in allowed.items():
            most = min(most, count + sum(n for q, n in slots.items() if counter not in limits[q]))
        return min(
            most, sum(min([n, *map(allowed.__getitem__, limits[q])]) for q, n in slots.items())
        )

    @cached_property
    def _queue_remains(self) -> dict[str, dict[str, str]]:
        """What is left of the consumables in each instance. Root is named to list few jobs."""
        names = ",".join(name for name, kind in self._site.complexes.items() if kind.counted)
        text = plugin_io.run("qstat", "-xml", "-f", "-F", names, "-s", "r", "-u", "root")
        return {
            queue.findtext("name", ""): {
                r.attrib["name"]: r.text or "" for r in queue.iter("resource")
            }
            for queue in config.parse_xml(text).iter("Queue-List")
        }


def _texts(host: GridEngineHost) -> dict[str, str]:
    return {name: value.text for name, value in host.values.items() if value.source[:1] == "h"}


def _slots_in(left: Mapping[str, float], vnode: VnodeRequest) -> float:
    """How many of the job's slots these amounts are enough for."""
    costs = {**vnode.amounts, "slots": vnode.slots}
    counts = (left[name] / cost * vnode.slots for name, cost in costs.items() if name in left)
    return max(0, math.floor(min(counts, default=UNLIMITED) + _ROUNDING))
