"""`clues init` and its one paste, on Slurm sites that are not the tidy default one."""

import os
import pwd
import shutil
import signal
import sys
import threading
import time

import pytest

from clues.config import load
from tests.support.scripts import write_script
from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import NODES, QUIET, REPO, Rig, release
from tests.support.slurm_accounting import ACCOUNTING, FILES

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("with_slurm")]
outcome = side_by_side(workers=3)

USER = "slurm"
HAND_OVER = f"chown -R {USER} {{dir}}/state {{dir}}/log {{dir}}/run\n"


def edit(rig, *changes):
    text = rig.config.read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    rig.config.write_text(text)


def go_live(rig, idle_time="15m"):
    edit(
        rig,
        ("dry_run = on", "dry_run = off"),
        ("mode = adaptive", "mode = fixed"),
        (f"idle_time = {idle_time}", "idle_time = 1s"),
        ("[manager slurm]", "[manager slurm]\npoll_interval = 1s"),
    )
    rig.serve()


def an_upgrade_from_drained_nodes():
    with Rig(boot_time=1) as rig:
        rig.serve()
        rig.wait_all_off()
        rig.stop_daemon()
        edit(rig, ("sleeping = drained", ""))
        rig.serve()
        rig.wait(lambda: {rig.node(name)[0] for name in NODES} == {"idle"})
        time.sleep(QUIET)
        assert not rig.switched("off") and "slurm-lines.conf" in rig.clues("status")
        assert "run `clues init`" in rig.attempt(*rig.cli, "doctor").stdout
        before = rig.config.read_text()
        rig.clues("init")
        assert rig.config.read_text() == before
        rig.paste()
        rig.wait_all_asleep()
        rig.wait_done(rig.sbatch("-N2"))
        assert not rig.status()["warnings"]


def a_takeover_from_slurms_own_power_saving(replaces_prolog):
    prolog = '#!/bin/sh\necho $SLURM_JOB_ID >>{dir}/prologs\n[ "$SLURM_JOB_NAME" != refused ]\n'
    own = ("SuspendTime=3000", "SuspendExcNodes=n1", "PrologSlurmctld={dir}/own-prolog")
    with Rig(*own, sleeping="slurm", boot_time=1, files={"own-prolog": prolog}) as rig:
        # The site's programs know nothing of the folder in which clues looks for its own.
        (rig.dir / "bin").rename(rig.dir / "site")
        for program in (rig.dir / "SuspendProgram", rig.dir / "ResumeProgram"):
            program.write_text(program.read_text().replace(f"{rig.dir}/bin", f"{rig.dir}/site"))
        slurm_conf = (rig.dir / "slurm.conf").read_text()
        rig.clues("init")
        assert (rig.dir / "slurm.conf").read_text() == slurm_conf
        assert load(rig.config).settings.default_group.rules.idle_time == 3000

        rig.update("n8", "state=power_down")
        rig.wait(lambda: "powered_down" in rig.node("n8")[0])
        go_live(rig, "50m")  # too early: until the paste, Slurm's own programs are in charge
        rig.wait_done(first := rig.sbatch("-p", "big", "-w", "n8"))
        assert (rig.switched("off"), rig.switched("on")) == (["n8"], ["n8"])

        lines = rig.slurm_lines()
        assert "ResumeTimeout=120" in lines
        if not replaces_prolog:  # older releases take the last of two lines, and newer ones both
            lines.insert(0, f"PrologSlurmctld={rig.dir}/own-prolog")
        rig.reconfigure(*lines)
        assert "0 errors" in rig.clues("doctor")
        rig.wait(lambda: rig.powered() == {"n1"})
        rig.wait_done(second := rig.sbatch("-w", "n2"))
        assert (rig.dir / "prologs").read_text().split() == [first, second]
        assert rig.attempt("srun", "-J", "refused", "true").returncode


def serve_power_requests(rig):
    """Root plays the BMCs for a user who can only ask them."""
    requests = rig.dir / "work/requests"
    requests.mkdir(mode=0o777)
    requests.chmod(0o777)
    real = (rig.dir / "bin/bootnode").rename(rig.dir / "bootnode")
    write_script(rig.dir / "bin/bootnode", f'touch {requests}/"$1"')

    def serve():
        while requests.exists():
            for request in requests.glob("*"):
                request.unlink()
                rig.run(real, request.name)
            time.sleep(0.1)

    threading.Thread(target=serve, daemon=True).start()


def an_unprivileged_slurm_user(accounting):
    settings, files = [f"SlurmUser={USER}"], {"pre-ctld": f"#!/bin/sh\n{HAND_OVER}"}
    if accounting:
        settings += ACCOUNTING
        start = f"{HAND_OVER}chown {USER} {{dir}}/slurmdbd.conf\nslurmdbd\n"
        files = {
            "slurmdbd.conf": FILES["slurmdbd.conf"].replace("SlurmUser=root", f"SlurmUser={USER}"),
            "pre-ctld": FILES["pre-ctld"].replace("\nslurmdbd\n", f"\n{start}"),
        }
    with Rig(*settings, boot_time=1, files=files) as rig:
        for folder in ("clues", "plugins", "bin"):  # the checkout may be in root's home
            shutil.copytree(REPO / folder, rig.dir / "checkout" / folder)
        rig.cli = (sys.executable, rig.dir / "checkout/bin/clues")
        serve_power_requests(rig)
        time.sleep(1)  # Slurm gives the time of its start in whole seconds
        rig.run("sh", "-c", 'umask 077; exec "$@" init', "sh", *rig.cli)
        rig.reconfigure(*rig.slurm_lines())
        assert ("only after a restart" in rig.clues("doctor")) == (release() < "23.11")
        rig.paste()

        # These edits come after the programs were written.
        check = write_script(rig.dir / "check", f"sleep 3; touch {rig.dir}/work/passed-$1")
        edit(rig, ("clues-state", "moved"), ("[policy]\n", f"[policy]\nready_check = {check}\n"))
        edit(rig, ("[server]\n", "[server]\nport = 0\n"))
        assert "0 errors, 0 warnings" in rig.clues("doctor")
        (rig.dir / "bin/bootnode").chmod(0o700)
        assert f"{USER} could not boot nodes" in rig.clues("doctor")
        (rig.dir / "bin/bootnode").chmod(0o755)
        go_live(rig)
        rig.wait_all_asleep()
        rig.wait_done(rig.sbatch("-w", "n5", script="test -e passed-n5"))
        assert "prolog_running_decr: Configuration" in rig.log("slurmctld")

        if accounting:
            rig.wait_all_asleep()
            rig.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "GrpTRES=cpu=8")
            for _ in range(6):
                rig.sbatch("-c4", "-C", "intel", script="sleep 2")
            rig.wait(lambda: list(rig.jobs().values()).count(("RUNNING", 0)) == 2)
            assert len(rig.switched("on")) == 2
            rig.wait_done()

        rig.wait_all_asleep()
        rig.stop_daemon(signal.SIGKILL)
        rig.wait_done(rig.sbatch("-N2"))
        assert "exit status" not in rig.log("slurmctld")


SCENARIOS = [
    case(an_unprivileged_slurm_user, False),
    case(an_unprivileged_slurm_user, True, full=True),
    case(a_takeover_from_slurms_own_power_saving, True),
    case(a_takeover_from_slurms_own_power_saving, False, full=True),
    case(an_upgrade_from_drained_nodes),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_a_real_slurm(outcome, scenario, require, require_accounting):
    if scenario.func is an_unprivileged_slurm_user:
        require(USER in (user.pw_name for user in pwd.getpwall()), f"the user {USER}")
        require(os.path.exists("/usr/bin/python3"), "a python3 that every user can run")
        if scenario.args[0]:
            require_accounting()
    outcome(scenario)
