"""Runs one manager's plugin, and turns what it prints into events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from clues.base.errors import CluesError
from clues.config.server import ServerSettings
from clues.daemon.hooks import Hooks
from clues.daemon.log import Log
from clues.managers.lines import Reader
from clues.managers.plugin import find_plugin
from clues.model.events import Reading
from clues.model.settings import Manager
from clues.process import run_program


class Plugin(Protocol):
    @property
    def can_drain(self) -> bool: ...

    @property
    def can_hide(self) -> bool: ...

    @property
    def can_reserve(self) -> bool: ...

    def run(self, verb: str, nodes: Sequence[str] = ()) -> str:
        """The output of one of its scripts. Raises CluesError, and ends in time."""


class ScriptPlugin:
    def __init__(self, manager: Manager, server: ServerSettings, scratch: str = "") -> None:
        """With a `scratch` folder, its scripts write there and not in the daemon's."""
        self._manager = manager
        self._folders = (scratch, "") if scratch else (server.state_dir, server.recovery_dir)
        self._state_dir = server.state_dir
        self._found = find_plugin(manager.name, server.plugin_dir)
        optional = ("jobinfo", "schedule", "ping")
        self._left_out = {verb for verb in optional if not self._found.command(verb)}
        self.can_drain, self.can_hide = self._found.can_drain, self._found.can_hide
        self.can_reserve = self._found.can_reserve

    def run(self, verb: str, nodes: Sequence[str] = ()) -> str:
        command = self._found.command(verb)
        if command is None:
            if verb in self._left_out:
                return ""
            raise CluesError(f"{self._found.folder / self._found.name}.{verb} is missing")
        environment = self._found.environment(self._manager, *self._folders)
        if self._found.shipped:  # by this, Slurm's plugin tells one daemon from another
            environment["CLUES_DAEMON"] = self._state_dir
        return run_program([*command, *nodes], self._manager.command_timeout, environment).stdout


class ManagerSource:
    """A manager's plugin, which a reload may replace, and the lines that it last printed."""

    def __init__(self, name: str, plugin: Plugin) -> None:
        self.name = name
        self.plugin = plugin
        self._reader = Reader(name)
        self._loaded = False

    def read(self, hooks: Hooks, log: Log) -> Reading:
        """Raises CluesError if the nodes could not be read."""
        if self._loaded:
            hooks.run("MONITORING", self.name)
        try:
            nodes, missing, complaints = self._reader.nodes(self.plugin.run("nodeinfo"))
        finally:
            if self._loaded:
                hooks.run("MONITORED", self.name)
        self._loaded = True
        reading = Reading(
            self.name,
            nodes,
            missing,
            not_set_up=self._reader.not_set_up,
            private=self._reader.private,
        )
        try:
            jobs, ended, more = self._reader.jobs(self.plugin.run("jobinfo"))
            reading = replace(reading, jobs=jobs, ended_jobs=ended)
            complaints += more
        # The reader reports each change to a node only once, so the nodes must be delivered even if
        # the jobs cannot be read.
        except Exception as error:
            reading = replace(reading, jobs_error=log.explain(error))
        for complaint in complaints:
            log.warning(complaint)
        return reading
