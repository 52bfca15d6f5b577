"""A host that has not been seen at work is taken to draw as the hungriest of its pool.

That holds only where the admin has given no `busy_watts`. The built-in figure is so far below
what today's nodes draw that a cap would mean little.
"""

from clues.core.hosts.host import Host
from clues.core.hosts.table import HostTable

_RISE = 1.05  # a smaller one is not worth a visit to every host of the pool


class PoolPeaks:
    def __init__(self, table: HostTable) -> None:
        self._table = table
        self._highest: dict[str, tuple[float, Host]] = {}  # by pool, with the host that drew it

    def configure(self) -> None:
        """The table has dropped every host's `pool_peak`, since the pools may have changed."""
        self._highest.clear()

    def share(self) -> None:
        """Looks at the hosts that have changed in this step."""
        table = self._table
        for pool, (_, host) in list(self._highest.items()):
            if not host.measured.peak:  # it was a rating, so the others are asked afresh
                del self._highest[pool]
                for other in table.select(table.pools.members(pool)):
                    table.update(other, pool_peak=0)
        for host in [each for each in table.unsaved if each.measured.peak or self._highest]:
            self._follow(host)

    def _follow(self, host: Host) -> None:
        table, peak = self._table, host.measured.peak
        if not (host.nodes and host.group.watts.busy_is_built_in):
            return
        for pool in table.pools.names_of(host.number):
            highest = self._highest[pool][0] if pool in self._highest else 0
            if peak and peak > highest * _RISE:
                self._highest[pool] = peak, host
                for other in table.select(table.pools.members(pool) & ~table.pools.with_own_peak()):
                    table.update(other, pool_peak=max(peak, other.pool_peak))
            elif not peak and highest > host.pool_peak:
                table.update(host, pool_peak=highest)
