"""ResumeProgram: Slurm has called for nodes, and requeues their jobs unless they boot."""

from __future__ import annotations

import os
import sys
import syslog
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import compress

from clues.base.errors import CluesError
from clues.base.nodelist import expand
from clues.base.text import plain
from clues.client import connect
from clues.config import Config, load
from clues.managers.plugin_io import CommandError
from clues.managers.slurm.nodes import awaited_and_empty
from clues.model.nodes import Power
from clues.power import PowerError

DAEMON_TIMEOUT = 5  # seconds before the daemon is taken to be hung
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def main() -> None:
    """Slurm gives its programs no PATH and no standard output."""
    os.environ["PATH"] = os.environ.get("PATH") or _SYSTEM_PATH
    try:
        wake(sys.argv[1:])
    except CluesError as error:
        syslog.syslog(syslog.LOG_ERR, f"clues: {plain(str(error))}")
        sys.exit(f"ResumeProgram: {error}")


def wake(arguments: Sequence[str]) -> None:
    if not arguments:
        raise CluesError("usage: ResumeProgram NODES")
    names, config = expand(arguments[0]), load(None)
    asked_at = time.monotonic()
    with suppress(CluesError):
        answers = connect(config).send("wake_each", "slurm", names, timeout=DAEMON_TIMEOUT)
        accepted = {answer["node"] for answer in answers if answer["done"]}
        names = [name for name in names if name not in accepted]
    daemon_is_late = time.monotonic() - asked_at >= DAEMON_TIMEOUT
    with ThreadPoolExecutor(32) as pool:
        # Another manager may have work on a node, so then none is ever switched off from here.
        powered = []
        if len(config.settings.managers) == 1:
            powered = list(compress(names, pool.map(partial(_reads_on, config), names)))
        failures = list(pool.map(partial(_boot, config), sorted({*names} - {*powered})))
        if daemon_is_late:
            _wait_for_boots(config, powered)
        failures += pool.map(partial(_reboot, config), powered)
    if any(failures):
        raise CluesError(f"could not boot {'; '.join(filter(None, failures))}")


def _reads_on(config: Config, node: str) -> bool:
    try:
        return config.driver_for(node).read(node) is Power.ON
    except PowerError:
        return False


def _boot(config: Config, node: str) -> str:
    """Returns what went wrong, if anything."""
    try:
        config.driver_for(node).on(node)
    except PowerError as error:
        return f"{node}: {error}"
    return ""


def _wait_for_boots(config: Config, nodes: Sequence[str]) -> None:
    """A daemon that answers late may have switched these nodes on itself, so let them come up.

    Half of boot_timeout leaves time for a second boot before Slurm gives up.
    """
    timeouts = (config.settings.group_of(node).rules.boot_timeout for node in nodes)
    deadline = time.monotonic() + max(timeouts, default=0) / 2
    with suppress(CommandError):
        while time.monotonic() < deadline and awaited_and_empty(nodes):
            time.sleep(2)


def _reboot(config: Config, node: str) -> str:
    """Slurm accepts only a fresh boot, so a node that was left running must go off first."""
    try:
        if not awaited_and_empty([node]):
            return ""
    except CommandError as error:
        return f"{node}: it is on, and is left on since Slurm cannot be read: {error}"
    with suppress(PowerError):
        config.driver_for(node).off(node)
        deadline = time.monotonic() + config.settings.group_of(node).rules.poweroff_timeout
        while _reads_on(config, node) and time.monotonic() < deadline:
            time.sleep(1)
    return _boot(config, node)
