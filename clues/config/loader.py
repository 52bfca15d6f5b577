"""Finds the configuration file and builds the settings from its sections."""

from __future__ import annotations

import os
import shlex
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from clues import share_dir
from clues.base.errors import InputError
from clues.base.nodelist import MAX_NAMES
from clues.config import contradictions
from clues.config.contradictions import Sections, known_name
from clues.config.ini import ConfigError, Section, split
from clues.config.node_names import read_exclusions, read_names
from clues.config.schema import Exclusions, Members, build, check_names
from clues.config.server import ServerSettings
from clues.config.values import machine_zone, path_from
from clues.files import read_text
from clues.model.periods import Weekly
from clues.model.settings import (
    Group,
    HostRules,
    Limits,
    Manager,
    Policy,
    Schedule,
    Settings,
)
from clues.model.watts import Watts
from clues.power.settings import PowerSettings
from clues.report.settings import ReportSettings, Tariff

if TYPE_CHECKING:
    from clues.power.wrapper import WrappedDriver

DEFAULT_PATH = Path("/etc/clues/clues.conf")
MAX_TARIFFS = 200  # each is compared with every other

W = TypeVar("W", bound=Weekly)


class Hook(NamedTuple):
    path: str
    wait: bool = True
    arguments: tuple[str, ...] = ()  # only the alert hook has any of its own


@dataclass(frozen=True)
class Config:
    path: Path
    server: ServerSettings
    settings: Settings
    power: dict[str, PowerSettings]  # by group name, "default" included
    hooks: dict[str, Hook]  # by upper-case name
    report: ReportSettings

    def driver_for(self, node: str) -> WrappedDriver:
        """The power driver of the node's group. Making one is cheap, and reads no file."""
        # The drivers are slow to import, and most verbs that read the configuration need none.
        from clues.power.choice import make_driver

        settings = self.power[self.settings.group_of(node).name]
        return make_driver(settings, Path(self.server.bin_dir))


def find(path: str | Path | None) -> Path:
    return Path(path or os.environ.get("CLUES_CONFIG") or DEFAULT_PATH).absolute()


def load(path: str | Path | None = None) -> Config:
    found = find(path)
    return parse(_read(found), found)


def load_for_client(path: str | Path | None = None) -> Config:
    """Loads only [server], so that a mistake elsewhere cannot stop an admin reaching the daemon.

    If the default file does not exist, the default settings are used.
    """
    found = find(path)
    text = "" if found == DEFAULT_PATH and not os.path.exists(found) else _read(found)
    return _config([section for section in split(text, found) if section.kind == "server"], found)


def parse(text: str, path: str | Path = DEFAULT_PATH) -> Config:
    """`path` names the text in messages, and relative paths start from its folder."""
    return _config(split(text, Path(path)), Path(path))


def _read(path: Path) -> str:
    try:
        return read_text(path)
    except InputError as error:
        advice = "" if os.path.exists(path) else "; name a configuration with -c, or run clues init"
        raise ConfigError(f"{error}{advice}") from None


def _config(written: list[Section], path: Path) -> Config:
    sections = {
        (kind, ""): Section(path, kind) for kind in ("server", "policy", "hosts", "hooks", "report")
    }
    for section in written:
        check_names(section)
        sections[section.kind, section.name] = section

    def all_of(kind: str) -> list[Section]:
        return [section for section in written if section.kind == kind]

    policy = sections["policy", ""]
    server = _server(sections["server", ""], Path(os.path.realpath(path)))
    for manager in all_of("manager"):
        manager.name = _plugin_name(manager.name, server)
        sections["manager", manager.name] = manager
    hooks = _hooks(sections["hooks", ""])
    settings = Settings(
        managers=tuple(_manager(each, server) for each in all_of("manager")),
        policy=build(policy, Policy),
        limits=build(policy, Limits, **asdict(Settings.limits)),
        default_group=Group(
            rules=_rules(policy, sections),
            watts=_watts(policy, policy),
            metered=_is_metered(policy, policy),
        ),
        groups=_groups(all_of("group"), sections),
        schedules=tuple(_schedule(each, sections) for each in all_of("schedule")),
        hosts=_hosts(sections["hosts", ""]),
        excluded=_excluded(policy),
        has_alert_hook="ALERT" in hooks,
    )
    contradictions.check(settings, sections)
    power = {
        each.name or settings.default_group.name: build(each, PowerSettings, inherits=policy)
        for each in (policy, *all_of("group"))
    }
    report = _report(all_of("tariff"), sections)
    return Config(path, server, settings, power, hooks, report)


def _server(section: Section, path: Path) -> ServerSettings:
    """Each configuration has a folder of its own in `recovery_dir`."""
    server: ServerSettings = build(section, ServerSettings)
    shared = server.recovery_dir or path.with_name("clues-recovery")
    return replace(server, recovery_dir=os.path.join(shared, path.name))


def _plugin_name(written: str, server: ServerSettings) -> str:
    """`Torque` means the plugin `torque`, unless the site has one that is spelt that way."""
    for name in (written, written.lower()):
        if any(
            os.path.isdir(Path(top, name)) for top in (server.plugin_dir, share_dir() / "plugins")
        ):
            return name
    return written


def _manager(section: Section, server: ServerSettings) -> Manager:
    """Slurm's nodes stay schedulable by default, unless the site has a plugin of its own for it."""
    our_slurm = section.name == "slurm" and not os.path.isdir(Path(server.plugin_dir, "slurm"))
    default = "schedulable" if our_slurm else "drained"
    manager: Manager = build(section, Manager, name=section.name, sleeping=default)
    return manager


def _rules(section: Section, sections: Sections) -> HostRules:
    rules: HostRules = build(section, HostRules, inherits=sections["policy", ""])
    windows = tuple(
        known_name(section, "power_off_during", name, "schedule", sections)
        for name in rules.power_off_during
    )
    return replace(rules, power_off_during=windows)


def _groups(written: list[Section], sections: Sections) -> tuple[Group, ...]:
    groups, members = [], 0
    for section in written:
        groups.append(_group(section, sections))
        members += len(groups[-1].nodes)
        if members > MAX_NAMES:
            raise section.error("nodes", f"the groups name more than {MAX_NAMES} nodes")
    return tuple(groups)


def _group(section: Section, sections: Sections) -> Group:
    return Group(
        section.name,
        build(section, Members).nodes,
        _rules(section, sections),
        build(section, Limits),
        _watts(section, sections["policy", ""]),
        _is_metered(section, sections["policy", ""]),
    )


def _is_metered(section: Section, policy: Section) -> bool:
    return bool(build(section, PowerSettings, inherits=policy).meter_interval)


def _watts(section: Section, policy: Section) -> Watts:
    written = "off_watts" in section.entries or "off_watts" in policy.entries
    watts: Watts = build(section, Watts, inherits=policy, off_is_written=written)
    return watts


def _schedule(section: Section, sections: Sections) -> Schedule:
    schedule = _weekly(section, Schedule)
    if schedule.group:
        group = known_name(section, "group", schedule.group, "group", sections)
        schedule = replace(schedule, group=group)
    # As in [policy], 0 is no limit.
    return replace(
        schedule, max_nodes=schedule.max_nodes or None, max_watts=schedule.max_watts or None
    )


def _report(written: list[Section], sections: Sections) -> ReportSettings:
    if len(written) > MAX_TARIFFS:
        raise written[MAX_TARIFFS].error(
            "", f"there are more than {MAX_TARIFFS} tariffs; put the prices in a prices_file"
        )
    tariffs = tuple(_weekly(section, Tariff) for section in written)
    contradictions.check_tariffs(tariffs, sections)
    report: ReportSettings = build(sections["report", ""], ReportSettings, tariffs=tariffs)
    return report


def _weekly(section: Section, owner: type[W]) -> W:
    weekly: W = build(section, owner, name=section.name)
    contradictions.check_dates(weekly, section)
    if "timezone" in section.entries:
        return weekly
    try:
        return replace(weekly, timezone=machine_zone())
    except InputError as error:
        raise section.error("timezone", str(error)) from None


def _hosts(section: Section) -> dict[str, str]:
    """`NODES = HOSTS`, paired in order; several nodes may share one host."""
    table: dict[str, str] = {}
    named = 0
    for key, entry in section.entries.items():
        try:
            nodes, hosts = read_names(key), read_names(entry.text)
        except InputError as error:
            raise section.error(key, str(error)) from None
        named += len(nodes)
        if named > MAX_NAMES:
            raise section.error(key, f"the section names more than {MAX_NAMES} nodes")
        if len(hosts) not in (1, len(nodes)):
            raise section.error(key, f"{len(nodes)} nodes cannot be paired with {len(hosts)} hosts")
        if len(hosts) == 1:
            hosts = hosts * len(nodes)
        for node, host in zip(nodes, hosts):
            if table.setdefault(node, host).lower() != host.lower():
                raise section.error(key, f"{node} is already on {table[node]}")
    return table


def _hooks(section: Section) -> dict[str, Hook]:
    """As in a shell, a program followed by `&` is not waited for."""
    folder = section.path.absolute().parent
    hooks = {}
    for key, (text, _) in section.entries.items():
        command = text.removesuffix("&").strip()
        try:
            words = shlex.split(command) if key == "alert" else [command]
        except ValueError as error:
            raise section.error(key, f"cannot split it into words: {str(error).lower()}") from None
        if words and words[0]:
            program = path_from(folder, words[0])
            hooks[key.upper()] = Hook(program, not text.endswith("&"), tuple(words[1:]))
    return hooks


def _excluded(policy: Section) -> tuple[str, ...]:
    file = build(policy, Exclusions).excluded_nodes_file
    try:
        return read_exclusions(Path(file)) if file else ()
    except InputError as error:
        raise policy.error("excluded_nodes_file", str(error)) from None
