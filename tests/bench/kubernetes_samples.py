"""Records the objects that the Kubernetes benchmark copies, as a real API server returns them.

    python3 -m tests.bench.kubernetes_samples

Needs root and Kubernetes. Lean objects have little but what the server adds. Realistic ones have
what a chart, a service mesh and a kubelet would also give them.
"""

import hashlib
import json
import sys
from pathlib import Path

from tests.support import kubernetes_objects as objects
from tests.support.kubernetes import Machine, running_rig
from tests.support.kubernetes_objects import EVERYTHING, GPU, ZONE, among, apart, spread, tolerate
from tests.support.network import until

FILE = Path(__file__).with_suffix(".tsv")
SIZES = ("lean", "realistic")
APP = "sample-app"  # the copies have other names in its place
POOL = "example.com/pool"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
WAITING = {
    "plain": {},
    "selector": {"nodeSelector": {POOL: "general"}},
    "affinity": {"affinity": {"nodeAffinity": {_REQUIRED: among(ZONE, "a", "b")}}},
    "gpu": {"gpus": 1, "tolerations": [tolerate(GPU)]},
    "apart by node": {"affinity": apart(APP)},
    "apart by zone": {"affinity": apart(APP, ZONE)},
    "spread by node": {"topologySpreadConstraints": spread(APP), "nodeSelector": {POOL: "general"}},
    "spread by zone": {"topologySpreadConstraints": spread(APP, ZONE)},
}


def read_samples(size):
    """The text of each object, by what it is a sample of."""
    rows = (line.split("\t") for line in FILE.read_text().splitlines())
    return {name: text for its_size, name, text in rows if its_size == size}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def image(name):
    return f"registry.example.com/platform/{name}"


def furnish_container(container):
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "initialDelaySeconds": 5}
    own_name = {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    container.update(
        image=f"{image(container['name'])}:1.24.3",
        args=["--config=/etc/app/config.yaml", "--log-format=json"],
        env=[own_name, *({"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(8))],
        ports=[{"name": f"{container['name']}-http", "containerPort": 8080}],
        readinessProbe=probe,
        livenessProbe=probe,
        securityContext={"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        volumeMounts=[{"name": "config", "mountPath": "/etc/app"}],
    )


def furnish_template(template):
    meta, spec = template["metadata"], template["spec"]
    keys = ("name", "instance", "component", "part-of")
    meta["labels"].update({f"app.kubernetes.io/{key}": APP for key in keys})
    meta["annotations"].update({"checksum/config": digest(APP), "prometheus.io/scrape": "true"})
    spec["containers"].append(objects.container("proxy", "50m", "64Mi"))
    for container in spec["containers"]:
        furnish_container(container)
    spec["initContainers"] = [objects.container("setup", "10m", "32Mi")]
    spec["volumes"] = [{"name": "config", "configMap": {"name": APP}}]


def pod_status(pod):
    """What a kubelet reports, beyond what the stand-in does."""

    def of_container(container):
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": f"{image(container['name'])}@sha256:{digest(container['image'])}",
            "containerID": f"containerd://{digest(container['name'])}",
            "ready": True,
            "started": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": pod["status"]["startTime"]}},
            "resources": container["resources"],
            "volumeMounts": container.get("volumeMounts"),
        }

    facts = {"status": "True", "lastTransitionTime": pod["status"]["startTime"]}
    return {
        "conditions": [{"type": t, **facts} for t in ("Initialized", "PodReadyToStartContainers")],
        "hostIP": "10.77.0.11",
        "podIP": "10.244.1.17",
        "containerStatuses": list(map(of_container, pod["spec"]["containers"])),
        "initContainerStatuses": list(map(of_container, pod["spec"]["initContainers"])),
    }


def furnish_node(rig):
    """A kubelet lists up to 50 images, and Node Feature Discovery adds dozens of labels."""
    names = [image(f"service-{n}") for n in range(50)]
    images = [{"names": [f"{n}@sha256:{digest(n)}", f"{n}:1.2"], "sizeBytes": 10**8} for n in names]
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(40)}
    addresses = [{"type": "InternalIP", "address": "10.77.0.11"}]
    rig.api("PATCH", "/api/v1/nodes/n1", {"metadata": {"labels": labels}})
    rig.api("PATCH", "/api/v1/nodes/n1/status", {"status": {"images": images}})
    rig.api("PATCH", "/api/v1/nodes/n1/status", {"status": {"addresses": addresses}})


def record_workload(rig, item, size, phase):
    """The workload and its one pod, once the scheduler has seen that and it is in the phase."""

    def settled():
        pods = (pod for pod in rig.pods(APP) if pod["status"].get("conditions"))
        return next((pod for pod in pods if pod["status"]["phase"] == phase), None)

    if size == "realistic":
        furnish_template(item["spec"]["template"])
    rig.create(item)
    pod = until(settled)
    if size == "realistic" and phase == "Running":
        path = f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}/status"
        rig.api("PATCH", path, {"status": pod_status(pod)})
    recorded = rig.api("GET", objects.path_of(item))["items"][0], rig.pods(APP)[0]
    rig.delete(item)
    until(lambda: not rig.pods(APP))
    return recorded


def record(rig, size):
    if size == "realistic":
        furnish_node(rig)
    yield "node", rig.nodes()["n1"]
    leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
    yield "lease", rig.api("GET", leases)["items"][0]
    yield "class", rig.api("GET", "/apis/scheduling.k8s.io/v1/priorityclasses")["items"][0]
    agent = objects.daemon_set(APP, cpu="50m", memory="128Mi", tolerations=[EVERYTHING])
    yield from zip(("daemon set", "agent"), record_workload(rig, agent, size, "Running"))
    work = objects.deployment(APP, cpu=1, memory="1Gi")
    yield "running", record_workload(rig, work, size, "Running")[1]
    for kind, rules in WAITING.items():
        too_large = objects.deployment(APP, cpu=100, memory="1Gi", **rules)
        yield kind, record_workload(rig, too_large, size, "Pending")[1]


def main():
    def require(found, what):
        if not found:
            sys.exit(f"needs {what}")

    with running_rig(require, {"n1": Machine()}) as rig:
        lines = [
            f"{size}\t{name}\t{json.dumps(item, separators=(',', ':'))}\n"
            for size in SIZES
            for name, item in record(rig, size)
        ]
    FILE.write_text("".join(lines))


if __name__ == "__main__":
    main()
