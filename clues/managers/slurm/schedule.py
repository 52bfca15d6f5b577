"""schedule."""

from __future__ import annotations

from collections.abc import Sequence

from clues.managers.slurm.drains import trigger_scheduling
from clues.managers.slurm.nodes import read_nodes
from clues.managers.slurm.power_saving import Asleep


def schedule(_: Sequence[str] = ()) -> None:
    trigger_scheduling(read_nodes(Asleep.SCHEDULABLE))
