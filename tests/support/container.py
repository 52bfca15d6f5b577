"""A throwaway copy of this machine, in which a test may install packages and run systemd.

Its root is an overlay whose changes stay in memory. It has its own processes, mounts, network, host
name, IPC and control groups, no disks, and a read-only view of the kernel's settings. Everything
ends with the test process, because the first process is killed when a pipe from that closes.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.network import can_isolate
from tests.support.scripts import eventually

SETUP = Path(__file__).with_suffix(".sh")
ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LC_ALL": "C.UTF-8",
    "HOME": "/root",
}
# Nothing inside may restart the machine, set its clock, or reach its kernel or devices.
_DENIED = "-sys_boot,-sys_time,-sys_module,-sys_rawio,-mknod,-syslog,-wake_alarm,-audit_control"
CONFINE = ["setpriv", f"--bounding-set={_DENIED}"]


def can_contain():
    return can_isolate() and "overlay" in Path("/proc/filesystems").read_text()


def control_groups():
    """Where version 2 of the control groups is mounted, if anywhere."""
    mounts = map(str.split, Path("/proc/mounts").read_text().splitlines())
    return next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)


class Container:
    """`base` is the root that it starts from. With `systemd`, that is its first process."""

    def __init__(self, base="/", systemd=False):
        self._folder = tempfile.mkdtemp(prefix="clues-container-")
        self._group = control_groups() / os.path.basename(self._folder) if systemd else None
        init = ["/lib/systemd/systemd"] if systemd else ["sleep", "infinity"]
        self._holder = subprocess.Popen(
            ["bash", SETUP, "hold", self._group or "", base, self._folder, *CONFINE, *init],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ENVIRONMENT,
        )
        self._pid = int(self._holder.stdout.readline())

    def __enter__(self):
        try:
            if self._group:
                eventually(lambda: self.attempt("systemctl is-system-running").returncode == 0)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._holder.communicate(timeout=120)

    def path(self, name):
        """A file in the container, for use from outside. An absolute link in it would lead out."""
        return Path(f"/proc/{self._pid}/root{name}")

    def put(self, file):
        shutil.copy(file, self.path("/tmp"))
        return f"/tmp/{file.name}"

    def attempt(self, script, **variables):
        """Runs shell lines with no input, so that a question is a failure."""
        return subprocess.run(
            ["nsenter", "-t", str(self._pid), "--all", *CONFINE, "sh", "-ec", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**ENVIRONMENT, **variables},
            timeout=300,
        )

    def run(self, script, **variables):
        done = self.attempt(script, **variables)
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        return done.stdout.strip()
