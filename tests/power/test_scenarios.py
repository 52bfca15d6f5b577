"""Faults of real BMCs, met by the real daemon. Their times are scaled down or held by the test."""

import contextlib
import json

import pytest

from tests.support.bmcs import Redfish, address_of, bound_socket, login
from tests.support.cluster import Cluster
from tests.support.scripts import eventually


@pytest.fixture
def site(tmp_path, bmc_certificate):
    """Makes a cluster, not yet started, whose nodes are off and have a mock BMC each."""
    with contextlib.ExitStack() as stack:

        def make(nodes, dead=(), **policy):
            bmcs = {node: stack.enter_context(Redfish(*bmc_certificate)) for node in nodes}
            addresses = {node: bmc.address for node, bmc in bmcs.items()}
            for node in dead:
                silent = stack.enter_context(bound_socket())
                silent.listen()
                addresses[node] = address_of(silent)
            (tmp_path / "bmcs").write_text("".join(f"{a} {n}\n" for n, a in addresses.items()))
            keys = {"power": "redfish", "bmc_table": "bmcs", "bmc_ca_file": bmc_certificate[0]}
            policy = {**keys, **login(tmp_path), **policy}
            cluster = Cluster(tmp_path, up=(), down=sorted(addresses), policy=policy)
            for node, bmc in bmcs.items():
                bmc.apply = wired(cluster, node, bmc)
            return cluster, bmcs

        yield make


def wired(cluster, node, bmc):
    def apply(kind):
        Redfish.apply(bmc, kind)
        with cluster.world() as world:
            (world.bootnode if bmc.state == "On" else world.poweroff)(node)

    return apply


def reads_after_the_command(bmc):
    methods = "".join(method[0] for method, path in bmc.requests if not path.endswith("Systems"))
    return len(methods.partition("P")[2])


def history(cluster, node):
    return cluster.call("history", [node], 0, 100)


def test_a_state_that_lags_gets_one_command_and_records_no_failure(site):
    cluster, bmcs = site(["n1"])
    bmc = bmcs["n1"]
    take_effect, bmc.apply = bmc.apply, lambda kind: None
    with cluster:
        job = cluster.submit()
        eventually(lambda: reads_after_the_command(bmc) >= 3)
        take_effect("On")
        eventually(lambda: cluster.job_states()[job] == "R")
        assert bmc.resets == ["On"]
        assert not [row for row in history(cluster, "n1") if row["warning"]]


def test_409_just_after_a_power_off_is_retried_until_the_node_boots(site):
    cluster, bmcs = site(["n1"], idle_time="1s")
    bmc = bmcs["n1"]
    bmc.apply("On")
    bmc.intercept = lambda method, _: method == "POST" and len(bmc.resets) == 2 and (409, {})
    with cluster:
        cluster.wait_for(n1="off")
        job = cluster.submit()
        eventually(lambda: cluster.job_states()[job] == "R")
        assert bmc.resets == ["GracefulShutdown", "On", "On"]
        assert not [row for row in history(cluster, "n1") if row["warning"]]


def test_a_node_that_falls_back_to_off_fails_early_and_another_boots(site):
    cluster, bmcs = site(["n1", "n2"], boot_timeout="1h")
    bmc = bmcs["n1"]
    bmc.apply = lambda kind: None

    def flicker(*_):
        bmc.state = "PoweringOn" if reads_after_the_command(bmc) == 1 else "Off"

    bmc.intercept = flicker
    with cluster:
        cluster.wait_for(n1="off", n2="off")
        job = cluster.submit()
        eventually(lambda: cluster.job_states()[job] == "R")
        assert (cluster.states()["n2"], bmcs["n2"].resets) == ("on", ["On"])
        assert "fell back to off" in cluster.log


def test_nodes_of_a_dead_chassis_are_unknown_and_another_boots(site):
    dead = ["n1", "n2", "n3", "n4"]
    cluster, bmcs = site(["n5"], dead, power_timeout="4s")
    with cluster:
        job = cluster.submit()
        eventually(lambda: cluster.job_states()[job] == "R", 120)
        cluster.wait_for(n5="on", **dict.fromkeys(dead, "unknown"))
        assert bmcs["n5"].resets == ["On"]
        assert "unreachable" in cluster.cli("why", "n1").stdout


def test_two_systems_and_none_chosen_means_no_action_and_both_are_named(site):
    cluster, bmcs = site(["n1"])
    bmcs["n1"].systems = ["witness", "host"]
    with cluster:
        cluster.submit()
        eventually(lambda: "Systems/witness, /redfish/v1/Systems/host" in cluster.log)
        assert "Systems/witness" in json.dumps(cluster.call("why", "n1"))
    assert bmcs["n1"].resets == []
