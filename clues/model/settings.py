"""The settings that the engine obeys. Field names are the configuration's keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Literal, NamedTuple, Optional

from clues.model.periods import Weekly
from clues.model.watts import Watts

Seconds = float

_ADDRESS = re.compile(r"\d+(\.\d+){3}")


class Mode(str, Enum):
    """What the admin wants of the whole daemon."""

    RUNNING = "running"
    PAUSED = "paused"  # clues switches nothing of its own accord
    ALL_ON = "all-on"  # everything is booted and stays on


@dataclass(frozen=True)
class Manager:
    name: str
    poll_interval: Seconds = 10
    command_timeout: Seconds = 60
    sleeping: Literal["drained", "schedulable"] = "drained"  # for Slurm, see `config.loader`
    can_drain: bool = True  # not a key: whether the plugin has drain and resume scripts
    can_hide: bool = False  # nor this: whether it has hide, show, requeue and cancel
    can_reserve: bool = False  # nor this: whether it has reserve


class Pace(NamedTuple):
    """So many at once, or so many a minute. 0 is no limit of either kind."""

    most: int = 0
    per_minute: bool = False

    def __str__(self) -> str:
        return f"{self.most}/min" if self.per_minute else str(self.most)


@dataclass(frozen=True)
class Limits:
    """Counted over the cluster in [policy], and over one group in [group]. 0 is no limit."""

    spare_nodes: int = 0
    min_nodes: int = 0
    max_nodes: int = 0
    max_watts: float = 0
    max_booting: Pace = field(default=Pace())
    max_powering_off: int = 0
    boot_block: int = 0


@dataclass(frozen=True)
class HostRules:
    """Applied to each host. A [group] inherits from [policy] those that it does not set."""

    idle_time: Seconds = 900
    boot_timeout: Seconds = 600
    poweroff_timeout: Seconds = 300
    min_on_time: Seconds = 0
    min_off_time: Seconds = 0
    # For these two, None means that the admin has written neither `on` nor `off`.
    force_off: Optional[bool] = None  # cut the power when a soft off has timed out
    cycle_hung: Optional[bool] = None  # power-cycle a hung node with no job, once
    ready_check: str = ""  # a program that must accept the node before our drain is lifted
    power_off_during: tuple[str, ...] = ()  # names of schedules; none means at any time


@dataclass(frozen=True)
class Group:
    name: str = "default"
    nodes: tuple[str, ...] = ()  # unfolded
    rules: HostRules = HostRules()
    limits: Limits = Limits()
    watts: Watts = field(default_factory=Watts)
    metered: bool = True  # unless `meter_interval = 0`


@dataclass(frozen=True)
class Schedule(Weekly):
    """Other settings for certain hours."""

    group: str = ""  # the group that it changes; otherwise the cluster
    idle_time: Optional[Seconds] = None
    spare_nodes: Optional[int] = None
    min_nodes: Optional[int] = None
    max_nodes: Optional[int] = None  # these two make it a shed
    max_watts: Optional[float] = None


@dataclass(frozen=True)
class Policy:
    mode: Literal["fixed", "adaptive"] = "fixed"
    wait_weight: float = 1
    max_wait_job: Seconds = 300
    booking_time: Seconds = 30
    stall_time: Seconds = 180  # a job that leaves ready nodes unused this long is given others
    dry_run: bool = False


@dataclass(frozen=True)
class Settings:
    managers: tuple[Manager, ...] = ()
    policy: Policy = Policy()
    limits: Limits = Limits(max_booting=Pace(300, per_minute=True), max_powering_off=32)
    default_group: Group = Group()  # for hosts that no group lists
    groups: tuple[Group, ...] = ()
    schedules: tuple[Schedule, ...] = ()
    hosts: Mapping[str, str] = field(default_factory=dict)  # [hosts]: lower-case node -> host
    excluded: tuple[str, ...] = ()  # from the excluded-nodes file; `enable` cannot lift these
    has_alert_hook: bool = False

    def host_key(self, node: str) -> str:
        """Nodes with the same key are one machine."""
        name = node.lower()
        if name in self.hosts:
            return self.hosts[name].lower()
        if name in self._named_hosts or _ADDRESS.fullmatch(name):
            return name
        return name.partition(".")[0]

    def host_name(self, node: str) -> str:
        """What the node's machine is called, if it has no name yet."""
        return self.hosts.get(node.lower(), node)

    @property
    def all_groups(self) -> tuple[Group, ...]:
        return (*self.groups, self.default_group)

    def group_of(self, node: str) -> Group:
        return self._group_by_key.get(self.host_key(node), self.default_group)

    @cached_property
    def excluded_keys(self) -> frozenset[str]:
        return frozenset(map(self.host_key, self.excluded))

    @cached_property
    def _named_hosts(self) -> frozenset[str]:
        return frozenset(host.lower() for host in self.hosts.values())

    @cached_property
    def _group_by_key(self) -> dict[str, Group]:
        return {self.host_key(node): group for group in self.groups for node in group.nodes}
