"""Asks `qselect` where a job may run, since it knows patterns, host groups, access lists and
queue limits, and lists the instances of hosts that are off.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from clues.managers import plugin_io
from clues.managers.gridengine import config
from clues.managers.gridengine.config import Complex
from clues.managers.gridengine.queue import QstatEntry

# qselect matches no host on a value that changes with load, and a host that is off has none.
# What a host has free when idle is close to its total.
_TOTALS = {f"{kind}_free": f"{kind}_total" for kind in ("mem", "swap", "virtual")}


def question(job: QstatEntry, complexes: Mapping[str, Complex], changing: frozenset[str]) -> str:
    """A cache key that is the same for all jobs that may run in the same places.

    `changing` names the load values, which are left out of it.
    """
    requests = {}
    for name, value in job.requests.items():
        kind = complexes.get(name)
        if name in _TOTALS and not (kind and kind.counted):
            requests[_TOTALS[name]] = value
        # qselect also leaves out a host while an exclusive job runs on it.
        elif kind and kind.relation != "EXCL" and name not in changing:
            requests[name] = value
    return json.dumps([job.user, requests, job.environment, job.queues, job.master_queues])


def ask(text: str) -> dict[str, Any]:
    """`ways`: each parallel environment that is meant, with its instances and those for the
    master task. `unmet`: the requests that no instance meets.
    """
    user, requests, pattern, queues, master_queues = json.loads(text)
    wishes = {name: ["-l", f"{name}={value}"] for name, value in requests.items()}
    wishes["user"] = ["-U", user]
    common = [word for words in wishes.values() for word in words]
    wishes["queue"] = _in(queues)
    ways = []
    for environment in _environments(pattern):
        options = list(common)
        if pattern:
            options += ["-pe", environment["pe_name"]]
        instances = _select(*options, *_in(queues))
        masters = _select(*options, *_in(master_queues)) if master_queues else instances
        if instances and masters:
            ways.append({**environment, "instances": instances, "masters": masters})
    unmet = [] if ways else [name for name, words in wishes.items() if not _select(*words)]
    return {"ways": ways, "unmet": unmet}


def _in(queues: list[str]) -> list[str]:
    return ["-q", ",".join(queues)] if queues else []


@cache
def _environments(pattern: str) -> list[dict[str, str]]:
    if not pattern:
        return [{}]
    names = plugin_io.run("qconf", "-spl").split()
    meant = (n for n in names if any(fnmatchcase(n, p) for p in re.findall(r"[^|()\s]+", pattern)))
    kept = ("pe_name", "slots", "allocation_rule")
    return [{key: found.get(key, "") for key in kept} for found in config.show("-sp", meant)]


def _select(*options: str) -> list[str]:
    try:
        return plugin_io.run("qselect", *options).split()
    except (plugin_io.CommandError, UnicodeError):
        # It exits 1 for no match and for a value that it cannot read, as it does for no qmaster.
        plugin_io.run("qselect")
        return []
