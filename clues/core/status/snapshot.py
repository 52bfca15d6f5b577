"""What the engine shows of itself between two steps."""

from collections.abc import Sequence
from typing import NamedTuple

from clues.core.fleet.view import FleetView
from clues.core.hosts.meters import Meters
from clues.core.hosts.table import HostTable
from clues.core.planning.planner import Planner
from clues.model.alerts import Alert


class Snapshot(NamedTuple):
    view: FleetView  # as planning sees it; in a dry run, as the fleet would be by now
    table: HostTable
    planner: Planner
    meters: Meters
    alerts: Sequence[Alert] = ()  # those that are open, the oldest first
