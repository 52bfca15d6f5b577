"""The configuration file."""

from __future__ import annotations

from clues.config.ini import ConfigError
from clues.config.loader import (
    DEFAULT_PATH,
    Config,
    Hook,
    find,
    load,
    load_for_client,
    parse,
)
from clues.config.schema import HOOK_NAMES

__all__ = [
    "DEFAULT_PATH",
    "HOOK_NAMES",
    "Config",
    "ConfigError",
    "Hook",
    "find",
    "load",
    "load_for_client",
    "parse",
]
