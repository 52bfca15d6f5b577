"""ResumeProgram: Slurm has called for nodes, and requeues their jobs unless they boot."""

from __future__ import annotations

import os
import sys
import syslog
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from clues.client import connect
from clues.config import Config, load
from clues.core.errors import CluesError
from clues.core.model import Power
from clues.core.nodelist import expand
from clues.power import PowerError, driver_for
from clues.text import plain

PATIENCE = 5  # seconds before the daemon is taken to be hung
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
    with suppress(CluesError):
        if connect(config).send("wake", "slurm", names, timeout=PATIENCE):
            return
    with ThreadPoolExecutor(32) as pool:
        failures = list(filter(None, pool.map(lambda name: _boot(config, name), names)))
    if failures:
        raise CluesError(f"could not boot {'; '.join(failures)}")


def _boot(config: Config, node: str) -> str:
    """What went wrong, if anything."""
    driver = driver_for(config, node)
    # Slurm accepts only a fresh boot, so a node whose shutdown the daemon did not finish must go
    # off first. That is safe only if no other manager can have work on it.
    if len(config.settings.managers) == 1:
        with suppress(PowerError):
            if driver.read(node) is Power.ON:
                driver.off(node)
                deadline = time.monotonic() + config.settings.group_of(node).rules.poweroff_timeout
                while driver.read(node) is Power.ON and time.monotonic() < deadline:
                    time.sleep(1)
    try:
        driver.on(node)
    except PowerError as error:
        return f"{node}: {error}"
    return ""
