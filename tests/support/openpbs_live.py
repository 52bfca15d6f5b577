"""A real OpenPBS on a private network. tests/real/README.md says how to build it."""

import os
import re
import shlex
import shutil
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest

from clues.managers.plugin import find_plugin
from clues.model.settings import Manager
from tests.support.captures import nodes_of
from tests.support.network import Daemon, Network, can_isolate, until

PREFIX = Path(os.environ.get("PBS_EXEC", "/opt/pbs"))
PORT = 8413
USERS = {"ann": 61001, "bob": 61002}  # bob is a manager
# CPUs and GB
SIZES = {"n1": (4, 8), "n2": (4, 8), "n3": (4, 8), "n4": (8, 64)}

# No distribution has a package, so even CI may lack it.
needs_openpbs = pytest.mark.skipif(
    not ((PREFIX / "sbin/pbs_server").exists() and can_isolate()),
    reason=f"needs root and a build of OpenPBS in {PREFIX} or $PBS_EXEC; see tests/real/README.md",
)

# OpenPBS refuses a PBS_HOME below a folder that all can write to, such as /tmp.
MOUNTS = """
mount -t overlay overlay -o lowerdir=/etc,upperdir=$PWD/etc,workdir=$PWD/etc.work /etc
mount --bind spool /var/spool
mount -t tmpfs -o mode=1777 none /var/tmp
mount -t tmpfs -o mode=1777 none /run/postgresql
"""
# A node's boot lasts for as long as the file `slow` is there.
START = """
while [ -e slow ]; do sleep 0.2; done
PBS_CONF_FILE=$PWD/$1.conf {prefix}/sbin/pbs_mom
"""


def stamp(seconds):
    return datetime.fromtimestamp(time.time() + seconds).strftime("%Y%m%d%H%M.%S")


@contextmanager
def openpbs(*settings, sizes=SIZES, vnodes=None):
    """A cluster with every node up, after these qmgr commands. `vnodes` has definition files."""
    with Network(sizes) as network:
        cluster = OpenPbs(network, sizes, vnodes or {})
        cluster.qmgr(*settings)
        cluster.boot(*sizes)
        network.switched("bootnode")
        try:
            yield cluster
        except BaseException:
            print(cluster("pbsnodes", "-av", check=False), cluster("qstat", "-fwt", check=False))
            raise


class OpenPbs:
    """It has the queue workq, and the stock scheduler with its cycle of ten minutes."""

    def __init__(self, network, sizes, vnodes):
        self.network, self.folder = network, network.folder
        self.home = self.folder / "spool/head"
        self._write_files()
        self._on_head("sh", "-ec", MOUNTS, own_proc=False)
        self._on_head(PREFIX / "libexec/pbs_habitat")
        until(lambda: not (self.home / "datastore/postmaster.pid").exists())
        with (self.home / "pbs_environment").open("a") as environment:
            environment.write(f"CLUES_URL=http://127.0.0.1:{PORT}\n")
        for node in sizes:
            self._make_home(node, vnodes.get(node))
        for daemon in ("pbs_comm", "pbs_sched"):
            self._on_head(PREFIX / "sbin" / daemon)
        self._start_server()
        self.qmgr("set server flatuid=true,mailer=/bin/true,managers+=bob@*")
        for node, size in sizes.items():
            self.qmgr(f"create node {node}")
            if node not in vnodes:
                self.give(node, ncpus=size[0], mem=f"{size[1]}gb")

    def _write_files(self):
        for name in ("etc", "etc.work", "spool", "work"):
            (self.folder / name).mkdir()
        (self.folder / "work").chmod(0o1777)
        (self.folder / "clients").symlink_to(PREFIX / "bin")
        shutil.copy(self.folder / "hosts", self.folder / "etc")
        users = (f"{name}:x:{uid}:100::{self.folder}/work:/bin/sh\n" for name, uid in USERS.items())
        (self.folder / "etc/passwd").write_text(Path("/etc/passwd").read_text() + "".join(users))
        (self.folder / "etc/pbs.conf").write_text(self._conf("head"))
        self.network.script("start", START.format(prefix=PREFIX))

    @staticmethod
    def _conf(host):
        head = int(host == "head")
        return (
            f"PBS_EXEC={PREFIX}\nPBS_HOME=/var/spool/{host}\nPBS_SERVER=head\nPBS_CORE_LIMIT=0\n"
            f"PBS_START_SERVER={head}\nPBS_START_SCHED={head}\nPBS_START_COMM={head}\n"
            f"PBS_START_MOM={1 - head}\n"
        )

    def _make_home(self, node, vnodes):
        home = self.folder / "spool" / node
        home.mkdir()
        parts = ("aux", "checkpoint", "mom_logs", "mom_priv", "pbs_environment", "spool")
        self.network.run("cp", "-a", *(self.home / part for part in (*parts, "undelivered")), home)
        (home / "mom_priv/config").write_text("$clienthost head\n$usecp *:/ /\n")
        (self.folder / f"{node}.conf").write_text(self._conf(node))
        if vnodes:
            (home / "mom_priv/config.d").mkdir()
            (home / "mom_priv/config.d/vnodes").write_text(f"$configversion 2\n{vnodes}\n")

    def _on_head(self, *command, own_proc=True):
        """With the head's own /proc, since PBS's scripts kill any postgres that they can see."""
        private = ["unshare", "--mount-proc"] if own_proc else []
        logged = f"{shlex.join(map(str, [*private, *command]))} </dev/null >>head.log 2>&1"
        script = f"{logged} || {{ cat head.log; exit 1; }}"
        self.network.run(*self.network.enter, "sh", "-c", script, env=self._environment())

    def _environment(self):
        inherited = self.network.environment(TMPDIR="/var/tmp")
        return {key: value for key, value in inherited.items() if not key.startswith("PBS_")}

    def _start_server(self):
        self._on_head(PREFIX / "sbin/pbs_server")
        until(lambda: "Active" in self("qstat", "-B", check=False))

    def restart_server(self):
        pid = (self.home / "server_priv/server.lock").read_text().strip()
        self("qterm", "-t", "quick")
        gone = f"kill -0 {pid} 2>/dev/null || echo gone"
        until(lambda: self.network.run(*self.network.enter, "sh", "-c", gone))
        self._start_server()

    def __call__(self, *command, user=None, **options):
        become = ["setpriv", f"--reuid={user}", "--regid=100", "--clear-groups"] if user else []
        command = [*self.network.visit, "env", "-C", self.folder / "work", *become, *command]
        return self.network.run(*command, env=self._environment(), **options)

    def qmgr(self, *commands):
        if commands:
            self("qmgr", "-a", input="".join(f"{command}\n" for command in commands))

    def give(self, node, **resources):
        values = (f"resources_available.{name}={value}" for name, value in resources.items())
        self.qmgr(f"set node {node} {','.join(values)}")

    def add_resources(self, **kinds):
        """Creates them, as in `ngpus="long"`, and has the scheduler heed them."""
        for name, kind in kinds.items():
            self.qmgr(f"create resource {name} type={kind},flag={'nh' if kind == 'long' else 'h'}")
        self.change_sched_config('resources: "', f'resources: "{", ".join(kinds)}, ')

    def change_sched_config(self, old, new):
        config = self.home / "sched_priv/sched_config"
        text, changes = re.subn(rf"(?m)^{old}", new, config.read_text())
        assert changes
        config.write_text(text)
        self._on_head("sh", "-c", f"kill -HUP {(self.home / 'sched_priv/sched.lock').read_text()}")

    def add_queue(self, name, *settings):
        self.qmgr(f"create queue {name} queue_type=execution,enabled=true,started=true")
        self.qmgr(*(f"set queue {name} {setting}" for setting in settings))

    def records(self, heading, *command):
        blocks = self(*command).replace("\n\t", "").split("\n\n")
        listed = (block.strip().split("\n") for block in blocks if block.strip())
        return {
            name.removeprefix(heading): dict(line.strip().partition(" = ")[::2] for line in lines)
            for name, *lines in listed
        }

    def node(self, name):
        return self.records("", "pbsnodes", "-v", name)[name]

    def jobs(self):
        """With the subjobs of arrays."""
        return self.records("Job Id: ", "qstat", "-fwt")

    def boot(self, *nodes):
        self.network.power("bootnode", *nodes)
        until(lambda: not any(re.search("down|unknown", self.node(n)["state"]) for n in nodes))

    def submit(self, request="", user="ann"):
        """A job that runs until it is deleted."""
        quiet = ["-o", os.devnull, "-e", os.devnull]
        return self("qsub", *quiet, *request.split(), "--", "/bin/sleep", "3000", user=user).strip()

    def reserve(self, request, begins_in, user="ann"):
        """The reservation's queue, and the scheduler's verdict."""
        wait = [] if "--hosts" in request else ["-I", "60"]
        times = ["-R", stamp(begins_in), "-D", "1800"]
        name, verdict = self("pbs_rsub", *wait, *times, *request.split(), user=user).split()
        return name.partition(".")[0], verdict

    def running(self, job):
        """The hosts of each copy of the job that a MoM has started."""
        return [
            {place.partition("/")[0] for place in record["exec_host"].split("+")}
            for name, record in self.jobs().items()
            if re.sub(r"\[\d+\]", "[]", name) == job and record.get("substate") == "42"
        ]

    def wait_for_start(self, job, copies=1):
        """The hosts on which it runs."""
        until(lambda: len(self.running(job)) >= copies)
        return set().union(*self.running(job))

    def clear_queue(self):
        if jobs := self("qselect").split():
            self("qdel", *jobs, check=False)  # one may have gone with its array
        until(lambda: not self.jobs())

    def node_queries(self):
        """How often the server has been asked for its nodes."""
        logs = (self.home / "server_logs").iterdir()
        return sum(log.read_bytes().count(b"Type 58 request") for log in logs)

    def plugin(self, verb, *nodes):
        plugin = find_plugin("openpbs", self.folder / "none")
        env = {**plugin.environment(Manager("openpbs"), self.folder), **self._environment()}
        return self.network.run(*self.network.visit, *plugin.command(verb), *nodes, env=env)

    def reports(self):
        return nodes_of(self.plugin("nodeinfo").splitlines())

    def daemon(self, poll_interval="2s", **policy):
        """Unless a test shortens `stall_time`, a job starts on the first try or not at all."""
        folder = self.folder / "daemon"
        folder.mkdir(exist_ok=True)
        daemon = Daemon(folder, self.network, "openpbs", poll_interval)
        daemon.configure(server={"port": PORT}, policy={"stall_time": "1h", **policy})
        return daemon
