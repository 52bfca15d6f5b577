"""The daemon on a real OpenPBS: which nodes boot for which jobs."""

import pytest

from clues.managers.plugin import shipped_plugins
from tests.support.network import until
from tests.support.openpbs_live import needs_openpbs, openpbs, stamp
from tests.support.side_by_side import case, side_by_side

pytestmark = [pytest.mark.real, pytest.mark.full, needs_openpbs]
outcome = side_by_side(workers=3)


@pytest.fixture(scope="module")
def site():
    """n1 and n2 share a switch, and so do n3 and n4. n4 is larger and has the GPUs."""
    with openpbs() as pbs:
        pbs.add_resources(ngpus="long", switch="string", fast="boolean")
        pbs.qmgr("create resource unheeded type=string,flag=h")
        for node, switch in zip(pbs.network.nodes, "aabb"):
            pbs.give(node, switch=switch)
        pbs.give("n3", fast=True)
        pbs.give("n4", ngpus=2)
        with pbs.daemon() as daemon:
            yield pbs, daemon


@pytest.mark.parametrize(
    ("request_", "copies", "boots"),
    [
        ("", 1, 1),
        ("-l select=1:ncpus=8", 1, "n4"),
        ("-l select=1:mem=32gb", 1, "n4"),
        ("-l select=1:ngpus=2", 1, "n4"),
        ("-l select=1:host=n2", 1, "n2"),
        ("-l select=1:fast=true+1:ngpus=1", 1, "n3 n4"),
        ("-l select=1:unheeded=anything", 1, 1),
        ("-l select=3:ncpus=1 -l place=scatter", 1, 3),
        ("-l select=3:ncpus=1 -l place=vscatter", 1, 3),
        ("-l select=3:ncpus=2 -l place=pack", 1, "n4"),
        ("-l select=3:ncpus=4 -l place=group=switch", 1, "n3 n4"),
        ("-l select=3:ncpus=1 -l place=scatter:group=switch", 1, 3),  # no switch has three
        ("-l select=2:ncpus=4+1:ncpus=1:mem=20gb", 1, 2),
        ("-l nodes=2:ppn=4", 1, 2),
        ("-J 1-3 -l select=1:ncpus=1 -l place=excl", 3, 3),
        ("-J 1-50%2 -l select=1:ncpus=4:switch=a", 2, "n1 n2"),
    ],
)
def test_a_job_boots_what_it_needs(site, request_, copies, boots):
    pbs, daemon = site
    pbs.clear_queue()
    daemon.settle()
    used = pbs.wait_for_start(pbs.submit(request_), copies)
    booted = pbs.network.switched("bootnode")
    assert booted == sorted(used)
    assert boots in (len(booted), " ".join(booted))


def test_jobs_that_no_node_would_help_boot_nothing(site):
    pbs, daemon = site
    pbs.clear_queue()
    daemon.settle()
    pbs.add_queue("stopped", "started=false")
    held = pbs.submit("-h")
    for request in (f"-W depend=afterok:{held}", f"-a {stamp(7200)}", "-q stopped"):
        pbs.submit(request)
    too_large = pbs.submit("-l select=1:ncpus=9")
    pbs.wait_for_start(pbs.submit("-l select=1:ngpus=1"))
    assert pbs.network.switched("bootnode") == ["n4"]
    assert "slots" in daemon.cli("why", too_large)


def the_submit_hook_wakes_a_daemon_that_hardly_polls():
    hook = shipped_plugins() / "openpbs/submit_hook.py"
    with openpbs(
        "create hook clues event=postqueuejob,alarm=10",
        f"import hook clues application/x-python default {hook}",
    ) as pbs:
        assert pbs.submit("-h")  # accepted with no daemon
        with pbs.daemon(poll_interval="1h") as daemon:
            daemon.settle()
            assert pbs.wait_for_start(pbs.submit("-l select=1:ncpus=8")) == {"n4"}


def a_run_limit_bounds_the_boots():
    with openpbs('set server max_run="[u:PBS_GENERIC=2]"') as pbs, pbs.daemon() as daemon:
        daemon.settle()
        jobs = [pbs.submit("-l select=1:ncpus=4 -l place=excl") for _ in range(4)]
        used = pbs.wait_for_start(jobs[0]) | pbs.wait_for_start(jobs[1])
        assert pbs.network.switched("bootnode") == sorted(used)


def a_queue_with_a_node_of_its_own():
    with openpbs() as pbs:
        pbs.add_queue("own")
        pbs.qmgr("set node n2 queue=own")
        with pbs.daemon() as daemon:
            daemon.settle()
            assert pbs.wait_for_start(pbs.submit("-q own")) == {"n2"}
            pbs.wait_for_start(pbs.submit("-l select=3:ncpus=1 -l place=scatter"))
            assert pbs.network.switched("bootnode") == ["n1", "n2", "n3", "n4"]


def the_servers_placement_sets_are_respected():
    with openpbs() as pbs:
        pbs.add_resources(switch="string_array")
        for node, switch in zip(pbs.network.nodes, "abca"):
            pbs.give(node, switch=switch)
        pbs.qmgr("set server node_group_enable=true,node_group_key=switch")
        with pbs.daemon() as daemon:
            daemon.settle()
            pbs.wait_for_start(pbs.submit("-l select=2:ncpus=2 -l place=scatter"))
            assert pbs.network.switched("bootnode") == ["n1", "n4"]


def nodes_that_are_never_shared_boot_together():
    nodes = ("n1", "n2", "n3")
    vnodes = {n: f"{n}: sharing = force_excl\n{n}: resources_available.ncpus = 4" for n in nodes}
    with openpbs(sizes=dict.fromkeys(nodes), vnodes=vnodes) as pbs, pbs.daemon() as daemon:
        daemon.settle()
        (pbs.folder / "slow").touch()
        array = pbs.submit("-J 1-2")
        until(lambda: len(pbs.network.powered()) == 2)
        (pbs.folder / "slow").unlink()
        assert sorted(pbs.wait_for_start(array, 2)) == pbs.network.switched("bootnode")


def an_exclusive_job_needs_an_empty_node_even_where_nodes_ignore_excl():
    nodes = ("n1", "n2")
    vnodes = {n: f"{n}: sharing = ignore_excl\n{n}: resources_available.ncpus = 2" for n in nodes}
    with openpbs(sizes=dict.fromkeys(nodes), vnodes=vnodes) as pbs, pbs.daemon() as daemon:
        daemon.settle()
        used = pbs.wait_for_start(pbs.submit("-J 1-2 -l select=1:ncpus=1 -l place=excl"), 2)
        assert sorted(used) == pbs.network.switched("bootnode") == ["n1", "n2"]
        assert "widening" not in daemon.cli("history")


def a_maintenance_reservation_boots_its_host_only_for_a_job():
    with openpbs() as pbs, pbs.daemon() as daemon:
        daemon.settle()
        pbs.reserve("--hosts n1", 5, user="bob")
        queue, _ = pbs.reserve("--hosts n2", 5, user="bob")
        until(lambda: pbs("pbs_rstat").count(" RN ") + pbs("pbs_rstat").count(" DG ") == 2)
        assert pbs.wait_for_start(pbs.submit(f"-q {queue}", user="bob")) == {"n2"}
        assert pbs.wait_for_start(pbs.submit()) == {"n3"}
        assert pbs.network.switched("bootnode") == ["n2", "n3"]


def a_reservation_is_confirmed_on_sleeping_nodes():
    with openpbs("set pbshook PBS_power enabled=true") as pbs:
        # Nodes boot half of boot_timeout ahead, which is ten minutes before the later reservation.
        daemon = pbs.daemon(boot_timeout="1h")
        with daemon:
            daemon.settle()
            assert pbs.reserve("-l select=1:ncpus=8", 2400)[1] == "CONFIRMED"
            request = "-l select=1:host=n1+1:host=n2"
            queue, verdict = pbs.reserve(request, 700)
            assert verdict == "CONFIRMED"
            job = pbs.submit(f"-q {queue} {request}")
            until(lambda: pbs.node("n1")["state"] == pbs.node("n2")["state"] == "free")
            pbs("pbs_ralter", "-R", stamp(20), queue, user="ann")  # to save the test ten minutes
            assert pbs.wait_for_start(job) == {"n1", "n2"}
            assert pbs.network.switched("bootnode") == ["n1", "n2"]
            # A node that an admin takes over is no longer promised to anyone.
            pbs("pbsnodes", "-o", "-C", "bad disk", "n3")
            until(lambda: "sleep" not in pbs.node("n3")["state"])
            assert pbs.reserve("-l select=1:host=n3", 2400)[1] == "DENIED"


def an_express_queue_keeps_on_the_nodes_that_it_shares():
    with openpbs() as pbs:
        for queue in ("express", "own"):
            pbs.add_queue(queue)
        pbs.qmgr("set node n4 queue=own")
        with pbs.daemon() as daemon:
            daemon.settle()
            pbs.qmgr("set queue express priority=150")
            until(lambda: all(pbs.node(n)["state"] == "free" for n in ("n1", "n2", "n3")))
            jobs = [pbs.submit(f"-q {queue} -l select=1:ncpus=4") for queue in ("workq", "express")]
            for job in jobs:
                pbs.wait_for_start(job)
            assert [pbs.jobs()[job]["job_state"] for job in jobs] == ["R", "R"]
            assert pbs.network.powered() == {"n1", "n2", "n3"}
            assert "n[1-3] must stay on, since jobs in queue express preempt" in daemon.cli(
                "status"
            )
            pbs.clear_queue()
            pbs.change_sched_config("preemptive_sched: true", "preemptive_sched: false")
            daemon.settle()


def preemption_is_foreseen_just_where_it_happens(name):
    """Only n1 is open. It runs a job of ann's in workq, and then bob wants it."""
    settings, preempts = PREEMPTION[name]
    with openpbs(sizes={"n1": (4, 8), "n2": (4, 8)}) as pbs:
        pbs.add_queue("other")
        pbs.qmgr(*settings)
        assert bool(pbs.reports()["n2"].needed_on) == preempts
        pbs.plugin("drain", "n2")
        first = pbs.submit("-l select=1:ncpus=4")
        pbs.wait_for_start(first)
        second = pbs.submit("-q other -l select=1:ncpus=1", user="bob")
        until(lambda: "comment" in pbs.jobs()[second])
        if preempts:
            pbs.wait_for_start(second)
        assert pbs.jobs()[first]["job_state"] == ("S" if preempts else "R")


SOFT_LIMIT = 'set server max_run_res_soft.ncpus="[u:PBS_GENERIC=2]"'
BY_SOFT_LIMITS = 'set sched preempt_prio="express_queue, normal_jobs, server_softlimits"'
EXPRESS = "set queue other priority=150"
PREEMPTION = {
    "express": ([EXPRESS], True),
    "not_express": (["set queue other priority=149"], False),
    "both_express": ([EXPRESS, "set queue workq priority=150"], False),
    "no_targets": ([EXPRESS, "set queue other resources_default.preempt_targets=NONE"], False),
    "soft_limit": ([SOFT_LIMIT, BY_SOFT_LIMITS], True),
    "unused_soft_limit": ([SOFT_LIMIT], False),
}


@pytest.mark.parametrize(
    "scenario",
    [
        case(the_submit_hook_wakes_a_daemon_that_hardly_polls),
        case(a_run_limit_bounds_the_boots),
        case(a_queue_with_a_node_of_its_own),
        case(the_servers_placement_sets_are_respected),
        case(nodes_that_are_never_shared_boot_together),
        case(an_exclusive_job_needs_an_empty_node_even_where_nodes_ignore_excl),
        case(a_maintenance_reservation_boots_its_host_only_for_a_job),
        case(a_reservation_is_confirmed_on_sleeping_nodes),
        case(an_express_queue_keeps_on_the_nodes_that_it_shares),
        *(case(preemption_is_foreseen_just_where_it_happens, name) for name in PREEMPTION),
    ],
)
def test_sites(outcome, scenario):
    outcome(scenario)
