"""The same jobs on the same machines, once in a dry run and once live.

`python3 -m tests.support.rehearsals` prints how far the dry run's figure is from the truth.
"""

import random
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

from tests.support.metering import HOUR, Metering
from tests.support.sleeping import Sleeping

WATTS = "idle_watts=200;busy_watts=500;off_watts=10"
POLICIES = {"fixed": "idle_time=10m", "spares": "spare_nodes=2", "adaptive": "mode=adaptive"}


class DrainedSite(Metering):
    """It has no meters. Its machines take 3 minutes to boot, at their busy watts."""

    interval = 1e9
    boot_time, stop_time = 180, 60
    spreads = False  # its scheduler takes the node that has been idle longest, not the first

    gives_last_busy = True  # as Slurm's plugin does

    poll_interval = 30

    def parse(self, policy, more):
        found = super().parse(f"{WATTS};{policy}", more)
        managers = (replace(each, poll_interval=self.poll_interval) for each in found.managers)
        return replace(found, managers=tuple(managers))

    def add(self, name, up, **traits):
        machine = super().add(name, up, boot_time=self.boot_time, stop_time=self.stop_time)
        machine.boot, machine.used_at = machine.full, 0
        return machine

    def true_watts(self, machine):
        if machine.power and machine.killed and self.records[machine.name].state == "stopping":
            return machine.idle
        running = any(task.state == "R" for task in machine.jobs.values())
        return machine.idle if machine.alive and not running else super().true_watts(machine)

    def node_line(self, machine, manager):
        line = super().node_line(machine, manager)
        is_idle = machine.alive and not machine.jobs
        return f"{line};last_busy={machine.used_at}" if is_idle and self.gives_last_busy else line

    def first_fit(self, task, machines):
        if self.spreads:
            machines = sorted(machines, key=lambda each: (not each.alive, each.used_at))
        return super().first_fit(task, machines)

    def start(self, task, machines):
        super().start(task, machines)
        for machine in machines:
            machine.used_at = self.now + task.seconds


class SchedulableSite(DrainedSite, Sleeping):
    suspend_timeout = 70


SITES = {"drained": DrainedSite, "schedulable": SchedulableSite}


def mixed_jobs(chance, until):
    """Yields each job's time, and its nodes, slots and seconds."""
    time = 0
    while (time := time + chance.expovariate(1 / 3000)) < until:
        for _ in range(chance.randint(1, 4)):
            job = chance.choice((1, 1, 1, 2, 4)), 8, chance.uniform(100, 2400)
            yield time + chance.uniform(0, 600), job


def short_jobs(chance, until):
    """One of 5 s for every node, about every ten minutes."""
    time = 0
    while (time := time + chance.expovariate(1 / 600)) < until:
        yield from [(time, (1, 8, 5))] * 8


def play(site, policy, folder, seed, hours, jobs=mixed_jobs, **traits):
    """Bursts of jobs on eight nodes, and two quiet hours in which the last ones end."""
    world = site(on="n[1-8]", policy=policy, folder=folder, **traits)
    for time, job in jobs(random.Random(seed), (hours - 2) * HOUR):
        world.later(time, lambda job=job: world.submit(*job))
    world.run(hours * HOUR)
    assert not world.tasks
    return world


def compare(site, policy, folder, seed, hours, **traits):
    """The dry run's report, the kWh that going live truly saved, and the boots that it made."""
    dry = play(site, f"{policy};dry_run=on", folder, seed, hours, **traits)
    live = play(site, policy, None, seed, hours, **traits)
    cluster = dry.report()["cluster"]
    dry.close()
    return cluster, dry.true_kwh()[0] - live.true_kwh()[0], len(live.did("boot"))


def main():
    cases = {"usual": {}, "boots in 60 s": {"boot_time": 60}, "spreads": {"spreads": True}}
    cases["short jobs"] = {"jobs": short_jobs}
    cases["short jobs, unseen"] = {"jobs": short_jobs, "gives_last_busy": False}
    usual = product(["usual"], SITES, POLICIES)
    others = product([*cases][1:], ["schedulable"], ["fixed", "adaptive"])
    for case, sleeping, policy in (*usual, *others):
        errors, boots = [], [0, 0]
        for seed in range(3):
            with tempfile.TemporaryDirectory() as folder:
                details = SITES[sleeping], POLICIES[policy], Path(folder), seed, 24
                cluster, truth, live_boots = compare(*details, **cases[case])
            errors.append(100 * (cluster["would_save_kwh"] / truth - 1))
            boots = boots[0] + cluster["would_boots"], boots[1] + live_boots
        spread = f"{min(errors):+.1f}% to {max(errors):+.1f}%"
        print(
            f"{case}, {sleeping}, {policy}: {spread}; boots {boots[0]} for {boots[1]}", flush=True
        )


if __name__ == "__main__":
    main()
