"""Which partitions a pending job could start in, and the shape in which it is to boot nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Optional

from clues.base.nodelist import fold
from clues.managers.plugin_io import clauses
from clues.managers.slurm import reasons
from clues.managers.slurm.commands import integer
from clues.managers.slurm.details import JobDetails
from clues.managers.slurm.offers import PARTITION_KEYWORD
from clues.managers.slurm.partitions import (
    is_up,
    lets_in,
    takes_least_loaded,
    terms_of,
    within_limits,
)
from clues.managers.slurm.request import SlurmRequest, count
from clues.managers.slurm.shapes import Allocating, Size, SlurmPart
from clues.managers.slurm.site import SlurmSite

if TYPE_CHECKING:
    from clues.managers.slurm.hardware import Hardware

# A QOS can free a job from these.
_SOFT_REFUSALS = ("PartitionTimeLimit", "PartitionNodeLimit")


class Admission(NamedTuple):
    state: str
    partitions: Sequence[str]
    barred: bool  # by all its partitions, as we read their rules. A QOS may still let it in.


def admission(site: SlurmSite, request: SlurmRequest) -> Admission:
    """Of a job with several partitions, Slurm shows the reason of whichever it tried last."""
    names, reason = request.Partition.split(","), request.Reason
    records = {name: site.partitions.get(name, {}) for name in names}
    up = [name for name in names if is_up(records[name])]
    open_to_it = [name for name in up if lets_in(site, records[name], request)]
    usable = [name for name in open_to_it if within_limits(records[name], request)]
    state = reasons.pending_state(reason)
    if len(names) == 1:
        if usable and reason == "PartitionTimeLimit":  # backfill lets it in by its --time-min
            state = "Q"
    elif not up:
        state = "H"
    elif reasons.is_refusal(reason):
        if usable or (open_to_it and site.has_accounting and reason in _SOFT_REFUSALS):
            state = "Q"
    elif reasons.is_limit(reason) and len({records[name].get("QoS") for name in usable}) > 1:
        state = "Q"  # the limit may be that of one partition's own QOS
    return Admission(state, usable or open_to_it or up or names, barred=not usable)


class RequestReading:
    """One request. With no `hardware` it is read roughly, which does if it boots nothing."""

    def __init__(
        self,
        site: SlurmSite,
        hardware: Optional[Hardware],
        request: SlurmRequest,
        details: JobDetails,
        mixed: bool,
        excluded: Sequence[str] = (),
    ) -> None:
        self._site, self._hardware, self._request = site, hardware, request
        self._details, self._mixed, self._excluded = details, mixed, excluded

    def parts(self, partitions: Sequence[str]) -> list[SlurmPart]:
        """A shape that no nodes could hold would boot none, and so could never correct itself.

        Slurm refuses a job that cannot run on an empty cluster. So if it has taken one for which
        our shape finds no room there, we have asked for too much, and ask for less.
        """
        hardware = self._hardware
        if not hardware:
            size = Size(self._request, self._details, self._allocating(partitions), self._mixed)
            return self._parts(size, partitions)
        if len(partitions) > 1:
            roomy = [n for n in partitions if hardware.could_hold(next(self._shapes([n])))]
            partitions = roomy or partitions
        shapes = self._shapes(partitions)
        exact = next(shapes)
        if hardware.could_hold(exact) or self._may_be_too_large(partitions):
            return exact
        return next(filter(hardware.could_hold, shapes), exact)

    def _may_be_too_large(self, partitions: Sequence[str]) -> bool:
        """Without EnforcePartLimits, Slurm queues a job that is too large for its partition."""
        request, records = self._request, self._site.partitions
        most = max(integer(records.get(name, {}).get("TotalCPUs", "")) for name in partitions)
        return reasons.is_refusal(request.Reason) or count(request.NumCPUs) > most

    def _shapes(self, partitions: Sequence[str]) -> Iterator[list[SlurmPart]]:
        """From the most exact to the loosest."""
        request, details, site = self._request, self._details, self._allocating(partitions)
        size = Size(request, details, site, self._mixed)
        yield self._parts(size, partitions)
        yield self._parts(size, partitions, by_switch=False)  # as with --spread-job
        size = Size(request, details, site._replace(cpus_per_core=1), self._mixed)
        yield self._parts(size, partitions)
        estimate = min(count(request.NumNodes), site.terms.max_nodes or count(request.NumNodes))
        for nodes in (max(size.nodes, estimate), size.nodes):
            size.loosen(nodes)
            yield self._parts(size, partitions)

    def _allocating(self, partitions: Sequence[str]) -> Allocating:
        site, hardware = self._site, self._hardware
        if not hardware:
            return Allocating(site.consumables)
        per_core, terms = hardware.cpus_per_core(partitions), terms_of(site, partitions)
        return Allocating(site.consumables, terms, per_core, hardware.not_consumed)

    def _parts(
        self, size: Size, partitions: Sequence[str], by_switch: bool = True
    ) -> list[SlurmPart]:
        fields = {"queues": partitions, "job_avoid": fold(self._excluded)}
        more = clauses({**fields, "job_same_keyword": self._to_share(size, partitions, by_switch)})
        return [SlurmPart(vnodes, spec + more) for vnodes, spec in size.parts()]

    def _to_share(self, size: Size, partitions: Sequence[str], by_switch: bool) -> Sequence[str]:
        """All nodes of the job must have one of these keywords in common."""
        # That would bind all components of a heterogeneous job, which Slurm places each by itself.
        if self._mixed or size.vnodes == 1:
            return ()
        features, keywords = size.constraint.one_of, [PARTITION_KEYWORD + n for n in partitions]
        if by_switch and self._hardware and not takes_least_loaded(self._site, partitions):
            topology = self._site.topology
            if self._details.switch_wait and topology.leaf_keywords and not features:
                return topology.leaf_keywords
            if islands := topology.on_one_island(features or keywords):
                return islands
        return features or (keywords if len(keywords) > 1 else ())
