"""Asks `qselect` where a job may run, since it knows patterns, host groups and queue limits, and
lists the instances of hosts that are off.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from clues.managers import plugin_io
from clues.managers.gridengine import config
from clues.managers.gridengine.config import Complex
from clues.managers.gridengine.queue import QstatEntry
from clues.managers.gridengine.sensors import LOAD, STATIC

# qselect matches no host on a value that changes with load, and a host that is off has none.
# What a host has free when idle is close to its total.
_TOTALS = {f"{kind}_free": f"{kind}_total" for kind in ("mem", "swap", "virtual")}
_KEPT = ("pe_name", "slots", "allocation_rule", "user_lists", "xuser_lists")


def question(
    job: QstatEntry, complexes: Mapping[str, Complex], sensed: frozenset[str], unseen: int
) -> str:
    """A cache key that is the same for all jobs that may run in the same places.

    `sensed` names the values of the site's load sensors, which are left out of it. `unseen` counts
    the hosts that have never started, since a host's first start changes the answer.
    """

    def requests(master: bool) -> dict[str, str]:
        found = {}
        for name, value in job.requests_of(master).items():
            kind = complexes.get(name)
            if name in _TOTALS and not (kind and kind.counted):
                found[_TOTALS[name]] = value
            elif not kind or name in sensed or LOAD.fullmatch(name):
                continue
            # qselect also leaves out a host while an exclusive job runs on it.
            elif kind.relation != "EXCL" and (master or kind.consumable != "JOB"):
                found[name] = value
        return found

    master = requests(True), job.master_queues or job.queues
    slaves = (requests(False), job.queues) if job.environment else master
    return json.dumps([job.environment, master, slaves, unseen])


def ask(text: str) -> dict[str, Any]:
    """`ways`: each parallel environment that is meant, with the instances for the master task and
    for the others. `unmet`: the requests that no instance meets.
    """
    pattern, master, slaves, _ = json.loads(text)
    ways: list[dict[str, Any]] = []
    for environment in _environments(pattern):
        parallel = ["-pe", environment["pe_name"]] if pattern else []
        masters = _instances(parallel, *master)
        others = masters if slaves == master else _instances(parallel, *slaves)
        ways.append({**environment, "masters": masters, "slaves": others})
    unmet = []
    if not any(way["masters"]["sure"] and way["slaves"]["sure"] for way in ways):
        wishes = {name: _asking({name: value}) for name, value in master[0].items()}
        wishes["queue"] = _in(master[1])
        unmet = [name for name, words in wishes.items() if not _select(*words)]
    return {"ways": ways, "unmet": unmet}


def _instances(
    parallel: list[str], requests: dict[str, str], queues: list[str]
) -> dict[str, list[str]]:
    """`maybe` are those that lack only a size or an architecture, as a host never started does."""
    sure = _select(*_asking(requests), *parallel, *_in(queues))
    others = {name: value for name, value in requests.items() if not STATIC.fullmatch(name)}
    wider = sure if others == requests else _select(*_asking(others), *parallel, *_in(queues))
    return {"sure": sure, "maybe": sorted(set(wider).difference(sure))}


def _asking(requests: Mapping[str, str]) -> list[str]:
    return [word for name, value in requests.items() for word in ("-l", f"{name}={value}")]


def _in(queues: list[str]) -> list[str]:
    return ["-q", ",".join(queues)] if queues else []


@cache
def _environments(pattern: str) -> list[dict[str, str]]:
    if not pattern:
        return [{}]
    names = plugin_io.run("qconf", "-spl").split()
    meant = (name for name in names if config.matches(pattern, name))
    return [{key: found.get(key, "") for key in _KEPT} for found in config.show("-sp", meant)]


def _select(*options: str) -> list[str]:
    try:
        return plugin_io.run("qselect", *options).split()
    except (plugin_io.CommandError, UnicodeError):
        # It exits 1 for no match and for a value that it cannot read, as it does for no qmaster.
        plugin_io.run("qselect")
        return []
