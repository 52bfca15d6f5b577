"""`clues doctor`: checks that only read."""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial

from clues.base.errors import CluesError
from clues.base.text import counted
from clues.config import Config
from clues.managers.plugin import PluginFolder, find_plugin
from clues.model.nodes import NodeReport, Seen
from clues.model.settings import Manager
from clues.report.prices_file import describe_prices
from clues.setup import managers
from clues.setup.findings import Finding, error, ok, warning
from clues.setup.power_checks import check_power
from clues.setup.scripts import check_script
from clues.setup.server_checks import check_daemon, check_state_folder
from clues.setup.service_checks import enter_service_environment
from clues.setup.survey import survey, this_machine

_VERBS = ("nodeinfo", "jobinfo", "drain", "resume")


class Doctor:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.listed: dict[str, list[NodeReport]] = {}  # by manager, once `findings` has run

    def findings(self) -> Iterator[Finding]:
        config = self.config
        yield from enter_service_environment(config.path)
        yield from _check_config(config)
        yield from _check_prices(config)
        yield from check_state_folder(config)
        for manager in config.settings.managers:
            self.listed[manager.name] = yield from _check_manager(config, manager)
        yield from check_daemon(config, self.listed)
        hosts: dict[str, NodeReport] = {}
        for node in (node for nodes in self.listed.values() for node in nodes):
            hosts.setdefault(config.settings.host_key(node.name), node)
        if self.listed and all(self.listed.values()):
            yield from _check_names(config, hosts)
        yield from check_power(config, list(hosts.values()))


def _check_config(config: Config) -> Iterator[Finding]:
    settings = config.settings
    note = "; dry_run = on, so nothing is switched yet" if settings.policy.dry_run else ""
    yield ok("config", f"{config.path} is valid{note}")
    if not settings.managers:
        yield error("config", "it names no manager", "add a section such as [manager slurm]")
    programs = {hook.path: f"the hook {name.lower()}" for name, hook in config.hooks.items()}
    for group in (settings.default_group, *settings.groups):
        if group.rules.ready_check:
            programs[group.rules.ready_check] = "ready_check"
    for path, role in programs.items():
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):
            text = f"{role} is {path}, which is not an executable file"
            yield error("config", text, "correct the path, or chmod +x the file")
        else:
            yield from check_script("config", path)


def _check_prices(config: Config) -> Iterator[Finding]:
    if not config.report.prices_file:
        return
    try:
        sentences, warnings = describe_prices(config.report, time.time())
    except CluesError as problem:
        yield error("prices", str(problem), "mend the file; until then reports fail")
        return
    yield ok("prices", " ".join(sentences))
    for text in warnings:
        yield warning("prices", text, f"look at {config.report.prices_file}")


def _check_manager(config: Config, manager: Manager) -> Generator[Finding, None, list[NodeReport]]:
    name = manager.name
    try:
        plugin = find_plugin(name, config.server.plugin_dir)
    except CluesError as failure:
        yield error("plugin", str(failure), f"correct [manager {name}] or plugin_dir")
        return []
    faults: list[Finding] = []
    if not plugin.shipped:
        for verb in filter(plugin.command, _VERBS):
            faults += check_script("plugin", _script(plugin, verb))
    yield from faults
    yield from _check_missing_scripts(plugin)
    try:
        found = survey(manager, config.server)
    except CluesError as failure:
        if faults:  # they say how to mend it
            return []
        by_hand = " ".join(plugin.command("nodeinfo") or ())
        mend = f"check that {name} is up and its commands are in PATH, then try {by_hand}"
        yield error("plugin", f"{name}: the nodes cannot be read: {failure}", mend)
        yield from managers.check_unread(config, manager, plugin)
        return []
    yield ok("plugin", f"{name} lists {counted(len(found.nodes), 'node')} in {found.seconds:.1f}s")
    if found.jobs_error:
        mend = f"try {' '.join(plugin.command('jobinfo') or ())}"
        yield error("plugin", f"{name}: the jobs cannot be read: {found.jobs_error}", mend)
    for complaint in found.complaints:
        yield warning("plugin", complaint, "make the script print that line as the contract says")
    if unclear := [node.name for node in found.nodes if node.state is Seen.UNKNOWN]:
        mend = f"look at them in {name}; clues leaves them alone meanwhile"
        yield warning("plugin", f"{name} gives no known state", mend, unclear)
    yield from _check_needed_on(found.nodes)
    if found.seconds > manager.command_timeout / 2:
        text = f"{name} takes over half of command_timeout to read"
        yield warning("plugin", text, f"raise command_timeout in [manager {name}]")
    yield from managers.check(config, manager, plugin, found.nodes)
    return found.nodes


def _check_needed_on(nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    for text in sorted({node.needed_on for node in nodes} - {""}):
        cause, _, way_out = text.partition(". ")
        mend = way_out[:1].lower() + way_out[1:] or "remove that cause, or leave them on"
        names = [node.name for node in nodes if node.needed_on == text]
        yield warning("manager", f"never switched off, since {cause}", mend, names)


def _script(plugin: PluginFolder, verb: str) -> str:
    return f"{plugin.folder / plugin.name}.{verb}"


def _check_missing_scripts(plugin: PluginFolder) -> Iterator[Finding]:
    script = partial(_script, plugin)
    if not plugin.command("jobinfo"):
        text = f"{plugin.name} has no jobinfo script, so only announced jobs boot nodes"
        yield warning("plugin", text, f"write {script('jobinfo')}")
    if missing := [verb for verb in ("drain", "resume") if not plugin.command(verb)]:
        text = (
            f"{plugin.name} has no {' or '.join(missing)} script, so a job that starts on a node "
            "just before its power-off is lost"
        )
        yield warning("drain", text, f"write {' and '.join(map(script, missing))}")


def _check_names(config: Config, hosts: Mapping[str, NodeReport]) -> Iterator[Finding]:
    settings = config.settings
    lists = {f"[group {group.name}]": group.nodes for group in settings.groups}
    for place, names in {**lists, "excluded_nodes_file": settings.excluded}.items():
        if strangers := [name for name in names if settings.host_key(name) not in hosts]:
            text = f"named in {place}, but no manager lists them"
            yield warning("config", text, "correct or remove the names", strangers)
    excluded = set(map(settings.host_key, settings.excluded))
    exposed = (
        node.name
        for key, node in hosts.items()
        if node.off_when_idle and not node.needed_on and key not in excluded
    )
    if own := this_machine(settings, exposed):
        text = "this is the machine that clues runs on, and it would be powered off when idle"
        yield error("config", text, "list it in the excluded_nodes_file of [policy]", own)
