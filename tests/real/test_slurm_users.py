"""An ordinary user asks about jobs on a real Slurm with PrivateData. `pytest -s` prints it all."""

import json
import re
import shutil
import time

import pytest

from tests.support.local_users import PYTHON
from tests.support.slurm import AVAILABLE, NEEDS, REPO, Rig

pytestmark = pytest.mark.real

AS_NOBODY = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
SETTINGS = ("PrivateData=jobs,reservations", "SchedulerParameters=batch_sched_delay=0")


def attempt_as_user(rig, *arguments):
    clone = rig.dir / "clone/bin/clues"
    return rig.attempt(*AS_NOBODY, PYTHON, clone, *arguments, HOME=str(rig.dir / "home"))


def as_user(rig, *arguments):
    done = attempt_as_user(rig, *arguments)
    assert done.returncode == 0, done.stderr
    print(f"$ clues {' '.join(arguments)}\n{done.stdout}")
    return done.stdout


def submit_as_user(rig, *options):
    common = ("--parsable", "-o", "/dev/null", "--wrap=true")
    return rig.run(*AS_NOBODY, "sbatch", *common, *options).strip()


def why(rig, subject):
    return json.loads(rig.attempt(*rig.cli, "why", "--json", subject).stdout)


def shut_the_user_out(rig):
    """The user can read the code, but not the configuration, and has only a stale login."""
    for part in ("bin", "clues"):
        shutil.copytree(REPO / part, rig.dir / "clone" / part)
    (rig.dir / "home/.clues").mkdir(parents=True)
    (rig.dir / "home/.clues/clues_token").write_text("nobody:0123456789abcdef\n")
    rig.config.chmod(0o600)


def test_a_user_learns_why_and_when_and_nothing_of_other_people(require):
    require(AVAILABLE and PYTHON, NEEDS)
    with Rig(*SETTINGS, nodes=["n1", "n2", "n3"], boot_time=6) as rig:
        rig.run("scontrol", "create", "partitionname=all", "nodes=n1,n2")
        rig.update("n3", "state=drain", 'reason=SECRET fan; "volts=0" again')
        rig.serve()
        shut_the_user_out(rig)
        held = rig.sbatch("-p", "all", "--hold")
        array = submit_as_user(rig, "-p", "all", "--array=1-3", f"--dependency=afterok:{held}")
        mixed = submit_as_user(rig, "-p", "all", "--hold", ":", "-p", "all")
        course = ("reservationname=course", "users=root", "nodes=n1", "duration=10")
        rig.run("scontrol", "create", *course, "starttime=now+1day")
        rig.wait(lambda: why(rig, "course") and why(rig, mixed))

        # Every id that Slurm prints is known, and has Slurm's own reason.
        printed = rig.run("squeue", "-h", "-o", "%i %A").split()
        printed += rig.run("squeue", "-h", "--array", "-o", "%i").split()
        assert {f"{array}_[1-3]", f"{array}_2", f"{mixed}+1", str(int(mixed) + 1)} <= set(printed)
        assert all(len(why(rig, name)) == 1 for name in sorted(set(printed)))
        assert "JobHeld" in why(rig, held)[0]["reason"]
        assert why(rig, "course")[0]["kind"] == "reservation"
        told = as_user(rig, "why", f"{array}_[1-3]")
        assert f"Dependency, and it depends on afterok:{held}" in told

        # What Slurm hides from this user, and an admin's words, stay hidden.
        assert held not in rig.run(*AS_NOBODY, "squeue", "-h", "-o", "%i").split()
        for hidden in (held, "course", "999"):
            done = attempt_as_user(rig, "why", hidden)
            assert (done.returncode, done.stdout) == (1, "")
            assert re.search(f"knows no node or job {hidden}(; if it has just .*)?$", done.stderr)
        drained = why(rig, "n3")[0]
        assert (drained["reason"], drained["power"]) == (
            "slurm holds it: SECRET fan, 'volts=0' again",
            "on",
        )
        assert "SECRET" not in as_user(rig, "why", "n3")
        assert attempt_as_user(rig, "history").returncode != 0

        # The first boots are timed, and the next job is told when it will start.
        rig.wait(lambda: rig.powered() == {"n3"})
        theirs = rig.sbatch("-p", "all", "-N2", "-t5")
        rig.wait(lambda: rig.status()["counts"]["booting"])
        assert not re.search(rf"job {theirs}\b|course", as_user(rig, "status"))
        rig.wait_done(theirs)
        rig.wait(lambda: {why(rig, name)[0]["state"] for name in ("n1", "n2")} == {"off"})
        job = submit_as_user(rig, "-p", "all", "-N2", "-t5")
        rig.wait(lambda: rig.status()["counts"]["booting"])
        as_user(rig, "status")
        as_user(rig, "why", "n1")
        (answer,) = json.loads(as_user(rig, "why", "--json", job))
        asked_at = time.time()
        as_user(rig, "why", job)
        rig.wait_done(job)
        shown = rig.run("scontrol", "show", "job", job, SLURM_TIME_FORMAT="%s")
        started = int(re.search(r"\bStartTime=(\d+)", shown)[1])
        if answer["state"] == "Q":  # on a very slow machine it may have started by then
            print(f"told {answer['start_at'] - asked_at:.1f}s, took {started - asked_at:.1f}s")
            assert answer["start_at"] == pytest.approx(started, abs=20)
