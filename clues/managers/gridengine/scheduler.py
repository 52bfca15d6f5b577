"""Asks the scheduler for a pass.

The only command for that, `qconf -tsm`, also appends an account of the pass to `schedd_runlog`.
Nothing in Grid Engine ever shortens that file.
"""

from __future__ import annotations

import socket
from collections.abc import Sequence

from clues.managers import plugin_io
from clues.managers.gridengine import config

_SOON = 15  # seconds, the stock schedule_interval: such a scheduler needs no asking
_LARGEST_LOG = 2**20  # bytes


def schedule(_: Sequence[str]) -> None:
    if config.number(config.scheduler().get("schedule_interval", "0")) <= _SOON:
        return
    try:
        _trim_log()
    except OSError as error:
        raise plugin_io.CommandError(
            f"asked for no pass, since schedd_runlog could not be kept small: {error}"
        ) from None
    plugin_io.run("qconf", "-tsm")


def _trim_log() -> None:
    folder = config.common_folder()
    log = folder / "schedd_runlog"
    if not log.exists():
        # Another host may have a copy of the folder, in which the log would never appear.
        master = (folder / "act_qmaster").read_text(errors="replace").strip()
        if master.partition(".")[0].lower() != socket.gethostname().partition(".")[0].lower():
            raise OSError(f"{log} is absent; if {master} shares that folder, run qconf -tsm once")
    elif log.stat().st_size > _LARGEST_LOG:
        log.write_bytes(b"")
