"""An upgrade from the last release on a real Slurm, with nodes asleep, by the changelog's steps."""

import json
import shutil
import subprocess
import sys
import time

import pytest

from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import AVAILABLE, NEEDS, NODES, REPO, UNTIL_GO, Rig

pytestmark = pytest.mark.real
outcome = side_by_side(workers=2)

LAST_RELEASE = "55fd371"
ENERGIES = ("used_kwh", "always_on_kwh", "saved_kwh", "seconds", "power_cycles")
# The last release's manual has the admin write these by hand.
OLD_PROGRAMS = {
    name: "#!/bin/sh\nPATH=/usr/sbin:/usr/bin:/sbin:/bin CLUES_CONFIG={dir}/clues.conf "
    f'exec {sys.executable} {{dir}}/installed/plugins/slurm/{name} "$@"\n'
    for name in ("SuspendProgram", "ResumeProgram")
}
OLD_LINES = (
    *(f"{name}={{dir}}/{name}" for name in OLD_PROGRAMS),
    *("SuspendTime=31536000", "SuspendTimeout=4", "ResumeTimeout=120"),
)
LOG_IN = """
import hashlib, xmlrpc.client
digest = hashlib.sha1(b"open sesame").hexdigest()
print(xmlrpc.client.ServerProxy("http://127.0.0.1:8000").init_session(f"plain:ana:{digest}")[0])
"""


class Site(Rig):
    """It runs whichever release the link `installed` points to, as if that were replaced."""

    def __init__(self, sleeping=""):
        schedulable = sleeping == "schedulable"
        super().__init__(*OLD_LINES * schedulable, files=OLD_PROGRAMS if schedulable else ())
        (self.dir / "old").mkdir()
        archive = subprocess.check_output(["git", "archive", LAST_RELEASE], cwd=REPO)
        subprocess.run(["tar", "-x", "-C", self.dir / "old"], input=archive, check=True)
        self.install(self.dir / "old")
        self.cli = (sys.executable, self.dir / "installed/bin/clues")
        self.write_config(sleeping)

    def install(self, release):
        (self.dir / "link").symlink_to(release)
        (self.dir / "link").replace(self.dir / "installed")

    def write_config(self, sleeping):
        self.sleeping = "schedulable"  # for which the rig writes no line of its own
        self.configure(manager=f"poll_interval = 1s\n{sleeping and f'sleeping = {sleeping}'}")

    def ask(self, *argv):
        return json.loads(self.clues(*argv, "--json"))

    def restart(self):
        self.stop_daemon()
        self.serve()
        self.wait(lambda: self.status()["managers"][0]["ok"])

    def take_the_new_lines(self):
        self.clues("init")
        self.paste()

    def run_a_job_after_the_boots(self):
        """Our nodes boot in no time, so a reconfigure would otherwise see them reboot again."""
        self.wait_done(self.sbatch("-w", "n[2-6]", "-N5", script="sleep 2; srun true"))

    def use_the_last_release(self, paused):
        """n1 has a job, n7 is disabled and on, n8 is disabled and off, and the rest sleep."""
        jobs = [self.sbatch("-w", "n1", script=UNTIL_GO)]
        jobs.append(self.sbatch("-p", "big", "-w", "n7", script="until [ -e 7 ]; do sleep 1; done"))
        self.wait(lambda: all(self.state(job) == "RUNNING" for job in jobs))
        self.serve()
        add_user = 'echo "open sesame" | "$@" user add ana --password-stdin'
        self.run("sh", "-c", add_user, "sh", *self.cli)
        self.wait(lambda: self.status()["counts"]["off"] == 6)
        self.until = int(time.time()) + 1
        self.wait(lambda: time.time() > self.until)  # each order then commits all up to that time
        self.clues("disable", "n7", "--reason", "benchmarks", "--for", "2h")
        self.clues("disable", "n8", "--reason", "bad DIMM")
        (self.dir / "work/7").touch()
        if paused:
            self.clues("pause")
        self.ordered_by = time.time()
        self.before = self.what_is_kept()
        assert self.before["energy"]["cluster"]["saved_kwh"] > 0 and self.before["history"]
        self.forget_switches()

    def what_is_kept(self):
        status = self.status()
        until = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(self.until))
        report, history = self.ask("report", "--until", until), self.ask("history", "--limit=999")
        rows = {"cluster": report["cluster"], **{row["name"]: row for row in report["nodes"]}}
        disabled = (node for node in status["nodes"] if node["excluded"])
        return {
            "mode": status["mode"],
            "disabled": {n["name"]: (n["reason"], round(n["next_at"] or 0)) for n in disabled},
            "users": self.ask("user", "list"),
            "logs in": self.run(sys.executable, "-c", LOG_IN),
            "history": [row for row in history if row["time"] < self.ordered_by],
            "energy": {name: {key: row[key] for key in ENERGIES} for name, row in rows.items()},
        }

    def assert_nothing_is_lost(self):
        self.wait(lambda: not ((now := self.status())["warnings"] or now["counts"]["unknown"]))
        for what, now in self.what_is_kept().items():
            assert now == self.before[what], f"{what} was {self.before[what]}, and is {now}"
        assert self.before["logs in"] == "True\n" and len(self.before["disabled"]) == 2
        assert not self.switched("on")
        if self.before["mode"] == "paused":
            self.clues("resume")
        self.wait_done(self.sbatch("-w", "n[2-6]", "-N5", script="srun true"))
        assert set(self.switched("on")) == set(NODES[1:6])
        (self.dir / "work/go").touch()
        self.wait_done()
        self.wait(lambda: self.powered() == {"n7"})
        self.wait(lambda: "drain" in self.node("n8")[0])


def from_the_old_default_to_the_new(order, paused):
    """A package restarts the daemon as it is installed. With pip, the admin chooses when."""
    with Site() as site:
        site.use_the_last_release(paused)
        site.install(REPO)
        if order == "restart_first":
            site.restart()
        if order == "restart_first" and not paused:
            site.wait(lambda: site.powered() == set(NODES[:7]))
            site.run_a_job_after_the_boots()
            site.forget_switches()
        site.take_the_new_lines()
        if order == "lines_first":
            site.restart()
        site.wait(lambda: site.powered() == {"n1", "n7"})
        site.assert_nothing_is_lost()
        site.wait(lambda: "powered_down" in site.node("n2")[0])
        if not paused:
            site.clues("resume", "--all-on", "--wait", "--force")
            site.wait_done(site.sbatch("-p", "big", "-N4", script="srun true"))


def staying_with_drained(paused):
    with Site() as site:
        site.use_the_last_release(paused)
        site.write_config("drained")
        site.install(REPO)
        site.restart()
        site.assert_nothing_is_lost()
        assert site.node("n2")[1].startswith("clues: power saving")


def from_the_old_schedulable(paused):
    with Site("schedulable") as site:
        site.use_the_last_release(paused)
        site.install(REPO)
        site.restart()
        site.take_the_new_lines()
        site.assert_nothing_is_lost()


def going_back():
    """By the steps of docs/tasks/upgrade.md."""
    with Site() as site:
        site.use_the_last_release(paused=False)
        site.stop_daemon()
        shutil.copytree(site.dir / "clues", site.dir / "backup")
        site.install(REPO)
        site.take_the_new_lines()
        site.serve()
        site.wait(lambda: "powered_down" in site.node("n2")[0])
        site.clues("resume", "--all-on", "--wait", "--force")
        site.stop_daemon()
        site.run_a_job_after_the_boots()
        site.wait_done(site.sbatch("-p", "big", "-w", "n8", script="sleep 2"))
        site.paste(*(line.partition("=")[0] for line in site.slurm_lines()))  # takes them out
        site.install(site.dir / "old")
        shutil.rmtree(site.dir / "clues")
        (site.dir / "backup").rename(site.dir / "clues")
        site.serve()
        site.wait(lambda: site.powered() == {"n1", "n7", "n8"})
        site.run_a_job_after_the_boots()
        assert [node["name"] for node in site.status()["nodes"] if node["excluded"]] == ["n7", "n8"]


@pytest.fixture(scope="module", autouse=True)
def _slurm_and_the_last_release(require):
    require(AVAILABLE, NEEDS)
    look = f"git cat-file -e {LAST_RELEASE}".split()
    if not shutil.which("git") or subprocess.run(look, cwd=REPO, capture_output=True).returncode:
        pytest.skip(f"needs a git checkout with the commit {LAST_RELEASE}")


SCENARIOS = [
    case(from_the_old_default_to_the_new, "restart_first", True),
    case(from_the_old_default_to_the_new, "restart_first", False, full=True),
    case(from_the_old_default_to_the_new, "lines_first", False, full=True),
    case(staying_with_drained, True, full=True),
    case(from_the_old_schedulable, True, full=True),
    case(from_the_old_schedulable, False, full=True),
    case(going_back, full=True),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_a_real_slurm(outcome, scenario):
    outcome(scenario)
