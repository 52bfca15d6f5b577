"""Faults that crash, wedge or mislead CLUES 0.89, each with the outcome that it should have.

Bad credentials are in tests/daemon/test_auth.py, and the client's files in tests/test_client.py.
"""

import xmlrpc.client
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import Cluster
from tests.support.raw_http import add_user, answer, post, send
from tests.support.scripts import eventually, write_script


def read_ok(cluster):
    return cluster.call("status", [])["managers"][0]["ok"]


def polls(cluster, count=3, before=""):
    """Let nodeinfo run `count` more times, after the shell lines `before`."""
    tally = cluster.folder / "polls"
    tally.write_text("")
    cluster.script("nodeinfo", f"echo >> {tally}\n{before}")
    eventually(lambda: tally.stat().st_size > count)


def set_idle_time(cluster, seconds):
    cluster.configure(policy={"idle_time": seconds})
    cluster.call("reload")


def test_bad_lines_cost_only_themselves_even_at_the_start(tmp_path):
    cluster = Cluster(tmp_path, policy={"idle_time": "0.1s"})
    lines = ["a", "b;", "c;drained", "garbage here", "d;free;total_slots=8;free_slots=abc"]
    cluster.script("nodeinfo", "\n".join(f"echo '{line}'" for line in lines))
    cluster.script("jobinfo", "echo nonsense; echo 'batch;7;Q;many;False;0'")
    with cluster:
        cluster.wait_for(n1="off", n2="off", b="unknown", c="unknown", d="unknown")
        job = cluster.submit()
        eventually(lambda: cluster.job_states()[job] == "R")
        assert cluster.log.count("garbage here") == cluster.log.count("'nonsense'") == 1
        assert set(cluster.calls("poweroff")) == {"n1", "n2"}


@pytest.mark.parametrize("fault", ["exec sleep 600", "exit 1", "exit 0"])
def test_a_plugin_that_hangs_fails_or_is_silent_stops_power_offs_and_no_call(tmp_path, fault):
    with Cluster(tmp_path, up=["n1"], manager={"command_timeout": "2s"}) as cluster:
        cluster.script("nodeinfo", fault)
        eventually(lambda: not read_ok(cluster))
        set_idle_time(cluster, 0.1)
        polls(cluster, 1, fault)
        assert cluster.rpc.new_job("batch", 0, False) == 0
        assert cluster.rpc.node_info(cluster.token)[0] and cluster.calls("poweroff") == []
        cluster.script("nodeinfo")
        cluster.wait_for(n1="off")


@pytest.mark.parametrize("fault", ["exit 1", "exit 0"])
def test_a_new_installation_whose_plugin_starts_badly_answers_and_recovers(tmp_path, fault):
    cluster = Cluster(tmp_path)
    cluster.script("nodeinfo", fault)
    try:
        cluster.start(wait=False)
        assert cluster.rpc.node_info("token:nobody:0") == [False, []]
        assert cluster.rpc.exclude_node(cluster.token, "n1")[0]
        eventually(lambda: cluster.call("status", [])["managers"][0]["error"])
        cluster.script("nodeinfo")
        cluster.wait_for(n1="on", n2="on")
        with cluster.world() as world:
            world.add_node("added", up=False)
        cluster.wait_for(added="off")
        assert cluster.call("status", ["n1"])["nodes"][0]["excluded"]
    finally:
        cluster.stop()


def test_specs_are_judged_rightly_and_never_run(tmp_path):
    fields = "queues=verylong;mem=64;cpus=8"
    with Cluster(tmp_path, up=[], down=["n1"], fields=fields) as cluster:
        escape = f'"\\" + str(open("{tmp_path}/made", "w")) + \\""'
        for spec in ("slots=0", "slots=abc", "slots=", "slots=nan", "slots=-1", escape):
            with pytest.raises(xmlrpc.client.Fault) as caught:
                cluster.rpc.new_job("batch", 1, False, spec)
            assert caught.value.faultCode == 1 and "internal" not in caught.value.faultString
        with pytest.raises(xmlrpc.client.Fault, match="count must be a number"):
            cluster.rpc.new_job("batch", "1", False)
        for spec in ("keywords=ib", "queues=long", "mem>=128;cpus>=4", "mem**9**9>0"):
            assert cluster.rpc.new_job("batch", 1, False, spec) == 0
        assert cluster.states() == {"n1": "off"} and not (tmp_path / "made").exists()
        assert cluster.rpc.new_job("batch", 1, False, "mem>=32;cpus>=4") == 0
        assert cluster.states() == {"n1": "on"}


def test_kill_9_during_a_boot_boots_nothing_twice(tmp_path):
    with Cluster(tmp_path, up=[], down=["n1", "n2"], boot_time=600) as cluster:
        cluster.rpc.announce("batch", 1, False)
        (node,) = eventually(lambda: cluster.calls("bootnode"))
        cluster.kill()
        assert cluster.start().states()[node] == "booting"
        retry = send(cluster, post())
        eventually(lambda: cluster.call("status", [])["managers"][0]["waiting_requests"])
        with cluster.world() as world:
            world.nodes[node]["up_at"] = 0.0
        assert b"<int>0" in answer(retry)[1] and cluster.calls("bootnode") == [node]


@pytest.mark.parametrize("status", [1, 0])
def test_a_node_that_does_not_boot_is_failed_and_another_takes_its_place(tmp_path, status):
    extra = f"[group flaky]\nnodes = n1\nboot_timeout = {3600 if status else 1}\nbusy_watts = 150"
    cluster = Cluster(tmp_path, up=[], down=["n1", "n2"], extra=extra)
    cluster.script("bootnode", f"[ $1 = n1 ] && echo >> {tmp_path}/tries && exit {status}")
    with cluster:
        assert cluster.rpc.new_job("batch", 1, False) == 0
        assert cluster.states()["n2"] == "on" and "n1: booting -> failed" in cluster.log
        if status:
            polls(cluster)
            assert (tmp_path / "tries").read_text() == "\n"


def test_a_shared_or_partly_used_node_is_switched_once_and_never_under_a_job(tmp_path):
    cluster = Cluster(tmp_path, managers=["batch", "other"])
    cluster.submit(slots=1, manager="other")
    with cluster:
        done, text = cluster.rpc.user_power(cluster.token, "n1", False)
        assert not done and "not in a proper state" in text
        assert cluster.rpc.user_power(cluster.token, "n2", False)[0]
        set_idle_time(cluster, 0.1)
        polls(cluster)
        assert cluster.calls("poweroff") == ["n2"] and cluster.job_states() == {"1": "R"}


def test_a_job_that_lands_just_before_the_drain_keeps_its_node(tmp_path):
    cluster = Cluster(tmp_path, up=["n1"])
    cluster.script("drain", f"cd {tmp_path}; touch draining; until [ -e go ]; do sleep 0.05; done")
    with cluster:
        reply = ThreadPoolExecutor().submit(cluster.rpc.user_power, cluster.token, "n1", False)
        eventually((tmp_path / "draining").exists)
        job = cluster.submit()
        (tmp_path / "go").touch()
        assert reply.result(60)[0] is False
        eventually(lambda: cluster.calls("resume"))
        assert cluster.calls("poweroff") == [] and cluster.job_states() == {job: "R"}


def test_a_released_request_holds_its_node_and_waits_behind_no_other(tmp_path):
    options = {"policy": {"booking_time": "1h"}, "boot_time": 600}
    with Cluster(tmp_path, up=["n1", "n2"], down=["n3"], **options) as cluster:
        cluster.rpc.announce("batch", 1, False, "hostname=n3")
        assert cluster.rpc.new_job("batch", 1, False, "hostname=n1") == 0
        set_idle_time(cluster, 0.1)
        cluster.wait_for(n1="on", n2="off", n3="booting")
        assert cluster.calls("poweroff") == ["n2"]


def test_two_hundred_calls_at_once_are_all_answered(tmp_path):
    with Cluster(tmp_path, up=[f"n{number}" for number in range(100)]) as cluster:
        info = post(xmlrpc.client.dumps((add_user(cluster, "ana"),), "node_info").encode())
        for request, expected in ((post(), b"<int>0</int>"), (info, b"n99")):
            callers = [send(cluster, request) for _ in range(200)]
            assert all(expected in answer(caller)[1] for caller in callers)


def test_a_failing_hook_vetoes_nothing_and_a_node_started_by_hand_gets_its_idle_time(tmp_path):
    hooks = f"[hooks]\npoweron = {write_script(tmp_path / 'hook', 'exit 1')}\npoweredon = missing"
    with Cluster(tmp_path, up=[], down=["n1", "n2"], extra=hooks) as cluster:
        assert cluster.rpc.new_job("batch", 1, False, "hostname=n1") == 0
        eventually(lambda: "hook POWERON for n1" in cluster.log and "hook POWEREDON" in cluster.log)
        with cluster.world() as world:
            world.bootnode("n2")
        cluster.wait_for(n2="on")
        (node,) = cluster.call("status", ["n2"])["nodes"]
        assert node["next_at"] - node["since"] == pytest.approx(3600, abs=60)
