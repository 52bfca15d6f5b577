"""Which hosts have their meters read, by which driver, and how often."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Optional

from clues.base.durations import format_duration
from clues.power.meters.choice import make_meter
from clues.power.meters.given import GivenMeter
from clues.power.meters.meter import PowerMeter
from clues.power.meters.rota import MeteredHost, Rota
from clues.power.settings import PowerSettings

# The most readings a second. Each limit stands for about half a core.
MOST_PROGRAMS, MOST_REQUESTS = 20, 200
_NEWS = 1.5  # the stretch must change by this factor before it is mentioned again


class MeterRoster:
    def __init__(self, given: Optional[GivenMeter], warn: Callable[[str], object]) -> None:
        self.hosts: Mapping[str, MeteredHost] = {}
        self.shortest_interval = inf
        self._given = given
        self._warn = warn
        self._meters: dict[tuple[PowerSettings, str], PowerMeter] = {}
        self._rotas: dict[tuple[bool, float], Rota] = {}  # by `starts_programs` and interval
        self._sharing: Mapping[str, Sequence[str]] = {}
        self._stretches = {False: 1.0, True: 1.0}  # as last mentioned

    @property
    def next_at(self) -> float:
        return min((rota.next_at for rota in self._rotas.values()), default=inf)

    def due(self, now: float) -> Iterator[MeteredHost]:
        for rota in self._rotas.values():
            yield from rota.due(now)

    def behind_same_bmc(self, host: MeteredHost) -> Sequence[str]:
        return self._sharing.get(host.bmc, (host.name,))

    def arrange(
        self, wanted: Mapping[str, PowerSettings], bin_dir: str, now: float, reloaded: bool
    ) -> None:
        """`wanted` has the hosts in order. What is known of those that stay is kept."""
        self._meters = {
            (settings, bin_dir): self._meter(settings, bin_dir) for settings in set(wanted.values())
        }
        hosts: dict[str, MeteredHost] = {}
        members: dict[tuple[bool, float], list[MeteredHost]] = {}
        sharing: dict[str, list[str]] = {}
        for name, settings in wanted.items():
            if self._given and not self._given.exists(name):
                continue
            host = hosts[name] = self.hosts.get(name) or MeteredHost(name)
            if reloaded or not host.meter:
                host.meter = self._meters[settings, bin_dir]
                host.starts_programs = settings.power != "redfish" and not self._given
                host.bmc = host.meter.shared_bmc(name) or name
                host.wake()
            if host.bmc != name:
                sharing.setdefault(host.bmc, []).append(name)
            members.setdefault((host.starts_programs, settings.meter_interval), []).append(host)
        for name in self.hosts.keys() - hosts.keys():
            self.hosts[name].meter = None
        self.hosts, self._sharing = hosts, sharing
        self._arrange_rotas(members, now)

    def _meter(self, settings: PowerSettings, bin_dir: str) -> PowerMeter:
        known = self._given or self._meters.get((settings, bin_dir))
        return known or make_meter(settings, Path(bin_dir))

    def _arrange_rotas(
        self, members: Mapping[tuple[bool, float], Sequence[MeteredHost]], now: float
    ) -> None:
        self._rotas = {key: self._rotas.get(key) or Rota(now) for key in members}
        self.shortest_interval = min((interval for _, interval in members), default=inf)
        for programs in (False, True):
            alike = {each: hosts for (kind, each), hosts in members.items() if kind == programs}
            stretch = 1 if self._given else self._stretch(programs, alike)
            for interval, hosts in alike.items():
                self._rotas[programs, interval].arrange(hosts, stretch * interval, now)

    def _stretch(self, programs: bool, members: Mapping[float, Sequence[MeteredHost]]) -> float:
        """By how much the intervals must grow, to keep the cost of the readings in bounds."""
        most = MOST_PROGRAMS if programs else MOST_REQUESTS
        rate = sum(len(hosts) / interval for interval, hosts in members.items())
        stretch, mentioned = max(1, rate / most), self._stretches[programs]
        if stretch > 1 and (mentioned == 1 or not 1 / _NEWS < stretch / mentioned < _NEWS):
            self._stretches[programs] = stretch
            count, interval = sum(map(len, members.values())), min(members)
            self._warn(
                f"meter_interval is stretched from {format_duration(interval)} to "
                f"{format_duration(stretch * interval)}: {count} nodes are read by "
                f"{'ipmitool or powerwatts' if programs else 'Redfish'}, and more than {most} "
                "such readings a second would load this machine"
            )
        return stretch
