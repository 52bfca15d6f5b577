"""What each node of a replay draws: by options, else by the configuration, else by its size."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Optional

from clues.base.errors import InputError
from clues.model.settings import Settings
from clues.model.watts import BUILT_IN, Watts, profile
from clues.simulator.cluster import Cluster, ClusterNode, Origin
from clues.simulator.scenario import largest_group

# The built-in watts are those of a small server. Each further CPU and each GPU adds idle and busy
# watts, since on a node with eight GPUs those figures would be a tenth of the truth.
_SMALL_SERVER = 16  # CPUs
_FOR_A_CPU = (1.0, 4.0)
_FOR_A_GPU = (60.0, 300.0)


def with_watts(cluster: Cluster, site: Optional[Settings], given: Mapping[str, float]) -> Cluster:
    """`given` has some of the fields of `Watts`, for every node."""
    site = site or Settings()
    for_all = largest_group(site, cluster) if cluster.origin is Origin.COUNTED else None

    @cache
    def rate(configured: Watts, cpus: int, gpus: int) -> tuple[Watts, bool]:
        figures, watts = profile(configured), configured
        extra = max(0, cpus - _SMALL_SERVER)
        idle, busy = (extra * cpu + gpus * gpu for cpu, gpu in zip(_FOR_A_CPU, _FOR_A_GPU))
        no_idle = figures.idle.source == BUILT_IN and "idle_watts" not in given
        no_busy = figures.busy.source == BUILT_IN and "busy_watts" not in given
        if no_idle and no_busy:
            watts = replace(watts, idle_watts=watts.idle_watts + idle)
        watts = replace(watts, **given)  # type: ignore[arg-type]
        if no_busy:
            watts = replace(watts, busy_watts=watts.busy_watts + busy)
        if not watts.off_watts < watts.idle_watts <= watts.busy_watts:
            raise InputError(
                f"the watts must rise from off ({watts.off_watts:g}) to idle "
                f"({watts.idle_watts:g}) to busy ({watts.busy_watts:g})"
                + ("; give both the idle and the busy watts" if no_idle != no_busy else "")
            )
        return watts, no_idle or no_busy

    def rated(node: ClusterNode) -> ClusterNode:
        configured = (for_all or site.group_of(node.name)).watts
        watts, guessed = rate(configured, 0 if for_all else node.cpus, node.gpus)
        return node._replace(watts=watts, watts_are_guessed=guessed)

    return cluster._replace(nodes=list(map(rated, cluster.nodes)))
