"""The configuration in force, and its managers: those it names and those loaded on demand."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Optional

from clues.base.errors import CluesError, InputError
from clues.config import Config, ConfigError
from clues.config.server import ServerSettings
from clues.daemon.effects import Effects
from clues.daemon.log import Log
from clues.daemon.plugins import ManagerSource, Plugin, ScriptPlugin
from clues.managers.lines import Reader
from clues.managers.plugin import find_plugin
from clues.model.actions import Decision, Reason, Save
from clues.model.events import Reconfigured
from clues.model.settings import Manager

# Kept over a restart, or the nodes that such a manager has drained would be stranded.
SAVED_AS = "loaded_managers"


class Managers:
    config: Config  # as written, with those loaded on demand, and what each plugin can do
    written: Config

    def __init__(
        self, effects: Effects, plugins: Optional[Callable[[Manager], Plugin]], log: Log
    ) -> None:
        self._effects = effects
        self._given_plugins = plugins
        self._log = log
        self._sources: dict[str, ManagerSource] = {}
        self._on_demand: list[str] = []
        self._changing = threading.Lock()
        self._load_locks: dict[str, threading.Lock] = {}
        self._failed_at: dict[str, float] = {}

    @property
    def names(self) -> list[str]:
        return list(self._sources)

    def has(self, name: str) -> bool:
        return name in self._sources

    def begin(self, config: Config, on_demand: Iterable[str]) -> None:
        """Puts the first configuration in force. Call it before the engine is made."""
        self.config, self._sources = self._prepare(config, on_demand)
        self._effects.sources = self._sources

    def change(self, config: Optional[Config] = None, *more: str) -> None:
        """Put a configuration in force, or the same one with more managers. All or nothing."""
        with self._changing:
            before = self._on_demand
            config, sources = self._prepare(config or self.written, [*before, *more])
            loop = self._effects.loop

            def take_over() -> None:
                self.config, self._effects.sources = config, sources
                loop.handle(Reconfigured(config.settings))

            if self._on_demand != before:
                loop.record(Save(values={SAVED_AS: self._on_demand}))
            loop.post(take_over)
            # This comes last, so that a call for a new manager is queued after the engine has
            # learnt of it.
            self._sources = sources

    def load_on_demand(self, name: str) -> bool:
        """Loads a manager from `plugin_dir` if need be, and returns whether it can be used.

        A plugin is loaded only if its nodeinfo script lists some nodes.
        """
        if self.has(name):
            return True
        if not _in_plugin_dir(name, self.config.server):
            return False
        arrived = time.monotonic()
        with self._load_locks.setdefault(name, threading.Lock()):
            # Callers that waited while another tried to load it share that result, and do not
            # retry.
            if not self.has(name) and arrived > self._failed_at.get(name, 0):
                try:
                    plugin = self._plugin(Manager(name), self.config.server)
                    Reader(name).nodes(plugin.run("nodeinfo"))
                    self.change(None, name)
                except CluesError as error:
                    self._failed_at[name] = time.monotonic()
                    self._log.warning(f"cannot load {name}: {error}", f"load {name}")
                else:
                    reason = Reason("manager_loaded", f"loaded {name}, since a job asked for it")
                    self._effects.loop.record(Decision((), reason))
        return self.has(name)

    def _prepare(
        self, written: Config, on_demand: Iterable[str]
    ) -> tuple[Config, dict[str, ManagerSource]]:
        managers = {manager.name: manager for manager in written.settings.managers}
        extra = [n for n in on_demand if n not in managers and _in_plugin_dir(n, written.server)]
        managers.update({name: Manager(name) for name in extra})
        plugins = {}
        for name, manager in managers.items():
            try:
                plugins[name] = self._plugin(manager, written.server)
            except InputError as error:
                raise ConfigError(f"{written.path}: [manager {name}]: {error}") from None
        sources = {}
        for name, plugin in plugins.items():
            sources[name] = self._sources.get(name) or ManagerSource(name, plugin)
            sources[name].plugin = plugin
        self.written, self._on_demand = written, extra
        filled = tuple(
            replace(
                managers[name],
                can_drain=plugin.can_drain,
                can_hide=plugin.can_hide,
                can_reserve=plugin.can_reserve,
            )
            for name, plugin in plugins.items()
        )
        return replace(written, settings=replace(written.settings, managers=filled)), sources

    def _plugin(self, manager: Manager, server: ServerSettings) -> Plugin:
        if self._given_plugins:
            return self._given_plugins(manager)
        return ScriptPlugin(manager, server)


def _in_plugin_dir(name: str, server: ServerSettings) -> bool:
    """Whether the site has a plugin of this name.

    Shipped plugins do not count, or any caller could make us manage a cluster that no admin chose.
    """
    try:
        return not find_plugin(name, server.plugin_dir).shipped
    except InputError:
        return False
