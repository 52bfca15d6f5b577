"""The daemon on a real OpenPBS: its drains, and what admins and the server do meanwhile."""

import shlex

import pytest

from clues.managers.plugin_io import MARK
from tests.support.network import until
from tests.support.openpbs_live import needs_openpbs, openpbs
from tests.support.side_by_side import case, side_by_side

pytestmark = [pytest.mark.real, pytest.mark.full, needs_openpbs]
outcome = side_by_side(workers=3)

TWO = {"n1": (4, 8), "n2": (4, 8)}
LONG = "rack 4, shelf 2: the 'new' riser; see ticket #4711 before moving any of its cables"
SOCKETS = """
n1: resources_available.ncpus = 0
n1[0]: resources_available.ncpus = 2
n1[1]: resources_available.ncpus = 2
"""


def idle_nodes_go_off_and_busy_or_held_ones_stay():
    with openpbs("create resource keep_alive type=boolean,flag=h") as pbs:
        pbs.give("n2", keep_alive=True)
        suspended = pbs.submit("-l select=1:host=n1")
        pbs.wait_for_start(suspended)
        pbs("qsig", "-s", "suspend", suspended)
        assert pbs.reserve("-l select=1:host=n3", 7200)[1] == "CONFIRMED"
        with pbs.daemon() as daemon:
            daemon.settle(n1="on", n2="on", n3="on")
            assert pbs.node("n4")["comment"] == MARK
            assert " CO " in pbs("pbs_rstat")


def comments_come_back_whole():
    comments = {"n1": LONG, "n2": "x" * 52, "n3": "x" * 53, "n4": "rack 4"}
    with openpbs(*(f'set node {n} comment="{text}"' for n, text in comments.items())) as pbs:
        with pbs.daemon() as daemon:
            daemon.settle()
            pbs.wait_for_start(pbs.submit("-l select=4:ncpus=1 -l place=scatter"))
            assert {node: pbs.node(node)["comment"] for node in comments} == comments
        until(lambda: "clues_mark" not in pbs("pbsnodes", "-av"))


def an_admins_offline_stands_with_a_comment_or_without():
    with openpbs(f'set node n3 comment="{LONG}"') as pbs:
        pbs("pbsnodes", "-o", "n1")
        with pbs.daemon() as daemon:
            until(lambda: pbs.network.powered() == {"n1"})
            until(lambda: list(daemon.states().values()).count("off") == 3)
            pbs("pbsnodes", "-o", "n2")
            pbs("pbsnodes", "-o", "-C", "bad disk", "n3")
            array = pbs.submit("-J 1-4 -l select=1 -l place=excl")
            assert pbs.wait_for_start(array) == {"n4"}
            assert pbs.network.switched("bootnode") == ["n4"]
            until(lambda: "clues" not in pbs("pbsnodes", "-av"))
            assert pbs.network.powered() == {"n1", "n4"}
            assert all("offline" in pbs.node(node)["state"] for node in ("n1", "n2", "n3"))


def drains_outlive_a_restart_of_the_server():
    with openpbs(f'set node n1 comment="{LONG}"', sizes=TWO) as pbs, pbs.daemon() as daemon:
        daemon.settle()
        pbs.restart_server()
        job = pbs.submit("-l select=2:ncpus=1 -l place=scatter")
        assert pbs.wait_for_start(job) == {"n1", "n2"}


def a_host_of_several_vnodes_is_one_node():
    with openpbs(sizes=TWO, vnodes={"n1": SOCKETS}) as pbs, pbs.daemon() as daemon:
        until(lambda: "n1[1]" in pbs("pbsnodes", "-av"))
        for _ in range(2):
            daemon.settle()
            assert pbs.wait_for_start(pbs.submit("-l select=1:vnode=n1[1]")) == {"n1"}
            pbs.clear_queue()
        daemon.settle()
        pbs.qmgr("set node n1[0] state+=offline")
        until(lambda: daemon.states()["n1"] == "offline")
        assert "clues" not in pbs("pbsnodes", "-v", "n1", "n1[0]", "n1[1]")


def a_node_that_an_admin_frees_gets_its_job():
    """The server starts no cycle for that, and the next one is ten minutes away."""
    with openpbs(sizes=TWO) as pbs:
        pbs("pbsnodes", "-o", "n1")
        job = pbs.submit("-l select=1:host=n1")
        with pbs.daemon(stall_time="1m", idle_time="20s") as daemon:
            until(lambda: daemon.states().get("n2") == "off")
            pbs("pbsnodes", "-r", "n1")
            assert pbs.wait_for_start(job) == {"n1"}
            assert pbs.network.switched("poweroff") == ["n2"]


def a_pause_of_scheduling_stands():
    with openpbs("set server scheduling=false", sizes=TWO) as pbs:
        pbs.qmgr("create sched second", "set sched second partition=p2")
        job = pbs.submit()
        pbs.plugin("drain", "n1")
        pbs.plugin("resume", "n1")
        pbs.plugin("schedule")
        assert pbs("qmgr", "-c", "list sched").count("scheduling = False") == 2
        assert pbs.jobs()[job]["job_state"] == "Q"


def a_power_cut_that_the_server_has_not_noticed():
    with openpbs(sizes={"n1": (4, 8)}) as pbs:
        network, power = pbs.network, pbs.folder / "power"
        link = [*network.visit, "ip", "link", "set", "n1"]
        plain = (power / "poweroff").rename(power / "plain")
        network.script("power/poweroff", f'{shlex.join(link)} down; {plain} "$1"')
        with pbs.daemon() as daemon:
            daemon.settle()
            (pbs.folder / "slow").touch()
            job = pbs.submit()
            until(lambda: network.powered())
            if "down" in pbs.node("n1")["state"]:
                pytest.skip("this machine is so slow that the server noticed the cut first")
            reads = pbs.node_queries()
            until(lambda: pbs.node_queries() > reads + 10)
            assert "offline" in pbs.node("n1")["state"]
            network.run(*link, "up")
            (pbs.folder / "slow").unlink()
            pbs.wait_for_start(job)
            assert pbs.jobs()[job]["run_count"] == "1"


@pytest.mark.parametrize(
    "scenario",
    [
        case(idle_nodes_go_off_and_busy_or_held_ones_stay),
        case(comments_come_back_whole),
        case(an_admins_offline_stands_with_a_comment_or_without),
        case(drains_outlive_a_restart_of_the_server),
        case(a_host_of_several_vnodes_is_one_node),
        case(a_node_that_an_admin_frees_gets_its_job),
        case(a_pause_of_scheduling_stands),
        case(a_power_cut_that_the_server_has_not_noticed),
    ],
)
def test_drains(outcome, scenario):
    outcome(scenario)
