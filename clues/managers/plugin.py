"""Finds a manager's plugin, and says how its scripts are run."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Optional, Union

import clues
from clues.base.errors import InputError
from clues.model.actions import Visibility
from clues.model.settings import Manager

# A caller of `new_job` chooses the name, so it must not lead out of the plugin folder.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class PluginFolder:
    name: str
    folder: Path
    shipped: bool

    def command(self, verb: str) -> Optional[list[str]]:
        """The command for a verb such as nodeinfo or drain, if the plugin has that script."""
        script = self.folder / f"{self.name}.{verb}"
        if not os.path.lexists(script):
            return None
        # Shipped scripts need no site-packages, and start twice as fast without them.
        return [sys.executable, "-S", str(script)] if self.shipped else [str(script)]

    @property
    def can_drain(self) -> bool:
        return bool(self.command("drain") and self.command("resume"))

    @property
    def can_hide(self) -> bool:
        return all(
            self.command(each.value) for each in Visibility if each is not Visibility.RELAUNCH
        )

    @property
    def can_reserve(self) -> bool:
        return bool(self.command("reserve"))

    def environment(
        self, manager: Manager, state_dir: Union[str, Path], recovery_dir: str = ""
    ) -> dict[str, str]:
        """The whole environment of a script. The two folders are the daemon's."""
        own = Path(state_dir, "plugins", self.name).absolute()
        with suppress(OSError):  # a failed disk must not stop reads and resumes
            own.mkdir(parents=True, exist_ok=True)
        added = {"CLUES_SLEEPING": manager.sleeping, "CLUES_STATE_DIR": str(own)}
        added["CLUES_POLL_INTERVAL"] = str(manager.poll_interval)
        if recovery_dir:
            added["CLUES_RECOVERY_DIR"] = os.path.join(recovery_dir, "plugins", self.name)
        if self.shipped:
            paths = str(Path(clues.__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")
            added["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return {**os.environ, **added}


def shipped_plugins() -> Path:
    return clues.share_dir() / "plugins"


def find_plugin(name: str, plugin_dir: Union[str, Path]) -> PluginFolder:
    """The site's folder of that name, which replaces a shipped one whole."""
    if not _NAME.fullmatch(name):
        raise InputError(f"{name[:64]!r} is not a manager's name: use letters, digits, _ . and -")
    site = Path(plugin_dir, name).absolute()
    shipped = not os.path.isdir(site)
    plugin = PluginFolder(name, shipped_plugins() / name if shipped else site, shipped)
    if plugin.command("nodeinfo"):
        return plugin
    message = f"no plugin for {name}: {site / name}.nodeinfo does not exist"
    if shipped:
        names = sorted(script.stem for script in shipped_plugins().glob("*/*.nodeinfo"))
        message += f", and the shipped plugins are {', '.join(names)}"
    raise InputError(message)
