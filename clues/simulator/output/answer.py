"""All that the screen, the page and the JSON are made from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Optional

from clues.simulator.output.kinds import LikeNodes
from clues.simulator.output.yearly import Amounts, Pricing
from clues.simulator.results import Result
from clues.simulator.study import Study


class WhatIf(NamedTuple):
    study: Study
    pricing: Pricing
    kinds: Sequence[LikeNodes]
    described_by: str = ""  # the name of the cluster's file, or "scontrol"
    given: Optional[Result] = None  # of the policy that the options name, if they name one

    @property
    def notes(self) -> list[str]:
        workload = self.study.workload
        return list(dict.fromkeys([*workload.notes, *workload.cluster.notes]))

    @property
    def configuration(self) -> list[str]:
        """The lines of clues.conf that set up the featured policy."""
        scenario = self.study.featured.scenario
        if scenario.policy == "always-on":
            return []
        lines = ["[policy]", *(f"{key} = {value}" for key, value in scenario.keys.items())]
        if self.study.schedulable:
            return [*lines, "", "[manager slurm]", "sleeping = schedulable"]
        return [*lines, "; With Slurm, also put sleeping = drained in [manager slurm]."]

    def saved_by(self, result: Result) -> Amounts:
        return self.pricing.shown(result.kwh_saved_by_period)

    def worth(self, kwh: float) -> Amounts:
        """Of energy that is not known hour by hour, and so goes at the period's mean rates."""
        return self.pricing.shown([kwh])
