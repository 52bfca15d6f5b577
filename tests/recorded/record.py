"""What the engine does on the fault seeds and on five real job logs, to hold a change against.

    python3 -m tests.recorded.record seeds|figures    write that file anew; `git diff` compares
    python3 -m tests.recorded.record show Chaos 17    print one seed's actions and decisions

A change that should alter no decision must leave both files as they are. One that should, records
them again in the same commit.
"""

import hashlib
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from clues.model.settings import Pace
from clues.simulator.scenario import Scenario
from tests.support import traces
from tests.support.chaos import Chaos
from tests.support.sleeping import Restless

HERE = Path(__file__).parent
WORLDS = {"Chaos": (Chaos, 300), "Restless": (Restless, 100)}
JOBS = 2000
SCENARIOS = [
    replace(scenario, sleeping=sleeping, max_booting=Pace(), max_powering_off=0)
    for scenario in (
        Scenario(idle_time=600),
        Scenario(idle_time=60, spare_nodes=5),
        Scenario("adaptive"),
    )
    for sleeping in ("schedulable", "drained")
]


def actions_of(world):
    """In order of time, and within one moment by name."""
    entries = [(time, str(name), str(verb)) for time, verb, name in world.log]
    for time, host, code, text, before, after in world.story:
        move = f" {before and before.value} -> {after.value}" if after else ""
        entries.append((time, host, f"[{code}]{move}: {text}"))
    entries.sort(key=lambda entry: entry[:2])
    return [f"{time:.4f} {name} {what}" for time, name, what in entries]


def _seed_line(name, seed):
    lines = actions_of(WORLDS[name][0](seed).play())
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]
    return f"{name} {seed}: {len(lines)} lines, {digest}"


def _figures_line(name, scenario):
    found = traces.figures(traces.old_log(name, JOBS), scenario)
    return (
        f"{name}, {scenario.label}, {scenario.sleeping}: waste {found.waste_percent:.6f}%, "
        f"boot delay {found.boot_delay:.4f} s, added wait {found.added_wait:.4f} s, "
        f"{found.boots_per_node_day:.6f} boots"
    )


def _lines(function, cases):
    with ProcessPoolExecutor() as pool:
        return "".join(f"{line}\n" for line in pool.map(function, *zip(*cases)))


def seeds():
    cases = [(name, seed) for name, (_, count) in WORLDS.items() for seed in range(count)]
    return _lines(_seed_line, cases)


def figures():
    return _lines(_figures_line, [(name, each) for name in traces.OLD for each in SCENARIOS])


if __name__ == "__main__":
    verb, *rest = sys.argv[1:]
    if verb == "show":
        print(*actions_of(WORLDS[rest[0]][0](int(rest[1])).play()), sep="\n")
    else:
        (HERE / f"{verb}.txt").write_text({"seeds": seeds, "figures": figures}[verb]())
