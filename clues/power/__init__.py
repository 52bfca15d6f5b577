"""Switching nodes on and off, and reading their power back."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from clues.power.driver import Driver, PowerError

if TYPE_CHECKING:
    from clues.config import Config
    from clues.power.switch import Switch

__all__ = ["Driver", "PowerError", "driver_for"]


def driver_for(config: Config, node: str) -> Switch:
    """The driver of the node's group. It is cheap to make, and reads no file until it is used."""
    # Every verb loads this package for its settings, and few need TLS.
    from clues.power.choice import make_driver

    settings = config.power[config.settings.group_of(node).name]
    return make_driver(settings, Path(config.server.bin_dir))
