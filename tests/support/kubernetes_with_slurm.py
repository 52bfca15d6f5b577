"""Hosts that are nodes of a real Slurm and of a real Kubernetes, under one daemon."""

import os
from contextlib import contextmanager

from tests.support import slurm
from tests.support.kubernetes import CONTROL, Machine, running_rig
from tests.support.scripts import write_script

HOSTS = ["n1", "n2", "n3"]
_SLURM_NODES = (
    "NodeName=n[1-3] NodeAddr=127.0.0.1 Port=[17001-17003] CPUs=4 RealMemory=8000",
    "PartitionName=batch Nodes=n[1-3] Default=YES MaxTime=60 State=UP",
)
_POWER = {
    "bootnode": '{slurm}/bootnode "$1" && {kubernetes}/bootnode "$1"',
    "poweroff": '{kubernetes}/poweroff "$1" && {slurm}/poweroff "$1"',
    "powerstatus": 'if [ "$({slurm}/powerstatus "$1")" = on ]; then echo on\n'
    'else {kubernetes}/powerstatus "$1"; fi',
}


class SharedHosts(slurm.Rig):
    """A Slurm rig whose power scripts also switch the nodes of the rig `kubernetes`.

    The daemon runs beside Slurm, since the other rig's kubectl works from any namespace.
    """

    def __init__(self, kubernetes, sleeping):
        super().__init__(*_SLURM_NODES, nodes=HOSTS, sleeping=sleeping, boot_time=1)
        self.kubernetes = kubernetes
        self.env.update({key: kubernetes.environment()[key] for key in ("PATH", "KUBECONFIG")})
        own = (self.dir / "bin").rename(self.dir / "slurm-power")
        for name, text in _POWER.items():
            body = text.format(slurm=own, kubernetes=kubernetes.folder / "power")
            write_script(self.dir / "bin" / name, f"export PATH={os.environ['PATH']}\n{body}")

    def configure(self):
        more = "[manager kubernetes]\npoll_interval = 1s"
        super().configure(policy="idle_time = 2s\nstall_time = 1h", more=more)
        self.config.write_text(self.config.read_text().replace("[server]", "[server]\nport = 8644"))

    def states(self):
        return {node["name"]: node["state"] for node in self.status()["nodes"]}

    def settle(self, *on):
        """Wait until only these hosts are on, and the others are closed in both managers."""
        expected = {"cp": "on", **{name: "on" if name in on else "off" for name in HOSTS}}
        self.wait(lambda: self.states() == expected)
        assert self.powered() == set(on) and self.kubernetes.network.powered() == {"cp", *on}
        assert self.kubernetes.marked() == set(HOSTS) - set(on)
        assert all(self.is_closed_in_slurm(name) for name in HOSTS if name not in on)

    def is_closed_in_slurm(self, name):
        flags = set(self.node(name)[0].split("+"))
        return bool(flags & {"drain", "power_down", "powering_down", "powered_down", "powering_up"})


@contextmanager
def shared_hosts(require, sleeping):
    require(slurm.AVAILABLE, slurm.NEEDS)
    machines = {"cp": CONTROL, **dict.fromkeys(HOSTS, Machine())}
    with running_rig(require, machines) as kubernetes, SharedHosts(kubernetes, sleeping) as hosts:
        hosts.serve()
        yield hosts
        assert "Traceback" not in hosts.log()
