"""Which jobs `relaunch` requeues. A wrong one would lose its work, or run twice."""

import pytest

from clues.managers.memory import remembered
from clues.managers.slurm.nodes import NOTES
from clues.managers.slurm.unlaunched import relaunch, survey
from tests.support.slurm_records import cluster


def shown(job="7", state="RUNNING", batch=1, suspended="1700000000", priority=9, **more):
    return (
        f"JobId={job} {more.get('task', '')}JobName=sim\n   UserId=ann(1000) GroupId=ann(1000)\n"
        f"   Priority={priority} Nice=0\n   JobState={state} Reason=None\n"
        f"   Requeue=1 Restarts={more.get('restarts', 0)} BatchFlag={batch} Reboot=0\n"
        f"   SuspendTime={suspended} SecsPreSuspend=0\n   ReqNodeList=(null)\n   NodeList=n[1-2]\n"
    )


def slurm_with(text, *steps):
    return {**cluster(), "job 7": text, "steps": [f"7\t{step}" for step in steps]}


def note_unlaunched():
    found = survey(["7"]).unlaunched
    with remembered(NOTES) as notes:
        notes["unlaunched"] = found
    return found


def test_a_job_with_no_batch_step_after_a_suspension_is_requeued(replay):
    told = replay(slurm_with(shown(), "7.extern"))
    note_unlaunched()
    relaunch(["n3"])
    assert told() == []
    relaunch(["n1"])
    relaunch(["n1"])
    assert told() == ["requeue 7", "jobid=7 starttime=now+3"]


def test_only_the_one_task_of_an_array_is_requeued(replay):
    sibling = shown("8", task="ArrayJobId=7 ArrayTaskId=1 ")
    told = replay(slurm_with(sibling + shown(task="ArrayJobId=7 ArrayTaskId=2 ")))
    note_unlaunched()
    relaunch(["n1"])
    assert told() == ["requeue 7_2", "jobid=7_2 starttime=now+3"]


SPARED = {
    "launched": slurm_with(shown(), "7.batch"),
    "never suspended": slurm_with(shown(suspended="None")),
    "interactive": slurm_with(shown(batch=0)),
    "ending": slurm_with(shown(state="COMPLETING")),
    "booting": slurm_with(shown(state="CONFIGURING")),
    "held by an admin": slurm_with(shown(state="SUSPENDED", priority=0)),
    "gone": slurm_with(""),
}


@pytest.mark.parametrize("case", SPARED)
def test_other_jobs_are_left_alone(replay, case):
    told = replay(SPARED[case])
    note_unlaunched()
    relaunch(["n1"])
    assert told() == []


@pytest.mark.parametrize("now", [*SPARED.values(), slurm_with(shown(restarts=1))])
def test_a_job_that_has_changed_since_the_poll_is_left_alone(replay, now):
    replay(slurm_with(shown()))
    assert note_unlaunched()
    told = replay(now)
    relaunch(["n1"])
    assert told() == []
