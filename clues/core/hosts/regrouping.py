"""Restored hosts under a [hosts] section that may have changed since they were saved.

What was known of a machine follows its nodes, whether they are renamed, parted or joined.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf
from typing import Any, Optional

from clues.core.hosts.host import Exclusion, Host
from clues.model.settings import Settings


def regroup(saved: Iterable[Host], settings: Settings) -> dict[str, Host]:
    """By `Settings.host_key`."""
    hosts: dict[str, Host] = {}
    for host in saved:
        for key, part in _parts(host, settings):
            hosts[key] = _joined(hosts[key], part) if key in hosts else part
    return hosts


def longer(first: Optional[Exclusion], second: Optional[Exclusion]) -> Optional[Exclusion]:
    return max(filter(None, (first, second)), key=lambda each: each.until or inf, default=None)


def _parts(host: Host, settings: Settings) -> Iterator[tuple[str, Host]]:
    own_key = settings.host_key(host.name)
    names = {own_key: settings.host_name(host.name)}
    nodes: dict[str, dict[str, Any]] = defaultdict(dict)
    for node_key, stored in host.unlisted.items():
        name = node_key.partition(" ")[2]
        key = settings.host_key(name)
        nodes[key][node_key] = stored
        names.setdefault(key, settings.host_name(name))
    if names == {own_key: host.name}:
        yield own_key, host
        return
    for key, own in (nodes or {own_key: {}}).items():
        yield key, replace(host, name=names[key], group=settings.group_of(names[key]), unlisted=own)


def _joined(first: Host, second: Host) -> Host:
    """If they disagree about the power, the machine is not taken to be off."""
    kept = max(first, second, key=lambda each: (not each.never_seen, each.powered))
    return replace(
        kept,
        unlisted={**first.unlisted, **second.unlisted},
        exclusion=longer(first.exclusion, second.exclusion),
        maintenance=first.maintenance or second.maintenance,
        quarantine=first.quarantine or second.quarantine,
    )
