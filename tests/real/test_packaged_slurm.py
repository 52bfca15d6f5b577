"""A Slurm site under real systemd moves from pip to the .deb as the manual says, and upgrades."""

import re
import subprocess
import sys
import textwrap

import pytest

from tests.support import packages, slurm
from tests.support.cluster import ROOT
from tests.support.container import Container, can_contain, control_groups
from tests.support.network import until
from tests.support.packages import DEB
from tests.support.scripts import write_script

pytestmark = [pytest.mark.real, pytest.mark.full]

# The node is on while /srv/power/n1 exists. Slurm's own user may make that file too.
FILES = {
    "/etc/slurm/slurm.conf": """
        ClusterName=site
        SlurmctldHost=head(127.0.0.1)
        SlurmUser=slurm
        StateSaveLocation=/srv/slurm
        SlurmctldPidFile=/srv/slurm/pid
        SlurmdSpoolDir=/srv/spool
        MailProg=/bin/true
        ProctrackType=proctrack/linuxproc
        SuspendTimeout=4
        NodeName=n1 NodeAddr=127.0.0.1 CPUs=1
        PartitionName=batch Nodes=n1 Default=YES
        """,
    "/etc/slurm/cgroup.conf": "CgroupPlugin=cgroup/v1",
    "/etc/systemd/system/n1.path": "[Path]\nPathExists=/srv/power/n1",
    "/etc/systemd/system/n1.service": "[Service]\nExecStart=/usr/sbin/slurmd -D -N n1 -b",
}
POWER = {
    "bootnode": "touch /srv/power/$1",
    "poweroff": "rm /srv/power/$1; systemctl stop $1.service",
    "powerstatus": "if [ -e /srv/power/$1 ]; then echo on; else echo off; fi",
}


def steps(heading):
    """The commands of a section of the page on installing."""
    page = (ROOT / "docs/tasks/install.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [*map(textwrap.dedent, re.findall(r"```sh\n(.*?) *```", section, re.S))]


def start_slurm(machine):
    for name, text in FILES.items():
        machine.path(name).write_text(f"{textwrap.dedent(text)}\n")
    machine.run("""
        install -d -o slurm /srv/slurm /srv/power; touch /srv/power/n1
        ip addr add 127.0.0.2/8 dev lo
        rm -f /etc/munge/munge.key; runuser -u munge mungekey
        systemctl daemon-reload; systemctl start munge slurmctld n1.path""")
    until(lambda: machine.attempt("sinfo -ho %T").stdout == "idle\n")


def install_with_pip(machine, wheel):
    """The container has no index, so the first step takes a wheel that was built outside."""
    machine.run(f"""
        python3 -m venv --without-pip /opt/clues-venv
        {sys.executable} -m pip --python /opt/clues-venv/bin/python install {machine.put(wheel)}
        ln -s /opt/clues-venv/bin/clues /usr/local/bin/""")
    machine.run(steps("Install with pip")[1])


def go_live(machine):
    for name, body in POWER.items():
        write_script(machine.path(f"/etc/clues/bin/{name}"), body)
    machine.run("clues init --manager slurm")
    packages.edit(machine, "dry_run = on", "dry_run = off")
    packages.edit(machine, "mode = adaptive", "mode = fixed")
    packages.edit(machine, "idle_time = 15m", "idle_time = 2s")
    packages.edit(machine, "[manager slurm]", "[manager slurm]\npoll_interval = 1s")
    machine.run("""
        cat /etc/clues/slurm-lines.conf >>/etc/slurm/slurm.conf
        systemctl restart slurmctld; systemctl enable --now clues""")


def wait_until_asleep(machine):
    until(lambda: machine.attempt("sinfo -ho %T").stdout == "idle~\n")
    assert not machine.path("/srv/power/n1").exists()


def run_a_job(machine):
    machine.run("cd /tmp; timeout 120 sbatch --wait --no-requeue --wrap true")


def test_from_pip_to_the_package_and_on_to_its_next_release(tmp_path, require):
    require(slurm.AVAILABLE and can_contain() and control_groups(), "root, Slurm and cgroup v2")
    with packages.checkout() as sources, Container(systemd=True) as machine:
        old, new = map(machine.put, packages.old_and_new(sources, DEB))
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-w", tmp_path, sources], check=True)
        try:
            start_slurm(machine)
            install_with_pip(machine, next(tmp_path.glob("clues-*.whl")))
            go_live(machine)
            wait_until_asleep(machine)

            pid = machine.run("systemctl show -p MainPID clues")
            assert "still starts another copy" in machine.run(f"apt-get install -y {old}")
            assert machine.run("systemctl show -p MainPID clues") == pid
            *_, doctor = map(machine.run, steps("Move from pip to a package"))
            assert "0 errors" in doctor, doctor
            assert machine.run("systemctl is-enabled clues") == "enabled"
            run_a_job(machine)
            wait_until_asleep(machine)

            machine.run(f"apt-get install -y {new}")
            assert machine.run("clues history n1").count("-> off") == 2
            # With no daemon, Slurm's user boots the node through the packaged ResumeProgram.
            machine.run("systemctl stop clues")
            assert "drained: n1" in packages.refusal(machine, "apt-get remove -y clues")
            run_a_job(machine)
            assert machine.run("stat -c %U /srv/power/n1") == "slurm"
            machine.run("clues resume --all-on --wait; apt-get purge -y clues")
            # What is left in slurm.conf must not harm a job.
            run_a_job(machine)
        finally:
            print(machine.run("journalctl -o short-monotonic"))
