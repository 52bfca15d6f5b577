"""Random histories, against a list of what each host drew in every five minutes."""

import random
from collections import Counter
from dataclasses import replace
from datetime import datetime

import pytest
from pytest import approx

from clues.model.events import ClockSet, Reconfigured
from clues.model.prices import Prices, Steps
from clues.store.retention import Caps
from clues.store.series import STEPS, most_used
from tests.support.history import DAY, HOUR, PRICES, SETTINGS, Run, local_zone, report_of

TICK = 300
WATTS = {"default": (200, 100, 10), "gpu": (1000, 400, 20)}
SITE = replace(PRICES, pue=1.5, base_watts=70)
# Each history has the turn of a month in it, and two of them a change of the clocks.
ZONES = [
    ("UTC0", (2026, 1, 30)),
    ("IST-5:30", (2026, 1, 30)),
    ("CET-1CEST,M3.5.0,M10.5.0/3", (2024, 3, 30)),
    ("NST3:30NDT,M3.2.0,M11.1.0", (2026, 10, 31)),
]


class History:
    """`ticks[host]` has, for each tick, the system clock, the group and the watts used, always-on
    and metered.
    """

    def __init__(self, folder, chance, began):
        self.folder, self.chance, self.clock = folder, chance, began
        self.retention = chance.choice((HOUR, DAY, 99 * DAY))
        self.caps = Caps(spans=chance.choice((5, 60, 9999)), days=chance.choice((0, 4, 9999)))
        self.settings = SETTINGS
        self.doing = {"n1": "idle", "n2": "off", "g1": "busy"}
        self.ticks = {host: [] for host in self.doing}
        self.counter = 0
        self.run_starts = {began}
        self.start()

    def start(self):
        self.run = Run(self.folder, self.clock, self.settings, self.retention, self.caps)
        self.run.set(**self.doing)
        self.ticks_run = 0

    def commit(self):
        with self.run.wait(0).database.reading() as sql:
            counter = most_used(sql)
        assert counter >= self.counter
        self.counter = counter

    def stop(self):
        self.commit()
        self.run.database.close()

    def move_clock(self, least, most):
        """A real clock never begins two runs at the very same instant."""
        self.clock += TICK * self.chance.randint(least, most)
        while self.clock in self.run_starts:
            self.clock += TICK
        self.run_starts.add(self.clock)

    def step(self):
        chance, luck = self.chance, self.chance.random()
        if luck < 0.003:
            self.stop()
            self.move_clock(1, 40)
            self.start()
        elif luck < 0.01:
            self.move_clock(-20, 20)
            self.run.add(ClockSet(self.clock - self.run.now))
        elif luck < 0.015:
            self.settings = replace(SETTINGS, groups=chance.choice(((), SETTINGS.groups)))
            self.run.add(Reconfigured(self.settings))
        elif luck < 0.2:
            host = chance.choice(list(self.doing))
            self.doing[host] = chance.choice(("off", "booting", "idle", "busy"))
            self.run.set(**self.doing)
        for host, what in self.doing.items():
            group = "gpu" if host == "g1" and self.settings.groups else "default"
            busy, idle, off = WATTS[group]
            used = {"off": off, "idle": idle}.get(what, busy)
            self.ticks[host].append(
                (self.clock, group, [used, busy if what == "busy" else idle, 0])
            )
        self.clock += TICK
        self.run.now += TICK
        self.ticks_run += 1
        self.amend(chance.choice(list(self.doing)))
        if chance.random() < 0.05:
            self.commit()

    def amend(self, host):
        chance = self.chance
        length = min(self.ticks_run, chance.choice((1, 1, 1, 2, 3, chance.randint(1, 400))))
        ago = min(self.ticks_run - length, chance.choice((0, 0, 1, chance.randint(0, 200))))
        end = len(self.ticks[host]) - ago
        amended = [watts for _, _, watts in self.ticks[host][end - length : end]]
        least = min(watts[0] for watts in amended)
        more = [chance.uniform(-0.3, 0.5) * least, chance.uniform(-2, 2), chance.random() / 20]
        self.run.amend(host, length * TICK, *more, ago=ago * TICK)
        for watts in amended:
            watts[:] = [before + extra for before, extra in zip(watts, more)]

    def expected(self, start, end, rates):
        """By host and group, with None for the cluster."""
        figures = Counter()

        def charge(scope, time, used, always_on, metered):
            price, co2 = rates(time)
            for kind, watts in (("used", used), ("saved", always_on - used)):
                kwh = watts * TICK / 3.6e6 * SITE.pue
                for unit, rate in (("kwh", 1), ("money", price), ("co2_kg", co2)):
                    figures[scope, f"{kind}_{unit}"] += kwh * rate
                    figures[scope, f"{kind}_{unit}", "gross"] += abs(kwh * rate)
            figures[scope, "metered"] += metered * TICK / 3.6e6 * SITE.pue

        for host, ticks in self.ticks.items():
            for time, group, watts in ticks:
                if start <= time < end:
                    for scope in (None, group, (host, group)):
                        charge(scope, time, *watts)
                    if host == "n1":
                        charge(None, time, SITE.base_watts, SITE.base_watts, 0)
        return figures


@pytest.mark.parametrize("seed", range(8))
def test_energy_is_exact_and_money_within_a_fiftieth_of_a_percent(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    zone, date = ZONES[seed % len(ZONES)]
    monkeypatch.setitem(STEPS, 5, 10)
    monkeypatch.setitem(STEPS, 300, 600)
    with local_zone(zone):
        began = datetime(*date).timestamp()
        hours = [began + HOUR * number for number in range(-100, 200)]
        prices = {hour: chance.uniform(-0.1, 0.6) for hour in hours}
        co2 = {hour: chance.uniform(0, 0.8) for hour in hours}
        steps = Prices(Steps(list(prices.items())), Steps(list(co2.items())))
        monkeypatch.setattr("clues.report.accounts.prices_between", lambda *_: steps)

        def rates(time):
            hour = time - (time - began) % HOUR
            return prices[hour], co2[hour]

        history = History(tmp_path, chance, began + 7 * TICK)
        for _ in range(3 * DAY // TICK):
            history.step()
        history.stop()

        cuts = [sorted(chance.sample(hours[100:172], 2)) for _ in range(3)]
        for start, end in [(hours[0], hours[-1]), *cuts]:
            expected = history.expected(start, end, rates)
            report = report_of(tmp_path, start, end, SITE)
            accounts = {None: report["cluster"]}
            accounts.update({group["name"]: group for group in report["groups"]})
            accounts.update({(node["name"], node["group"]): node for node in report["nodes"]})
            assert set(accounts) >= {scope for scope, *_ in expected}
            is_cut = "only totals remain" in str(report["notes"])
            for scope, account in accounts.items():
                for key in account.keys() & {key for _, key, *_ in expected}:
                    error = 1e-9 if key.endswith("kwh") and not is_cut else 2e-4
                    margin = error * expected[scope, key, "gross"] + 1e-9
                    assert account[key] == approx(expected[scope, key], abs=margin), (scope, key)
                if not is_cut:
                    metered = account["metered_percent"] / 100 * account["used_kwh"]
                    assert metered == approx(expected[scope, "metered"], abs=1e-5)
