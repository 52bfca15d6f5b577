"""Which keys each section takes. A key is a field of one of its section's dataclasses."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from functools import cache
from keyword import iskeyword
from typing import Any

from clues.base.errors import InputError
from clues.config.ini import Section, suggestion
from clues.config.server import ServerSettings
from clues.config.values import convert
from clues.model.settings import HostRules, Limits, Manager, Policy, Schedule
from clues.model.watts import Watts
from clues.power.settings import PowerSettings
from clues.report.settings import ReportSettings, Tariff

HOOK_NAMES = (
    "POWERON",
    "POWEROFF",
    "POWEREDON",
    "POWEREDOFF",
    "POWEREDON_UNEXPECTED",
    "POWEREDOFF_UNEXPECTED",
    "FAIL",
    "ENABLED",
    "DISABLED",
    "MONITORING",
    "MONITORED",
)


@dataclass(frozen=True)
class Exclusions:
    excluded_nodes_file: str = ""


@dataclass(frozen=True)
class Members:
    nodes: tuple[str, ...] = ()


_OWNERS: dict[str, tuple[Any, ...]] = {
    "server": (ServerSettings,),
    "manager": (Manager,),
    "policy": (Policy, Limits, HostRules, Watts, PowerSettings, Exclusions),
    "group": (Members, Limits, HostRules, Watts, PowerSettings),
    "schedule": (Schedule,),
    "tariff": (Tariff,),
    "report": (ReportSettings,),
    "hooks": (),
    "hosts": (),
}
KINDS = tuple(_OWNERS)
# The sections that take a name, with an example of each.
_NAMED = {"manager": "slurm", "group": "gpu", "schedule": "office", "tariff": "night"}
_NOT_KEYS = ("name", "can_drain", "can_hide", "can_reserve", "off_is_written", "tariffs")


@cache
def keys_of(kind: str) -> dict[str, type]:
    """Each key of such a section, with the dataclass that holds its value."""
    if kind == "hooks":
        return {name.lower(): str for name in (*HOOK_NAMES, "ALERT")}
    return {
        field.name.removesuffix("_"): owner  # `from` cannot name a field
        for owner in _OWNERS[kind]
        for field in fields(owner)
        if field.name not in _NOT_KEYS
    }


def check_names(section: Section) -> None:
    """Refuses an unknown section or key."""
    kind = section.kind
    if kind not in KINDS:
        hint = suggestion(kind, KINDS) or f"; the sections are {', '.join(KINDS)}"
        raise section.error("", f"unknown section{hint}")
    if kind in _NAMED and not re.fullmatch(r"\w[\w.-]{0,63}", section.name, re.ASCII):
        example = f"[{kind} {_NAMED[kind]}]"
        raise section.error("", f"needs a name of letters, digits and _.-, as in {example}")
    if kind not in _NAMED and section.name:
        raise section.error("", f"takes no name; write [{kind}]")
    for key in section.entries:
        if kind != "hosts" and key not in keys_of(kind):
            homes = " or ".join(f"[{other}]" for other in KINDS if key in keys_of(other))
            hint = f" here; it belongs in {homes}" if homes else suggestion(key, keys_of(kind))
            raise section.error(key, f"unknown key{hint}")


def build(
    section: Section, owner: type[Any], *, inherits: Section | None = None, **base: Any
) -> Any:
    """Builds the dataclass `owner`.

    The section's keys override those of `inherits`, which override the values in `base`.
    """
    for source in filter(None, (inherits, section)):
        for key, entry in source.entries.items():
            if keys_of(source.kind)[key] is owner:
                name = f"{key}_" if iskeyword(key) else key
                try:
                    base[name] = convert(owner, key, entry.text, source.path.absolute().parent)
                except InputError as error:
                    raise source.error(key, str(error)) from None
    try:
        return owner(**base)
    except InputError as error:
        # A dataclass's own checks begin their message with the key.
        first = re.split("[: ]", str(error))[0]
        key = first if first in keys_of(section.kind) else ""
        raise section.error(key, str(error).removeprefix(f"{key}: ")) from None
