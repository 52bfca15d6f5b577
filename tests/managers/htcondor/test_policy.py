"""Which machines stay on under which settings. tests/real shows what HTCondor does under them."""

import time

import pytest

from clues.managers.htcondor import policy
from clues.managers.htcondor.jobs import jobinfo
from clues.managers.htcondor.nodes import nodeinfo
from tests.support.captures import nodes_of
from tests.support.htcondor_replay import Pool

ALL = {f"node0{n}" for n in range(1, 7)}
RANKED = {"Rank": "/Expr(TARGET.Project is 7)/"}
BY_PRIORITY = "PREEMPTION_REQUIREMENTS = RemoteUserPrio > SubmitterUserPrio * 1.2"
A_YEAR = {"MaxJobRetirementTime": "/Expr(365 * 24 * (60 * 60))/"}


@pytest.fixture
def pool(monkeypatch, tmp_path):
    monkeypatch.setattr(policy, "ANSWER_LIFE", 0)
    pool = Pool(monkeypatch, tmp_path)
    pool.see("01-idle")
    return pool


def needed():
    return {name for name, report in nodes_of(nodeinfo([])).items() if report.needed_on}


@pytest.mark.parametrize(
    ("settings", "node01", "expected"),
    [
        ("", {}, set()),
        ("", {"Rank": 5.0}, set()),
        ("", RANKED, ALL),
        ("", {**RANKED, "MaxJobRetirementTime": 86400}, ALL),
        ("", {**RANKED, "MaxJobRetirementTime": "/Expr(TARGET.Long * 1E9)/"}, ALL),
        ("", {**RANKED, **A_YEAR}, set()),
        ("NEGOTIATOR_CONSIDER_EARLY_PREEMPTION = True", {**RANKED, **A_YEAR}, ALL),
        (BY_PRIORITY, {}, ALL),
        (BY_PRIORITY, A_YEAR, ALL - {"node01"}),
        ("PREEMPTION_REQUIREMENTS = ", {}, ALL),
        ("PREEMPTION_REQUIREMENTS = (FALSE) && RemoteUserPrio > 1", {}, set()),
        ("PREEMPTION_REQUIREMENTS = False && A || B", {}, ALL),
        (f"{BY_PRIORITY}\nNEGOTIATOR_CONSIDER_PREEMPTION = False", RANKED, set()),
    ],
)
def test_preemption_keeps_machines_on_and_calls_back_those_that_are_off(
    pool, settings, node01, expected
):
    pool.settings["negotiator"] = settings
    pool.slots[0].update(node01)
    assert needed() == expected
    pool.slots = []
    assert needed() == expected


@pytest.mark.parametrize(
    ("constraint", "guarded"),
    [("", False), ("Cpus > 0", False), ("Cpus > 0 && time() - DaemonStartTime > 60", True)],
)
def test_a_drain_is_safe_over_a_restart_only_if_new_startds_are_passed_over(
    pool, constraint, guarded
):
    pool.settings["negotiator"] = f"NEGOTIATOR_SLOT_CONSTRAINT = {constraint}"
    for slots in (pool.slots, []):
        pool.slots = slots
        causes = {report.forgets_drain for report in nodes_of(nodeinfo([])).values()}
        assert [cause == "" for cause in causes] == [guarded]


def test_a_dedicated_scheduler_that_preempts_keeps_only_its_own_machines_on(pool):
    pool.slots[0]["DedicatedScheduler"] = "DedicatedScheduler@head.cluster.test"
    pool.settings["schedd"] = "SCHEDD_PREEMPTION_REQUIREMENTS = My.JobPrio < Target.JobPrio"
    assert not needed()
    pool.settings["schedd"] += "\nSCHEDD_PREEMPTION_RANK = 1"
    assert needed() == {"node01"}


def test_a_negotiator_that_is_busy_or_gone_keeps_its_last_settings(pool):
    pool.settings["negotiator"] = BY_PRIORITY
    assert needed() == ALL
    pool.settings["negotiator"] = None
    assert needed() == ALL
    pool.outputs["condor_status -negotiator"] = ""
    assert needed() == ALL


def test_nothing_is_switched_for_a_negotiator_that_has_never_answered(monkeypatch, tmp_path):
    pool = Pool(monkeypatch, tmp_path)
    pool.settings["negotiator"] = None
    pool.see("01-idle")
    assert not any(report.off_when_idle or report.needed_on for report in pool.nodes.values())
    pool.settings["negotiator"] = ""
    pool.see("01-idle")
    assert all(report.off_when_idle for report in pool.nodes.values())


@pytest.mark.parametrize(
    ("settings", "account", "waited", "expected"),
    [
        ("GROUP_QUOTA_DYNAMIC_Lab = 0.1", "lab.ann", 400, ALL),
        ("GROUP_QUOTA_DYNAMIC_Lab = 0.1", "lab.ann", 10, set()),
        ("GROUP_QUOTA_DYNAMIC_Lab = 0.1", "labour.ann", 400, set()),
        ("GROUP_QUOTA_DYNAMIC_Lab = 0.1\nGROUP_ACCEPT_SURPLUS = True", "lab.ann", 400, set()),
        ("GROUP_QUOTA_DYNAMIC_Lab = 0.1\nGROUP_AUTOREGROUP_Lab = True", "lab.ann", 400, set()),
        ("GROUP_QUOTA_Lab = 8", "lab.ann", 400, set()),
        ("GROUP_QUOTA_Lab = 8\nNEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION = False", "lab.a", 400, ALL),
    ],
)
def test_a_job_that_waits_for_a_share_of_the_pool_needs_all_of_it(
    pool, settings, account, waited, expected
):
    pool.settings["negotiator"] = f"GROUP_NAMES = other, Lab\n{settings}"
    assert not needed()
    pool.jobs["5.0"].update(AccountingGroup=account, EnteredCurrentStatus=int(time.time()) - waited)
    list(jobinfo([]))
    assert needed() == expected
    pool.jobs["5.0"]["JobStatus"] = 2
    list(jobinfo([]))
    assert not needed()
