"""Kubernetes objects as JSON, for `Rig.create`.

    deployment("web", replicas=3, cpu=2, affinity=apart("web"))
    pod("train", gpus=1, tolerations=[tolerate(GPU)], nodeSelector={"kind": "gpu"})

Every builder of pods takes the keywords of `template`. Its pods get the label `app=NAME`.
"""

from tests.support.kubelet import GPU

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
EVERYTHING = {"operator": "Exists"}


def thing(version, kind, name, namespace=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def path_of(item):
    """Where objects of this one's kind and namespace are posted."""
    version, kind = item["apiVersion"], item["kind"].lower()
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    if namespace := item["metadata"].get("namespace"):
        root += f"/namespaces/{namespace}"
    return f"{root}/{kind}{'es' if kind.endswith('s') else 's'}"


def node(name, machine):
    capacity = {"cpu": str(machine.cpus), "memory": machine.memory, "pods": str(machine.pods)}
    capacity.update(machine.resources)
    if machine.gpus:
        capacity[GPU] = str(machine.gpus)
    taints = [t if isinstance(t, dict) else taint(t) for t in machine.taints]
    item = thing("v1", "Node", name, spec={"taints": taints}, status={"capacity": capacity})
    item["metadata"]["labels"] = {HOSTNAME: name, "kubernetes.io/os": "linux", **machine.labels}
    item["metadata"]["annotations"] = dict(machine.annotations)
    return item


def taint(key, effect="NoSchedule"):
    return {"key": key, "effect": effect}


def tolerate(key, **fields):
    return {"key": key, "operator": "Exists", **fields}


def container(name="main", cpu=None, memory=None, gpus=None, resources=()):
    amounts = {"cpu": cpu, "memory": memory, GPU: gpus, **dict(resources)}
    limits = {key: str(amount) for key, amount in amounts.items() if amount is not None}
    # The API server copies limits into the requests, and an extended resource must have a limit.
    return {"name": name, "image": "none", "resources": {"limits": limits}}


def template(app, cpu=None, memory=None, gpus=None, resources=(), seconds=None, **spec):
    """With `seconds` the pod succeeds after that long. Other keywords are fields of its spec."""
    annotations = {} if seconds is None else {"rig/seconds": str(seconds)}
    return {
        "metadata": {"labels": {"app": app}, "annotations": annotations},
        "spec": {"containers": [container("main", cpu, memory, gpus, resources)], **spec},
    }


def pod(name, app=None, namespace="default", **options):
    made = template(app or name, **options)
    item = thing("v1", "Pod", name, namespace, spec=made["spec"])
    item["metadata"].update(made["metadata"])
    return item


def selector(app):
    return {"matchLabels": {"app": app}}


def deployment(name, replicas=1, namespace="default", **options):
    spec = {"replicas": replicas, "selector": selector(name), "template": template(name, **options)}
    return thing("apps/v1", "Deployment", name, namespace, spec=spec)


def daemon_set(name, namespace="default", **options):
    spec = {"selector": selector(name), "template": template(name, **options)}
    return thing("apps/v1", "DaemonSet", name, namespace, spec=spec)


def job(name, parallelism=1, completions=None, namespace="default", **options):
    spec = {
        "parallelism": parallelism,
        "completions": completions or parallelism,
        "template": template(name, restartPolicy="Never", **options),
    }
    return thing("batch/v1", "Job", name, namespace, spec=spec)


def on(node_name):
    """A `nodeSelector` for one node."""
    return {HOSTNAME: node_name}


def apart(app, key=HOSTNAME):
    """An `affinity` that lets no two pods of `app` share a value of the label `key`."""
    term = {"labelSelector": selector(app), "topologyKey": key}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def spread(app, key=HOSTNAME, **fields):
    """Hard `topologySpreadConstraints`."""
    rule = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
    return [{**rule, "labelSelector": selector(app), **fields}]


def among(key, *values):
    """The node selector terms of a node affinity or a volume."""
    expression = {"key": key, "operator": "In", "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


def namespace(name):
    return thing("v1", "Namespace", name)


def priority_class(name, value, **fields):
    return thing("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def storage_class(name, provisioner="kubernetes.io/no-provisioner"):
    """Its claims are bound only once a pod that uses them has been given a node."""
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return thing("storage.k8s.io/v1", "StorageClass", name, **fields)


def local_volume(name, node_name, storage_class_name, **spec):
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class_name,
        "local": {"path": "/data"},
        "nodeAffinity": {"required": among(HOSTNAME, node_name)},
        **spec,
    }
    return thing("v1", "PersistentVolume", name, spec=spec)


def claim(name, storage_class_name, namespace="default"):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class_name,
        "resources": {"requests": {"storage": "1Gi"}},
    }
    return thing("v1", "PersistentVolumeClaim", name, namespace, spec=spec)


def using(claim_name):
    """The `volumes` of a pod with one claim."""
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}]
