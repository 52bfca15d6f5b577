"""A real HTCondor pool on a private network, from Debian 13's package in a cached chroot."""

import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from clues.managers.plugin import find_plugin
from clues.model.settings import Manager
from tests.support.network import DOMAIN, Network, can_isolate, until

CHROOT = Path(os.environ.get("CLUES_HTCONDOR_ROOT", "/var/cache/clues-tests/htcondor"))
CLIENTS = (
    "config_val",
    "drain",
    "off",
    "on",
    "q",
    "qedit",
    "reschedule",
    "rm",
    "status",
    "update_machine_ad",
    "userprio",
    "vacate",
)

# Open to all, which is only fit for a network that nothing else can reach. Every timer is stock.
CONFIG = f"""
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = /srv/$(HOSTNAME)
LOCAL_CONFIG_FILE = /srv/$(HOSTNAME).conf
LOCAL_CONFIG_DIR =
RUN = $(LOG)
LOCK = $(LOG)
CONDOR_HOST = head.{DOMAIN}
NETWORK_INTERFACE = 10.77.0.*
DEFAULT_DOMAIN_NAME = {DOMAIN}
UID_DOMAIN = {DOMAIN}
FILESYSTEM_DOMAIN = {DOMAIN}
BASE_CGROUP =
MAIL = /bin/true
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, CLAIMTOBE
SEC_CLIENT_AUTHENTICATION_METHODS = FS, CLAIMTOBE
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
DAEMON_LIST = MASTER, STARTD
RUNBENCHMARKS = False
MOUNT_UNDER_SCRATCH =
"""
HEAD = "DAEMON_LIST = MASTER, COLLECTOR, NEGOTIATOR, SCHEDD\nMATLAB_LIMIT = 2\n"
NODE = "NUM_CPUS = 8\nMEMORY = 32768\n"
DEDICATED = f"""{NODE}DedicatedScheduler = "DedicatedScheduler@head.{DOMAIN}"
STARTD_ATTRS = DedicatedScheduler
"""
GPU_NODE = """NUM_CPUS = 8
MEMORY = 131072
MACHINE_RESOURCE_GPUs = GPU-0, GPU-1
CpuType = "epyc"
STARTD_ATTRS = CpuType
"""
STATIC = "NUM_CPUS = 2\nMEMORY = 4096\nuse FEATURE : StaticSlots\n"


def installed():
    """Whether the chroot is there. It is made at first use, which takes a few minutes."""
    if not (CHROOT / ".complete").exists() and shutil.which("debootstrap"):
        CHROOT.mkdir(parents=True, exist_ok=True)
        subprocess.run(["debootstrap", "--variant=minbase", "trixie", CHROOT], check=True)
        no_services = CHROOT / "usr/sbin/policy-rc.d"
        no_services.write_text("#!/bin/sh\nexit 101\n")
        no_services.chmod(0o755)
        install = "env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends"
        subprocess.run(["chroot", CHROOT, *install.split(), "condor"], check=True)
        (CHROOT / ".complete").touch()
    return (CHROOT / ".complete").exists()


class HTCondor:
    """`machines` gives each node's own configuration, and `head` adds to the head's.

    All nodes start switched off. The clients see no file of this machine outside `network.folder`.
    """

    def __init__(self, network, machines, head=""):
        self.network = network
        self.pool = network.folder / "pool"
        for host, text in {"head": HEAD + head, **machines}.items():
            for name in ("log", "spool", "execute"):
                (self.pool / host / name).mkdir(parents=True)
            (self.pool / f"{host}.conf").write_text(text)
        (self.pool / "config").write_text(CONFIG)
        # Mounts are private to the network's namespace, so the cached chroot stays as it is.
        mounts = f"""set -e
            mount --bind {self.pool} {CHROOT}/srv
            mount --rbind /dev {CHROOT}/dev
            mount -t proc proc {CHROOT}/proc
            mount -t tmpfs none {CHROOT}/tmp
            mkdir -p {CHROOT}{network.folder}
            mount --bind {network.folder} {CHROOT}{network.folder}
            mount --bind hosts {CHROOT}/etc/hosts
            chroot {CHROOT} chown -R condor: /srv"""
        network.run(*network.enter, "sh", "-c", mounts)
        self._inside = ["chroot", str(CHROOT), "env", "CONDOR_CONFIG=/srv/config"]
        self._inside.append("PATH=/usr/sbin:/usr/bin")
        self.path = network.folder / "clients"
        for name in CLIENTS:
            client = shlex.join([*network.enter, *self._inside, f"condor_{name}"])
            network.script(f"clients/condor_{name}", f'exec {client} "$@"')
        master = [*self._inside, "/usr/sbin/condor_master"]
        network.script("start", f"mount -t proc proc {CHROOT}/proc\n{shlex.join(master)}")
        network.run(*network.enter, *master)
        until(lambda: self("condor_status", "-schedd", "-af", "Name", check=False))

    def __call__(self, client, *arguments, check=True):
        return self.network.run(self.path / client, *arguments, check=check)

    def plugin(self, verb, *nodes):
        """The lines of one of our scripts. It runs on the head, since it connects to the nodes."""
        plugin = find_plugin("htcondor", self.network.folder / "none")
        env = plugin.environment(Manager("htcondor"), self.network.folder)
        command = [*self.network.visit, *plugin.command(verb), *(f"{n}.{DOMAIN}" for n in nodes)]
        return self.network.run(*command, env={**env, **self.network.environment()}).splitlines()

    def submit(self, *lines, count=1):
        """Submit jobs that run until they are removed, and give their cluster's number."""
        job = ["executable = /bin/sleep", "arguments = 3000", "transfer_executable = false"]
        job += ["should_transfer_files = NO", "initialdir = /tmp", *lines, f"queue {count}\n"]
        user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        submit = [*self.network.enter, *self._inside, *user, "condor_submit", "-terse"]
        return self.network.run(*submit, input="\n".join(job)).split(".")[0]

    def running(self, cluster):
        return self("condor_q", "-allusers", cluster, "-af", "JobStatus").split().count("2")

    def starts(self, cluster):
        """How often each job has been started. More than once means that it was evicted."""
        return self("condor_q", "-allusers", cluster, "-af", "NumShadowStarts ?: 0").split()

    def was_rejected(self, job):
        """Whether a negotiation cycle has found no slot for it."""
        return self("condor_q", "-allusers", job, "-af", "LastRejMatchTime").strip().isdigit()

    def slots(self, node, attribute="State"):
        where = f'Machine == "{node}.{DOMAIN}"'
        return self("condor_status", "-constraint", where, "-af", attribute).splitlines()

    def boot(self, *nodes):
        self.network.power("bootnode", *nodes)
        until(lambda: all(set(self.slots(node)) == {"Unclaimed"} for node in nodes))

    def cut_power_at_poweroff(self):
        """From now on a node goes without a word to the collector, and answers no packet."""
        folder, link = self.network.folder, shlex.join([*self.network.enter, "ip", "link", "set"])
        scripts = {name: folder / "power" / name for name in ("poweroff", "bootnode")}
        cut = scripts["poweroff"].read_text().replace("kill -TERM", "kill -KILL")
        boot = scripts["bootnode"].read_text()
        self.network.script("power/poweroff", f'{link} "${{1%%.*}}" down\n{cut}')
        self.network.script("power/bootnode", f'{link} "${{1%%.*}}" up\n{boot}')

    def hide_powerstatus(self, daemon):
        """Leaves the daemon with no way to read a node's power."""
        for name in ("bootnode", "poweroff"):
            self.network.script(f"blind/{name}", f'exec {self.network.folder}/power/{name} "$@"')
        daemon.configure(server={"bin_dir": self.network.folder / "blind"})


@contextmanager
def running_pool(require, machines, head="", boot=True):
    require(can_isolate() and installed(), "root, and debootstrap for HTCondor")
    with Network(machines, qualified=True) as network:
        pool = HTCondor(network, machines, head)
        if boot:
            pool.boot(*machines)
        yield pool
