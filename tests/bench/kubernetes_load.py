"""A large Kubernetes cluster, copied from recorded objects, and a mock API server that lists it."""

import gzip
import json
import random
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from clues.managers.kubernetes.api import PATHS
from clues.managers.kubernetes.node import MARK_KEY, NO_DISRUPTION, OURS, MarkNote
from tests.bench.kubernetes_samples import APP, POOL, WAITING, read_samples
from tests.support.kubernetes_objects import GPU, HOSTNAME, ZONE, taint
from tests.support.tls import certificate

PODS_PER_NODE = 30
DAEMON_SETS = 4
WAITING_SHARE = 0.1
ASLEEP_SHARE = 0.2
REPLICAS = (1, 1, 2, 3, 5, 10, 20, 50)
GZIP_FROM = 128 * 1024  # bytes. The real server compresses only larger answers, at level 1.


def encoded(item):
    return json.dumps(item, separators=(",", ":")).encode()


class Load:
    """`lists` has the text of each object, by kind. A fifth of the nodes sleep under our mark."""

    def __init__(self, nodes, size):
        self._samples, self._random = read_samples(size), random.Random(1)
        names = [f"n{number:04}" for number in range(nodes)]
        self.asleep = set(self._random.sample(names, round(nodes * ASLEEP_SHARE)))
        self._awake = [name for name in names if name not in self.asleep]
        self.waiting = round(nodes * PODS_PER_NODE * WAITING_SHARE)
        self.running = nodes * (PODS_PER_NODE - DAEMON_SETS) - self.waiting
        agents = [f"agent{number}" for number in range(DAEMON_SETS)]
        self.lists = {kind: [] for kind in PATHS}
        self.lists.update(
            Node=[self._node(name, number) for number, name in enumerate(names)],
            Lease=[encoded(self._copy("lease", name=name)) for name in names],
            PriorityClass=[self._samples["class"].encode()],
            DaemonSet=[encoded(self._copy("daemon set", app, app)) for app in agents],
            Pod=[
                *self._workloads("run", self.running, ["running"]),
                *self._workloads("wait", self.waiting, list(WAITING)),
                *(self._agent(app, name) for app in agents for name in names),
            ],
        )

    def churn(self):
        """One running pod in a hundred ends, and a new one takes its place on some node."""
        count = self.running // 100
        places = self._random.sample(range(self.running), count)
        for place, pod in zip(places, self._workloads("new", count, ["running"])):
            self.lists["Pod"][place] = pod

    def _hex(self, digits):
        return f"{self._random.getrandbits(4 * digits):0{digits}x}"

    def _copy(self, sample, app=APP, name=None):
        """Ids and times differ, or the lists would compress and cache better than real ones."""
        item = json.loads(self._samples[sample].replace(APP, app))
        meta, status = item["metadata"], item.get("status", {})
        meta["name"] = name or f"{app}-{self._hex(10)}"
        meta["uid"] = "-".join(map(self._hex, (8, 4, 4, 4, 12)))
        made = time.gmtime(time.time() - self._random.randrange(600, 10**6))
        meta["creationTimestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", made)
        if "startTime" in status:
            status["startTime"] = meta["creationTimestamp"]
        for container in status.get("containerStatuses", []):
            if "containerID" in container:
                container["containerID"] = f"containerd://{self._hex(64)}"
        return item

    def _node(self, name, number):
        node = self._copy("node", name=name)
        meta, status, has_gpus = node["metadata"], node["status"], number % 10 == 0
        pool = "gpu" if has_gpus else "general"
        meta["labels"].update({HOSTNAME: name, ZONE: "abc"[number % 3], POOL: pool})
        room = {"cpu": "32", "memory": "131072Mi", **({GPU: "8"} if has_gpus else {})}
        status["capacity"].update(room)
        status["allocatable"].update(room)
        status["nodeInfo"]["bootID"] = self._hex(32)
        taints = node["spec"]["taints"] = [taint(GPU)] if has_gpus else []
        if name in self.asleep:
            away = "node.kubernetes.io/unreachable"
            taints += [taint(MARK_KEY), taint(away), taint(away, "NoExecute")]
            meta["labels"][NO_DISRUPTION] = OURS
            note = MarkNote(time.time() - 3600, {GPU: 8} if has_gpus else {})
            meta.setdefault("annotations", {})[MARK_KEY] = note.text()
            for condition in status["conditions"]:
                condition["status"] = "Unknown"
        return encoded(node)

    def _agent(self, app, node):
        pod = self._copy("agent", app)
        pod["spec"]["nodeName"] = node
        for condition in pod["status"]["conditions"]:
            if condition["type"] == "Ready" and node in self.asleep:
                condition["status"] = "False"
        return encoded(pod)

    def _workloads(self, prefix, count, samples):
        """So many pods. Those of one workload are alike, and each workload has its own size."""
        chance, pods = self._random, []
        while len(pods) < count:
            app, sample = f"{prefix}{len(pods)}", chance.choice(samples)
            size = {"cpu": f"{chance.randint(1, 40) * 50}m"}
            size["memory"] = f"{chance.randint(1, 64) * 64}Mi"
            for _ in range(chance.choice(REPLICAS)):
                pod = self._copy(sample, app)
                for amounts in pod["spec"]["containers"][0]["resources"].values():
                    amounts.update(size)
                if sample == "running":
                    pod["spec"]["nodeName"] = chance.choice(self._awake)
                pods.append(encoded(pod))
        return pods[:count]

    def page(self, path, query):
        kind = next(kind for kind in PATHS if PATHS[kind] == path)
        items, start = self.lists[kind], int(query.pop("continue", 0))
        end = start + int(query.pop("limit", len(items)))
        assert not query, f"the mock does not know {query}"
        meta = {"resourceVersion": "1", **({"continue": str(end)} if end < len(items) else {})}
        head = encoded({"kind": f"{kind}List", "apiVersion": "v1", "metadata": meta})[:-1]
        return b'%s,"items":[%s]}\n' % (head, b",".join(items[start:end]))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.server.load.page(url.path, dict(parse_qsl(url.query)))
        self.server.answers.append(body)
        self.send_response(200)
        if len(body) > GZIP_FROM and "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, 1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(load, folder):
    """A server on loopback. It has its `kubeconfig`, and `answers`: the JSON that it has sent."""
    cert, key = certificate(folder, "api")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.load, server.answers, server.kubeconfig = load, [], folder / "kubeconfig"
        url = f"https://127.0.0.1:{server.server_port}"
        config = {
            "current-context": "mock",
            "clusters": [
                {"name": "mock", "cluster": {"server": url, "certificate-authority": str(cert)}}
            ],
            "users": [{"name": "mock", "user": {"token": "none"}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
        }
        server.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
