"""A Kubernetes cluster as lists of objects in memory, which the plugin reads on a virtual clock."""

import copy
import time
from collections import defaultdict

from clues.core.engine import Engine
from clues.core.status import views
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.node import MARK_KEY, KubeNode, MarkNote
from clues.managers.kubernetes.poll import poll
from clues.managers.lines import Reader
from clues.model.events import Reading, Tick
from tests.support import kubernetes_objects as objects
from tests.support.kubernetes import Machine
from tests.support.world import START, settings

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def stamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class Listed:
    """Its nodes begin up and open. After `poll`, `nodes` and `jobs` are as the daemon has them."""

    def __init__(self):
        self.objects, self.now, self.asked = defaultdict(list), START, []

    def add(self, *items):
        for item in items:
            self.objects[item["kind"]].append(item)
        return items[0]

    def node(self, name):
        return next(each for each in self.objects["Node"] if each["metadata"]["name"] == name)

    def add_nodes(self, *names, asleep=False, **machine):
        for name in names:
            item = self.add(objects.node(name, Machine(**machine)))
            item["status"]["allocatable"] = dict(item["status"]["capacity"])
            item["status"]["nodeInfo"] = {"bootID": f"boot-{name}"}
            self.set_ready(name, True)
            if asleep:
                self.mark(name)
                self.set_ready(name, False)

    def set_ready(self, name, ready):
        item, status = self.node(name), "True" if ready else "Unknown"
        condition = {"type": "Ready", "status": status, "lastTransitionTime": stamp(self.now)}
        item["status"]["conditions"] = [condition]
        away = "node.kubernetes.io/unreachable"
        taints = [taint for taint in item["spec"]["taints"] if taint["key"] != away]
        item["spec"]["taints"] = taints + ([] if ready else [objects.taint(away)])

    def mark(self, name, unready=()):
        item = self.node(name)
        devices = KubeNode(item, self.now).devices
        item["spec"]["taints"].append(objects.taint(MARK_KEY))
        item["metadata"]["annotations"][MARK_KEY] = MarkNote(self.now, devices, unready).text()

    def pod(self, name, node=None, owner=None, tried=True, ready=True, phase=None, **options):
        """It runs if it has a node, and has otherwise been found unschedulable."""
        item = self.add(objects.pod(name, **options))
        item["metadata"]["creationTimestamp"] = stamp(self.now)
        if owner:
            kind, _, owner_name = owner.partition("/")
            reference = {"kind": kind, "name": owner_name or name, "controller": True}
            item["metadata"]["ownerReferences"] = [reference]
        item["status"] = {"phase": "Pending", "conditions": [UNSCHEDULABLE] if tried else []}
        if node:
            item["spec"]["nodeName"] = node
            conditions = [{"type": "Ready", "status": str(ready)}]
            item["status"] = {"phase": phase or "Running", "conditions": conditions}
            if phase != "Pending":
                item["status"]["startTime"] = stamp(self.now)
        return item

    def pods(self, app, count, **options):
        return [self.pod(f"{app}-{number}", app=app, **options) for number in range(count)]

    def remove(self, item):
        self.objects[item["kind"]].remove(item)

    def _list(self, kind):
        self.asked.append(kind)
        return copy.deepcopy(self.objects[kind])

    def poll(self, after=0):
        self.now += after
        lines = poll(lambda: KubeCluster(self._list, lambda: self.now), lambda: self.now)
        reader = Reader("kubernetes")
        nodes, _, complaints = reader.nodes("\n".join(lines.nodes))
        jobs, _, more = reader.jobs("\n".join(lines.jobs))
        assert not complaints + more
        self.nodes, self.jobs = {n.name: n for n in nodes}, {job.id: job for job in jobs}
        return self

    def engine(self, more=""):
        """An engine that has had one read, and has planned."""
        self.poll()
        engine = Engine(settings(more=more, managers=["kubernetes"]), self.now)
        engine.handle(Tick(), self.now)
        reading = Reading("kubernetes", list(self.nodes.values()), jobs=list(self.jobs.values()))
        engine.handle(reading, self.now)
        engine.handle(Tick(), self.now + 1)
        return engine

    def booted(self, more=""):
        shown = views.status(self.engine(more).snapshot())["nodes"]
        return sorted(node["name"] for node in shown if node["state"] == "booting")

    def why(self, name):
        return views.why(self.engine().snapshot(), f"default/{name}")[0]["reason"]
