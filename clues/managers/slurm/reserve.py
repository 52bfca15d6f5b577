"""reserve: has nodes empty by a given time, while jobs that end before it still use them.

The reservation is for root, and no job asks for it. With IGNORE_JOBS it can be made over jobs that
will still be running, and with OVERLAP it neither fails on another reservation nor stands in the
way of a new one. MAINT would do the latter too, but Slurm would then show the nodes as under
maintenance, which keeps them on, and would account for their time as planned downtime.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Optional

from clues.base.errors import InputError
from clues.base.nodelist import expand, fold
from clues.managers.plugin_io import CommandError
from clues.managers.slurm.commands import slurm
from clues.managers.slurm.site import OUR_FLAGS, OUR_PREFIX, SlurmReservation, SlurmSite

_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_TIME = re.compile(r"[0-9]{1,11}")
_LONGEST_LIST = 100_000  # characters; Linux allows one argument 128 KiB
# Seconds. The daemon runs this script every ten minutes, so at least once in this time.
_HANDOVER = 900


class _Window(NamedTuple):
    start: int
    end: int


def reserve(arguments: Sequence[str]) -> None:
    if len(arguments) < 3 or not (
        _NAME.fullmatch(arguments[0]) and all(map(_TIME.fullmatch, arguments[1:3]))
    ):
        raise InputError("expected NAME START END [NODE...], with the times in epoch seconds")
    name, start, end, *nodes = arguments
    request = OUR_PREFIX + name, _Window(int(start), int(end)), set(nodes)
    try:
        _bring_about(SlurmSite(), *request)
    except CommandError:
        # The old reservation may have begun, or been purged, since we read it.
        _bring_about(SlurmSite(), *request)


def _bring_about(site: SlurmSite, name: str, window: _Window, nodes: set[str]) -> None:
    # No NAME holds a plus sign, so those that go on with one are the helpers of this reservation.
    present = {each.name: each for each in site.reservations if each.name.split("+")[0] == name}
    wanted: dict[str, list[str]] = {}
    if nodes and window.end > max(window.start, site.now):
        window = window._replace(start=window.start - _overtime(site, nodes))
        wanted = _parts(name, nodes - _left_to_others(site, window))
    stale = [key for key in wanted if not _is_right(site, present.get(key), window, wanted[key])]
    obsolete = [key for key in present if key not in wanted]
    # Slurm does not move a start that has passed. And several parts cannot be changed in one step.
    begun = [key for key in stale if key in present and present[key].start <= site.now]
    moved = begun if window.start > site.now else []
    if moved or (present and len(stale) > 1):
        obsolete = list({*obsolete, *_bridge(site, wanted, window, present)})
    for key in stale:
        if key in moved:
            slurm("scontrol", "delete", f"reservationname={key}")
            del present[key]
        _write(site, key, window, wanted[key], present)
    for key in obsolete:
        slurm("scontrol", "delete", f"reservationname={key}")


def _overtime(site: SlurmSite, nodes: set[str]) -> int:
    """Slurm fits jobs in by their time limits, although OverTimeLimit lets them run on."""
    lenient = (name for name in site.partitions if 0 < site.overtime(name) < math.inf)
    ours = (name for name in lenient if not nodes.isdisjoint(site.nodes_of(name)))
    return int(max(map(site.overtime, ours), default=0))


def _left_to_others(site: SlurmSite, window: _Window) -> set[str]:
    """The nodes of reservations whose jobs ours could keep from ever starting.

    Slurm would hold back such a job if its time limit reached into our window, even from a
    reservation that ends long before. Theirs keeps other long jobs off meanwhile, and ours takes
    over just before it ends. Jobs of a MAINT or OVERLAP reservation are not held back by ours, and
    a floating one has none.
    """
    return {
        node
        for each in site.reservations
        if not each.flags & {"MAINT", "OVERLAP", "TIME_FLOAT"}
        and each.start < window.end
        and each.end > max(site.now, min(window.start, site.now + _HANDOVER))
        for node in each.nodes
    }


def _parts(name: str, nodes: Collection[str]) -> dict[str, list[str]]:
    """One reservation, or more if the list of nodes is too long for one command."""
    names = expand(folded := fold(nodes))
    if len(folded) <= _LONGEST_LIST:
        return {name: names} if names else {}
    size = _LONGEST_LIST // (max(map(len, names)) + 3)
    parts = (names[first : first + size] for first in range(0, len(names), size))
    return {f"{name}+{n}" if n > 1 else name: part for n, part in enumerate(parts, 1)}


def _is_right(
    site: SlurmSite, found: Optional[SlurmReservation], window: _Window, nodes: Sequence[str]
) -> bool:
    return (
        found is not None
        and found.is_ours
        and max(found.start, site.now) == max(window.start, site.now)
        and found.end == window.end
        and set(found.nodes) == set(nodes)
    )


def _bridge(
    site: SlurmSite,
    wanted: Mapping[str, Sequence[str]],
    window: _Window,
    present: Mapping[str, SlurmReservation],
) -> list[str]:
    """Reserves the nodes under other names too, so that no job slips in during the change."""
    for key, nodes in wanted.items():
        if f"{key}+next" in present:  # left by a run that was cut short
            slurm("scontrol", "delete", f"reservationname={key}+next")
        _write(site, f"{key}+next", window, nodes, {})
    return [f"{key}+next" for key in wanted]


def _write(
    site: SlurmSite,
    name: str,
    window: _Window,
    nodes: Sequence[str],
    present: Mapping[str, SlurmReservation],
) -> None:
    found = present.get(name)
    command = ["update"] if found else ["create", "reservation", "users=root"]
    command += [f"reservationname={name}", f"flags={','.join(sorted(OUR_FLAGS))}"]
    if not found or found.start > site.now:
        command.append(f"starttime={_date(window.start) if window.start > site.now else 'now'}")
    command += [f"endtime={_date(window.end)}", f"nodes={fold(nodes)}"]
    # scontrol reads local times, and where the clocks go back one hour of those comes twice.
    slurm("scontrol", *command, TZ="UTC0")


def _date(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))
