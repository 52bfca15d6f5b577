"""What the checks of one manager work with."""

from __future__ import annotations

import os
import pwd
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from clues.base.durations import format_duration
from clues.base.errors import InputError
from clues.config import Config
from clues.files import read_text
from clues.managers.plugin import PluginFolder
from clues.model.nodes import NodeReport
from clues.model.settings import Manager
from clues.process import run_program
from clues.setup.findings import Finding, error, ok, warning


class ManagerSite(NamedTuple):
    config: Config
    manager: Manager
    plugin: PluginFolder
    nodes: Sequence[NodeReport]

    @property
    def user(self) -> str:
        try:
            return pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            return str(os.geteuid())

    def ask(self, *command: str, check: bool = True) -> str:
        return run_program(command, self.manager.command_timeout, check=check).stdout

    def right_to_drain(self, granted: bool, mend: str) -> Finding:
        if granted:
            return ok("drain", f"{self.user} may drain nodes in {self.manager.name}")
        return error("drain", f"{self.user} may not drain nodes in {self.manager.name}", mend)

    def cost_of_drains(self, answers: str) -> Finding:
        """`answers` are those that the scheduler gives at once, from the nodes that are up."""
        return ok("manager", f"{self.manager.name} leaves nodes that are off out of {answers}")

    def hook(self, installed: bool, mend: str) -> Finding:
        if installed:
            return ok("hook", f"{self.manager.name} tells clues of each new job")
        delay = format_duration(self.manager.poll_interval)
        text = f"{self.manager.name} has no submit hook of ours, so a boot may start {delay} later"
        return warning("hook", text, mend)


def text_of(path: Path) -> str:
    """The file's text, or "" if it cannot be read."""
    try:
        return read_text(path)
    except InputError:
        return ""
