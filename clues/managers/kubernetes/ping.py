"""ping: a node stays Ready for most of a minute after it has died. Only its lease shows life."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress

from clues.base.nodelist import fold
from clues.managers.kubernetes import api
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.node import KubeNode
from clues.managers.kubernetes.pods import ODD
from clues.managers.plugin_io import CommandError

_PATIENCE = 15  # seconds; a kubelet renews its lease every ten
_PAUSE = 2


def ping(
    names: Sequence[str],
    listed: Callable[[str], Iterable[Json]] = api.listed,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> None:
    """Fails unless each node that shows as up renews its lease. No clock of theirs is trusted."""
    deadline = clock() + _PATIENCE
    shown_up = _shown_up(listed("Node"), set(names))
    first = renewals(listed("Lease"))
    silent = shown_up & first.keys()
    while silent:
        if clock() >= deadline:
            raise CommandError(f"the kubelet of {fold(silent)} has been silent for {_PATIENCE}s")
        sleep(_PAUSE)
        latest = renewals(listed("Lease"))
        silent = {name for name in silent if latest.get(name) in (None, first[name])}


def _shown_up(items: Iterable[Json], names: Collection[str]) -> set[str]:
    """A cordoned node is left out. It is pinged before its boot, so it cannot answer."""
    found = set()
    for item in items:
        with suppress(*ODD):
            node = KubeNode(item, time.time())
            if node.name in names and node.ready and not node.closed_by:
                found.add(node.name)
    return found


def renewals(leases: Iterable[Json]) -> dict[str, str]:
    """When each node's kubelet last renewed its lease."""
    found = {}
    for lease in leases:
        with suppress(*ODD):
            found[lease["metadata"]["name"]] = str(lease["spec"]["renewTime"])
    return found
