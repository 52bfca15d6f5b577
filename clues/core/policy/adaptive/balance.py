"""How many warm nodes repay their idling. Costs are in seconds of one node's idling."""

from __future__ import annotations

from typing import NamedTuple

from clues.core.fleet.pools import Pool

# In boot times: a shutdown, and a charge for wear that keeps cycles near those of a short timeout.
SHUTDOWN, WEAR = 0.28, 4.8
TRUST = 0.8  # forecasts are acted on when they are high, which is when they are most often too high
PAYBACK = 11  # boot times in which a node that is booted ahead must have earned its cycle,
TURNOVER = 0.45  # or sooner where jobs come often, since each changes what is needed
REFILLED = 0.5  # of the nodes that were booted ahead and then taken, this share is booted again

# By the number of warm nodes that they need: jobs a second at present, and after a boot.
Rates = dict[int, list[float]]


class Balance(NamedTuple):
    boot: int
    keep: int


def balance(demand: Rates, pool: Pool, have: int, wait_cost: float) -> Balance:
    """`have` of the pool's free nodes are idle or booting. `wait_cost` is that of one second."""
    watts, boot_time = pool.group.watts, pool.boot_time
    idling = max(watts.idle_watts - watts.off_watts, 1e-3)
    cycle = boot_time * ((watts.busy_watts - watts.off_watts) / idling + SHUTDOWN + WEAR)
    wait = TRUST * wait_cost * boot_time
    demand.setdefault(have, [0.0, 0.0])
    counts = sorted(demand)
    present = [(nodes, demand[nodes][0]) for nodes in counts if nodes <= have]
    later = [(nodes, demand[nodes][1]) for nodes in counts]
    total, total_later = map(sum, zip(*demand.values()))

    def best(rates: list[tuple[int, float]], unserved: float, credit: float, fee: float) -> int:
        """A job that finds enough nodes is spared its wait. Any job spares those that it takes a
        cycle, though if they are too few they idle while the others boot."""
        choice, most, earned = 0, 0.0, 0.0
        for nodes, rate in rates:
            unserved -= rate
            earned += rate * (wait + credit * cycle * nodes)
            gain = earned + (credit * (cycle - boot_time) * unserved - 1) * nodes
            if nodes > have:
                gain -= fee * (nodes - have)
            if gain > most:
                choice, most = nodes, gain
        return choice

    fee = cycle * (1 / (PAYBACK * max(boot_time, 0.1)) + TURNOVER * total_later)
    return Balance(best(later, total_later, 1 - REFILLED, fee), best(present, total, 1, 0))
