"""A cluster of varied nodes, and seeded random pods for it."""

import random
from typing import NamedTuple

from tests.support import kubernetes_objects as objects
from tests.support.kubernetes import CONTROL, Machine
from tests.support.kubernetes_objects import EVERYTHING, GPU, HOSTNAME, ZONE, container, tolerate

FPGA = "example.com/fpga"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SECONDS = 2
TEAM = {"key": "team", "value": "red", "effect": "NoSchedule"}
SPOT = objects.taint("spot", "NoExecute")
OLD = objects.taint("old", "PreferNoSchedule")


def worker(cpus, gib, zone, generation, disk, **more):
    labels = {ZONE: zone, "generation": str(generation), "disk": disk}
    return Machine(cpus, f"{gib}Gi", labels={k: v for k, v in labels.items() if v}, **more)


WORKERS = {
    "n1": worker(2, 4, "a", 1, "hdd"),
    "n2": worker(2, 8, "b", 2, None, taints=[OLD]),
    "n3": worker(4, 4, "a", 3, "ssd"),
    "n4": worker(4, 16, None, 2, "hdd"),
    "n5": worker(4, 8, "c", 10, "ssd", resources={FPGA: "1"}),
    "n6": worker(8, 32, "b", 4, "nvme", resources={FPGA: "2"}),
    "n7": worker(8, 8, "c", 3, None, taints=[TEAM]),
    "n8": worker(16, 16, "a", 4, "ssd", taints=[SPOT]),
    "g1": worker(4, 8, "b", 2, "ssd", gpus=1),
    "g2": worker(8, 32, "c", 10, "nvme", gpus=4, taints=[GPU]),
}
MACHINES = {"cp": CONTROL, **WORKERS}
# Small nodes are the cheapest for each CPU, so a pod that is taken for too small gets a wrong one.
WATTS = {name: 20 * each.cpus**2 + 100 * each.gpus for name, each in WORKERS.items()}
FIXTURES = [
    objects.daemon_set("network", cpu="250m", memory="256Mi", tolerations=[EVERYTHING]),
    objects.daemon_set("disks", cpu="500m", memory="512Mi", nodeSelector={"disk": "ssd"}),
    objects.thing(
        "node.k8s.io/v1",
        "RuntimeClass",
        "sandbox",
        handler="sandbox",
        overhead={"podFixed": {"cpu": "1", "memory": "2Gi"}},
    ),
]
LABELS = {
    ZONE: ["a", "b", "c"],
    "disk": ["hdd", "ssd", "nvme"],
    "generation": ["1", "2", "3", "4", "10"],
}
TOLERATIONS = [
    tolerate(GPU),
    tolerate("spot"),
    tolerate("spot", effect="NoSchedule"),
    tolerate("team", effect="NoSchedule"),
    {"key": "team", "operator": "Equal", "value": "red"},
    {"key": "team", "operator": "Equal", "value": "blue"},
]
# With the DaemonSets' shares taken off, several of these fill a node exactly, or just overfill it.
MILLICPUS = (5, 500, 1000, 1750, 1751, 2000, 3250, 3500, 3750, 4000, 7750, 8000)
MEBIBYTES = (64, 1024, 3328, 3500, 3840, 4096, 7500, 7936, 8192, 20_000)


class Workload(NamedTuple):
    """Pods with the label `app=NAME`, and the objects that they need.

    A single pod ends by itself. Replicas stay until they are deleted, since pods that ran one after
    another would never have to keep apart. They are so small that they do not compete for room.
    """

    name: str
    pods: list
    needs: list

    @property
    def stays(self):
        return len(self.pods) > 1


def random_workloads(seed, pods):
    chance, workloads = random.Random(seed), []
    while pods:
        name = f"w{len(workloads)}"
        if pods >= 5 and chance.random() < 0.12:
            workloads.append(replicas(chance, name))
        else:
            workloads.append(single(chance, name))
        pods -= len(workloads[-1].pods)
    return workloads


def single(chance, name):
    spec, needs = placement(chance), []
    if chance.random() < 0.85:
        spec.update(requests(chance))
    if chance.random() < 0.12:
        spec["volumes"], needs = objects.using(name), storage(chance, name)
    if chance.random() < 0.04:
        spec["schedulingGates"] = [{"name": "example.com/wait"}]
    return Workload(name, [objects.pod(name, seconds=SECONDS, **spec)], needs)


def replicas(chance, name):
    spec, key = placement(chance), chance.choice([HOSTNAME, ZONE])
    if chance.random() < 0.5:
        spec["affinity"] = {**spec.get("affinity", {}), **objects.apart(name, key)}
    else:
        policies = [{}, {}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"}]
        rules = {"maxSkew": chance.choice([1, 1, 2]), **chance.choice(policies)}
        spec["topologySpreadConstraints"] = objects.spread(name, key, **rules)
    cpu, count = chance.choice([None, "10m"]), chance.randint(2, 5)
    pods = [objects.pod(f"{name}-{n}", app=name, cpu=cpu, **spec) for n in range(count)]
    return Workload(name, pods, [])


def sized(chance, name):
    cpu, memory = f"{chance.choice(MILLICPUS)}m", f"{chance.choice(MEBIBYTES)}Mi"
    return container(
        name, *chance.choice([(cpu, None), (cpu, None), (None, memory), (cpu, memory)])
    )


def requests(chance):
    def small(name):
        return container(name, chance.choice(["500m", "1", "1.5"]), chance.choice(["1G", "2Gi"]))

    def sidecar():
        return {**small("sidecar"), "restartPolicy": "Always"}

    gpus, fpgas = chance.choice([1, 1, 2, 5]), {FPGA: chance.choice([1, 1, 2, 3])}
    kinds = [
        {"containers": [sized(chance, "main")]},
        {"containers": [sized(chance, "main")]},
        {"containers": [small("main"), small("second")]},
        {"containers": [container("main", "1", gpus=gpus)]},
        {"containers": [container("main", resources=fpgas)]},
        {"containers": [container("main", resources={"example.com/absent": 1})]},
        {"containers": [small("main")], "initContainers": [sized(chance, "init")]},
        {"containers": [small("main")], "initContainers": [sidecar()]},
        {"initContainers": chance.sample([sidecar(), sized(chance, "init")], 2)},
        {"containers": [small("main")], "runtimeClassName": "sandbox"},
    ]
    return chance.choices(kinds, weights=[3, 3, 2, 4, 3, 0.5, 3, 3, 3, 3])[0]


def placement(chance):
    spec = {"tolerations": chance.sample(TOLERATIONS, chance.choice([0, 1, 2, 3]))}
    if chance.random() < 0.03:
        spec["tolerations"] = [EVERYTHING]
    if chance.random() < 0.25:
        key = chance.choice(list(LABELS))
        spec["nodeSelector"] = {key: chance.choice(LABELS[key])}
    if chance.random() < 0.45:
        terms = [term(chance) for _ in range(chance.choice([1, 1, 2]))]
        spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    return spec


def term(chance):
    if chance.random() < 0.15:
        name = {"key": "metadata.name", "values": [chance.choice(list(WORKERS))]}
        return {"matchFields": [{**name, "operator": chance.choice(["In", "In", "NotIn"])}]}
    return {"matchExpressions": [expression(chance) for _ in range(chance.choice([1, 1, 2]))]}


def expression(chance):
    operator = chance.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
    if operator in ("Gt", "Lt"):
        return {"key": "generation", "operator": operator, "values": [chance.choice("2349")]}
    if operator in ("Exists", "DoesNotExist"):
        return {"key": chance.choice([ZONE, "disk"]), "operator": operator}
    key = chance.choice(list(LABELS))
    values = chance.sample(LABELS[key], chance.choice([1, 2]))
    return {"key": key, "operator": operator, "values": values}


def storage(chance, name):
    """A claim that is bound to a local volume, has a choice of them, has none, or is missing."""
    claim, kind = objects.claim(name, name), chance.choice(["bound", "choice"] * 4 + ["none", ""])
    nodes = chance.sample(list(WORKERS), {"bound": 1, "choice": 3}.get(kind, 0))
    volumes = [objects.local_volume(f"{name}-{node}", node, name) for node in nodes]
    if kind == "bound":
        claim["spec"]["volumeName"] = volumes[0]["metadata"]["name"]
    return [objects.storage_class(name), *volumes, claim] if kind else []
