"""Running Slurm's commands, and reading the values that they print."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from clues.managers import plugin_io

# Between the cells of a row. A cell that holds one spoils only its own row.
CELL = "\x1f"

_FILTERS = ("SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS", "SLURM_JSON", "SLURM_YAML")
_EMPTY = frozenset({"", "(null)", "N/A", "None", "Unknown"})
_PAIR = re.compile(r"(?<!\S)(\w+)=(\S*)")
_SETTING = re.compile(r"^(\S+) += (.*)$", re.MULTILINE)
_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")


def slurm(*command: str, **variables: str) -> str:
    """A command's output, with epoch times, whole lists and none of the caller's filters."""
    env = {key: value for key, value in os.environ.items() if not key.startswith(_FILTERS)}
    env.update(variables, SLURM_TIME_FORMAT="%s", SLURM_BITSTR_LEN="0")
    return plugin_io.run(*command, env=env)


def squeue(columns: Sequence[str], *options: str) -> list[str]:
    """One row for each job. Rows end in a random word, so that no job can forge another."""
    end = f"#{os.urandom(4).hex()}"
    layout = f":{CELL},".join(columns) + f":{end}"
    output = slurm("squeue", "--all", "--noheader", "--noconvert", "-O", layout, *options)
    *rows, rest = output.split(f"{end}\n")
    if rest.strip():
        raise plugin_io.CommandError(f"squeue printed something unexpected: {rest[:80]!r}")
    return rows


def show_config() -> dict[str, str]:
    """Slurm's settings, with nothing for those that are not set."""
    found = _SETTING.findall(slurm("scontrol", "show", "config"))
    return {key: given(value.strip()) for key, value in reversed(found)}


def show(entity: str) -> list[dict[str, str]]:
    """The records of `scontrol show`, for entities whose values hold no spaces."""
    lines = slurm("scontrol", "--all", "--oneliner", "show", entity).splitlines()
    return [record for record in map(pairs, lines) if record]


def pairs(text: str) -> dict[str, str]:
    """The first value of each key."""
    return dict(reversed(_PAIR.findall(text)))


def given(value: str) -> str:
    """The value, or nothing if it is one of Slurm's words for nothing."""
    return "" if value in _EMPTY else value


def integer(value: str) -> int:
    """0 for words such as Unknown and UNLIMITED."""
    return int(value) if value.isdecimal() else 0


def in_seconds(value: str) -> int:
    """Of a setting such as `600 sec`; 0 for INFINITE and the like."""
    return integer(value.partition(" ")[0])


def duration(value: str) -> int:
    """Seconds in `[days-][hours:]minutes:seconds`; 0 for UNLIMITED and the like."""
    found = _DURATION.fullmatch(value)
    if not found:
        return 0
    days, hours, minutes, seconds = map(int, found.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
