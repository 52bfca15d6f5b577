"""What a pending job's reason says about whether nodes would start it.

Only a reason that surely blocks keeps a job from booting nodes. Any other is a doubt: the job is
tried, and the daemon gives up by itself if it leaves its nodes unused. That goes for `Licenses` and
`Reservation` too, which Slurm goes on showing while a job ahead waits for nodes.
"""

import re

_HELD = re.compile(
    "JobHeld|JobHoldMaxRequeue|BadConstraints|Dependency|JobArrayTaskLimit|DeadLine"
    "|Invalid(Account|QOS)|QOSUsageThreshold|BurstBufferOperation|FrontEndDown"
    r"|Reservation(Deleted|Invalid| \S+ (was deleted|is invalid))"
    "|.*requeued (held|in held state|in special exit state)"
)
_REFUSED = re.compile(
    "Partition(Config|Down|Inactive|NodeLimit|TimeLimit)|MaxMemPerLimit|(Account|QOS)NotAllowed"
    "|.* permitted to use this partition"
)
# Slurm checks limits on resources only once it has found nodes, and those on jobs or time before.
_LIMIT = re.compile(
    r"QOS(Grp|Max|Min|Resource|Job|Time)|Assoc|Max\w+Per(Account|Acct|User)|AccountingPolicy"
    "|Job is at or exceeds"
)
_FOR_NODES = re.compile(
    "$|None|Priority|Resources|BeginTime|ReqNodeNotAvail|Nodes required|NodeDown"
)
_ALWAYS_SHOWN = re.compile("Jobs|(?<!Per)JobLimit|[Ww]all|TimeLimit")


def pending_state(reason: str) -> str:
    """The job's state for jobinfo, if the reason is all that is known."""
    if _HELD.match(reason) or is_refusal(reason):
        return "H"
    if is_limit(reason):
        return "H" if _ALWAYS_SHOWN.search(reason) else "L"
    return "Q"


def is_refusal(reason: str) -> bool:
    """Whether it is one partition that will not have the job."""
    return bool(_REFUSED.match(reason))


def is_limit(reason: str) -> bool:
    """Whether it is a limit of a QOS or an association."""
    return bool(_LIMIT.match(reason))


def is_worth_telling(reason: str) -> bool:
    """Whether it says more than that the job waits for nodes, which we can explain better."""
    return not _FOR_NODES.match(reason)
