"""How many warm nodes repay their idling. Costs are in seconds of one node's idling."""

from bisect import bisect
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from clues.core.fleet.pools import Pool

# In boot times: a shutdown, and a charge for wear that keeps cycles near those of a short timeout.
SHUTDOWN, WEAR = 0.28, 4.8
TRUST = 0.8  # forecasts are acted on when they are high, which is when they are most often too high
PAYBACK = 11  # boot times in which a node that is booted ahead must have earned its cycle,
TURNOVER = 0.45  # or sooner where jobs come often, since each changes what is needed
REFILLED = 0.5  # of the nodes that were booted ahead and then taken, this share is booted again


class Rates(NamedTuple):
    """Jobs a second, by the number of idle nodes that they need. Both have the same keys."""

    present: Mapping[int, float]
    later: Mapping[int, float]  # after a boot


def idling_watts(pool: Pool) -> float:
    return max(pool.watts.idle_watts - pool.watts.off_watts, 1e-3)


def balance(demand: Rates, pool: Pool, have: int, wait_cost: float, part: float) -> tuple[int, int]:
    """How many to boot, and how many of the `have` that are idle or booting to keep.

    A job takes `part` of a node on average, or 1 if more. So many jobs share one power cycle.
    """
    watts, boot_time = pool.watts, pool.boot_time
    cycle = boot_time * (
        (watts.busy_watts - watts.off_watts) / idling_watts(pool) + SHUTDOWN + WEAR
    )
    wait = TRUST * wait_cost * boot_time  # `wait_cost` is that of one second
    sizes, total = sorted({have, *demand.present}), sum(demand.later.values())
    fee = cycle * (1 / (PAYBACK * max(boot_time, 0.1)) + TURNOVER * total * part)

    def best(rates: Mapping[int, float], most_nodes: float, credit: float) -> int:
        """A job that finds enough nodes is spared its wait. Any job spares those that it takes a
        cycle, though if they are too few they idle while the others boot."""
        choice, most, earned, unserved = 0, 0.0, 0.0, sum(rates.values())
        spared, spared_idling = part * credit * cycle, part * credit * (cycle - boot_time)
        for nodes in sizes[: bisect(sizes, most_nodes)]:
            rate = rates.get(nodes, 0.0)
            unserved -= rate
            earned += rate * (wait + spared * nodes)
            gain = earned + (spared_idling * unserved - 1) * nodes
            if nodes > have:
                gain -= fee * (nodes - have)
            if gain > most:
                choice, most = nodes, gain
        return choice

    # More nodes than this would not pay even if they served every job, so they need not be tried.
    cost_of_each = 1 + fee - total * (1 - REFILLED) * cycle * part
    useful = (total * wait + fee * have) / cost_of_each if cost_of_each > 0 else inf
    keep = best(demand.present, have, 1) if have else 0
    return best(demand.later, max(have, useful), 1 - REFILLED), keep
