"""Which partitions will have a job, and on what terms."""

from __future__ import annotations

import grp
import math
import os
import pwd
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from clues.base.nodelist import expand
from clues.managers.slurm.commands import duration, given, integer
from clues.managers.slurm.request import SlurmRequest
from clues.managers.slurm.resources import capped_cpus
from clues.managers.slurm.site import SlurmSite

_Record = Mapping[str, str]


class Terms(NamedTuple):
    """What a partition adds to a request. 0 is no limit and no default."""

    min_nodes: int = 0
    max_nodes: int = 0
    whole_nodes: bool = False
    cpus_per_gpu: int = 0
    memory_per_gpu: int = 0
    cpu_cap: str = ""  # the resource that stands for its MaxCPUsPerNode


def terms_of(site: SlurmSite, names: Sequence[str]) -> Terms:
    """Of several partitions the mildest, since the job may start in any."""
    records = [site.partitions.get(name, {}) for name in names]
    limits = [integer(each.get("MaxNodes", "")) for each in records]
    return Terms(
        min(integer(each.get("MinNodes", "")) for each in records),
        max(limits) if all(limits) else 0,
        all(map(_gives_whole_nodes, records)),
        min(_default(site, each, "DefCpuPerGPU") for each in records),
        min(_default(site, each, "DefMemPerGPU") for each in records),
        capped_cpus(names[0]) if len(names) == 1 and names[0] in site.cpu_caps else "",
    )


def _gives_whole_nodes(partition: _Record) -> bool:
    return partition.get("OverSubscribe") == "EXCLUSIVE" or partition.get("Exclusive") == "NODE"


def _default(site: SlurmSite, partition: _Record, key: str) -> int:
    text = f"{partition.get('JobDefaults', '')},{site.settings.get('JobDefaults', '')}"
    found = re.search(rf"{key}=(\d+)", text)
    return int(found[1]) if found else 0


def takes_least_loaded(site: SlurmSite, names: Sequence[str]) -> bool:
    """Slurm then pays no heed to switches."""
    partitions = (site.partitions.get(name, {}) for name in names)
    return "LLN" in site.consumables or all(each.get("LLN") == "YES" for each in partitions)


def is_up(partition: _Record) -> bool:
    return partition.get("State") in ("UP", "DRAIN")  # a draining one still runs what is queued


def within_limits(partition: _Record, request: SlurmRequest) -> bool:
    """Whether the job keeps to the limits from which a QOS can free it."""
    return 0 < request.least_nodes <= (integer(partition.get("MaxNodes", "")) or math.inf) and (
        request.least_time <= (duration(partition.get("MaxTime", "")) or math.inf)
    )


def lets_in(site: SlurmSite, partition: _Record, request: SlurmRequest) -> bool:
    """Whether its access rules admit the job."""
    user = request.UserName
    is_admin = user in ("root", site.slurm_user)
    hosts = _listed(partition, "AllocNodes", expand)
    groups = _listed(partition, "AllowGroups")
    barred = (
        partition.get("ReqResv") == "YES" and not given(request.Reservation),
        partition.get("RootOnly") == "YES" and not is_admin,
        partition.get("DisableRootJobs") == "YES" and user == "root",
        hosts and given(request.AllocNodes) and request.AllocNodes not in hosts,
        groups and not is_admin and not _is_member(user, frozenset(groups)),
        not allows_qos(partition, request.QOS),
        not _allows(partition, "Accounts", lambda: site.accounts_above(request.Account)),
    )
    return not any(barred)


def allows_qos(partition: _Record, qos: str) -> bool:
    return _allows(partition, "Qos", lambda: {qos})


def _listed(
    partition: _Record, key: str, split: Callable[[str], Sequence[str]] = lambda t: t.split(",")
) -> set[str]:
    text = given(partition.get(key, ""))
    return set() if text in ("", "ALL") else set(split(text))


def _allows(partition: _Record, kind: str, own: Callable[[], set[str]]) -> bool:
    """A list of those allowed overrides one of those denied. Slurm ignores case in both."""
    allowed, denied = (_listed(partition, word + kind) for word in ("Allow", "Deny"))
    if not (allowed or denied):
        return True
    named = {name.lower() for name in allowed or denied} & {name.lower() for name in own()}
    return bool(named) == bool(allowed)


@cache
def _is_member(user: str, groups: frozenset[str]) -> bool:
    """A user whom this machine does not know is given the benefit of the doubt."""
    try:
        own = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except (KeyError, OSError):
        return True
    for name in groups:
        with suppress(KeyError):
            if (int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid) in own:
                return True
    return False
