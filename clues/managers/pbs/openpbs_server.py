"""OpenPBS: what its commands say of hosts, queues, schedulers and jobs."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path

from clues.managers.pbs.formats import PbsRecord, amount, query, section, short, text_of, word
from clues.managers.pbs.marks import has_mark, with_mark

MARK_RESOURCE = "clues_mark"
MARK_KEY = f"resources_available.{MARK_RESOURCE}"
RESERVATION_QUEUE = re.compile(r"[RSM]\d+")

FULL = {"job-busy", "job-exclusive", "job-sharing", "resv-exclusive", "busy"}
PROVISIONING = {"provisioning", "wait-provisioning"}
NOT_OURS = {"maintenance", "unresolvable"}

_LONGEST_COMMENT = 79  # pbsnodes cuts off the rest


def resource_name(name: str) -> str:
    return "gpus" if name == "ngpus" else re.sub(r"[^A-Za-z0-9_]", "_", name)


def keyword(resource: str, value: str) -> str:
    return word(resource if value.lower() == "true" else f"{resource}:{value}")


def states_of(vnode: PbsRecord) -> set[str]:
    return set(vnode.get("state", "").lower().replace(" ", "").split(","))


@dataclass
class OpenPbsHost:
    name: str
    vnodes: dict[str, PbsRecord] = field(default_factory=dict)
    taken_over: bool = False  # it bears our marks, but an admin has set it offline again

    @property
    def live(self) -> list[PbsRecord]:
        """The host's vnodes, without the stale ones, which it no longer has."""
        vnodes = list(self.vnodes.values())
        return [vnode for vnode in vnodes if "stale" not in states_of(vnode)] or vnodes

    @property
    def states(self) -> set[str]:
        return set().union(*map(states_of, self.live))

    def values(self, key: str) -> list[str]:
        return [vnode[key] for vnode in self.live if vnode.get(key)]

    @property
    def comments(self) -> list[str]:
        """The comments on its vnodes, without those that the server wrote itself."""
        return [text for text in self.values("comment") if not text.startswith("node down")]

    @property
    def comment(self) -> str:
        return next(iter(self.comments), "")

    @property
    def comment_is_ours(self) -> bool:
        """Our mark, or else no comment but the server's own."""
        return all(map(has_mark, self.comments))

    @property
    def has_mark_resource(self) -> bool:
        return bool(self.values(MARK_KEY))

    @property
    def mark_value(self) -> str:
        return "drained" if self.comment_takes_mark else self._digest

    @property
    def _digest(self) -> str:
        """Comments that cannot take our mark are left as they are, and this shows any change."""
        return f"drained-{zlib.crc32(repr(self.comments).encode()):08x}"

    @property
    def comment_takes_mark(self) -> bool:
        """Whether pbsnodes, which gives all vnodes one short comment, could give it back whole."""
        marked = with_mark(self.comment)
        same = len(self.comments) in (0, len(self.live)) and len(set(self.comments)) <= 1
        return same and marked.isascii() and len(marked) <= _LONGEST_COMMENT

    @property
    def drained_by_us(self) -> bool:
        return (
            all("offline" in states_of(vnode) for vnode in self.live)
            and (self.comment_is_ours or self._digest in self.values(MARK_KEY))
            and bool(self.comments or self.has_mark_resource)
            and not self.taken_over
        )

    @property
    def closed_by_others(self) -> bool:
        return bool(
            self.states & (NOT_OURS if self.drained_by_us else {"offline", "sleep", *NOT_OURS})
        )

    @property
    def down(self) -> bool:
        return all(states_of(vnode) & {"down", "stale"} for vnode in self.live)

    @property
    def in_use(self) -> bool:
        return bool(self.values("jobs") or self.states & (FULL | PROVISIONING))

    @property
    def stale_mark(self) -> bool:
        return not self.drained_by_us and (self.has_mark_resource or self.stale_comment)

    @property
    def stale_comment(self) -> bool:
        return has_mark(self.comment) and (self.taken_over or "offline" not in self.states)

    @cached_property
    def sizes(self) -> dict[str, float]:
        """Its numeric resources, added up over the vnodes."""
        sizes: dict[str, float] = {}
        for vnode in self.live:
            for resource, text in section(vnode, "resources_available").items():
                if (size := amount(text)) is not None:
                    sizes[resource] = sizes.get(resource, 0) + size
        return sizes

    def has_label(self, resource: str, value: str) -> bool:
        """Whether it meets a request for a resource that is text or a boolean."""
        if resource == "host":
            return short(value) == short(self.name)
        texts = self.values(f"resources_available.{resource}")
        offered = {item.lower() for text in texts for item in text.split(",")}
        if value.lower() == "false":
            return "true" not in offered
        return bool(offered.intersection(value.lower().split(",")))


def read_hosts() -> dict[str, OpenPbsHost]:
    hosts: dict[str, OpenPbsHost] = {}
    for name, vnode in query("", "pbsnodes", "-av").items():
        if vnode:
            host = vnode.get("resources_available.host", name)
            hosts.setdefault(host, OpenPbsHost(host)).vnodes[name] = vnode
    return hosts


def read_queues() -> dict[str, PbsRecord]:
    return query("Queue:", "qstat", "-Qf")


def read_server() -> PbsRecord:
    return next(iter(query("Server:", "qstat", "-Bf").values()), {})


def read_jobs() -> dict[str, PbsRecord]:
    # The JSON form can be broken by one job's name or variables; this one cannot.
    return query("Job Id:", "qstat", "-f", "-w")


def list_schedulers() -> dict[str, PbsRecord]:
    return query("Sched ", "qmgr", "-c", "list sched")


def read_schedulers() -> dict[str, PbsRecord]:
    """The settings of each partition's scheduler, with those of its sched_config if we can read it.

    Only root on the scheduler's machine can.
    """
    schedulers = {}
    for name, attributes in list_schedulers().items():
        if name != "default" and "partition" not in attributes:
            continue
        folder = attributes.get("sched_priv") or pbs_home() / "sched_priv"
        config: PbsRecord = {}
        text = text_of(Path(folder, "sched_config"))
        for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*:(.*)", text):
            # A key can come twice, for prime time and for the rest. Both values are kept.
            config[key] = f"{config.get(key, '')} {value.partition('#')[0]}".strip()
        for name in partition(attributes).split(","):
            schedulers[name] = {**config, **attributes}
    return schedulers


def words(setting: str) -> list[str]:
    """The items of a scheduler's setting, such as `"ncpus, mem"` or `true ALL`."""
    return re.findall(r"[\w.+-]+", setting)


def is_matched(scheduler: PbsRecord, resource: str, value: str) -> bool:
    """Whether a node that lacks this resource is ruled out for a chunk that asks for it."""
    if value.lower() in ("true", "false") or "resources" not in scheduler:
        return True
    optional = words(scheduler.get("resource_unset_infinite", ""))
    return resource in words(scheduler["resources"]) and resource not in optional


def partition(record: PbsRecord) -> str:
    """That of a vnode, a queue or a scheduler."""
    return record.get("partition", "pbs-default")


def hosts_by_queue(
    hosts: Iterable[OpenPbsHost], queues: Mapping[str, PbsRecord]
) -> dict[str, list[OpenPbsHost]]:
    """The hosts that each execution queue may use: its own, or else those of no queue."""
    own: dict[str, dict[str, OpenPbsHost]] = {}
    common: dict[str, dict[str, OpenPbsHost]] = {}
    for host in hosts:
        for vnode in host.live:
            if vnode.get("queue"):
                own.setdefault(vnode["queue"], {})[host.name] = host
            else:
                common.setdefault(partition(vnode), {})[host.name] = host
    return {
        name: list((own.get(name) or common.get(partition(queue), {})).values())
        for name, queue in queues.items()
        if queue.get("queue_type") == "Execution" and not RESERVATION_QUEUE.fullmatch(name)
    }


def pbs_home() -> Path:
    conf = text_of(Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf")))
    named = re.findall(r"(?m)^PBS_HOME=(.+)", conf) or ["/var/spool/pbs"]
    return Path(os.environ.get("PBS_HOME") or named[-1].strip())


@lru_cache(maxsize=4096)
def epoch(text: str) -> int:
    """The commands print local times."""
    if text.isdecimal():
        return int(text)
    return int(datetime.strptime(text, "%a %b %d %H:%M:%S %Y").timestamp())
