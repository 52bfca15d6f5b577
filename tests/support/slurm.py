"""A real eight-node Slurm in a network namespace of its own, and a daemon that manages it.

    with Rig() as rig:                  # n1-n4: 4 CPUs; n5-n6: 8, bigmem; n7-n8: 8, two GPUs
        rig.serve(policy="idle_time = 1s")
        rig.wait(lambda: not rig.powered())
        rig.wait_done(rig.sbatch("-N2"))
        assert len(rig.switched("on")) == 2

A node's power is its slurmd. Rigs share nothing, so several can run side by side.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from clues.base.nodelist import expand
from clues.config import load
from clues.setup.slurm_lines import write_lines
from tests.support.scripts import write_script

SCRIPT = Path(__file__).with_suffix(".sh")
REPO = SCRIPT.parents[2]
NODES = [f"n{number}" for number in range(1, 9)]
AVAILABLE = os.geteuid() == 0 and all(
    map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged", "ip", "nsenter"))
)
NEEDS = "root and Slurm"
UNTIL_GO = "while [ ! -e go ]; do sleep 1; done"
QUIET = 6  # seconds, and several polls, in which nothing may happen
GPU_JOB = ("-p", "big", "--gres=gpu:1")
_NOT_INHERITED = ("CLUES", "SLURM", "SBATCH", "PYTHON")
UNFINISHED = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED"}
# `slurmd -b` claims no uptime. If it registers twice, with the clock's next second between but not
# its uptime's, Slurm sees a second reboot and requeues the job. No real node starts that fast.
_UNTIL_A_WHOLE_SECOND = "sleep $(date +%N | awk '{print 1 - $1 / 1e9}');"


class JobRecord(NamedTuple):
    """Times are in epoch seconds. Until the job has ended, its end is the one that Slurm plans."""

    name: str
    start: int
    end: int
    nodes: list


@cache
def release():
    """Of the Slurm in PATH."""
    return subprocess.check_output(["slurmctld", "-V"], text=True).split()[-1]


def hook_files(hook):
    """`files` that install a shipped Lua hook. It calls the script `prologue` of the rig."""
    text = (REPO / f"plugins/slurm/{hook}.lua").read_text()
    return {f"{hook}.lua": text.replace("/etc/clues/bin/prologue", "{dir}/prologue")}


class Rig:
    """`settings` are lines of slurm.conf, `files` are put beside it, `{dir}` is its folder.

    `sleeping` is the daemon's mode, or "slurm" for Slurm's power saving with no daemon.
    A boot takes up to a second more than `boot_time`, unless it is `exact`.
    """

    cli = (sys.executable, REPO / "bin/clues")

    def __init__(
        self, *settings, nodes=NODES, sleeping="drained", boot_time=0, exact=False, files=()
    ):
        self.dir = Path(tempfile.mkdtemp(prefix="rig", dir="/tmp"))  # socket paths must be short
        self.dir.chmod(0o755)
        self.config = self.dir / "clues.conf"
        self.sleeping = sleeping
        self.daemon = None
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self.env.update(SLURM_CONF=str(self.dir / "slurm.conf"), CLUES_CONFIG=str(self.config))
        self._nodes = nodes
        self._write_power_scripts(f"sleep {boot_time}; {'' if exact else _UNTIL_A_WHOLE_SECOND}")
        write_script(self.dir / "prologue", f'exec {sys.executable} {REPO}/bin/prologue "$@"')
        lines = ["MinJobAge=3600", *self._power_saving(), *settings]
        self._settings = [line.replace("{dir}", str(self.dir)) for line in lines]
        for name, text in dict(files).items():
            (self.dir / name).write_text(text.replace("{dir}", str(self.dir)))
            (self.dir / name).chmod(0o755 if text.startswith("#!") else 0o644)

    def __enter__(self):
        try:
            self._script("up", *self._settings, RIG_NODES=" ".join(self._nodes))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind, error, trace):
        try:
            if isinstance(error, Exception):
                raise AssertionError(f"{error}\n{self.diagnosis()}") from error
        finally:
            self.close()

    def close(self):
        if self.daemon:
            self.stop_daemon(signal.SIGKILL)
        self._script("down")
        shutil.rmtree(self.dir, ignore_errors=True)

    # Commands

    def command(self, *argv):
        """The same command, inside the namespace."""
        holder = (self.dir / "run/holder.pid").read_text().strip()
        return ["nsenter", "-t", holder, "-n", *map(os.fspath, argv)]

    def attempt(self, *argv, timeout=180, **env):
        return subprocess.run(
            self.command(*argv),
            env={**self.env, **env},
            cwd=self.dir / "work",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )

    def run(self, *argv, **options):
        done = self.attempt(*argv, **options)
        assert done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout

    def plugin(self, verb, *names):
        """The lines of one script of the shipped plugin."""
        script = REPO / f"plugins/slurm/slurm.{verb}"
        return self.run(sys.executable, script, *names, CLUES_SLEEPING=self.sleeping).splitlines()

    def wait(self, condition, seconds=120):
        """The condition's first true value. It is asked rarely, as it may run a command."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"not true after {seconds}s"
            assert not self.daemon or self.daemon.poll() is None, "the daemon has exited"
            time.sleep(0.25)
        return value

    # Slurm

    def sbatch(self, *options, script="true"):
        """The new job's id. Heterogeneous jobs take `":"` among the options."""
        common = ["--parsable", "-o", "/dev/null", f"--wrap={script}"]
        return self.run("sbatch", *common, *options).strip()

    def update(self, nodes, *changes):
        self.run("scontrol", "update", f"nodename={nodes}", *changes)

    def node(self, name):
        """Its state and reason, such as ("idle+drain", "repair")."""
        # Asked of one node alone, 22.05 can go on showing the CPUs of a job that has ended.
        rows = self.run("sinfo", "-ahN", "-O", "NodeList:|,StateComplete:|,Reason:").splitlines()
        return next(tuple(row.split("|", 2)[1:]) for row in rows if row.startswith(f"{name}|"))

    def jobs(self):
        """Every job, ended ones too: {id: (state, times requeued)}."""
        rows = self.run("squeue", "-hr", "-t", "all", "-O", "JobArrayID:|,State:|,RestartCnt:")
        cells = (row.split("|") for row in rows.splitlines())
        return {job: (state, int(restarts)) for job, state, restarts in cells}

    def records(self):
        """Every job that has been given nodes, by its id."""
        layout = "JobArrayID:|,Name:|,StartTime:|,EndTime:|,NodeList:"
        rows = self.run("squeue", "-hr", "-t", "all", "-O", layout, SLURM_TIME_FORMAT="%s")
        return {
            job: JobRecord(name, int(start), int(end) if end.isdecimal() else 0, expand(nodes))
            for job, name, start, end, nodes in (row.split("|") for row in rows.splitlines())
            if nodes
        }

    def reservations(self):
        """The fields of each, by its name."""
        lines = self.run("scontrol", "-o", "show", "reservation", SLURM_TIME_FORMAT="%s")
        found = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines.splitlines())
        return {fields["ReservationName"]: fields for fields in found if fields}

    def state(self, job):
        return self.jobs()[job][0]

    def wait_done(self, *jobs, seconds=120):
        """Wait for these jobs, or for all, and check that none came to harm."""

        def chosen():
            found = self.jobs().items()
            return {j: s for j, s in found if not jobs or j.split("_")[0].split("+")[0] in jobs}

        self.wait(lambda: all(state not in UNFINISHED for state, _ in chosen().values()), seconds)
        assert set(chosen().values()) == {("COMPLETED", 0)}, chosen()

    def hidden(self):
        return {node for node in NODES if "drain" in self.node(node)[0]}

    def nodes_of(self, job):
        return self.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%N").strip()

    def wait_all_asleep(self):
        """Off, and within the reach of jobs unless they are hidden."""
        listing = ("sinfo", "-ahN", "-O", "StateComplete:")
        self.wait(lambda: all("powered_down" in each for each in self.run(*listing).split()))
        self.wait(lambda: not self.powered())
        self.forget_switches()

    def slurm_lines(self, folder=None):
        lines = ((folder or self.dir) / "slurm-lines.conf").read_text().splitlines()
        return [line for line in lines if not line.startswith("#")]

    def reconfigure(self, *lines):
        """Put these in slurm.conf, in the place of lines with the same keys."""
        conf, keys = self.dir / "slurm.conf", {line.partition("=")[0] for line in lines}
        kept = [old for old in conf.read_text().splitlines() if old.partition("=")[0] not in keys]
        conf.write_text("\n".join([*kept, *(line for line in lines if "=" in line), ""]))
        self.run("scontrol", "reconfigure")
        self.wait(lambda: self.attempt("sinfo").returncode == 0)

    def paste(self, *lines):
        """As the manual says to apply our lines."""
        self.reconfigure(*(lines or self.slurm_lines()))
        self.stop_controller()
        self.start_controller()
        self.wait(lambda: all("unknown" not in self.node(node)[0] for node in self.powered()))

    def stop_controller(self):
        pid = int((self.dir / "run/slurmctld.pid").read_text())
        os.kill(pid, signal.SIGTERM)
        self.wait(lambda: not os.path.exists(f"/proc/{pid}/ns/net"))

    def start_controller(self):
        self.run("sh", "-c", "slurmctld </dev/null >/dev/null 2>&1")
        self.wait(lambda: self.attempt("sinfo").returncode == 0)

    # Power

    def power_off(self, node):
        self._script("off", node)

    def powered(self):
        return {node for node in NODES if (self.dir / f"run/slurmd-{node}.pid").exists()}

    def wait_all_off(self):
        """Then start the record of switches afresh."""
        self.wait(lambda: not self.powered())
        self.forget_switches()

    def switched(self, way):
        """The nodes that the power scripts switched "on" or "off", in order."""
        calls = (line.split() for line in (self.dir / "power.log").read_text().splitlines())
        return [node for called, node in calls if called == way]

    def power_history(self):
        """Each time at which the powered nodes changed, and those powered from then on.

        A node counts from when its boot command begins until its power-off has ended.
        """
        history = [(0.0, frozenset(self._nodes))]
        calls = map(str.split, (self.dir / "power-times.log").read_text().splitlines())
        for at, way, node in sorted((float(at), way, node) for way, node, at in calls):
            before = history[-1][1]
            history.append((at, before | {node} if way == "on" else before - {node}))
        return history

    def forget_switches(self):
        (self.dir / "power.log").write_text("")

    # The daemon

    def configure(self, policy="idle_time = 1s", manager="poll_interval = 1s", more=""):
        if self.sleeping == "drained":  # the other mode is the default
            manager += "\nsleeping = drained"
        self.config.write_text(
            f"[server]\nstate_dir = {self.dir}/clues\nplugin_dir = {self.dir}/plugins\n"
            f"bin_dir = {self.dir}/bin\n"
            f"[manager slurm]\n{manager}\n"
            f"[policy]\n{policy}\n{more}\n"
        )

    def serve(self, program=(), **sections):
        """Start the daemon, inside the namespace, and wait until it listens."""
        if sections or not self.config.exists():
            self.configure(**sections)
        with open(self.dir / "log/clues.log", "ab") as log:
            argv = self.command(*(program or self.cli), "serve", "-c", self.config)
            self.daemon = subprocess.Popen(
                argv, env=self.env, cwd=self.dir, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.wait(lambda: f"pid={self.daemon.pid}," in self.run("ss", "-ltnpH"))

    def stop_daemon(self, how=signal.SIGTERM):
        self.daemon.send_signal(how)
        self.daemon.wait(60)
        self.daemon = None

    def clues(self, *argv):
        return self.run(*self.cli, *argv)

    def status(self):
        return json.loads(self.clues("status", "--json"))

    def log(self, name="clues"):
        path = self.dir / f"log/{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def diagnosis(self):
        nodes = self.attempt("sinfo", "-hN", "-O", "NodeList:|,StateComplete:|,Reason:").stdout
        jobs = self.attempt("squeue", "-o", "%i %T %P %D %C %m %b %f %N %r").stdout
        return f"{self.log()[-6000:]}\n{self.log('slurmctld')[-2000:]}\n{nodes}\n{jobs[:4000]}"

    def _script(self, verb, *arguments, **env):
        subprocess.run([SCRIPT, verb, self.dir, *arguments], env={**self.env, **env}, check=True)

    def _write_power_scripts(self, boot_delay):
        rig, log = self.dir, self.dir / "power.log"
        self.forget_switches()
        timed = f'"$1 $(date +%s.%N)" >>{rig}/power-times.log'
        (rig / "power-times.log").touch()
        scripts = {
            "bootnode": f'echo on {timed}; echo "on $1" >>{log}; touch {rig}/run/booting-$1\n'
            f'({boot_delay} {SCRIPT} on {rig} "$1" -b\n'
            f" while [ -e {rig}/run/holder.pid -a ! -s {rig}/run/slurmd-$1.pid ]\n"
            " do sleep 0.1; done\n"
            f" rm {rig}/run/booting-$1) </dev/null >/dev/null 2>&1 &",
            "poweroff": f'echo "off $1" >>{log}; {SCRIPT} off {rig} "$1" && echo off {timed}',
            "powerstatus": f"if [ -e {rig}/run/booting-$1 ] || [ -e {rig}/run/slurmd-$1.pid ]\n"
            "then echo on; else echo off; fi",
        }
        for name, body in scripts.items():
            write_script(rig / "bin" / name, f"export PATH={os.environ['PATH']}\n{body}")

    def _power_saving(self):
        if self.sleeping == "drained":
            return []
        timeouts = ["SuspendTimeout=4", "ResumeTimeout=120"]
        if self.sleeping == "schedulable":
            self.configure()
            slurm_conf = {"SLURM_CONF": self.env["SLURM_CONF"]}
            site = SimpleNamespace(settings=slurm_conf, partitions={})  # it is not up yet
            list(write_lines(load(self.config), site))
            self.config.unlink()
            return [*self.slurm_lines(), *timeouts]
        detach = f"{shutil.which('setsid')} -w"  # newer releases end a program's process group
        for name, script in (("SuspendProgram", "poweroff"), ("ResumeProgram", "bootnode")):
            names = f'$({shutil.which("scontrol")} show hostnames "$1")'
            body = f"for node in {names}; do {detach} {self.dir}/bin/{script} $node; done"
            write_script(self.dir / name, body)
        programs = ["SuspendProgram={dir}/SuspendProgram", "ResumeProgram={dir}/ResumeProgram"]
        return [*programs, "SuspendTime=31536000", *timeouts]
