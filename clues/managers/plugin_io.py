"""What the shipped plugins have in common: running a manager's commands and printing lines."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Optional

from clues.base.errors import CluesError

# Written into a manager to show that a drain is ours.
MARK = "clues: power saving"
# No name begins with a dash, so a first line of nodeinfo that begins so is about the manager.
NOT_SET_UP = "-not_set_up;"
PRIVATE = "-private;"  # then what the manager hides from its users
# What drain prints before the name of a node that has the mark already.
FOUND_MARK = "-found_mark;"

_LONGEST_SENTENCE = 300
_UNSAFE = re.compile(r"[;\x00-\x1f\x7f]")


class CommandError(CluesError):
    """A command of the resource manager failed, or its output could not be read."""


def run(*command: str, env: Optional[Mapping[str, str]] = None) -> str:
    """The command's output. The daemon enforces the time limit."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env)
    except OSError as error:
        raise CommandError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()[:500]
        raise CommandError(f"{command[0]} exited with {done.returncode}: {said}")
    return done.stdout.decode(errors="replace")


def clauses(fields: Mapping[str, object]) -> list[str]:
    """`key=value` texts. None, False and empty values are left out."""
    texts = ((key, _text(value)) for key, value in fields.items())
    return [f"{key}={text}" for key, text in texts if text]


def _text(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "y" if value else ""
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    if isinstance(value, (list, tuple)):
        return ",".join(map(str, value))
    return str(value)


def joined(*fields: str) -> str:
    """Fields of a line. No text in one can begin another field, or another line."""
    return ";".join(_UNSAFE.sub("_", field) for field in fields)


def sentence(text: str) -> str:
    """A manager's or an admin's own words, made fit to be the value of a field."""
    return " ".join(text.replace('"', "'").replace(";", ",").split())[:_LONGEST_SENTENCE]


def private_lines(*hidden: str) -> list[str]:
    """For nodeinfo, if the manager hides anything from its users."""
    return [PRIVATE + ",".join(hidden)] if hidden else []


def offline_fields(responding: Optional[bool], still_in_use: str = "") -> dict[str, object]:
    """What the state `offline` hides, and an admin's order to switch the node has to know."""
    answer = None if responding is None else "y" if responding else "n"
    return {"responding": answer, "still_in_use": still_in_use}


def node_line(name: str, state: str, fields: Mapping[str, object]) -> str:
    return joined(name, state, *clauses(fields))


def job_line(
    manager: str, job: str, state: str, vnodes: int, time: int, spec: Sequence[str] = ()
) -> str:
    return joined(manager, job, state, str(vnodes), "False", str(time), *spec)


def found_marks(nodes: Iterable[str]) -> list[str]:
    return [FOUND_MARK + joined(node) for node in nodes]


def main(verb: Callable[[Sequence[str]], Optional[Iterable[str]]]) -> None:
    """Run one script of a plugin. Nothing is printed unless all of it succeeded."""
    try:
        lines = list(verb(sys.argv[1:]) or ())
    except CluesError as error:
        sys.exit(f"{os.path.basename(sys.argv[0])}: {error}")
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
