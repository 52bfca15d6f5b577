"""Refuses settings that are each valid but cannot hold together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date

from clues import share_dir
from clues.config.ini import Section, suggestion
from clues.model.periods import Weekly
from clues.model.settings import Group, Limits, Schedule, Settings
from clues.report.precedence import ambiguities
from clues.report.settings import Tariff
from clues.report.stretches import days_in_force

Sections = Mapping[tuple[str, str], Section]  # by kind and name

_FLOORS = ("min_nodes", "spare_nodes")


def check(settings: Settings, sections: Sections) -> None:
    policy = sections["policy", ""]
    for manager in settings.managers:
        shipped = (share_dir() / "plugins" / manager.name).is_dir()
        if manager.sleeping == "schedulable" and shipped and manager.name != "slurm":
            raise sections["manager", manager.name].error("sleeping", "only Slurm can do this")
    _check_hosts(settings.default_group, policy)
    _check_floors(settings.limits, policy, settings.limits)
    least = min(group.watts.busy_watts for group in (settings.default_group, *settings.groups))
    _check_cap(settings.limits, policy, least)
    _check_groups(settings, sections)
    groups = {group.name: group for group in settings.groups}
    for schedule in settings.schedules:
        section = sections["schedule", schedule.name]
        _check_floors(schedule, section, Limits(max_nodes=schedule.max_nodes or 0))
        _check_floors(schedule, section, settings.limits)
        if schedule.group in groups:
            _check_floors(schedule, section, groups[schedule.group].limits)


def check_dates(weekly: Weekly, section: Section) -> None:
    """Refuses a schedule or a tariff that could never hold."""
    if weekly.from_ and weekly.until and weekly.until < weekly.from_:
        raise section.error("until", f"is before from = {weekly.from_}")
    in_force = days_in_force(weekly)
    if not in_force:
        raise section.error("dates", "none of these lies between `from` and `until`")
    weekdays = {
        date.fromordinal(day).weekday()
        for first, after in in_force
        for day in range(int(first), int(after))[:7]
    }
    if not weekdays & weekly.days:
        first_day = date.fromordinal(int(in_force[0][0]))
        raise section.error(
            "dates" if weekly.dates else "days",
            f"no date falls on days = {section.entries['days'].text[:60]}; "
            f"{first_day} is a {first_day:%A}",
        )


def check_tariffs(tariffs: Sequence[Tariff], sections: Sections) -> None:
    if found := next(ambiguities(tariffs), None):
        raise sections["tariff", found.tariff].error(found.key, found.problem)


def known_name(section: Section, key: str, name: str, kind: str, sections: Sections) -> str:
    """The name of the section that a value refers to, spelt as in its header."""
    names = {other.lower(): other for other_kind, other in sections if other_kind == kind}
    if name.lower() not in names:
        raise section.error(key, f"there is no [{kind} {name}]{suggestion(name, names.values())}")
    return names[name.lower()]


def _check_groups(settings: Settings, sections: Sections) -> None:
    homes: dict[str, str] = {}
    kept_on = 0
    for group in settings.groups:
        section = sections["group", group.name]
        if group.name.lower() == settings.default_group.name:
            raise section.error("", "this name is taken by the nodes that no group lists")
        if not group.nodes:
            raise section.error("nodes", "a group needs nodes, as in nodes = n[01-16]")
        for node in group.nodes:
            home = homes.setdefault(settings.host_key(node), group.name)
            if home != group.name:
                raise section.error("nodes", f"{node} is also in [group {home}]")
        _check_hosts(group, section)
        _check_floors(group.limits, section, group.limits)
        _check_cap(group.limits, section, group.watts.busy_watts)
        if group.limits.min_nodes > len(group.nodes):
            raise section.error("min_nodes", f"is more than the group's {len(group.nodes)} nodes")
        kept_on += group.limits.min_nodes
        if kept_on > settings.limits.max_nodes > 0:
            raise section.error(
                "min_nodes",
                f"the groups keep {kept_on} nodes on, but [policy] has "
                f"max_nodes = {settings.limits.max_nodes}",
            )


def _check_floors(floors: Limits | Schedule, section: Section, limits: Limits) -> None:
    for key in _FLOORS:
        if (getattr(floors, key) or 0) > limits.max_nodes > 0:
            raise section.error(key, f"is more than max_nodes = {limits.max_nodes}")


def _check_cap(limits: Limits, section: Section, busy_watts: float) -> None:
    if 0 < limits.max_watts < busy_watts:
        raise section.error(
            "max_watts", f"is less than one node's busy_watts = {busy_watts:g}, so none could boot"
        )


def _check_hosts(group: Group, section: Section) -> None:
    written = [key for key in ("off_watts", "idle_watts", "busy_watts") if key in section.entries]
    for lower, higher in zip(written, written[1:]):
        if getattr(group.watts, lower) > getattr(group.watts, higher):
            raise section.error(lower, f"is more than {higher} = {getattr(group.watts, higher):g}")
