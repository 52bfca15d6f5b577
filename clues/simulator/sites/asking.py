"""Runs Slurm's commands so that nothing in the user's environment changes what they print."""

from __future__ import annotations

import os
import re
import subprocess
from typing import NamedTuple

from clues.base.durations import format_duration
from clues.base.errors import CluesError
from clues.base.text import plain

FROM_FILES = "replay an export instead: clues simulate jobs.txt --cluster slurm.conf"

_NOT_INHERITED = ("SACCT", "SCONTROL_", "SLURM_CLUSTERS", "SLURM_JSON", "SLURM_YAML")
# In UTC no hour comes twice, so times are exact in both directions.
_FIXED = {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0", "LC_ALL": "C"}
# A command may print one of these and still exit with 0.
_BROKEN_OFF = re.compile("error: .*(?:Getting response|Problem talking|DBD_GET|Too wide|exceeds)")


class Patience(NamedTuple):
    """In seconds."""

    controller: float = 60  # for scontrol and sacctmgr
    database: float = 600  # for one call of sacct
    lag: float = 10  # until slurmdbd has heard of a job's start


class SlurmRefusal(CluesError):
    """A command ran, and failed."""


def ask(seconds: float, *command: str) -> bytes:
    """All that the command prints. It stays in our process group, so that Ctrl-C ends it too."""
    name = command[0]
    env = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**env, **_FIXED},
            timeout=seconds,
        )
    except OSError as error:
        raise CluesError(
            f"cannot run {name}: {error.strerror}. Use a login node, with Slurm's commands in "
            f"PATH (perhaps after `module load slurm`), or {FROM_FILES}"
        ) from None
    except subprocess.TimeoutExpired:
        raise CluesError(
            f"{name} gave no answer in {format_duration(seconds)}. Try again when Slurm is less "
            f"busy, or {FROM_FILES}"
        ) from None
    errors = done.stderr.decode(errors="replace")
    if done.returncode or _BROKEN_OFF.search(errors):
        said = " ".join(errors[-300:].split()) or f"it ended with status {done.returncode}"
        raise SlurmRefusal(
            f"{name} failed: {plain(said)}. Try again once {name} works, or {FROM_FILES}"
        )
    return done.stdout


def ask_text(seconds: float, *command: str) -> str:
    return ask(seconds, *command).decode(errors="replace")
