"""Which nodes pending pods get booted."""

import pytest

from clues.managers.kubernetes.amounts import quantity, requests_of
from tests.support import kubernetes_objects as objects
from tests.support.kubelet import GPU
from tests.support.kubernetes_objects import HOSTNAME, ZONE, apart, container, spread, tolerate
from tests.support.kubernetes_replay import stamp

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
FRUGAL = "[group frugal]\nnodes = {}\nbusy_watts = 50\nidle_watts = 20\n"


@pytest.fixture
def mixed(site):
    site.add_nodes("n1", "n2", asleep=True, labels={"generation": "3"})
    site.add_nodes("big", asleep=True, cpus=8, memory="64Gi", labels={"kind": "big"})
    site.add_nodes("gpu", asleep=True, gpus=2, taints=[GPU], resources={"a.example/x-y": "3"})
    return site


@pytest.fixture
def zoned(site):
    for zone in "abc":
        site.add_nodes(f"{zone}1", f"{zone}2", asleep=True, labels={ZONE: zone})
    return site


def affinity(key, operator, *values, part="matchExpressions"):
    term = {part: [{"key": key, "operator": operator, "values": list(values)}]}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        *(("cpu", "1500m", 1500), ("cpu", "0.1", 100), ("cpu", "1n", 1), ("cpu", "2", 2000)),
        *(("memory", "1536Mi", 3 * 2**29), ("memory", "1G", 10**9), ("memory", "1e3", 1000)),
        *(("memory", "100m", 1), ("memory", "1E", 10**18), ("memory", "1e999999999", 10**18)),
    ],
)
def test_quantities(resource, text, amount):
    assert quantity(resource, text) == amount


def test_a_sidecar_runs_beside_later_init_containers_and_the_main_ones():
    sidecar = {**container(cpu=1, memory="1Gi"), "restartPolicy": "Always"}
    spec = {
        "initContainers": [container(cpu="3500m"), sidecar, container(cpu=3)],
        "containers": [container(cpu=1, memory="1Gi"), container(gpus=1)],
        "overhead": {"cpu": "250m"},
    }
    assert dict(requests_of(spec)) == {"cpu": 4250, "memory": 2**31, GPU: 1, "pods": 1}
    whole_pod = {**spec, "resources": {"requests": {"cpu": "6"}}}
    assert dict(requests_of(whole_pod))["cpu"] == 6250


@pytest.mark.parametrize(
    ("pod", "booted"),
    [
        ({}, "n1"),
        ({"cpu": 5}, "big"),
        ({"memory": "9Gi"}, "big"),
        ({"initContainers": [container(cpu=6)]}, "big"),
        ({"cpu": 4, "overhead": {"cpu": "1m"}}, "big"),
        ({"gpus": 1, "tolerations": [tolerate(GPU)]}, "gpu"),
        ({"resources": {"a.example/x-y": 3}, "tolerations": [objects.EVERYTHING]}, "gpu"),
        ({"nodeSelector": {"kind": "big"}}, "big"),
        (affinity("generation", "DoesNotExist"), "big"),
        (affinity("generation", "NotIn", "3"), "big"),
        (affinity("generation", "Gt", "2"), "n1"),
        (affinity("metadata.name", "In", "n2", part="matchFields"), "n2"),
        ({"resources": {"a.example/share": 5}, "schedulerName": "sharing"}, "n1"),
    ],
)
def test_a_pod_boots_the_plainest_node_that_suits_it(mixed, pod, booted):
    mixed.pod("p", **pod)
    assert mixed.booted() == [booted]


@pytest.mark.parametrize(
    ("pod", "cause"),
    [
        ({"cpu": 100}, "no node meets slots=100"),
        ({"gpus": 1}, "no node meets need_gpus=1"),
        ({"gpus": 1, "tolerations": [tolerate(GPU, effect="NoExecute")]}, "need_gpus=1"),
        ({"resources": {"a.example/none": 1}}, "need_a.example_none=1"),
        ({"nodeSelector": {"kind": "other"}}, "unmet.nodeSelector"),
        (affinity("generation", "Lt", "3"), "unmet.nodeAffinity"),
        ({"nodeSelector": objects.on("gpu")}, "unmet.tolerations"),
        ({"volumes": objects.using("absent")}, "unmet.volumes"),
        ({"schedulingGates": [{"name": "queue"}]}, "it has a scheduling gate"),
        ({"tried": False, "schedulerName": "absent"}, "absent has not found it unschedulable"),
    ],
)
def test_a_pod_that_no_node_could_take_boots_nothing(mixed, pod, cause):
    mixed.pod("p", **pod)
    assert not mixed.booted() and cause in mixed.why("p")


def test_room_is_exact_to_a_thousandth_of_a_cpu_and_leaves_out_daemon_sets(site):
    site.add_nodes("n1")
    site.add_nodes("n2", "n3", asleep=True)
    site.add(objects.daemon_set("agent", cpu="5m"))
    site.pods("old", 3, cpu=1, node="n1", owner="ReplicaSet")
    site.pods("new", 4, cpu=1)
    assert site.booted() == ["n2", "n3"]


def test_a_node_takes_only_so_many_pods(site):
    site.add_nodes("n1", "n2", "n3", asleep=True, pods=2)
    site.pods("tiny", 3)
    assert site.booted() == ["n1", "n2"]


def test_a_preemptor_that_waits_for_its_victim_is_not_demand(site):
    site.add_nodes("n1")
    site.add_nodes("n2", asleep=True)
    victim = site.pod("victim", node="n1", cpu=4, owner="ReplicaSet")
    preemptor = site.pod("high", cpu=4)
    assert site.booted() == ["n2"]
    preemptor["status"]["nominatedNodeName"] = "n1"
    victim["metadata"]["deletionTimestamp"] = stamp(site.now + 30)
    assert not site.booted()
    assert site.poll(after=300).booted() == ["n2"]


@pytest.mark.parametrize("phase", ["Pending", "Running"])
def test_a_sleeping_node_that_has_a_pod_is_booted(mixed, phase):
    mixed.pod("named", node="big", phase=phase, cpu=100)
    mixed.pod("done", node="n1", phase="Succeeded")
    mixed.pod("agent", node="n2", phase=phase, owner="DaemonSet")
    assert mixed.booted() == ["big"]


def test_volumes_choose_the_node(zoned):
    zoned.add(objects.storage_class("local"), objects.local_volume("disk", "b2", "local"))
    claim = zoned.add(objects.claim("data", "local"))
    zoned.pod("p", volumes=objects.using("data"))
    assert zoned.booted() == ["b2"]
    claim["spec"]["resources"]["requests"]["storage"] = "2Gi"
    assert not zoned.booted()
    zoned.add(objects.local_volume("bound", "c1", "local"))
    claim["spec"]["volumeName"] = "bound"
    assert zoned.booted() == ["c1"]


def test_a_volume_that_is_yet_to_be_made(zoned):
    storage_class = zoned.add(objects.storage_class("made", "a.example/csi"))
    storage_class["allowedTopologies"] = [
        {"matchLabelExpressions": [{"key": ZONE, "values": ["c"]}]}
    ]
    claim = zoned.add(objects.claim("p-scratch", "made"))
    zoned.pod("p", volumes=[{"name": "scratch", "ephemeral": {}}])
    assert zoned.booted() == ["c1"]
    claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": "c2"}
    assert zoned.booted() == ["c2"]


def test_anti_affine_pods_get_a_node_each_least_watts_first(zoned):
    zoned.add_nodes("up")
    zoned.pod("first", app="db", node="up", affinity=apart("db"))
    zoned.pods("db", 2, affinity=apart("db"))
    assert zoned.booted(FRUGAL.format("b2,c2")) == ["b2", "c2"]
    zoned.pods("more", 9, affinity=apart("more"))
    assert len(zoned.booted()) == 6


def test_anti_affinity_by_zone_holds_between_pods_of_different_sizes(zoned):
    for cpu in (1, 2, 3, 4):
        zoned.pod(f"db{cpu}", app="db", cpu=cpu, affinity=apart("db", ZONE))
    assert zoned.booted(FRUGAL.format("a[1-2],b2")) == ["a1", "b2", "c1"]


def test_the_anti_affinity_of_a_running_pod_repels_others_in_its_namespaces(site):
    site.add_nodes("up")
    site.add_nodes("n1", asleep=True)
    site.add(
        {**objects.namespace("default"), "metadata": {"name": "default", "labels": {"t": "x"}}}
    )
    loner = site.pod("loner", node="up", namespace="other", affinity=apart("web"))
    site.pod("web")
    assert not site.booted()
    loner["spec"]["affinity"]["podAntiAffinity"][REQUIRED][0]["namespaceSelector"] = {
        "matchLabels": {"t": "x"}
    }
    assert site.booted() == ["n1"]


def test_affinity_keeps_a_pod_in_the_zone_of_another(zoned):
    zoned.add_nodes("full", labels={ZONE: "b"})
    zoned.pod("db", node="full", cpu=4)
    zoned.pod("web", cpu=1, affinity={"podAffinity": apart("db", ZONE)["podAntiAffinity"]})
    assert zoned.booted() == ["b1"]


def test_a_host_port_is_had_once_on_each_node(zoned):
    zoned.add_nodes("up")
    for pod in (zoned.pod("old", node="up"), *zoned.pods("web", 2)):
        pod["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
    assert zoned.booted() == ["a1", "a2"]


@pytest.mark.parametrize(
    ("pods", "key", "rule", "booted"),
    [
        (2, HOSTNAME, {}, "a1 a2"),
        (8, HOSTNAME, {}, "a1 a2 b1 b2 c1 c2"),
        (4, HOSTNAME, {"maxSkew": 2}, "a1 a2"),
        (2, ZONE, {}, "a1 b1"),
        (9, ZONE, {}, "a1 b1 c1"),
        (3, ZONE, {"maxSkew": 3}, "a1"),
        (3, HOSTNAME, {"whenUnsatisfiable": "ScheduleAnyway"}, "a1"),
        (15, ZONE, {"minDomains": 4}, "a1 b1 c1"),
        (15, ZONE, {}, "a1 a2 b1 b2 c1 c2"),
        (3, HOSTNAME, {"nodeTaintsPolicy": "Honor"}, "a1"),
    ],
)
def test_hard_spread_counts_sleeping_nodes(zoned, pods, key, rule, booted):
    zoned.pods("web", pods, cpu=1, topologySpreadConstraints=spread("web", key, **rule))
    assert zoned.booted() == booted.split()


def test_a_domain_that_can_take_no_pod_limits_the_others(zoned):
    zoned.add_nodes("d1", labels={ZONE: "d"}, taints=["closed"])
    zoned.pods("web", 6, cpu=4, topologySpreadConstraints=spread("web", ZONE))
    assert zoned.booted() == ["a1", "b1", "c1"]
    assert "unmet.topologySpreadConstraints" in zoned.why("web-5")


def test_thousands_of_pods_on_nodes_with_names_that_do_not_fold_stay_within_the_limits(site):
    names = [f"{'x' * 200}{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(600)]
    site.add_nodes(*names[:300], asleep=True, labels={"kind": "half"})
    site.add_nodes(*names[300:], asleep=True)
    site.pods("many", 400, cpu=1, nodeSelector={"kind": "half"})
    assert len(site.booted()) == 100 and len(site.jobs) < 200


def test_a_daemon_set_that_is_too_large_for_a_node_takes_none_of_its_room(site):
    site.add_nodes("n1", asleep=True)
    site.add(objects.daemon_set("huge", memory="16Gi"))
    site.pod("p", memory="1Gi")
    assert site.booted() == ["n1"]


def test_pods_that_must_be_together_get_a_node_with_room_for_all(mixed):
    mixed.pods("pair", 2, cpu=3, affinity={"podAffinity": apart("pair")["podAntiAffinity"]})
    assert mixed.booted(FRUGAL.format("n[1-2]")) == ["big"]


@pytest.mark.parametrize(("disks", "booted"), [(1, "a1 a2 b1"), (2, "a1 a2")])
def test_a_spare_local_volume_serves_one_pod(zoned, disks, booted):
    zoned.add(objects.storage_class("local"))
    for name in ["a1", "a2", "b1", "b2"] * disks:
        zoned.add(
            objects.local_volume(f"disk{len(zoned.objects['PersistentVolume'])}", name, "local")
        )
    for name in "xyz":
        zoned.add(objects.claim(name, "local"))
        zoned.pod(name, volumes=objects.using(name))
    assert zoned.booted() == booted.split()


def test_pods_of_different_sizes_are_spread_together(zoned):
    zoned.add_nodes("up", labels={ZONE: "a"})
    zoned.pod("old", app="web", node="up")
    for size in ("100m", "200m", "300m", "100"):
        zoned.pod(f"web{size}", app="web", cpu=size, topologySpreadConstraints=spread("web"))
    assert zoned.booted() == ["a1", "a2", "b1"]
