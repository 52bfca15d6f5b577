"""Finds in the qmaster's log the queue instances that someone has enabled or disabled again.

A `qmod -d` of an instance that is already disabled changes nothing. Its only trace is a line in
that log, which is written if `loglevel` is `log_info`.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Optional

from clues.managers import plugin_io
from clues.managers.gridengine import config
from clues.managers.gridengine.logs import new_lines
from clues.managers.memory import remembered

# We disable only what is enabled, and remove our mark when we enable. So while the mark stands,
# neither line is about a command of ours. The whole line is matched, as others quote users' text.
_TOUCHED = re.compile(
    rb'(?:[^|]*\|){3,4}I\|(?:Queue instance "([^"]+)" is already in the specified state: disabled'
    rb'|\S+ (?:changed state|forced state change) of "([^"]+)" \(enabled\))\n'
)


def touched_instances() -> dict[str, set[str]]:
    """The queues, by host, that the log has named since the last call."""
    found: dict[str, set[str]] = {}
    path = _path()
    if path is None:
        return found
    with remembered("messages") as last:
        for match in filter(None, map(_TOUCHED.fullmatch, new_lines(path, last))):
            queue, _, host = (match[1] or match[2]).decode(errors="replace").partition("@")
            found.setdefault(host, set()).add(queue)
    return found


def have_it_logged() -> None:
    """Sets `loglevel log_info`, but only once: an admin who lowers it has the last word."""
    with remembered("loglevel") as done:
        if done or not can_read_log():
            return
        settings = "\n".join(config.unwrapped(plugin_io.run("qconf", "-sconf")))
        raised = re.sub(r"(?m)^(loglevel\s+)log_(?:warning|err)\b", r"\1log_info", settings)
        if raised != settings:
            with TemporaryDirectory() as folder:
                path = Path(folder, "global")  # qconf takes the file's name for that of the host
                path.write_text(f"{raised}\n", encoding="utf-8")
                plugin_io.run("qconf", "-Mconf", str(path))
        done["raised"] = True


def can_read_log() -> bool:
    path = _path()
    return path is not None and os.access(path, os.R_OK)


def _path() -> Optional[Path]:
    with suppress(OSError):
        bootstrap = (config.common_folder() / "bootstrap").read_text(errors="replace")
        if spool := re.search(r"(?m)^qmaster_spool_dir\s+(\S+)", bootstrap):
            return Path(spool[1], "messages")
    return None
