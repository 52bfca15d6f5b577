"""The two values of `sleeping`: how a manager treats the nodes that are off."""

from typing import Protocol

from clues.model.nodes import NodeReport


class Sleeping(Protocol):
    # The scheduler gives sleeping nodes to jobs and calls for them, so queued jobs claim nothing.
    picks_nodes: bool
    # A drained node is taken back only after a reboot, and our drain is lifted before that boot.
    drain_is_final: bool

    def has_suspended(self, report: NodeReport, drained_by_us: bool) -> bool:
        """Whether the manager will not use the node again until it has been off."""

    def overlooks(self, report: NodeReport, drained_by_us: bool) -> bool:
        """Whether a node that is off must be drained before a job can get it booted."""


class Drained:
    """Off nodes are hidden from the scheduler, and we choose which to boot."""

    picks_nodes = drain_is_final = False

    def has_suspended(self, report: NodeReport, drained_by_us: bool) -> bool:
        return False

    def overlooks(self, report: NodeReport, drained_by_us: bool) -> bool:
        return False


class Schedulable:
    """Our drain suspends the node. The scheduler calls for suspended nodes, not for down ones."""

    picks_nodes = drain_is_final = True

    def has_suspended(self, report: NodeReport, drained_by_us: bool) -> bool:
        return drained_by_us or report.wanted

    def overlooks(self, report: NodeReport, drained_by_us: bool) -> bool:
        return not self.has_suspended(report, drained_by_us)


SLEEPING: dict[str, Sleeping] = {"drained": Drained(), "schedulable": Schedulable()}
