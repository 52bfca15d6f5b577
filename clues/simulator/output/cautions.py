"""What gives cause to doubt an answer. None of it is ever cut to fit the screen."""

from __future__ import annotations

from clues.simulator.counting import far_apart
from clues.simulator.output.answer import WhatIf
from clues.simulator.output.wording import number, percent, span
from clues.simulator.study import Study

_MUCH_OF_A_SAVING = 0.25
_LONG_WAIT = 3600  # as a mean over all jobs
_FAR_LONGER = 10


def warnings(answer: WhatIf) -> list[str]:
    study = answer.study
    found = [*study.workload.doubts, _disagreement(answer), _long_gaps(study), _long_waits(study)]
    return list(filter(None, found))


def explanation(study: Study) -> str:
    """For a count that is far below the replay, although the replay's scheduler is true to it."""
    count = study.counted
    if count and far_apart(count.saved_percent, study.baseline.figures.saved_percent):
        return (
            "" if study.answers_disagree else "Slurm takes nodes that are up first, so jobs gather."
        )
    return ""


def _disagreement(answer: WhatIf) -> str:
    count, replay = answer.study.counted, answer.study.baseline.figures
    if not count or not answer.study.answers_disagree:
        return ""
    if answer.study.count_is_far_lower:
        lower = answer.worth(count.kwh_saved).kwh
        cause = (
            "more than the count: your scheduler spreads jobs, or they need something that the "
            "log does not show"
        )
    else:
        lower = answer.saved_by(answer.study.baseline).kwh
        cause = (
            "less than the count, most likely because of limits, reservations or downtime that "
            "it does not know"
        )
    share = percent(min(count.saved_percent, replay.saved_percent))
    return (
        f"The replay saves far {cause}. "
        f"Plan on the lower figure: {share}, or {number(lower)} kWh {span(answer)}."
    )


def _long_gaps(study: Study) -> str:
    """On a quiet cluster the last nodes stand empty for weeks. While jobs wait, that is odd."""
    count, waits = study.counted, study.waits
    if not (count and waits and waits.log_mean > _LONG_WAIT and count.kwh_saved > 0):
        return ""
    share = min(1, count.kwh_saved_in_long_gaps / count.kwh_saved)
    if share <= _MUCH_OF_A_SAVING:
        return ""
    return (
        f"Of the count's saving, {share:.0%} is from nodes that stood empty for over a week. "
        "If they were down or not yet installed, that part is no saving."
    )


def _long_waits(study: Study) -> str:
    waits = study.waits
    if not waits or waits.replay_mean <= max(_LONG_WAIT, _FAR_LONGER * waits.log_mean):
        return ""
    return (
        "Jobs wait far longer in the replay than they did. The cluster is probably larger than "
        "it was taken to be, and the saving too."
    )
