"""A stand-in for the kubelet: it tells the API server what a node would, and runs no container.

    kubelet.py run FOLDER NODE     be that node's kubelet until killed
    kubelet.py judge FOLDER NODE   record the work that a power-off would hit now

A pod runs until it is deleted, or succeeds after the seconds in its annotation `rig/seconds`.
FOLDER is the rig's. Its `NODE.json` has the node's `Machine`, and `NODE.boot_id` is there while
the node is on or suspended. The rig runs this file as a script, so it imports nothing of ours.
"""

import http.client
import json
import os
import queue
import ssl
import sys
import threading
import time

ADDRESS = ("10.77.0.1", 6443)
GPU = "nvidia.com/gpu"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
LEASE_INTERVAL = 10
FAILURES = (OSError, ValueError, http.client.HTTPException)


class Refused(OSError):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Api:
    """One connection to the API server, as its admin. It is for one thread at a time."""

    def __init__(self, folder, timeout=60):
        tls = ssl.create_default_context(cafile=f"{folder}/certs/apiserver.crt")
        self.link = http.client.HTTPSConnection(*ADDRESS, timeout=timeout, context=tls)
        with open(f"{folder}/tokens.csv") as tokens:
            self.token = tokens.read().split(",")[0]
        self.used = time.monotonic()

    def open(self, verb, path, body=None):
        kind = "strategic-merge-patch+json" if verb == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        if time.monotonic() - self.used > 60:
            self.link.close()  # the server hangs up on a connection that is idle for 90 s
        self.used = time.monotonic()
        try:
            self.link.request(verb, path, body and json.dumps(body).encode(), headers)
            reply = self.link.getresponse()
        except FAILURES:
            self.link.close()
            raise
        if reply.status >= 400:
            raise Refused(reply.status, reply.read().decode())
        return reply

    def call(self, verb, path, body=None):
        return json.load(self.open(verb, path, body))

    def attempt(self, verb, path, body=None):
        """As `call`, but None if the object is gone or someone else changed it first."""
        try:
            return self.call(verb, path, body)
        except Refused as refusal:
            if refusal.status not in (404, 409):
                raise
            return None


def now(fraction=""):
    return time.strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z", time.gmtime())


def is_ready(thing):
    conditions = thing["status"].get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def is_finished(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_daemon(pod):
    return any(o["kind"] == "DaemonSet" for o in pod["metadata"].get("ownerReferences", []))


def is_work(pod):
    is_mirror = "kubernetes.io/config.mirror" in pod["metadata"].get("annotations", {})
    return not (is_finished(pod) or is_daemon(pod) or is_mirror)


def pods_path(node):
    return f"/api/v1/pods?fieldSelector=spec.nodeName={node}"


def work_on(api, node):
    pods = api.call("GET", pods_path(node))["items"]
    return ["{namespace}/{name}".format(**pod["metadata"]) for pod in pods if is_work(pod)]


def record(path, node, findings):
    with open(path, "a") as file:
        file.writelines(f"{node}: {finding}\n" for finding in findings)


def judge(folder, node):
    try:
        findings = work_on(Api(folder, timeout=20), node)
    except FAILURES as error:
        findings = [f"nobody could know its pods ({error})"]
    record(f"{folder}/harmed", node, findings)


class Kubelet:
    def __init__(self, folder, node):
        self.folder, self.node, self.api = folder, node, Api(folder)
        with open(f"{folder}/{node}.json") as file:
            self.machine = json.load(file)
        path = f"{folder}/{node}.boot_id"
        self.resumed = os.path.exists(path)
        if not self.resumed:
            with open(path, "w") as file:
                file.write(self.machine["boot_id"] or os.urandom(16).hex())
        with open(path) as file:
            self.boot_id = file.read()
        time.sleep(self.machine["boot_time"])
        self.booted = time.monotonic()
        self.next_beat = 0
        self.reported_gpus = None
        self.events = queue.SimpleQueue()
        self.pods = {}
        self.starts = {}  # for each pod's uid, when this kubelet started it, by both clocks

    def run(self):
        record(f"{self.folder}/stranded", self.node, work_on(self.api, self.node))
        threading.Thread(target=self.watch, daemon=True).start()
        while True:
            try:
                if time.monotonic() >= self.next_beat or self.gpus() != self.reported_gpus:
                    self.beat()
                self.take_events()
                for pod in list(self.pods.values()):
                    self.tend(pod)
            except FAILURES as error:
                print(now(), error, flush=True)
                time.sleep(1)

    def watch(self):
        """Each new watch begins with the pods that there are, so nothing is lost in a break."""
        api = Api(self.folder, timeout=None)
        while True:
            try:
                for line in api.open("GET", f"{pods_path(self.node)}&watch=1&resourceVersion=0"):
                    self.events.put(json.loads(line))
            except FAILURES as error:
                print(now(), error, flush=True)
            api.link.close()
            time.sleep(1)

    def take_events(self):
        try:
            events = [self.events.get(timeout=0.25)]
        except queue.Empty:
            return
        while not self.events.empty():
            events.append(self.events.get())
        for event in events:
            uid = event["object"]["metadata"].get("uid")
            if event["type"] in ("ADDED", "MODIFIED"):
                self.pods[uid] = event["object"]
            else:
                self.pods.pop(uid, None)

    def gpus(self):
        waiting = time.monotonic() < self.booted + self.machine["gpus_after"]
        return 0 if waiting and not self.resumed else self.machine["gpus"]

    def beat(self):
        """Renew the Lease, and write the Node only if it is out of date, as a kubelet does."""
        path, gpus = f"/api/v1/nodes/{self.node}", self.gpus()
        node = self.api.attempt("GET", path)
        if node:
            status = node["status"]
            unbroken = is_ready(node) and status["nodeInfo"]["bootID"] == self.boot_id
            if not unbroken or int(status["capacity"].get(GPU, 0)) != gpus:
                status = self.node_status(unbroken, gpus)
                self.api.call("PATCH", f"{path}/status", {"status": status})
        spec = {
            "holderIdentity": self.node,
            "leaseDurationSeconds": 40,
            "renewTime": now(".000000"),
        }
        lease = {"metadata": {"name": self.node}, "spec": spec}
        if not self.api.attempt("PATCH", f"{LEASES}/{self.node}", lease):
            self.api.attempt("POST", LEASES, lease)
        self.next_beat, self.reported_gpus = time.monotonic() + LEASE_INTERVAL, gpus

    def node_status(self, unbroken, gpus):
        facts = {"reason": "StandIn", "message": "", "lastHeartbeatTime": now()}
        if not unbroken:
            facts["lastTransitionTime"] = now()
        pressures = ("MemoryPressure", "DiskPressure", "PIDPressure")
        conditions = [{"type": kind, "status": "False", **facts} for kind in pressures]
        conditions.append({"type": "Ready", "status": "True", **facts})
        status = {"nodeInfo": {"bootID": self.boot_id}, "conditions": conditions}
        if self.machine["gpus"]:
            status["capacity"] = status["allocatable"] = {GPU: str(gpus)}
        return status

    def tend(self, pod):
        meta = pod["metadata"]
        if is_finished(pod):
            if "deletionTimestamp" in meta:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
                self.api.attempt("DELETE", self.path_of(pod), options)
            del self.pods[meta["uid"]]
            return
        if meta["uid"] not in self.starts:
            self.starts[meta["uid"]] = self.start_of(pod)
        started, stamp = self.starts[meta["uid"]]
        age = time.monotonic() - started
        ready = not is_daemon(pod) or age >= self.machine["daemons_after"]
        if "deletionTimestamp" in meta:
            self.report(pod, "Failed", ready=False)
        elif age >= float(meta.get("annotations", {}).get("rig/seconds", "inf")):
            self.report(pod, "Succeeded", ready=False)
        elif ready != is_ready(pod) or stamp != self.running_since(pod):
            self.report(pod, "Running", ready)

    def start_of(self, pod):
        """A boot starts every container anew, while a resume finds them running."""
        if self.resumed and self.running_since(pod):
            return time.monotonic() - self.machine["daemons_after"], self.running_since(pod)
        return time.monotonic(), now()

    @staticmethod
    def running_since(pod):
        for container in pod["status"].get("containerStatuses", []):
            return container["state"].get("running", {}).get("startedAt")
        return None

    @staticmethod
    def path_of(pod):
        return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])

    def report(self, pod, phase, ready):
        meta = pod["metadata"]
        stamp = self.starts[meta["uid"]][1]
        if phase == "Running":
            state = {"running": {"startedAt": stamp}}
        else:
            state = {"terminated": {"exitCode": int(phase == "Failed"), "finishedAt": now()}}
        facts = {"ready": ready, "state": state, "restartCount": 0, "imageID": ""}
        status = {
            "phase": phase,
            "startTime": pod["status"].get("startTime", stamp),
            "conditions": [
                {"type": kind, "status": str(ready), "lastTransitionTime": now()}
                for kind in ("Ready", "ContainersReady")
            ],
            "containerStatuses": [
                {"name": container["name"], "image": container["image"], **facts}
                for container in pod["spec"]["containers"]
            ],
        }
        if not any(c["type"] == "PodScheduled" for c in pod["status"].get("conditions", [])):
            # The kubelet gives this condition to a pod that was made with a node's name.
            status["conditions"].append({"type": "PodScheduled", "status": "True"})
        patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status}
        self.api.attempt("PATCH", f"{self.path_of(pod)}/status", patch)
        # Whether this change or another came first, the watch brings the pod back.
        del self.pods[meta["uid"]]


if __name__ == "__main__":
    verb, *arguments = sys.argv[1:]
    if verb == "judge":
        judge(*arguments)
    else:
        Kubelet(*arguments).run()
