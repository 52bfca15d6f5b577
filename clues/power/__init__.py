"""Switching nodes on and off, and reading their power back."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from clues.power.driver import Driver, PowerError
from clues.power.script import ScriptDriver

if TYPE_CHECKING:
    from clues.config import Config

__all__ = ["Driver", "PowerError", "driver_for"]


def driver_for(config: Config, node: str) -> Driver:
    """The driver of the node's group. It is cheap to make, and reads no file until it is used."""
    settings = config.power[config.settings.group_of(node).name]
    return ScriptDriver(Path(config.server.bin_dir), settings.power_timeout)
