"""A real Kubernetes control plane with stock timers on a private network, with stand-in kubelets.

    with running_rig(require, {"cp": CONTROL, "n1": Machine(), "n2": Machine(gpus=2)}) as rig:
        with RigDaemon(tmp_path, rig) as daemon:
            daemon.settle(cp="on")
            rig.create(pod("train", gpus=1))
            until(lambda: rig.running("train") == ["n2"])
            assert rig.network.switched("bootnode") == ["n2"]

Leaving the rig fails the test if a power-off ever hit a node that had work.
"""

import ctypes
import json
import os
import secrets
import shlex
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

from tests.support import kubelet
from tests.support import kubernetes_objects as objects
from tests.support.cluster import ROOT, Cluster
from tests.support.kubelet import FAILURES, Api, is_ready
from tests.support.network import Daemon, Network, can_isolate, until

MARK = "clues/power-saving"
ROLE = ROOT / "conf/kubernetes-rbac.yaml"
PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl")
HOST, PORT = kubelet.ADDRESS
CLIENT = "--kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0"
SERVERS = {
    "etcd": """--data-dir=etcd --unsafe-no-fsync --listen-peer-urls=http://127.0.0.1:2380
        --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379""",
    "kube-apiserver": f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir=certs
        --bind-address={HOST} --advertise-address={HOST} --secure-port={PORT}
        --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
        --token-auth-file=tokens.csv --authorization-mode=RBAC
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        --service-account-issuer=https://{HOST}:{PORT}""",
    "kube-scheduler": CLIENT,
    "kube-controller-manager": f"""{CLIENT} --service-account-private-key-file=accounts.key
        --root-ca-file=certs/apiserver.crt --flex-volume-plugin-dir=flex""",
}

# /proc is still the machine's own, so the id is good outside. Rarer garbage collection saves CPU.
SERVE = """
name=$1; shift
read -r pid _ </proc/self/stat
echo $pid >$name.pid
GOGC=400 exec "$@"
"""
KUBECTL = """
export KUBECACHEDIR={folder}/cache
exec nsenter --net={net} {kubectl} "$@"
"""
BOOTNODE = """
echo "$(date +%s.%N) bootnode $1" >>{folder}/power.log
exec {folder}/switch/bootnode "$1"
"""
POWEROFF = """
echo "$(date +%s.%N) poweroff $1" >>{folder}/power.log
nsenter --net={net} {kubelet} judge {folder} "$1"
[ -e {folder}/"$1".suspends ] || rm -f {folder}/"$1".boot_id
exec {folder}/switch/poweroff "$1"
"""


class Machine(SimpleNamespace):
    """A node. A taint is a whole one, or just the key of a `NoSchedule` taint.

    `resources` has further extended resources. A DaemonSet's pod is ready `daemons_after` seconds
    after it starts, and a boot shows no GPUs for `gpus_after` seconds. `boot_id` fixes that id.
    Its kubelet starts `boot_time` seconds after the power comes on.
    """

    def __init__(self, cpus=4, memory="8Gi", gpus=0, pods=110, **others):
        defaults = {"labels": {}, "annotations": {}, "taints": [], "resources": {}}
        defaults.update(boot_time=0, daemons_after=0, gpus_after=0, boot_id=None)
        assert others.keys() <= defaults.keys()
        super().__init__(cpus=cpus, memory=memory, gpus=gpus, pods=pods, **{**defaults, **others})


CONTROL = Machine(labels={objects.CONTROL_PLANE: ""}, taints=[objects.CONTROL_PLANE])


def find_programs():
    """Each program's path, or None if one is missing."""
    folders = [os.environ.get("CLUES_KUBERNETES_BIN"), "/opt/kubernetes/bin", os.environ["PATH"]]
    path = os.pathsep.join(filter(None, folders))
    found = {name: shutil.which(name, path=path) for name in PROGRAMS}
    return found if all(found.values()) else None


@contextmanager
def running_rig(require, machines):
    """A rig on which each of `machines`, a `Machine` for each name, is on and takes pods."""
    require(can_isolate() and shutil.which("openssl"), "root, network namespaces and openssl")
    require(find_programs(), "Kubernetes, from .ci/install.d/kubernetes.sh")
    with Network(machines) as network:
        rig = Rig(network, machines)
        try:
            rig.start()
            yield rig
        finally:
            rig.close()
            assert not rig.findings("harmed"), f"powered off under: {rig.findings('harmed')}"


class Rig:
    """The servers run on the head of `network`, and each machine's kubelet on its node.

    `network` has the power scripts, with `powered()` and `switched()`. Other programs reach the
    cluster from any namespace with `environment()`, which has a `kubectl` on its PATH.
    """

    def __init__(self, network, machines):
        self.network, self.folder, self.machines = network, network.folder, dict(machines)
        self.programs = find_programs()
        self.admin_kubeconfig = self.folder / "admin.kubeconfig"
        self._net = f"/proc/{network.visit[2]}/ns/net"
        self._thread = ThreadPoolExecutor(1, initializer=self._join_network)
        self._api = None
        self._write_scripts()

    def _join_network(self):
        """A thread can change its network by itself, which leaves the rest of pytest outside."""
        with open(self._net) as net:
            assert ctypes.CDLL(None).setns(net.fileno(), 0) == 0

    def _write_scripts(self):
        stand_in = shlex.join([sys.executable, "-SI", kubelet.__file__])
        names = {"folder": self.folder, "net": self._net, "kubelet": stand_in}
        (self.folder / "switch").mkdir()
        for name, text in {"bootnode": BOOTNODE, "poweroff": POWEROFF}.items():
            (self.folder / "power" / name).rename(self.folder / "switch" / name)
            self.network.script(f"power/{name}", text.format(**names))
        kubectl = KUBECTL.format(kubectl=self.programs["kubectl"], **names)
        self.network.script("clients/kubectl", f"export NO_PROXY={HOST}{kubectl}")
        self.network.script("start", f"{stand_in} run {self.folder} $1 &")
        self.network.script("serve", f"export NO_PROXY={HOST},127.0.0.1{SERVE}")

    def _write_kubeconfig(self, path, token):
        authority = str(self.folder / "certs/apiserver.crt")
        cluster = {"server": f"https://{HOST}:{PORT}", "certificate-authority": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rig",
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": "rig", "user": {"token": token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
        }
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def start(self):
        token = secrets.token_hex(16)
        (self.folder / "tokens.csv").touch(0o600)
        (self.folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self._write_kubeconfig(self.admin_kubeconfig, token)
        self.network.run("openssl", "genrsa", "-out", self.folder / "accounts.key", 2048)
        self.serve("etcd")
        self.start_api_server()
        self.serve("kube-scheduler")
        self.serve("kube-controller-manager")
        for name, machine in self.machines.items():
            self.create(objects.node(name, machine))
            self.alter(name)
        self.network.power("bootnode", *self.machines)
        self.await_namespace("default")
        until(lambda: not any("node.kubernetes.io/not-ready" in t for t in self.taints().values()))
        self.network.switched("bootnode")
        (self.folder / "power.log").write_text("")

    def close(self):
        self._thread.shutdown()
        if self._api:
            self._api.link.close()

    def serve(self, name):
        log = shlex.quote(str(self.folder / f"{name}.log"))
        command = ["./serve", name, self.programs[name], *SERVERS[name].split()]
        line = f"setsid -f {shlex.join(command)} </dev/null >>{log} 2>&1"
        self.network.run(*self.network.enter, "sh", "-c", line)

    def start_api_server(self):
        def answers():
            try:
                self._api = self._api or Api(self.folder)
                return self.inside(lambda: self._api.open("GET", "/readyz").read())
            except FAILURES:
                return False

        self.serve("kube-apiserver")
        until(answers)

    def signal(self, name, number):
        """Send a signal to one of `SERVERS`, or to the first process of a node that is on."""
        os.kill(int((self.folder / f"{name}.pid").read_text()), number)

    def inside(self, function, *arguments):
        """Call a function whose connections must be made from the rig's network."""
        return self._thread.submit(function, *arguments).result()

    def api(self, verb, path, body=None):
        """One call as the admin, on a kept connection. A PATCH is a strategic merge."""
        return self.inside(self._api.call, verb, path, body)

    def kubectl(self, *arguments, **options):
        """The output of kubectl, run as the admin."""
        env = self.environment(self.admin_kubeconfig)
        return self.network.run(self.folder / "clients/kubectl", *arguments, env=env, **options)

    def environment(self, kubeconfig=None):
        """For a program that uses kubectl, by default with the rights of the shipped role."""
        return self.network.environment(KUBECONFIG=str(kubeconfig or self.kubeconfig))

    @cached_property
    def kubeconfig(self):
        """Applies the shipped role, and logs in as its service account."""
        self.kubectl("apply", "--validate=false", "-f", ROLE)
        path = "/api/v1/namespaces/kube-system/serviceaccounts/clues/token"
        token = self.api("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
        return self._write_kubeconfig(self.folder / "clues.kubeconfig", token)

    @contextmanager
    def denying(self, verb, resource):
        """Take one right from the shipped role for a while."""
        path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/clues"
        rules = self.api("GET", path)["rules"]
        fewer = [
            {**rule, "resources": [each], "verbs": [allowed]}
            for rule in rules
            for each in rule["resources"]
            for allowed in rule["verbs"]
            if (allowed, each) != (verb, resource)
        ]
        self.api("PATCH", path, {"rules": fewer})
        try:
            yield
        finally:
            self.api("PATCH", path, {"rules": rules})

    def create(self, *items):
        for item in items:
            self.api("POST", objects.path_of(item), item)
            if item["kind"] == "Namespace":
                self.await_namespace(item["metadata"]["name"])

    def await_namespace(self, name):
        """Pods are refused until their namespace has its default service account."""
        until(lambda: self.api("GET", f"/api/v1/namespaces/{name}/serviceaccounts")["items"])

    def delete(self, *items):
        for item in items:
            path = f"{objects.path_of(item)}/{item['metadata']['name']}"
            self.api("DELETE", path, {"propagationPolicy": "Background"})

    def nodes(self):
        return {n["metadata"]["name"]: n for n in self.api("GET", "/api/v1/nodes")["items"]}

    def taints(self):
        """The keys of each node's taints."""
        specs = {name: node["spec"] for name, node in self.nodes().items()}
        return {name: {t["key"] for t in spec.get("taints", [])} for name, spec in specs.items()}

    def marked(self):
        return {name for name, keys in self.taints().items() if MARK in keys}

    def pods(self, app=None):
        query = f"?labelSelector=app={app}" if app else ""
        return self.api("GET", f"/api/v1/pods{query}")["items"]

    def running(self, app=None):
        """The node of each pod of `app` that is ready and not being deleted, sorted."""
        pods = (p for p in self.pods(app) if "deletionTimestamp" not in p["metadata"])
        return sorted(pod["spec"]["nodeName"] for pod in pods if is_ready(pod))

    def alter(self, name, **changes):
        """Change how a machine's kubelet behaves from its next boot, as in `gpus_after=5`."""
        self.machines[name] = Machine(**{**vars(self.machines[name]), **changes})
        (self.folder / f"{name}.json").write_text(json.dumps(vars(self.machines[name])))

    def suspend_at_poweroff(self, name):
        """From now on `poweroff` suspends the node, which keeps its boot id and its containers."""
        (self.folder / f"{name}.suspends").touch()

    def crash(self, name):
        """The node dies by itself. This is not a call of `poweroff`, and is not judged."""
        self.signal(name, signal.SIGKILL)
        (self.folder / f"{name}.boot_id").unlink()

    def power_log(self):
        """Every call of bootnode and poweroff since the start, as (time, script, node)."""
        lines = (self.folder / "power.log").read_text().splitlines()
        return [(float(when), script, node) for when, script, node in map(str.split, lines)]

    def calls(self, script, prefix=""):
        """The nodes with that prefix for which bootnode or poweroff was ever run, sorted."""
        log = self.power_log()
        return sorted(node for _, ran, node in log if ran == script and node.startswith(prefix))

    def findings(self, kind):
        """Lines of `NODE: NAMESPACE/POD`, for work that the kubelets found.

        It is `harmed` if it was there at a power-off, and `stranded` if it was there at a boot.
        """
        path = self.folder / kind
        return path.read_text().splitlines() if path.exists() else []


class RigDaemon(Daemon):
    """The real daemon on the rig's head, with the shipped plugin and the shipped role's token."""

    def __init__(self, folder, rig, poll_interval="1s", idle_time="2s", **policy):
        Path(folder).mkdir(exist_ok=True)
        super().__init__(folder, rig.network, "kubernetes", poll_interval, idle_time)
        self.rig = rig
        self.configure(server={"port": 8643}, policy=policy)
        self.env["KUBECONFIG"] = str(rig.kubeconfig)
        self.env["GOGC"] = "400"  # this saves a fifth of the CPU of each start of kubectl

    def call(self, method, *arguments):
        return self.rig.inside(super().call, method, *arguments)

    def states(self):
        """Asks over a socket, since starting the command line each time would cost much CPU."""
        return Cluster.states(self)

    def busy(self):
        return {node["name"] for node in self.call("status", None)["nodes"] if node["busy"]}

    def hide_powerstatus(self):
        """Before the start, take away the means to read power back, as with Wake-on-LAN."""
        for name in ("bootnode", "poweroff"):
            shutil.copy(self.rig.folder / "power" / name, self.folder / "bin")
        (self.folder / "bin/powerstatus").unlink()
        self.configure(server={"bin_dir": self.folder / "bin"})

    def rest(self, seconds):
        """Let time pass, and check that no node was switched in it."""
        before = self.rig.power_log()
        time.sleep(seconds)
        assert self.rig.power_log() == before
