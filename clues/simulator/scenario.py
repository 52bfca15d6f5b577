"""What a replay assumes of the nodes and of the policy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from clues.base.durations import format_duration
from clues.model.settings import (
    Group,
    HostRules,
    Limits,
    Manager,
    Pace,
    Policy,
    Seconds,
    Settings,
)
from clues.model.watts import Watts

MANAGER = "replay"
_NEVER = 1e10


@dataclass(frozen=True)
class Scenario:
    policy: Literal["fixed", "adaptive", "always-on"] = "fixed"
    idle_time: Seconds = HostRules.idle_time
    spare_nodes: int = 0
    wait_weight: float = Policy.wait_weight
    sleeping: Literal["drained", "schedulable"] = "schedulable"
    busy_watts: float = Watts.busy_watts
    idle_watts: float = Watts.idle_watts
    off_watts: float = Watts.off_watts
    boot_time: Seconds = 180
    shutdown_time: Seconds = 50
    max_booting: Pace = Settings.limits.max_booting
    max_powering_off: int = Settings.limits.max_powering_off

    @classmethod
    def of(cls, site: Settings, nodes: int) -> Scenario:
        """A replay has one kind of node, so it follows the group that has the most."""
        unlisted = nodes - sum(len(group.nodes) for group in site.groups)
        group = max(site.all_groups, key=lambda group: len(group.nodes) or unlisted)
        schedulable = any(manager.sleeping == "schedulable" for manager in site.managers)
        own, whole = group.limits, site.limits
        return cls(
            policy=site.policy.mode,
            idle_time=group.rules.idle_time,
            spare_nodes=max(site.limits.spare_nodes, group.limits.spare_nodes),
            wait_weight=site.policy.wait_weight,
            sleeping="schedulable" if schedulable else "drained",
            max_booting=own.max_booting if own.max_booting.most else whole.max_booting,
            max_powering_off=own.max_powering_off or whole.max_powering_off,
            busy_watts=group.watts.busy_watts,
            idle_watts=group.watts.idle_watts,
            off_watts=group.watts.off_watts,
        )

    def settings(self) -> Settings:
        """No boot or shutdown fails in a replay, so none may be given up as late."""
        rules = HostRules(idle_time=self.idle_time, boot_timeout=_NEVER, poweroff_timeout=_NEVER)
        watts = Watts(self.busy_watts, self.idle_watts, self.off_watts)
        return Settings(
            managers=(Manager(MANAGER, sleeping=self.sleeping),),
            policy=Policy("adaptive" if self.policy == "adaptive" else "fixed", self.wait_weight),
            limits=Limits(
                spare_nodes=self.spare_nodes,
                max_booting=self.max_booting,
                max_powering_off=self.max_powering_off,
            ),
            default_group=Group(rules=rules, watts=watts),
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
