"""Slurm's default mode on a real Slurm: calls, the prolog, sick nodes and caps."""

import json
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from tests.support.scripts import write_script
from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import GPU_JOB, NODES, QUIET, UNTIL_GO, Rig, release

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("with_slurm")]
outcome = side_by_side(workers=5)

cluster = partial(Rig, sleeping="schedulable", boot_time=1)


def with_ready_check(rig, body, policy=""):
    check = write_script(rig.dir / "check", body)
    rig.serve(policy=f"idle_time = 1s\nready_check = {check}\n{policy}")
    rig.wait_all_asleep()


def add_partition(rig, name, *rules):
    rig.run("scontrol", "create", f"partitionname={name}", *rules)


def why(rig, subject):
    return json.loads(rig.clues("why", "--json", subject))[0]


def resume_without_the_daemon():
    with cluster() as rig:
        rig.serve()
        rig.wait_all_off()
        rig.daemon.send_signal(signal.SIGSTOP)
        jobs = [rig.sbatch("-w", "n1")]
        rig.wait(lambda: rig.powered() == {"n1"})
        rig.stop_daemon(signal.SIGKILL)
        jobs.append(rig.sbatch("-w", "n2"))
        rig.wait_done(*jobs)
        # As if the daemon had died between its drain and its power command.
        rig.wait(lambda: rig.node("n2")[0] == "idle")
        rig.plugin("drain", "n2")
        rig.wait_done(rig.sbatch("-w", "n2"))
        assert (rig.switched("on"), rig.switched("off")) == (["n1", "n2", "n2"], ["n2"])
        assert "program exit status" not in rig.log("slurmctld")


def a_second_daemon_switches_nothing():
    with cluster() as rig:
        rig.serve()
        rig.wait_all_off()
        rig.configure(policy="idle_time = 1h")
        rig.clues("reload")
        rig.wait_done(rig.sbatch("-w", "n[1-2]"))
        other = rig.dir / "other/clues.conf"
        other.parent.mkdir()
        text = rig.config.read_text().replace("= 1h", "= 1s")
        other.write_text(text.replace(f"{rig.dir}/clues", "state\nport = 0"))
        second = subprocess.Popen(rig.command(*rig.cli, "serve", "-c", other), env=rig.env)
        try:
            ask = (*rig.cli, "-c", other)
            rig.wait(lambda: "calls the clues daemon" in rig.attempt(*ask, "status").stdout)
            assert "Stop this daemon" in rig.attempt(*ask, "doctor").stdout
            rig.wait_done(rig.sbatch("-w", "n3"))
            time.sleep(QUIET)
            assert (sorted(rig.switched("on")), rig.switched("off")) == (["n1", "n2", "n3"], [])
        finally:
            second.terminate()
            second.wait(60)


def resume_program_spares_work():
    with cluster() as rig:
        rig.serve()
        rig.wait_all_off()
        until_go = "while [ ! -e go ]; do sleep 1; done"
        running = rig.sbatch("-w", "n[1-2]", script=until_go)
        rig.wait(lambda: rig.state(running) == "RUNNING")
        rig.forget_switches()
        # The daemon answers for n1 and n2, so only the node that it does not know is left over.
        rig.run(rig.dir / "slurm/ResumeProgram", "n[1-2],stranger")
        assert (rig.switched("on"), rig.switched("off")) == (["stranger"], [])
        rig.daemon.send_signal(signal.SIGSTOP)
        rig.run(rig.dir / "slurm/ResumeProgram", "n[1-2]")
        rig.stop_daemon(signal.SIGKILL)
        rig.run(rig.dir / "slurm/ResumeProgram", "n[1-2]")
        assert not rig.switched("off")
        rig.run("touch", "go")
        rig.wait_done(running)


def resume_program_lets_a_late_daemon_boot():
    with cluster(boot_time=12) as rig:
        rig.serve()
        rig.wait_all_off()
        job = rig.sbatch("-w", "n1")
        rig.wait(lambda: rig.switched("on"))
        rig.daemon.send_signal(signal.SIGSTOP)
        rig.run(rig.dir / "slurm/ResumeProgram", "n1")
        rig.wait_done(job)
        assert (rig.switched("on"), rig.switched("off")) == (["n1"], [])


def the_prolog_starts_jobs():
    with cluster() as rig:
        rig.serve()
        rig.wait_all_asleep()
        jobs = [rig.sbatch("-w", "n1"), rig.sbatch("-N2", "-x", "n[1,5-6]")]
        assert rig.run("srun", "-w", "n5", "printenv", "SLURMD_NODENAME") == "n5\n"
        rig.wait_done(*jobs)
        # The log tells a start at the prolog's end from one at the controller's periodic look.
        for job in jobs:
            assert f"prolog_running_decr: Configuration for JobId={job} is" in rig.log("slurmctld")


def a_slow_check_holds_jobs_back():
    with cluster() as rig:
        body = f"while [ ! -e {rig.dir}/work/go ]; do sleep 0.5; done; touch {rig.dir}/work/passed"
        with_ready_check(rig, body)
        first = rig.sbatch("-w", "n1", script="test -e passed")
        rig.wait(lambda: "power" not in rig.node("n1")[0])
        second = rig.sbatch("-w", "n1", script="test -e passed")
        time.sleep(65)  # past Slurm's tick, and the minute that hooks are allowed
        assert rig.state(first) == rig.state(second) == "CONFIGURING"
        rig.run("touch", "go")
        rig.wait_done()


def a_job_moves_off_a_sick_node(fault):
    with cluster() as rig:
        healthy = f'[ "$1" != n7 -o -e {rig.dir}/mended ]'
        if fault == "boot":
            real = (rig.dir / "bin/bootnode").rename(rig.dir / "bootnode")
            write_script(rig.dir / "bin/bootnode", f'{healthy} && exec {real} "$1"')
        with_ready_check(rig, healthy, "boot_timeout = 15s")
        job = rig.sbatch(*GPU_JOB, script="echo $SLURMD_NODENAME >>ran")
        rig.wait(lambda: rig.state(job) == "COMPLETED", 100)  # ResumeTimeout is longer
        assert (rig.dir / "work/ran").read_text() == "n8\n"
        rig.wait(lambda: why(rig, "n7")["quarantined"])
        rig.wait_done(rig.sbatch(*GPU_JOB))
        assert rig.hidden() == {"n7"}
        (rig.dir / "mended").touch()
        rig.clues("enable", "n7")
        rig.wait_done(rig.sbatch("-p", "big", "-w", "n7"))


def jobs_that_cannot_be_requeued(fault):
    with cluster() as rig:
        if fault == "boot":
            write_script(rig.dir / "bin/bootnode", "echo no route >&2; exit 1")
        with_ready_check(rig, "echo no route; exit 1", "boot_timeout = 20s")
        began, job = time.monotonic(), rig.sbatch("-w", "n1", "--no-requeue", script="touch ran")
        assert rig.attempt("srun", "-w", "n2", "touch", "ran", timeout=100).returncode
        assert time.monotonic() - began >= 20
        rig.wait(lambda: rig.state(job) == "CANCELLED")
        rig.wait(lambda: "cannot be requeued" in rig.attempt(*rig.cli, "why", job).stdout)
        assert "no route" in why(rig, job)["reason"] and not (rig.dir / "work/ran").exists()


def booted_while_the_daemon_was_down_and_not_ready():
    with cluster() as rig:
        with_ready_check(rig, "false")
        rig.stop_daemon(signal.SIGKILL)
        rig.wait_done(rig.sbatch("-w", "n7", "-p", "big"))
        rig.serve()
        rig.wait(lambda: rig.hidden() == {"n7"})
        time.sleep(QUIET)
        assert rig.powered() == {"n7"} and "power" not in rig.node("n7")[0]
        write_script(rig.dir / "check", '[ "$1" != n7 ]')
        rig.wait_done(job := rig.sbatch(*GPU_JOB))
        assert rig.nodes_of(job) == "n8"


def a_boot_outlasts_resume_timeout():
    with cluster("ResumeTimeout=3", boot_time=20) as rig:
        rig.serve(policy="idle_time = 5s")
        rig.wait_all_asleep()
        lost = rig.sbatch("-w", "n1", "--no-requeue")
        rig.wait(lambda: rig.state(lost) == "NODE_FAIL")
        rig.wait_done(rig.sbatch("-w", "n1"))
        assert rig.switched("on") == ["n1"] and "own time limit" in why(rig, lost)["reason"]


def only_slurms_own_calls_are_obeyed():
    call = "import sys, xmlrpc.client as x; x.ServerProxy(sys.argv[1]).wake('slurm', sys.argv[2:])"
    with cluster() as rig:
        rig.serve()
        rig.wait_all_asleep()
        rig.clues("pause")
        rig.clues("disable", "n4")
        rig.wait(lambda: rig.hidden() == {"n4"})
        rig.run(sys.executable, "-c", call, "http://127.0.0.1:8000", *NODES[:4])
        rig.run(rig.dir / "slurm/ResumeProgram", "n[1-4]")
        waiting = rig.sbatch("-w", "n4")
        rig.wait_done(rig.sbatch("-w", "n5"))
        assert rig.switched("on") == ["n5"]
        rig.clues("enable", "n4")
        rig.wait_done(waiting)


def caps():
    with cluster() as rig:
        rig.serve(policy="idle_time = 1s\nmax_watts = 700")
        rig.wait_all_asleep()
        rig.wait(lambda: len(rig.hidden()) == 5)
        for _ in range(4):
            rig.sbatch("--exclusive", script="sleep 5")
        rig.sbatch(*GPU_JOB, "-N2")
        rig.sbatch("-N3", "-C", "intel")
        rig.wait_done(seconds=240)
        powered = most = 0
        for line in (rig.dir / "power.log").read_text().splitlines():
            powered += 1 if line.startswith("on") else -1
            most = max(most, powered)
        assert most == 3
        rig.configure()
        rig.clues("reload")
        rig.wait_done(rig.sbatch("-N6"))


def a_cap_gets_no_job_preempted():
    with cluster("PreemptType=preempt/partition_prio", "PreemptMode=CANCEL") as rig:
        add_partition(rig, "high", "nodes=n[1-4]", "prioritytier=9")
        rig.serve(policy="idle_time = 1s\nmax_nodes = 1")
        rig.wait_all_asleep()
        low = rig.sbatch("-w", "n1", "--exclusive", script=UNTIL_GO)
        rig.wait(lambda: rig.state(low) == "RUNNING")
        high = rig.sbatch("-p", "high", "--exclusive", script=UNTIL_GO)
        rig.wait(lambda: rig.state(high) == "RUNNING")
        assert "target is missed" in rig.clues("status")
        rig.run("touch", "go")
        rig.wait_done()


def weights_get_no_job_preempted():
    with cluster("PreemptType=preempt/partition_prio", "PreemptMode=CANCEL") as rig:
        add_partition(rig, "high", "nodes=n[1-2]", "prioritytier=9")
        rig.update("n[1-2]", "weight=100")
        rig.serve()
        rig.wait(lambda: all("powered_down" in rig.node(n)[0] for n in ("n1", "n2", "n7", "n8")))
        time.sleep(QUIET)
        if release() < "23.02":
            assert rig.powered() == {"n3", "n4", "n5", "n6"}
            assert "Upgrade to 23.02" in rig.clues("why", "n3")
            assert "n[3-6] must stay on, since" in rig.clues("status")
        low = rig.sbatch("--exclusive", script=UNTIL_GO)
        rig.wait(lambda: rig.state(low) == "RUNNING")
        high = rig.sbatch("-p", "high", "-N2", "--exclusive", script=UNTIL_GO)
        rig.wait(lambda: rig.state(high) == "RUNNING")
        rig.run("touch", "go")
        rig.wait_done()


def a_reconfigure_leaves_the_order_of_sleeping_nodes():
    with cluster("PreemptType=preempt/partition_prio", "PreemptMode=CANCEL") as rig:
        high = "PartitionName=high Nodes=n[1-6] PriorityTier=9"
        with open(rig.dir / "slurm.conf", "a") as conf:
            print(high, file=conf)
        rig.reconfigure()
        rig.serve()
        rig.wait_all_asleep()
        low = rig.sbatch("-w", "n1", "--exclusive", script=UNTIL_GO)
        rig.wait(lambda: rig.state(low) == "RUNNING")
        rig.reconfigure()
        # With every node on, the job would go beside the first, and not to the next kind of node.
        trial = ("sbatch", "--test-only", "-p", "high", "--exclusive", "--wrap=true")
        rig.wait(lambda: "on nodes n2 " in rig.attempt(*trial).stderr)
        rig.run("touch", "go")
        rig.wait_done()


def jobs_suspended_during_their_boot_run_once():
    gang = (
        "PreemptType=preempt/partition_prio",
        "PreemptMode=SUSPEND,GANG",
        "SchedulerTimeSlice=5",
    )
    with cluster(*gang, "SchedulerParameters=batch_sched_delay=0", boot_time=14) as rig:
        add_partition(rig, "high", "nodes=n[1-3]", "prioritytier=9", "oversubscribe=FORCE:1")
        add_partition(rig, "shared", "nodes=n7", "oversubscribe=FORCE:2")
        rig.run("scontrol", "update", "partitionname=batch", "oversubscribe=FORCE:1")
        rig.serve(policy="idle_time = 10s")
        rig.wait_all_asleep()

        def submit(name, *options, then="true"):
            return rig.sbatch(*options, script=f"echo {name} >>ran; {then}")

        def ran():
            return sorted(rig.attempt("cat", "ran").stdout.split())

        launched = submit("launched", "-w", "n3", "-n4", then=UNTIL_GO)
        rig.wait(ran)
        submit("plain", "-w", "n1", "-n4")
        once = submit("once", "-w", "n2", "-n4", "--no-requeue", then=UNTIL_GO)
        submit("task", "-p", "shared", "-n8", "--array=1-2")
        rig.wait(lambda: len(rig.switched("on")) == 4)
        submit("high", "-p", "high", "-N3", "-n12", then="sleep 2")
        rig.wait(lambda: len(ran()) == 6)
        assert "Requeue=0" in rig.run("scontrol", "show", "job", once)
        rig.run("touch", "go")
        rig.wait(lambda: {state for state, _ in rig.jobs().values()} == {"COMPLETED"})
        assert ran() == ["high", "launched", "once", "plain", "task", "task"]
        rig.wait_done(launched)  # it was suspended too, but after its launch
        assert "would never have been launched" in rig.log()


def a_job_that_an_admin_suspends_during_its_boot_runs_once_resumed():
    with cluster(boot_time=4) as rig:
        rig.serve()
        rig.wait_all_asleep()
        job = rig.sbatch(script="touch ran")
        rig.wait(lambda: rig.switched("on"))
        rig.run("scontrol", "suspend", job)
        time.sleep(2 * QUIET)
        assert rig.jobs() == {job: ("SUSPENDED", 0)}
        rig.run("scontrol", "resume", job)
        rig.wait(lambda: rig.state(job) == "COMPLETED")
        assert (rig.dir / "work/ran").exists()


def sleeping_nodes_outlast_the_controller():
    with cluster() as rig:
        rig.serve()
        rig.wait_all_asleep()
        rig.clues("disable", "n[1-3]")
        rig.wait(lambda: len(rig.hidden()) == 3)
        rig.clues("enable", "n[1-2]")
        rig.wait(lambda: rig.hidden() == {"n3"})
        rig.reconfigure()
        rig.wait_done(rig.sbatch("-w", "n[1,4]"))
        rig.wait_all_asleep()
        rig.stop_controller()
        rig.start_controller()
        rig.wait_done(rig.sbatch("-w", "n[2,5]"))
        assert rig.hidden() == {"n3"}
        rig.clues("enable", "n3")
        rig.wait_done(rig.sbatch("-w", "n3"))


def nodes_that_are_started_by_hand():
    with cluster() as rig:
        rig.serve()
        rig.wait_all_asleep()
        rig.clues("disable", "n[2-3]")
        rig.wait(lambda: len(rig.hidden()) == 2)
        rig.run(rig.dir / "bin/bootnode", "n1")
        rig.clues("poweron", "n2")
        rig.wait(lambda: "n1: off -> on" in rig.log())
        rig.wait_done(rig.sbatch("-w", "n[1-2]"))
        # The boot may erase this reason, which must not make the drain look like ours.
        rig.stop_daemon()
        rig.update("n3", "state=drain", "reason=bad DIMM")
        rig.run(rig.dir / "bin/bootnode", "n3")
        rig.wait(lambda: "power" not in rig.node("n3")[0])
        rig.serve()
        time.sleep(QUIET)
        assert rig.hidden() == {"n3"} and why(rig, "n3")["state"] == "offline"


def a_wrong_guess_under_a_cap():
    with cluster() as rig:
        rig.serve(policy="idle_time = 1s\nmax_nodes = 2\nstall_time = 10s")
        rig.wait_all_asleep()
        rig.wait(lambda: len(rig.hidden()) == 6)
        rig.wait_done(rig.sbatch("-p", "big", "-N2", "-n4", "--ntasks-per-gpu=2"), seconds=200)
        assert sorted(rig.switched("on")) == ["n7", "n8"]


def a_poll_loads_the_queue_once():
    with cluster() as rig:
        for program in ("squeue", "scontrol"):
            real = rig.run("which", program).strip()
            write_script(
                rig.dir / "path" / program,
                f'echo {program} "$@" >>{rig.dir}/calls; exec {real} "$@"',
            )
        rig.sbatch("-H", "-x", "n1")
        rig.sbatch("-n20", "-b", "now+1day")
        rig.env["PATH"] = f"{rig.dir}/path:{rig.env['PATH']}"
        rig.serve(policy="idle_time = 1h")
        rig.wait(lambda: rig.status()["managers"][0]["ok"])
        (rig.dir / "calls").write_text("")
        rig.wait(lambda: (rig.dir / "calls").read_text().count("show node") >= 6)
        calls = (rig.dir / "calls").read_text()
        assert 0 < calls.count("squeue") <= calls.count("show node") + 1


SCENARIOS = [  # the longest first
    case(a_job_moves_off_a_sick_node, "check"),
    case(a_job_moves_off_a_sick_node, "boot"),
    case(a_slow_check_holds_jobs_back),
    case(a_wrong_guess_under_a_cap),
    case(caps),
    case(resume_without_the_daemon),
    case(resume_program_spares_work),
    case(a_second_daemon_switches_nothing),
    case(resume_program_lets_a_late_daemon_boot),
    case(sleeping_nodes_outlast_the_controller),
    case(jobs_that_cannot_be_requeued, "check"),
    case(jobs_that_cannot_be_requeued, "boot"),
    case(booted_while_the_daemon_was_down_and_not_ready),
    case(a_boot_outlasts_resume_timeout),
    case(only_slurms_own_calls_are_obeyed),
    case(a_cap_gets_no_job_preempted),
    case(weights_get_no_job_preempted),
    case(a_reconfigure_leaves_the_order_of_sleeping_nodes),
    case(jobs_suspended_during_their_boot_run_once),
    case(a_job_that_an_admin_suspends_during_its_boot_runs_once_resumed),
    case(the_prolog_starts_jobs),
    case(nodes_that_are_started_by_hand),
    case(a_poll_loads_the_queue_once),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_a_real_slurm(outcome, scenario):
    outcome(scenario)
