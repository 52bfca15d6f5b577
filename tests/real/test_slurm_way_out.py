"""`clues resume --all-on --wait` on a real Slurm, judged by what Slurm shows and runs."""

import shutil
import signal
import time

import pytest

from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import NODES, UNTIL_GO, Rig

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("with_slurm")]
outcome = side_by_side(workers=2)

MODES = ("schedulable", "drained")


def way_out(rig, *options):
    done = rig.attempt(*rig.cli, "resume", "--all-on", "--wait", *options)
    print(done.stdout, done.stderr)
    return done


def put_to_sleep(rig, policy=""):
    """n1 keeps a job, and a shed is to come, for which Slurm has a reservation."""
    rig.run("scontrol", "create", "partitionname=all", "nodes=ALL")
    job = rig.sbatch("-w", "n1", script=UNTIL_GO)
    rig.wait(lambda: rig.state(job) == "RUNNING")
    rig.serve(policy=f"idle_time = 1s\n{policy}")
    start = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() + 7200))
    rig.clues("shed", "1kW", "--at", start)
    rig.wait(lambda: rig.powered() == {"n1"} and rig.reservations())
    rig.wait(lambda: rig.status()["counts"]["off"] == 7)


def assert_handed_back(rig, *options):
    done = way_out(rig, *options)
    assert done.returncode == 0, done.stdout + done.stderr
    shown = rig.run("sinfo", "-ahN", "-O", "StateComplete:|,Reason:").split()
    assert set(shown) == {"idle|none", "mixed|none"}, shown
    assert not rig.reservations() and rig.powered() == set(NODES)
    rig.sbatch("-p", "all", "-N8", script="srun true")
    (rig.dir / "work/go").touch()
    rig.wait_done()


def with_a_dead_daemon(sleeping):
    with Rig(sleeping=sleeping) as rig:
        put_to_sleep(rig)
        rig.clues("disable", "n8", "--reason", "bad DIMM")
        rig.wait(lambda: "drain" in rig.node("n8")[0])
        rig.stop_daemon(signal.SIGKILL)
        assert "n[2-8]: asleep, and no daemon" in rig.attempt(*rig.cli, "doctor").stdout
        done = way_out(rig)
        assert done.returncode == 1 and "n8: disabled by admin: bad DIMM" in done.stderr
        assert rig.hidden() == {"n8"} and "n8" not in rig.powered()
        assert_handed_back(rig, "--force")
        assert sorted(rig.switched("on")) == NODES[1:]


def with_a_live_daemon_and_a_cap(sleeping):
    with Rig(sleeping=sleeping) as rig:
        put_to_sleep(rig, "max_nodes = 5")
        done = way_out(rig)
        assert done.returncode == 1 and "max_nodes = 5" in done.stderr
        assert len(rig.powered()) == 5
        rig.configure()
        rig.clues("reload")
        assert_handed_back(rig)


def with_the_state_lost(sleeping):
    # With no records, a node that is off cannot be told from one that is up until Slurm notices.
    with Rig("SlurmdTimeout=10", sleeping=sleeping) as rig:
        put_to_sleep(rig)
        rig.stop_daemon(signal.SIGKILL)
        shutil.rmtree(rig.dir / "clues")
        assert_handed_back(rig)


def with_a_damaged_database(sleeping):
    with Rig(sleeping=sleeping) as rig:
        put_to_sleep(rig)
        rig.stop_daemon()
        (rig.dir / "clues/clues.db").write_text("rubbish" * 999)
        assert_handed_back(rig)


def beside_a_dry_run(sleeping):
    with Rig(sleeping=sleeping, boot_time=6) as rig:
        put_to_sleep(rig)
        rig.configure(policy="idle_time = 1s\ndry_run = on")
        rig.clues("reload")
        assert_handed_back(rig)
        assert sorted(rig.switched("off")) == NODES[1:]


def an_admins_drain_stays(sleeping):
    with Rig(sleeping=sleeping) as rig:
        put_to_sleep(rig)
        rig.stop_daemon(signal.SIGKILL)
        rig.update("n8", "state=drain", "reason=repair")
        done = way_out(rig)
        assert done.returncode == 1 and "n8: " in done.stderr
        rig.update("n7", "state=drain", "reason=fan")
        done = way_out(rig, "--force")
        assert done.returncode == 0 and "6 of 8 nodes" in done.stdout
        assert "fan" in done.stdout and "switched it off" in done.stdout
        rig.update("n7", "state=resume")
        assert rig.node("n8")[1].startswith("repair") and rig.powered() == set(NODES[:7])
        rig.update("n8", "state=resume")
        assert_handed_back(rig)


def by_the_steps_to_uninstall():
    with Rig(sleeping="schedulable") as rig:
        put_to_sleep(rig)
        assert way_out(rig).returncode == 0
        rig.stop_daemon()
        # Our nodes boot in no time, so a reconfigure would otherwise see them reboot again.
        rig.wait_done(rig.sbatch("-p", "all", "-N8", script="sleep 2; srun true"))
        rig.paste(*(line.partition("=")[0] for line in rig.slurm_lines()))  # takes them out
        shutil.rmtree(rig.dir / "slurm")
        rig.sbatch("-N6", script="srun true")
        rig.sbatch("-p", "big", "-N4", script="srun true")
        (rig.dir / "work/go").touch()
        rig.wait_done()
        assert not rig.hidden() and not rig.reservations()


LONGER = (
    *(with_a_live_daemon_and_a_cap, with_the_state_lost, with_a_damaged_database),
    *(beside_a_dry_run, an_admins_drain_stays),
)


@pytest.mark.parametrize(
    "scenario",
    [
        *(case(with_a_dead_daemon, mode) for mode in MODES),
        *(case(scenario, mode, full=True) for scenario in LONGER for mode in MODES),
        case(by_the_steps_to_uninstall, full=True),
    ],
)
def test_on_a_real_slurm(outcome, scenario):
    outcome(scenario)
