"""Nodes that are booted so that a rollout can go on, or dead nodes' pods can fail over."""

import pytest

from tests.support import kubernetes_objects as objects
from tests.support.kubernetes_objects import CONTROL_PLANE
from tests.support.kubernetes_replay import stamp


@pytest.fixture
def rollout(site):
    site.add_nodes("n1")
    site.add_nodes("n2", "n3", "without", asleep=True)
    for name in ("n1", "n2", "n3"):
        site.pod(f"net-{name}", node=name, owner="DaemonSet/net")
    daemon_set = site.add(objects.daemon_set("net"))
    daemon_set["status"] = {"currentNumberScheduled": 1, "updatedNumberScheduled": 0}
    return daemon_set


def test_a_rollout_boots_the_nodes_that_have_its_pods_until_it_is_over(site, rollout):
    assert site.booted() == ["n2", "n3"]
    rollout["status"].update(updatedNumberScheduled=1, numberUnavailable=1)
    assert site.booted() == ["n2", "n3"]
    rollout["status"].update(numberUnavailable=0)
    assert not site.booted()


def test_one_that_is_stuck_lets_them_sleep_until_it_changes_or_a_day_has_passed(site, rollout):
    assert site.poll().poll(after=1799).jobs and not site.poll(after=1).jobs
    assert site.poll(after=84_600).jobs and not site.poll(after=1800).jobs
    rollout["metadata"]["generation"] = 7
    assert site.poll().jobs


def test_a_daemon_set_that_is_updated_by_hand_boots_only_for_a_deleted_pod(site, rollout):
    rollout["spec"]["updateStrategy"] = {"type": "OnDelete"}
    assert not site.booted()
    site.objects["Pod"][2]["metadata"]["deletionTimestamp"] = stamp(site.now + 30)
    assert site.booted() == ["n3"]


def test_a_pod_that_will_not_end_holds_its_node_whether_marked_or_not_and_then_lets_go(site):
    site.add_nodes("n1")
    site.pod("net", node="n1", owner="DaemonSet")["metadata"]["deletionTimestamp"] = stamp(site.now)
    assert site.poll().jobs and not site.poll(after=1800).jobs
    site.mark("n1")
    assert not site.poll().jobs


@pytest.mark.parametrize(
    ("control_plane", "dead", "booted"), [(True, 2, 0), (True, 3, 2), (True, 11, 9), (False, 1, 1)]
)
def test_enough_nodes_are_live_for_dead_ones_to_lose_their_pods(site, control_plane, dead, booted):
    site.add_nodes(*(f"s{number}" for number in range(12)), asleep=True)
    if control_plane:
        site.add_nodes("cp", labels={CONTROL_PLANE: ""})
    for number in range(dead):
        site.add_nodes(f"dead{number}")
        site.set_ready(f"dead{number}", False)
    pod = site.pod("web", node="dead0", owner="ReplicaSet")
    assert len(site.booted()) == booted
    pod["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    assert not site.booted()
