"""What a replay assumes of the policy, and of how nodes are switched."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from clues.base.durations import format_duration
from clues.model.settings import Group, HostRules, Pace, Policy, Seconds, Settings
from clues.simulator.cluster import Cluster, Origin

SLURMS_IDLE_TIME = 600


@dataclass(frozen=True)
class Scenario:
    policy: Literal["fixed", "adaptive", "always-on"] = "fixed"
    idle_time: Seconds = HostRules.idle_time
    spare_nodes: int = 0
    wait_weight: float = Policy.wait_weight
    sleeping: Literal["drained", "schedulable"] = "schedulable"
    boot_time: Seconds = 180
    shutdown_time: Seconds = 50
    max_booting: Pace = Settings.limits.max_booting
    max_powering_off: int = Settings.limits.max_powering_off

    @classmethod
    def of(cls, site: Settings, cluster: Cluster) -> Scenario:
        """A replay has one policy for all nodes, so it follows the group that has the most."""
        group = largest_group(site, cluster)
        modes = [manager.sleeping for manager in site.managers] or [cls.sleeping]
        own, whole = group.limits, site.limits
        return cls(
            policy=site.policy.mode,
            idle_time=group.rules.idle_time,
            spare_nodes=max(site.limits.spare_nodes, group.limits.spare_nodes),
            wait_weight=site.policy.wait_weight,
            sleeping="schedulable" if "schedulable" in modes else "drained",
            max_booting=own.max_booting if own.max_booting.most else whole.max_booting,
            max_powering_off=own.max_powering_off or whole.max_powering_off,
        )

    def slurms_own(self) -> Scenario:
        """Slurm's power saving at ten minutes: no spares, and nodes boot once a job has them."""
        return replace(
            self, policy="fixed", idle_time=SLURMS_IDLE_TIME, spare_nodes=0, sleeping="schedulable"
        )

    @property
    def keys(self) -> dict[str, str]:
        """The lines of [policy] that set this up."""
        if self.policy == "adaptive":
            own = {"wait_weight": f"{self.wait_weight:g}"}
        else:
            own = {"idle_time": format_duration(self.idle_time)}
        return {"mode": self.policy, **own, "spare_nodes": str(self.spare_nodes)}

    @property
    def label(self) -> str:
        if self.policy == "always-on":
            return "always on"
        knob = f"weight {self.wait_weight:g}"
        if self.policy == "fixed":
            knob = format_duration(self.idle_time)
        spares = f" + {self.spare_nodes:,} spare" if self.spare_nodes else ""
        return f"{self.policy} {knob}{spares}"


def largest_group(site: Settings, cluster: Cluster) -> Group:
    if cluster.origin is Origin.COUNTED:  # its nodes have no names to go by
        unlisted = len(cluster.nodes) - sum(len(group.nodes) for group in site.groups)
        return max(site.all_groups, key=lambda group: len(group.nodes) or unlisted)
    members = Counter(site.group_of(node.name).name for node in cluster.nodes)
    return max(site.all_groups, key=lambda group: members[group.name])
