"""OpenPBS: how a job's chunks are laid out, by its `place` and the settings of the site."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

from clues.managers.pbs.formats import PbsRecord, amount, true
from clues.managers.pbs.openpbs_server import OpenPbsHost, resource_name


class Chunk(NamedTuple):
    """One term of `select`."""

    copies: int
    asked: PbsRecord


class QueuePlacement:
    """The layout of jobs on the hosts that one queue may use."""

    def __init__(self, hosts: Sequence[OpenPbsHost], queue: PbsRecord, server: PbsRecord) -> None:
        self._hosts = hosts
        self._most_vnodes = max((len(host.live) for host in hosts), default=1)
        self._sharing = {mode for host in hosts for mode in host.values("sharing")}
        keys = queue.get("node_group_key") or server.get("node_group_key", "")
        self._group_keys = keys.split(",") if keys and true(server.get("node_group_enable")) else []

    def layout(self, place: str, chunks: Sequence[Chunk]) -> list[dict[str, object]]:
        """The layout clauses of each chunk."""
        terms = place.split(":")
        named = [term.removeprefix("group=") for term in terms if term.startswith("group=")]
        scatter = "scatter" in terms or ("vscatter" in terms and self._most_vnodes == 1)
        pack = "pack" in terms
        # The scheduler insists on one placement set only if some set is large enough for the job.
        several = sum(chunk.copies for chunk in chunks) > 1 and not pack
        keys = (named or self._group_keys) if several else []
        group = next((key for key in keys if self._fits_a_set(key, chunks, scatter)), "")
        common: dict[str, object] = {
            "job_pack": pack or group == "host",
            "job_scatter": scatter,
            "job_exclusive": self._exclusive(terms),
            "job_same": resource_name(group) if group != "host" else None,
        }
        if "vscatter" in terms and not scatter:
            least = (ceil(chunk.copies / self._most_vnodes) for chunk in chunks)
            return [{**common, "job_min_nodes": hosts if hosts > 1 else None} for hosts in least]
        return [common] * len(chunks)

    def _exclusive(self, terms: Sequence[str]) -> bool:
        """A node's `sharing` counts here if all of the hosts agree.

        The scheduler looks for an empty node even where that says `ignore_excl`.
        """
        if "excl" in terms or "exclhost" in terms:
            return True
        whole = {"force_exclhost"} | ({"force_excl"} if self._most_vnodes == 1 else set())
        if "shared" not in terms:
            whole |= {mode.replace("force", "default") for mode in whole}
        return bool(self._sharing) and self._sharing <= whole

    def _fits_a_set(self, key: str, chunks: Sequence[Chunk], scatter: bool) -> bool:
        sets: dict[str, list[OpenPbsHost]] = {}
        for host in self._hosts:
            if values := host.values(f"resources_available.{key}"):
                sets.setdefault(values[0], []).append(host)
        return any(_fits(chunks, hosts, scatter) for hosts in sets.values())


def _fits(chunks: Sequence[Chunk], hosts: Sequence[OpenPbsHost], scatter: bool) -> bool:
    """Whether first fit places the chunks on these hosts when they are empty."""
    room = {host.name: dict(host.sizes) for host in hosts}
    largest_first = sorted(chunks, key=lambda chunk: -(amount(chunk.asked.get("ncpus", "")) or 0))
    for left, asked in largest_first:
        sizes = {name: size for name, value in asked.items() if (size := amount(value))}
        labels = [(name, value) for name, value in asked.items() if amount(value) is None]
        for host in hosts:
            if left and host.name in room and all(host.has_label(*label) for label in labels):
                taken = _take(room[host.name], sizes, 1 if scatter else left)
                left -= taken
                if taken and scatter:
                    del room[host.name]
        if left:
            return False
    return True


def _take(room: dict[str, float], sizes: Mapping[str, float], most: int) -> int:
    taken = min([most, *(int(room.get(name, 0) // size) for name, size in sizes.items())])
    for name, size in sizes.items():
        room[name] = room.get(name, 0) - taken * size
    return taken
