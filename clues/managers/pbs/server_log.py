"""Finds drains of ours that an admin has repeated, and so taken over.

`pbsnodes -o` on a node that is offline already changes nothing on the node. Its only trace is a
line in the server's log, which OpenPBS and Torque write alike. Each drain of ours logs a mark
and then one such line, so a second line after the mark is someone else's.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from clues.managers.memory import remembered

_CHANGE = re.compile(
    r"\d\d/\d\d/\d{4} [\d:.]+;\w+;[^;]+;node;([^;]+);attributes set: (.*)", re.IGNORECASE
)
_OFFLINE = re.compile(r"state [+=] .*\boffline\b")


def taken_over(home: Path, drained: Mapping[str, Sequence[str]], mark: str) -> set[str]:
    """Those of the drained hosts, each given with its nodes, that were set offline again.

    `mark` begins the change that a drain of ours logs first. If the log cannot be read, as on
    another machine than the server, no host is taken over.
    """
    host_of = {node: host for host, nodes in drained.items() for node in nodes}
    with remembered("server_log") as memory:
        # How often each node has been set offline since its host was marked.
        counts = {host: n for host, n in memory.get("counts", {}).items() if host in drained}
        # The log also quotes what users send. A drain that we already follow is never marked again,
        # so no such text can wipe out an admin's line.
        followed = set(counts)
        for node, change in _new_changes(home / "server_logs", memory):
            if node not in host_of:
                continue
            host = host_of[node]
            if change.startswith(mark) and host not in followed:
                counts[host] = {}
            elif host in counts and _OFFLINE.match(change):
                counts[host][node] = counts[host].get(node, 0) + 1
        for host, nodes in drained.items():
            counts.setdefault(host, dict.fromkeys(nodes, 1))  # marked before the part that we read
        memory["counts"] = counts
    return {host for host, nodes in counts.items() if any(n > 1 for n in nodes.values())}


def can_read_log(home: Path) -> bool:
    return os.access(home / "server_logs", os.R_OK | os.X_OK)


def _new_changes(folder: Path, memory: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The changes to nodes since the last call, or else since midnight. Each day has a file."""
    with suppress(OSError):
        days = sorted(path.name for path in folder.iterdir() if re.fullmatch(r"\d{8}", path.name))
        first, offset = memory.get("read_to", (max(days, default=""), 0))
        for day in days:
            if day < first and day != days[-1]:
                continue
            if day != first or offset > (folder / day).stat().st_size:
                offset = 0
            with (folder / day).open("rb") as log:
                log.seek(offset)
                for line in log:
                    if not line.endswith(b"\n"):  # it is still being written
                        break
                    offset += len(line)
                    if b"attributes set" not in line:
                        continue
                    if found := _CHANGE.match(line.decode(errors="replace")):
                        yield found[1], found[2]
            memory["read_to"] = [day, offset]
