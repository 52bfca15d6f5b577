"""All the replays that one answer needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Optional

from clues.simulator import advice
from clues.simulator.advice import Advice
from clues.simulator.books import History
from clues.simulator.compare import recommend
from clues.simulator.counting import Counted, WaitCheck, check_waits, count_empty_hours, far_apart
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
    def answers_disagree(self) -> bool:
        """The count leaves jobs where they ran, so it misses that they gather on the nodes that are
        up. That is no disagreement if, with all nodes on, the replay leaves as many empty."""
        count, replayed = self.counted, self.baseline.figures.saved_percent
        if not (count and far_apart(count.saved_percent, replayed)):
            return False
        as_empty = not far_apart(count.empty_percent, self.empty_percent_in_replay)
        return not (as_empty and _spreads(self.workload) and replayed > count.saved_percent)

    @property
    def count_is_far_lower(self) -> bool:
        count, replayed = self.counted, self.baseline.figures.saved_percent
        return bool(count and self.answers_disagree and count.saved_percent < replayed)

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
    study = _replay_all(name, workload, scenarios, wait_weight, progress)
    cluster, count = workload.cluster, study.counted
    if not (count and study.answers_disagree) or cluster.knows_scheduler or _spreads(workload):
        return study
    # Nothing says how the scheduler places jobs, and packing them does not give what happened.
    note = "Jobs are taken to be spread over the nodes, as NodeList suggests."
    spread = workload._replace(
        cluster=cluster._replace(spreads=True), notes=[note, *workload.notes]
    )
    (always_on,) = run_all(spread, [Rerun(Scenario("always-on"), spread.cluster)], progress)
    if far_apart(count.empty_percent, _empty_percent(spread, always_on)):
        return study
    return _replay_all(name, spread, scenarios, wait_weight, progress)


def _spreads(workload: Workload) -> bool:
    return any(workload.cluster.spreads_in(ask.partition) for ask in workload.jobs.asks)


def _empty_percent(workload: Workload, history: History) -> float:
    node_seconds = len(workload.cluster.nodes) * (workload.end - workload.start)
    return 100 - 100 * sum(used.busy for used in history.usage) / node_seconds


def _replay_all(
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
    first_part = effort / (effort + len(proposals))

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

    # Advice is for the scheduler, so it is weighed with a plain timeout. The adaptive policy makes
    # up for some of the same faults, and with all nodes on, packing saves nothing.
    basis = featured if featured.scenario.policy == "fixed" else baseline
    reruns = [Rerun(basis.scenario, each.cluster) for each in proposals]
    histories = run_all(workload, reruns, lambda done: progress(done + (1 - done) * first_part))
    weighed = [
        advice.weigh(proposal, assess(basis.scenario, workload, history, always_on), basis)
        for history, proposal in zip(histories, proposals)
    ]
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
        empty_percent_in_replay=_empty_percent(workload, always_on),
    )


def _essence(scenario: Scenario) -> Scenario:
    """Without the settings that its policy ignores, so that it is replayed only once."""
    if scenario.policy == "always-on":
        return Scenario("always-on")
    if scenario.policy == "fixed":
        return replace(scenario, wait_weight=Scenario.wait_weight)
    return replace(scenario, idle_time=Scenario.idle_time)
