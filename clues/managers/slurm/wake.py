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
from clues.config import Config, load, load_for_client
from clues.managers.plugin_io import CommandError
from clues.managers.slurm.nodes import awaited_and_empty, read_nodes
from clues.managers.slurm.power_saving import Asleep
from clues.model.nodes import Power
from clues.power import PowerError
from clues.power.script import ScriptDriver

DAEMON_TIMEOUT = 5  # seconds before the daemon is taken to be hung
_HEAD_START = 4  # seconds
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def main() -> None:
    """Slurm gives its programs no PATH and no standard output."""
    os.environ["PATH"] = os.environ.get("PATH") or _SYSTEM_PATH
    try:
        if sys.argv[1:2] == ["--check"]:
            check(sys.argv[2:])
        else:
            wake(sys.argv[1:])
    except CluesError as error:
        syslog.syslog(syslog.LOG_ERR, f"clues: {plain(str(error))}")
        sys.exit(f"ResumeProgram: {error}")


def check(nodes: Sequence[str]) -> None:
    """For `clues doctor`: whether this user could boot these nodes with no daemon."""
    config = load(None)
    read_nodes(Asleep.SCHEDULABLE, nodes)
    if os.path.isdir(config.server.state_dir) and not os.access(config.server.state_dir, os.X_OK):
        raise CluesError(f"cannot enter {config.server.state_dir}")
    for node in nodes:
        driver = config.driver_for(node)
        if isinstance(driver.method, ScriptDriver):
            driver.method.program("bootnode")
        driver.read(node)


def wake(arguments: Sequence[str]) -> None:
    if not arguments:
        raise CluesError("usage: ResumeProgram NODES")
    names, asked_at = expand(arguments[0]), time.monotonic()
    with suppress(CluesError):
        daemon = connect(load_for_client(None))
        answers = daemon.send("wake_each", "slurm", names, timeout=DAEMON_TIMEOUT)
        names = [answer["node"] for answer in answers if not answer["done"]]
    daemon_is_late = time.monotonic() - asked_at >= DAEMON_TIMEOUT
    names, for_jobs = _still_called_for(names)
    if not names:
        return
    if not for_jobs:  # someone asked Slurm for these, as `clues doctor --cycle` does, to boot them
        time.sleep(_HEAD_START)
    config = load(None)
    with ThreadPoolExecutor(32) as pool:
        # Another manager may have work on a node, so then none is ever switched off from here.
        powered = []
        if len(config.settings.managers) == 1:
            powered = list(compress(names, pool.map(partial(_reads_on, config), names)))
        failures = list(pool.map(partial(_boot, config), sorted({*names} - {*powered})))
        if daemon_is_late or not for_jobs:
            _wait_for_boots(config, powered)
        failures += pool.map(partial(_reboot, config), powered)
    if any(failures):
        raise CluesError(f"could not boot {'; '.join(filter(None, failures))}")


def _still_called_for(names: list[str]) -> tuple[list[str], bool]:
    """All but those that Slurm lists and does not wait for, and whether a job has any of them."""
    with suppress(CommandError):
        listed = read_nodes(Asleep.SCHEDULABLE, names) if names else []
        not_awaited = {node.name for node in listed if "POWERING_UP" not in node.flags}
        for_jobs = not listed or any(node.occupied for node in listed)
        return [name for name in names if name not in not_awaited], for_jobs
    return names, True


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
    """A daemon that did not answer us may have switched these nodes on, so let them come up.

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
