"""Kubernetes: the daemon's rights, and what in the cluster does not go well with our mark."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from clues.base.errors import CluesError
from clues.managers.kubernetes.api import listed
from clues.managers.kubernetes.daemon_sets import read_daemon_sets
from clues.managers.kubernetes.matching import KubeIndex
from clues.managers.kubernetes.node import MARK_KEY, KubeNode
from clues.model.nodes import Seen
from clues.process import run_program
from clues.setup.findings import Finding, error, ok, warning
from clues.setup.managers.site import ManagerSite

_MACHINE = "cluster.x-k8s.io/machine"
_EVERYWHERE = "--all-namespaces"
# As in conf/kubernetes-rbac.yaml. Most are used only now and then, so a good read proves little.
RIGHTS = (
    *((verb, "nodes", _EVERYWHERE) for verb in ("get", "list", "patch")),
    *(
        ("list", resource, _EVERYWHERE)
        for resource in (
            *("pods", "namespaces", "persistentvolumes", "persistentvolumeclaims"),
            *("daemonsets.apps", "priorityclasses.scheduling.k8s.io"),
            "storageclasses.storage.k8s.io",
        )
    ),
    ("list", "leases.coordination.k8s.io", "--namespace=kube-node-lease"),
)


def check(site: ManagerSite) -> Iterator[Finding]:
    yield from check_rights(site)
    index = _read_nodes(site)
    yield from _check_daemon_sets(index)
    yield from _check_cluster_api(index)
    kept_on = defaultdict(list)
    for node in site.nodes:
        if not node.off_when_idle:
            kept_on[node.held_by].append(node.name)
    for cause, names in sorted(kept_on.items()):
        yield ok("manager", f"not switched off, since {cause}", names)
    yield ok("hook", "kubernetes has no submit hook, and needs none")


def check_rights(site: ManagerSite) -> Iterator[Finding]:
    lacking = [
        f"{verb} {what}" for verb, what, where in RIGHTS if not _may(site, verb, what, where)
    ]
    if lacking:
        mend = "as a cluster admin, run clues files kubernetes-rbac.yaml | kubectl apply -f -"
        yield error("drain", f"the user in KUBECONFIG may not {', '.join(lacking)}", mend)
    else:
        yield ok("drain", "the user in KUBECONFIG may read the cluster and taint its nodes")


def _may(site: ManagerSite, *right: str) -> bool:
    command = ("kubectl", "auth", "can-i", *right)
    answer = run_program(command, site.manager.command_timeout, check=False)
    if not answer.stdout.startswith(("yes", "no")):
        raise CluesError(f"kubectl auth can-i failed: {answer.stderr.strip()[-300:]}")
    return answer.stdout.startswith("yes")


def _read_nodes(site: ManagerSite) -> KubeIndex:
    """Those that may be switched off."""
    names = {n.name for n in site.nodes if n.off_when_idle and n.state is not Seen.UNKNOWN}
    items = (item for item in listed("Node") if item["metadata"]["name"] in names)
    return KubeIndex([KubeNode(item, 0) for item in items])


def _check_cluster_api(index: KubeIndex) -> Iterator[Finding]:
    if names := [node.name for node in index.nodes if _MACHINE in node.annotations]:
        text = (
            "Cluster API manages them, and a MachineHealthCheck would replace them once they sleep"
        )
        mend = "give their Machines the annotation cluster.x-k8s.io/skip-remediation"
        yield warning("manager", text, mend, names)


def _check_daemon_sets(index: KubeIndex) -> Iterator[Finding]:
    for daemon_set in read_daemon_sets(list(listed("DaemonSet")), index):
        if daemon_set.hindered and daemon_set.nodes:
            text = (
                f"DaemonSet {daemon_set.name} does not tolerate our taint, so a node that has lost "
                "its pod gets a new one only once it is open to other pods too"
            )
            toleration = f"{{key: {MARK_KEY}, operator: Exists, effect: NoSchedule}}"
            yield warning("manager", text, f"add the toleration {toleration} to its pods")
