"""Pools where a job would be killed or held back while machines are off, on a real HTCondor."""

import json

import pytest

from tests.support.captures import nodes_of
from tests.support.htcondor import DEDICATED, NODE, running_pool
from tests.support.network import DOMAIN, Daemon, until

pytestmark = [pytest.mark.real, pytest.mark.full]

BY_PRIORITY = "PREEMPTION_REQUIREMENTS = RemoteUserPrio > SubmitterUserPrio * 1.2\n"
BY_RANK = "RANK = TARGET.Project =?= 7\n"
BY_SCHEDD = (
    "SCHEDD_PREEMPTION_REQUIREMENTS = My.JobPrio < Target.JobPrio\nSCHEDD_PREEMPTION_RANK = 1\n"
)
PARALLEL = ("universe = parallel", "machine_count = 1")
FOR_A_YEAR = "MAXJOBRETIREMENTTIME = 365 * 24 * $(HOUR)\nHOUR = (60 * 60)\n"

# The head's settings, each node's, and the setting that `status` must name.
HARMFUL = {
    "priority": (BY_PRIORITY, NODE, "PREEMPTION_REQUIREMENTS"),
    "rank": ("", NODE + BY_RANK, "RANK"),
    "parallel": (BY_SCHEDD, DEDICATED, "SCHEDD_PREEMPTION_REQUIREMENTS"),
}
HARMLESS = {
    "stock": ("", NODE),
    "not considered": (BY_PRIORITY + "NEGOTIATOR_CONSIDER_PREEMPTION = False\n", NODE + BY_RANK),
    "pslot alone": ("ALLOW_PSLOT_PREEMPTION = True\n", NODE + "RANK = 5\n"),
    "retirement": (BY_PRIORITY, NODE + BY_RANK + FOR_A_YEAR),
}


def humble_job(pool, *lines):
    """It fills a machine, and is running on return."""
    job = pool.submit("request_cpus = 8", "accounting_group_user = ann", "priority = 1", *lines)
    until(lambda: pool.running(job))
    pool("condor_userprio", "-setfactor", f"ann@{DOMAIN}", "1000000")
    return job


def favoured_job(pool, *lines):
    favours = ("+Project = 7", "priority = 9", "+want_pslot_preemption = true")
    return pool.submit("request_cpus = 8", "accounting_group_user = bob", *favours, *lines)


@pytest.mark.parametrize("case", HARMFUL)
def test_machines_stay_on_where_a_job_would_kill_another_for_want_of_them(require, tmp_path, case):
    head, node, setting = HARMFUL[case]
    lines = PARALLEL if case == "parallel" else ()
    with running_pool(require, {"n1": node, "n2": node}, head) as pool:
        with Daemon(tmp_path, pool.network, "htcondor") as daemon:
            until(lambda: daemon.states() == {"n1": "on", "n2": "on"})
            first = humble_job(pool, *lines)
            second = favoured_job(pool, *lines)
            until(lambda: pool.running(second))
            assert pool.running(first) and pool.starts(first) == ["1"]
            (warning,) = json.loads(daemon.cli("status", "--json"))["warnings"]
            assert "stay on, since" in warning and f"set {setting} " in warning
            assert not pool.network.switched("poweroff")
        # The harm is real: with the other machine off, the same job evicts the first.
        host = pool("condor_q", "-allusers", second, "-af", "RemoteHost").partition("@")[2]
        pool("condor_rm", second)
        pool.network.power("poweroff", host.strip())
        until(lambda: not pool.slots(host.partition(".")[0]))
        favoured_job(pool, *lines)
        until(lambda: not pool.running(first))


@pytest.mark.parametrize("case", HARMLESS)
def test_machines_may_go_off_where_the_job_waits(require, case):
    head, node = HARMLESS[case]
    with running_pool(require, {"n1": node}, head) as pool:
        first, second = humble_job(pool), favoured_job(pool)
        until(lambda: pool.was_rejected(second))
        assert pool.running(first) and pool.starts(first) == ["1"]
        report = nodes_of(pool.plugin("nodeinfo"))["n1"]
        assert report.off_when_idle and not report.needed_on


def test_machines_are_needed_while_a_job_waits_for_a_quota_that_shrinks_without_them(require):
    head = "GROUP_NAMES = lab\nGROUP_QUOTA_DYNAMIC_lab = 0.5\n"
    machines = dict.fromkeys(("n1", "n2", "n3", "n4"), NODE)
    with running_pool(require, machines, head) as pool:

        def needed():
            pool.plugin("jobinfo")
            return {name for name, r in nodes_of(pool.plugin("nodeinfo")).items() if r.needed_on}

        assert not needed()
        pool.network.power("poweroff", "n3", "n4")
        until(lambda: not (pool.slots("n3") or pool.slots("n4")))
        jobs = pool.submit("accounting_group = lab", "request_cpus = 8", count=2)
        until(lambda: pool.running(jobs))
        until(lambda: pool.was_rejected(f"{jobs}.1"))
        assert pool.running(jobs) == 1 and not needed()  # though a machine is idle
        pool("condor_qedit", jobs, "EnteredCurrentStatus", "1000")  # as if they had waited long
        assert needed() == set(machines)
        pool.boot("n3", "n4")
        until(lambda: pool.running(jobs) == 2)
        assert not needed()
