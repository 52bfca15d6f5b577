"""Load values. Grid Engine forgets them while a host is off, so we keep the last of each."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property

from clues.managers.gridengine import config
from clues.managers.gridengine.hosts import QUEUE_LIMIT
from clues.managers.gridengine.site import GridEngineSite
from clues.managers.memory import remembered

# Those that stay known while a host is off, once it has started.
STATIC = re.compile(r"arch|num_proc|(mem|swap|virtual)_total|m_(socket|core|thread|topology)")
# Those that jobs change, and that are at their best on a host that has just booted.
LOAD = re.compile(r"cpu|(np_)?load_\w+|(mem|swap|virtual)_(free|used)|m_topology_inuse")

_OF_EVERY_QUEUE = frozenset(
    ("qname", "hostname", "slots", "tmpdir", "seq_no", "rerun", "calendar", "min_cpu_interval")
)
_RELATIONS = {
    **{"==": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}


class Prospect(IntEnum):
    """Whether a host meets a job's requests for what only a running host can report."""

    MET = 0
    UNKNOWN = 1
    UNMET_LAST_TIME = 2


class Sensors:
    """What the site's own load sensors report."""

    def __init__(self, site: GridEngineSite) -> None:
        self._site = site
        with remembered("sensors") as last:
            for name in last.keys() - site.hosts.keys():
                del last[name]
            for host in site.hosts.values():
                for name, value in host.values.items():
                    if value.source[1:] in ("l", "L") and not _built_in(name):
                        last.setdefault(host.name, {})[name] = value.text
        self._last: dict[str, dict[str, str]] = last

    @cached_property
    def names(self) -> frozenset[str]:
        """The complexes that a sensor has reported, or that nothing else gives a value."""
        site = self._site
        defined = {*_OF_EVERY_QUEUE, *site.cluster.values}
        for host in site.hosts.values():
            defined.update(site.limits[host.name])
            defined.update(*(site.queue_limits(host.name, queue) for queue in host.queues))
        undefined = (name for name in site.complexes.keys() - defined if not _built_in(name))
        return frozenset(undefined).union(*self._last.values())

    def prospect(self, host: str, requests: Mapping[str, str]) -> Prospect:
        """`requests` are for complexes among `names`."""
        values = self._last.get(host, {}) | self._site.limits[host]
        worst = Prospect.MET
        for name, wanted in requests.items():
            if name not in values:
                worst = Prospect.UNKNOWN
            elif not _meets(self._site.complexes[name], wanted, values[name]):
                return Prospect.UNMET_LAST_TIME
        return worst


def _built_in(name: str) -> bool:
    return any(names.fullmatch(name) for names in (STATIC, LOAD, QUEUE_LIMIT))


def _meets(kind: config.Complex, wanted: str, value: str) -> bool:
    if kind.type in ("CSTRING", "HOST"):
        return config.matches(wanted.lower(), value.lower())
    if kind.type.endswith("STRING"):
        return config.matches(wanted, value)
    try:
        return bool(_RELATIONS[kind.relation](config.number(wanted), config.number(value)))
    except (KeyError, ValueError):
        return True
