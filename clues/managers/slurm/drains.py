"""drain and resume: a marked drain, or with `sleeping = schedulable` Slurm's own power states."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from clues.base.nodelist import fold
from clues.managers.plugin_io import MARK, CommandError
from clues.managers.slurm.commands import integer, slurm
from clues.managers.slurm.nodes import SlurmNode, read_nodes, schedulable

_FRESH = 120  # seconds after slurmd started during which it is taken to be running
_PING_WAIT = 10
_POWER_SAVE_PASS = 12  # the longest that Slurm takes to act on a request, unless it is rate-limited


def drain(names: Sequence[str]) -> None:
    nodes = [n for n in read_nodes(set(names)) if n.state not in ("offline", "unknown")]
    nodes = [node for node in nodes if not node.drained]
    if schedulable():
        _power_down([node for node in nodes if not node.occupied])
    else:
        _update([node for node in nodes if not node.asleep], "state=drain", f"reason={MARK}")
        # Sleeping nodes are drained only in order to be booted. The boot would erase our reason, so
        # they are put in Slurm's power-up state instead.
        _power_up([node for node in nodes if node.asleep])


def resume(names: Sequence[str]) -> None:
    nodes = [node for node in read_nodes(set(names)) if not node.closed_by_others]
    _undrain([node for node in nodes if node.drained_by_us])
    if schedulable():
        _power_up(nodes)


def _undrain(nodes: Sequence[SlurmNode]) -> None:
    """Puts the nodes back in service.

    After `state=resume`, Slurm treats a node as not responding until its next ping, so the
    scheduling pass that follows skips it. `state=idle` has no such delay, but is safe only for an
    empty node that is certainly up.
    """
    booted = [node for node in nodes if _just_booted(node)]
    _update(booted, "state=idle")
    _update([node for node in nodes if not _just_booted(node)], "state=resume")
    up = [node for node in nodes if node.state == "free"]
    hidden, _ = _wait_until_cleared(up, "NOT_RESPONDING", 0)
    if hidden:
        _trigger_scheduling(_wait_until_cleared(hidden, "NOT_RESPONDING", _PING_WAIT)[1])


def _just_booted(node: SlurmNode) -> bool:
    started = integer(node.started)
    fresh = 0 < node.reason_time < started and time.time() - started < _FRESH
    return fresh and node.state == "free" and not node.occupied


def _trigger_scheduling(nodes: Sequence[SlurmNode]) -> None:
    """Makes Slurm run a scheduling pass, by an update of one node that changes nothing."""
    _update([node for node in nodes if not node.has_comment][:1], "comment=")


def _power_down(nodes: Sequence[SlurmNode]) -> None:
    nodes = [node for node in nodes if "POWERING_UP" not in node.flags]
    # Slurm puts off the request for a node that it has never heard from, unless that is DOWN.
    silent = [node for node in nodes if node.state == "down"]
    _update([node for node in silent if "DOWN" not in node.flags], "state=down", f"reason={MARK}")
    _update(nodes, "state=power_down")
    _, done = _wait_until_cleared(nodes, "POWER_DOWN", _POWER_SAVE_PASS, lambda node: node.occupied)
    _update(
        [n for n in done if n.flags & {"DOWN", "DRAIN"} and not n.closed_by_others], "state=resume"
    )


def _power_up(nodes: Sequence[SlurmNode]) -> None:
    for node in nodes:
        if "POWER_DOWN" in node.flags:
            # Older releases refuse this, and power the node down once its jobs have ended.
            with suppress(CommandError):
                _update([node], "state=resume")
    asleep = [node for node in nodes if node.asleep]
    # The engine boots only what is off, so the rest of SuspendTimeout need not be waited for.
    _update([node for node in asleep if "POWERING_DOWN" in node.flags], "state=resume")
    _update(asleep, "state=power_up")
    # Slurm ignores a boot that began before it asked for one.
    _wait_until_cleared(asleep, "POWERED_DOWN", _POWER_SAVE_PASS)


def _wait_until_cleared(
    nodes: Sequence[SlurmNode],
    flag: str,
    seconds: float,
    hopeless: Callable[[SlurmNode], bool] = lambda _: False,
) -> tuple[list[SlurmNode], list[SlurmNode]]:
    """Wait for a flag to clear. Gives the nodes that still have it, and the others."""
    deadline = time.monotonic() + seconds
    while nodes:
        nodes = read_nodes({node.name for node in nodes})
        if time.monotonic() >= deadline or all(flag not in n.flags or hopeless(n) for n in nodes):
            break
        time.sleep(0.2)
    return [n for n in nodes if flag in n.flags], [n for n in nodes if flag not in n.flags]


def _update(nodes: Sequence[SlurmNode], *changes: str) -> None:
    if nodes:
        slurm("scontrol", "update", f"nodename={fold(node.name for node in nodes)}", *changes)
