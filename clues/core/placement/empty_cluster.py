"""Whether a job could ever run: on the nodes as they would be with no other job."""

from dataclasses import dataclass, field

from clues.core.placement.budget import Budget
from clues.core.placement.capacity import FreeCapacity
from clues.core.placement.classes import NodeClasses
from clues.core.placement.matching import CACHE_LIMIT, Matcher
from clues.model.jobs import Shape


@dataclass
class EmptyCluster:
    """Two that are equal give the same answers, so one can be kept for those it remembers."""

    classes: NodeClasses
    matcher: Matcher
    matcher_version: int
    budget: Budget
    _answers: dict[Shape, bool] = field(default_factory=dict, compare=False)

    def could_run(self, shape: Shape) -> bool:
        if shape not in self._answers:
            if len(self._answers) >= CACHE_LIMIT:
                self._answers.clear()
            capacity, choices = (
                FreeCapacity(self.classes, self.budget.copy()),
                self.matcher.choices(shape),
            )
            self._answers[shape] = shape.whole_cluster or capacity.place(shape, 1, choices).jobs > 0
        return self._answers[shape]
