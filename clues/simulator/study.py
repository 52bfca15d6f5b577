"""All the replays that one answer needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Optional

from clues.simulator import advice
from clues.simulator.advice import Advice
from clues.simulator.compare import recommend
from clues.simulator.counting import Counted, WaitCheck, check_waits, count_empty_hours
from clues.simulator.results import DAY, Result, assess
from clues.simulator.scenario import Scenario
from clues.simulator.workers import Progress, Rerun, run_all
from clues.simulator.workload import Workload


class Study(NamedTuple):
    log: str
    workload: Workload
    results: Sequence[Result]  # of the scenarios that were asked for
    featured: Result  # the only one, or the one that is recommended
    baseline: Result  # Slurm's own power saving
    wait_weight: float  # by which it was chosen
    advice: Sequence[Advice]
    counted: Optional[Counted]
    waits: Optional[WaitCheck]
    empty_percent_in_replay: float  # of the node-hours, with all nodes on

    @property
    def compared(self) -> bool:
        return len(self.results) > 1

    @property
    def days(self) -> float:
        return (self.workload.end - self.workload.start) / DAY

    @property
    def schedulable(self) -> bool:
        return self.featured.scenario.sleeping == "schedulable"


def make_study(
    name: str,
    workload: Workload,
    scenarios: Sequence[Scenario],
    wait_weight: float,
    progress: Progress,
) -> Study:
    slurms_own, cluster = scenarios[0].slurms_own(), workload.cluster
    wanted = dict.fromkeys(map(_essence, (Scenario("always-on"), *scenarios, slurms_own)))
    reruns = [Rerun(scenario, cluster) for scenario in wanted]
    proposals = list(advice.proposals(workload))
    effort = sum(each.effort for each in reruns)
    first_part = effort / (effort + len(proposals) * max(each.effort for each in reruns))

    found: dict[Scenario, Result] = {}
    histories = run_all(workload, reruns, lambda done: progress(done * first_part))
    for history, scenario in zip(histories, wanted):
        if not found:
            always_on = history
        found[scenario] = assess(scenario, workload, history, always_on)
    *results, baseline = (
        found[_essence(each)]._replace(scenario=each) for each in (*scenarios, slurms_own)
    )
    featured = recommend(results, workload, wait_weight)

    # Where the scheduler leaves nothing to switch off, advice may be just what changes that.
    nothing_pays = len(results) > 1 and featured.scenario.policy == "always-on"
    advised = slurms_own if nothing_pays else featured.scenario
    reruns = [Rerun(advised, each.cluster) for each in proposals]
    histories = run_all(workload, reruns, lambda done: progress(done + (1 - done) * first_part))
    weighed = [
        advice.weigh(proposal, assess(advised, workload, history, always_on), featured)
        for history, proposal in zip(histories, proposals)
    ]
    node_seconds = len(cluster.nodes) * (workload.end - workload.start)
    return Study(
        name,
        workload,
        results,
        featured,
        baseline,
        wait_weight,
        advice=list(filter(None, weighed)),
        counted=count_empty_hours(workload, slurms_own),
        waits=check_waits(workload, always_on),
        empty_percent_in_replay=100 - 100 * sum(u.busy for u in always_on.usage) / node_seconds,
    )


def _essence(scenario: Scenario) -> Scenario:
    """Without the settings that its policy ignores, so that it is replayed only once."""
    if scenario.policy == "always-on":
        return Scenario("always-on")
    if scenario.policy == "fixed":
        return replace(scenario, wait_weight=Scenario.wait_weight)
    return replace(scenario, idle_time=Scenario.idle_time)
