"""Sites with preemption, shared cores, rolling reboots and health checks, on a real Slurm."""

import os
import time
from functools import partial

import pytest

from tests.support.scripts import write_script
from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import GPU_JOB, NODES, QUIET, SCRIPT, UNTIL_GO, Rig
from tests.support.slurm_accounting import ACCOUNTING, FILES

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("with_slurm")]
outcome = side_by_side(workers=5)

BRISK = "SchedulerParameters=bf_interval=2,batch_sched_delay=1"
SHELL = f"#!/bin/bash\nexport PATH={os.environ['PATH']} SLURM_CONF={{dir}}/slurm.conf\n"
cluster = partial(Rig, BRISK, boot_time=1)


def start(rig, *options):
    job = rig.sbatch(*options, script=UNTIL_GO)
    rig.wait(lambda: rig.state(job) == "RUNNING")
    return job


def finish(rig):
    rig.run("touch", "go")
    rig.wait_done()


def settles_on(rig, nodes):
    rig.wait(lambda: rig.powered() == set(nodes.split()))
    time.sleep(QUIET)
    assert rig.powered() == set(nodes.split())


def all_asleep(rig):
    if rig.sleeping == "schedulable":
        rig.wait_all_asleep()
    else:
        rig.wait_all_off()


# Where hiding nodes would harm jobs


def preemption_by_partition():
    with cluster("PreemptType=preempt/partition_prio", "PreemptMode=CANCEL") as rig:
        rig.update("n6", "weight=100")  # Slurm gives it to a job only after the others
        rig.serve()
        rig.wait_all_off()  # with one tier, no job can preempt
        rig.run("scontrol", "create", "partitionname=high", "nodes=n[2-3]", "prioritytier=9")
        settles_on(rig, "n1 n2 n3 n4 n5")
        assert "n[2-3] must stay on, since a job of partition high" in rig.clues("status")
        said = rig.attempt(*rig.cli, "doctor").stdout
        assert "n[2-3]: never switched off" in said and said.count("reservations by count") == 1
        start(rig, "--exclusive")
        start(rig, "-n8")  # with n4 off, this would take both nodes of `high`
        start(rig, "-p", "high", "--exclusive")
        start(rig, "-p", "high", "--exclusive")
        finish(rig)


def preemption_by_qos():
    with cluster(*ACCOUNTING, "PreemptType=preempt/qos", "PreemptMode=CANCEL", files=FILES) as rig:
        rig.run("sacctmgr", "-i", "add", "qos", "urgent")
        rig.run("sacctmgr", "-i", "modify", "user", "root", "set", "qos+=urgent")
        rig.run("scontrol", "update", "partitionname=big", "denyqos=urgent")
        rig.update("n[7-8]", "weight=100")
        rig.serve()
        rig.wait_all_off()  # no QOS has a Preempt list yet
        rig.run("sacctmgr", "-i", "modify", "qos", "urgent", "set", "preempt=normal")
        settles_on(rig, "n1 n2 n3 n4 n5 n6")
        start(rig, "--exclusive")
        start(rig, "--exclusive", "--qos=urgent")
        finish(rig)


def forced_sharing(sleeping):
    with cluster(sleeping=sleeping) as rig:
        rig.run("scontrol", "update", "partitionname=batch", "oversubscribe=FORCE:4")
        rig.serve()
        if sleeping == "drained":
            settles_on(rig, "n1 n2 n3 n4 n5 n6")
            assert "OverSubscribe=FORCE:4" in rig.clues("status")
        else:
            rig.wait_all_asleep()
        jobs = [start(rig, "-N1", "-n4", "-C", "intel") for _ in range(4)]
        assert sorted(map(rig.nodes_of, jobs)) == NODES[:4]
        finish(rig)


def gang_scheduling(sleeping):
    """It stacks the jobs of two partitions that share nodes, and those of one partition never."""
    with cluster("PreemptMode=GANG", sleeping=sleeping) as rig:
        rig.run("scontrol", "update", "partitionname=big", "state=inactive")
        rig.serve()
        all_asleep(rig)
        jobs = [start(rig, "-N1", "-n4", "-C", "intel") for _ in range(2)]
        rig.run("scontrol", "update", "partitionname=big", "state=up")
        if sleeping == "drained":
            settles_on(rig, " ".join(NODES))
        jobs += [start(rig, "-N1", "-n8", "-C", "bigmem", "-p", name) for name in ("batch", "big")]
        assert len(set(map(rig.nodes_of, jobs))) == 4
        finish(rig)


# Rolling reboots

# It restarts the slurmd that runs it, and takes its time, as a real shutdown does.
REBOOT_PROGRAM = f"""{SHELL}
pid=$PPID
until node=$(tr '\\0' ' ' </proc/$pid/cmdline | grep -oP 'slurmd -N \\Kn\\d'); do
    pid=$(awk '/^PPid/ {{print $2}}' /proc/$pid/status); [ "$pid" -gt 1 ] || exit 1
done
echo "reboot $node" >>{{dir}}/power.log
setsid -f bash -c "sleep 3; {SCRIPT} off {{dir}} $node; {{dir}}/bin/bootnode $node" &>/dev/null
"""


def rebooting_cluster(*settings, **options):
    files = {"reboot": REBOOT_PROGRAM}
    return cluster("RebootProgram={dir}/reboot", *settings, files=files, **options)


def a_rolling_reboot(sleeping, form):
    with rebooting_cluster(sleeping=sleeping) as rig:
        rig.serve(policy="idle_time = 3s")
        all_asleep(rig)
        rig.update("n4", "state=drain", "reason=bad DIMM")
        running = start(rig, "-w", "n1")
        rig.attempt("scontrol", "reboot", *form.split(), "ALL")
        rig.update("n3", "state=drain", "reason=bad fan")
        time.sleep(QUIET)
        assert rig.powered() == {"n1"}
        rig.wait_done(rig.sbatch("-w", "n[2,5]", script=f"sleep {2 * QUIET}"))
        rig.run("touch", "go")
        rig.wait_done(running)
        rig.wait(lambda: rig.switched("reboot"))
        rig.wait_done(rig.sbatch("-w", "n[1,6]"))
        assert rig.switched("reboot") == ["n1"]
        assert {"n3", "n4"}.isdisjoint(rig.switched("on"))
        assert rig.node("n3")[1].startswith("bad fan")


def a_rolling_reboot_that_only_gives_a_reason():
    a_rolling_reboot("drained", "reason=kernel")


def a_reboot_of_sleeping_nodes_times_out(form):
    with rebooting_cluster("ResumeTimeout=10", "SlurmdTimeout=10") as rig:
        rig.serve()
        rig.wait_all_off()
        rig.run("scontrol", "reboot", "nextstate=down", "n1")
        rig.attempt("scontrol", "reboot", *form.split(), "ALL")
        rig.wait(lambda: all("timed out" in rig.node(name)[1] for name in ("n1", "n2", "n6")))
        rig.stop_daemon()
        rig.serve()
        held = rig.sbatch("-w", "n1")
        rig.wait_done(rig.sbatch("-w", "n[2-6]", script=f"sleep {QUIET}"))
        assert rig.state(held) == "PENDING" and "nextstate=down" in rig.clues("why", "n1")
        rig.update("n1", "state=resume")
        rig.wait_done(held)
        assert not rig.switched("reboot")


def a_reboot_is_asked_for_during_a_boot(sleeping):
    with rebooting_cluster(sleeping=sleeping, boot_time=QUIET) as rig:
        rig.serve(policy="idle_time = 10s")
        all_asleep(rig)
        if sleeping == "schedulable":  # the daemon sees Slurm's call only with the reboot on it
            rig.stop_daemon()
            write_script(rig.dir / "slurm/ResumeProgram", "# CLUES_CONFIG")
        job = rig.sbatch("-w", "n1", script=f"sleep {QUIET}")
        rig.wait(lambda: rig.switched("on") or "powering_up" in rig.node("n1")[0])
        rig.run("scontrol", "reboot", "ASAP", "nextstate=resume", "reason=kernel", "n1")
        if not rig.daemon:
            rig.serve()
        rig.wait_done(job)


# Health checks

_LOOK = f"""{SHELL}
node=$SLURMD_NODENAME
read -ra shown < <(sinfo -hn $node -o '%t %E')
if [ $node != n7 -o ! -e {{dir}}/broken ]; then
    [ "${{shown[1]}}" != NHC: ] || scontrol update nodename=$node state=resume
    exit 0
fi
[[ $shown != down* ]] || exit 1
fail() {{ scontrol update nodename=$node state=drain reason="$1"; exit 1; }}
[ "${{shown[1]}}" != none -a "${{shown[1]}}" != NHC: ] || fail "NHC: a GPU is missing"
"""
# What each does about a reason that is not its own.
HEALTH_CHECKS = {
    "silent": f"{_LOOK}exit 1\n",
    "nhc": f'{_LOOK}# Stands in for LBNL Node Health Check.\nfail "${{shown[*]:1}}"\n',
}


def a_node_fails_its_health_check(sleeping, kind, *settings, ready_check=False, boot_time=1):
    check = ("HealthCheckProgram={dir}/health", "HealthCheckInterval=3600")
    files = {"health": HEALTH_CHECKS[kind]}
    with cluster(*check, *settings, sleeping=sleeping, files=files, boot_time=boot_time) as rig:
        rig.serve(policy="idle_time = 1s\n" + "ready_check = /bin/true" * ready_check)
        all_asleep(rig)
        (rig.dir / "broken").touch()
        job = rig.sbatch(*GPU_JOB, script="echo $SLURMD_NODENAME >>ran")
        rig.wait(lambda: rig.state(job) == "COMPLETED", 300)
        assert rig.switched("on")[:2] == ["n7", "n8"]
        assert (rig.dir / "work/ran").read_text() == "n8\n"
        state, reason = rig.node("n7")
        assert "drain" in state and reason.startswith("NHC:")
        # The check's next round, once the node is mended, returns it to service.
        (rig.dir / "broken").unlink()
        rig.run("env", "SLURMD_NODENAME=n7", rig.dir / "health")
        rig.wait_done(rig.sbatch("-p", "big", "-w", "n[7-8]"))
        assert "went down by itself" not in rig.log()


def a_drain_for_a_failed_prolog_after_a_boot_is_not_lifted():
    files = {"prolog": "#!/bin/sh\nexit 1\n"}
    with cluster("Prolog={dir}/prolog", files=files) as rig:
        rig.serve()
        rig.wait_all_off()
        rig.configure(policy="idle_time = 1h")
        rig.clues("reload")
        rig.sbatch("-w", "n1")
        rig.wait(lambda: "offline" in rig.clues("why", "n1"))
        assert "drain" in rig.node("n1")[0]


def a_failed_check_and_a_ready_check():
    a_node_fails_its_health_check("drained", "nhc", ready_check=True)


def a_failed_check_after_a_boot_that_outlasts_slurmd_timeout():
    a_node_fails_its_health_check("drained", "silent", "SlurmdTimeout=15", boot_time=30)


def a_failed_check_where_nodes_return_to_service_by_themselves():
    a_node_fails_its_health_check("drained", "silent", "ReturnToService=2")


KERNEL = "ASAP nextstate=resume reason=kernel"
SCENARIOS = [  # the longest first
    case(a_node_fails_its_health_check, "schedulable", "silent", full=True),
    case(a_failed_check_after_a_boot_that_outlasts_slurmd_timeout, full=True),
    case(preemption_by_qos, full=True),
    case(a_reboot_of_sleeping_nodes_times_out, KERNEL, full=True),
    case(a_reboot_of_sleeping_nodes_times_out, "ASAP", full=True),
    case(a_rolling_reboot, "drained", KERNEL),
    case(a_rolling_reboot, "drained", "ASAP", full=True),
    case(a_rolling_reboot_that_only_gives_a_reason, full=True),
    case(a_rolling_reboot, "schedulable", KERNEL, full=True),
    case(a_node_fails_its_health_check, "drained", "silent"),
    case(a_node_fails_its_health_check, "drained", "nhc"),
    case(preemption_by_partition),
    case(forced_sharing, "drained"),
    case(forced_sharing, "schedulable", full=True),
    case(gang_scheduling, "drained", full=True),
    case(gang_scheduling, "schedulable", full=True),
    case(a_reboot_is_asked_for_during_a_boot, "drained", full=True),
    case(a_reboot_is_asked_for_during_a_boot, "schedulable", full=True),
    case(a_drain_for_a_failed_prolog_after_a_boot_is_not_lifted, full=True),
    case(a_failed_check_and_a_ready_check, full=True),
    case(a_failed_check_where_nodes_return_to_service_by_themselves, full=True),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_a_real_slurm(outcome, scenario, require_accounting):
    if scenario.func is preemption_by_qos:
        require_accounting()
    outcome(scenario)
