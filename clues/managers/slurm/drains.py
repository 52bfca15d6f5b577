"""drain and resume: a marked drain, or with `sleeping = schedulable` Slurm's own power states."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from clues.base.nodelist import fold
from clues.managers.memory import remembered
from clues.managers.plugin_io import MARK, CommandError, found_marks
from clues.managers.slurm import health_check, node_order
from clues.managers.slurm.commands import integer, slurm
from clues.managers.slurm.node import HIDDEN, NO_REASON, SlurmNode
from clues.managers.slurm.nodes import NOTES, SLEEPERS, nodes_with_jobs, read_nodes
from clues.managers.slurm.power_saving import Asleep, power_saving
from clues.managers.slurm.site import SlurmSite

_FRESH = 120  # seconds after slurmd started during which it is taken to be running
_PING_WAIT = 10
_POWER_SAVE_PASS = 12  # the longest that Slurm takes to act on a request, unless it is rate-limited


def drain(names: Sequence[str]) -> list[str]:
    site = SlurmSite()
    saving = power_saving(site)
    nodes = [n for n in read_nodes(saving.asleep, names) if n.state not in ("offline", "unknown")]
    marked = [node.name for node in nodes if node.drained and node.state == "free"]
    nodes = [node for node in nodes if not node.drained]
    # The node's next boot is the reboot. Left standing, Slurm's request would add another.
    if missed := [node for node in nodes if node.missed_reboot and not node.awaits_boot]:
        update(missed, "state=resume")
        update(missed, "state=drain", f"reason={MARK}")
        nodes = [node for node in nodes if node not in missed] + read_again(missed)
    if not saving.schedulable:
        reason = health_check.drain_reason(site)
        update([node for node in nodes if not node.asleep], "state=drain", f"reason={reason}")
        # Sleeping nodes are drained only in order to be booted. The boot would erase our reason, so
        # they are put in Slurm's power-up state instead.
        _power_up([node for node in nodes if node.asleep])
        return found_marks(marked)
    set_apart(site, nodes)
    in_use = nodes_with_jobs() if any(node.state == "free" for node in nodes) else set()
    try:
        power_down([node for node in nodes if not (node.occupied or node.name in in_use)])
    finally:
        with remembered(NOTES) as notes:
            notes["drained"] = True
    return []


def resume(names: Sequence[str]) -> None:
    site = SlurmSite()
    saving = power_saving(site)
    nodes = read_nodes(saving.asleep, names)
    # A node whose reboot is under way would take it in the middle of a job.
    rebooting = [node for node in nodes if node.missed_reboot and not node.awaits_boot]
    nodes = [node for node in nodes if not (node.closed_by_others or node in rebooting)]
    nodes = hand_failed_to_nhc(nodes)
    if saving.schedulable:  # a hidden node is booted as it is, and shown once it is fit for jobs
        undrain([node for node in nodes if node.marked])
        _power_up(nodes)
    elif saving.drained_by_choice and health_check.open_at_boot(site):
        _open([node for node in nodes if node.closed_by_us or node.opened])
    else:
        undrain([node for node in nodes if node.closed_by_us])


def hand_failed_to_nhc(nodes: Sequence[SlurmNode]) -> list[SlurmNode]:
    """Returns the others."""
    failed = [node for node in nodes if node.closed_by_us and health_check.has_failed(node.reason)]
    update(failed, "state=drain", f"reason={health_check.HANDED_TO_NHC}")
    return [node for node in nodes if node not in failed]


def hidden_reason() -> str:
    return f"reason={health_check.drain_reason(SlurmSite(), HIDDEN)}"


def _open(nodes: Sequence[SlurmNode]) -> None:
    """Lifts our drain from nodes that may be off. Each gets jobs only once its slurmd answers."""
    with remembered(SLEEPERS) as known:
        opened = {node.name: (time.time(), node.state == "down") for node in nodes}
        known.setdefault("opened", {}).update(opened)
    closed = [node for node in nodes if node.flags & {"DRAIN", "DOWN"}]
    _lift(closed, "state=resume")
    # This makes Slurm count SlurmdTimeout afresh.
    update([n for n in nodes if n not in closed and n.state == "down"], "state=undrain")
    up = [node for node in closed if node.state == "free"]
    trigger_scheduling(_wait_until_cleared(up, "NOT_RESPONDING", _PING_WAIT)[1])


def undrain(nodes: Sequence[SlurmNode]) -> None:
    """Puts the nodes back in service.

    After `state=resume`, Slurm treats a node as not responding until its next ping, so the
    scheduling pass that follows skips it. `state=idle` has no such delay, but is safe only for an
    empty node that is certainly up.
    """
    booted = [node for node in nodes if _just_booted(node)]
    _lift(booted, "state=idle")
    _lift([node for node in nodes if node not in booted], "state=resume")
    up = [node for node in nodes if node.state == "free"]
    silent, _ = _wait_until_cleared(up, "NOT_RESPONDING", 0)
    if silent:
        trigger_scheduling(_wait_until_cleared(silent, "NOT_RESPONDING", _PING_WAIT)[1])


def _lift(nodes: Sequence[SlurmNode], change: str) -> None:
    update([node for node in nodes if not node.hidden], change, f"reason={NO_REASON}")
    update([node for node in nodes if node.hidden], change)


def _just_booted(node: SlurmNode) -> bool:
    started = integer(node.started)
    fresh = 0 < node.reason_time < started and time.time() - started < _FRESH
    return fresh and node.state == "free" and not node.occupied


def trigger_scheduling(nodes: Sequence[SlurmNode]) -> None:
    """Makes Slurm run a scheduling pass, by an update of one node that changes nothing."""
    update([node for node in nodes if not node.has_comment][:1], "comment=")


def set_apart(site: SlurmSite, nodes: Sequence[SlurmNode]) -> bool:
    """Mends the order in which Slurm takes these nodes while they sleep, if it needs mending."""
    if faulty := node_order.is_faulty(site):
        for part, change in node_order.splits(nodes):
            update(part, change)
    return faulty


def power_down(nodes: Sequence[SlurmNode]) -> None:
    nodes = [node for node in nodes if "POWERING_UP" not in node.flags]
    # Slurm puts off the request for a node that it has never heard from, unless that is DOWN.
    silent = [node for node in nodes if node.state == "down"]
    update([node for node in silent if "DOWN" not in node.flags], "state=down", f"reason={MARK}")
    update(nodes, "state=power_down")
    _, done = _wait_until_cleared(nodes, "POWER_DOWN", _POWER_SAVE_PASS, lambda node: node.occupied)
    update(
        [n for n in done if n.flags & {"DOWN", "DRAIN"} and not n.closed_by_others], "state=resume"
    )


def _power_up(nodes: Sequence[SlurmNode]) -> None:
    for node in nodes:
        if "POWER_DOWN" in node.flags:
            # Older releases refuse this, and power the node down once its jobs have ended.
            with suppress(CommandError):
                update([node], "state=resume")
    asleep = [node for node in nodes if node.asleep]
    # The engine boots only what is off, so the rest of SuspendTimeout need not be waited for.
    update([node for node in asleep if "POWERING_DOWN" in node.flags], "state=resume")
    with _keeping_hidden([node.name for node in asleep if node.hidden]):
        update(asleep, "state=power_up")
        # Slurm ignores a boot that began before it asked for one.
        _wait_until_cleared(asleep, "POWERED_DOWN", _POWER_SAVE_PASS)


@contextmanager
def _keeping_hidden(names: Sequence[str]) -> Iterator[None]:
    """22.05 erases a node's reason when it calls for the node. This puts ours back."""
    if not names:
        yield
        return
    with remembered(NOTES) as notes:
        notes["woken"] = [time.time(), sorted({*notes.get("woken", (0, ()))[1], *names})]
    try:
        yield
        nodes = read_nodes(Asleep.SCHEDULABLE, names)
        if erased := [node for node in nodes if node.hidden and not node.reason]:
            update(erased, hidden_reason())
    finally:
        with remembered(NOTES) as notes:
            noted_at, woken = notes.get("woken", (0, ()))
            notes["woken"] = [noted_at, sorted({*woken} - {*names})]


def _wait_until_cleared(
    nodes: Sequence[SlurmNode],
    flag: str,
    seconds: float,
    hopeless: Callable[[SlurmNode], bool] = lambda _: False,
) -> tuple[list[SlurmNode], list[SlurmNode]]:
    """Wait for a flag to clear. Gives the nodes that still have it, and the others."""
    deadline = time.monotonic() + seconds
    while nodes:
        nodes = read_again(nodes)
        if time.monotonic() >= deadline or all(flag not in n.flags or hopeless(n) for n in nodes):
            break
        time.sleep(0.2)
    return [n for n in nodes if flag in n.flags], [n for n in nodes if flag not in n.flags]


def read_again(nodes: Sequence[SlurmNode]) -> list[SlurmNode]:
    return read_nodes(Asleep.SCHEDULABLE, [node.name for node in nodes]) if nodes else []


def update(nodes: Sequence[SlurmNode], *changes: str) -> None:
    if nodes:
        slurm("scontrol", "update", f"nodename={fold(node.name for node in nodes)}", *changes)
