"""Which terms of a match cannot be judged from the saved ad of a machine that is off.

Leaving a term out of Requirements can only add matches. What then still fails surely fails.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping

from clues.managers.htcondor.expressions import inputs, requirements

_MEASURED = re.compile(
    r"\w*loadavg|keyboardidle|consoleidle|cpubusy\w*|cpuisbusy|mips|kflops|enteredcurrent\w+"
    r"|daemonstarttime|mycurrenttime|monitorself\w+|totaltime\w+|(recent)?jobstarts|timetolive"
)
# The same after every boot, or set by us in the copy.
_FIXED = re.compile(
    r"(total(slot)?|detected)?(cpus|memory|disk|gpus)|machine|name|arch|opsys\w*|slot(id|type\w*)"
    r"|(partitionable|dynamic)slot|dedicatedscheduler|state|activity|clock(min|day)"
    r"|withinresourcelimits"
)


def sure_of_job(job: Mapping[str, str]) -> dict[str, str]:
    """The job without its demands on the load, the keyboard and other things that are measured."""

    def doubtful(names: set[str]) -> bool:
        return any(_MEASURED.fullmatch(name.removeprefix("target.")) for name in names)

    return {**job, **_without(job, doubtful)}


def sure_of_slot(slot: Mapping[str, str], job_attributes: Collection[str]) -> dict[str, str]:
    """The slot without the terms of START that may differ after a boot, such as a health check."""

    def doubtful(names: set[str]) -> bool:
        of_job = {n for n in names - slot.keys() if n.startswith("target.") or n in job_attributes}
        changing = {n for n in names - of_job if not _FIXED.fullmatch(n)}
        if of_job:  # a text that jobs are compared with is a setting, such as a list of owners
            return any(not slot.get(name, "").startswith('"') for name in changing)
        return bool(changing)

    # HTCondor writes WithinResourceLimits itself, from the slot's size. So it is not looked into.
    opaque = {**slot, "withinresourcelimits": "true"}
    return {**slot, **_without(opaque, doubtful)}


def _without(ad: Mapping[str, str], doubtful: Callable[[set[str]], bool]) -> dict[str, str]:
    """The ad's Requirements without the doubtful terms, if it has any."""
    terms = requirements(ad)
    sure = [term for term in terms if not doubtful(inputs(term, ad))]
    if sure == terms:
        return {}
    return {"requirements": " && ".join(f"({term})" for term in sure) or "true"}
