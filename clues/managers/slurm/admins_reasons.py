"""Slurm erases the reason of a drained node that boots out of POWERED_DOWN, and keeps the drain.

So before we boot such a node on an admin's order, its reason is saved, to be put back afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from clues.managers.memory import remembered
from clues.managers.plugin_io import CommandError
from clues.managers.slurm.commands import slurm
from clues.managers.slurm.node import SlurmNode

_SAVED = "admins_reasons"


def _may_lose_its_reason(node: SlurmNode) -> bool:
    asleep = bool(node.flags & {"POWERING_DOWN", "POWERED_DOWN"})
    return asleep and node.closed_by_others and bool(node.reason)


def save(nodes: Sequence[SlurmNode]) -> None:
    with remembered(_SAVED) as reasons:
        reasons.update((node.name, node.reason) for node in nodes if _may_lose_its_reason(node))


def put_back(nodes: Sequence[SlurmNode]) -> None:
    with remembered(_SAVED) as reasons:
        for node in (each for each in nodes if each.name in reasons):
            if _may_lose_its_reason(node):
                reasons[node.name] = node.reason  # its admin may have changed it
            elif node.closed_by_others and node.reason_is_erased:
                with suppress(CommandError):  # the next poll tries again
                    reason = f'reason="{reasons[node.name]}"'  # scontrol strips one pair of quotes
                    slurm("scontrol", "update", f"nodename={node.name}", reason)
                    node.reason = reasons.pop(node.name)
            else:
                del reasons[node.name]
