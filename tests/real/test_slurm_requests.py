"""With `sleeping = drained`: requests whose nodes are hard to guess, on a real Slurm.

`stall_time` is out of reach, so a wrong first guess is never corrected and fails the test.
"""

import shutil
from contextlib import contextmanager

import pytest

from clues.base.nodelist import expand
from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import AVAILABLE, NEEDS, Rig, release
from tests.support.slurm_accounting import ACCOUNTING, FILES
from tests.support.slurm_rounds import Round
from tests.support.slurm_sites import BRISK, site_files

pytestmark = pytest.mark.real
outcome = side_by_side(workers=6)

EVERYTHING = "PartitionName=main Nodes=ALL Default=YES"
FOUR_CARDS = "Name=gpu Type=a100 File={dir}/card[0-3]"


def nodes(first, last, rest):
    ports = f"Port=[{17000 + first}-{17000 + last}]"
    return f"NodeName=n[{first}-{last}] NodeAddr=127.0.0.1 {ports} {rest}"


@contextmanager
def asleep(*settings, files=()):
    with Rig(*BRISK, *settings, files=files) as rig:
        rig.serve(policy="idle_time = 1s\nstall_time = 1h")
        rig.wait_all_off()
        yield rig


def expect(rig, requests, count, among, fresh=True):
    """All the jobs run at once, after so many boots of these nodes."""
    if fresh:
        rig.wait_all_off()
    with Round(rig) as current:
        jobs = [current.submit(request) for request in requests]
        assert all(job.id for job in jobs), jobs
        rig.wait(lambda: all(map(current.has_started, jobs)))
        current.finish()
    booted = rig.switched("on")
    assert len(booted) == count, (requests, booted)
    assert set(booted) <= set(expand(among)), (requests, booted)


def threads_and_memory():
    layout = "Sockets=1 CoresPerSocket=4 ThreadsPerCore=2"
    lines = [
        nodes(1, 3, f"{layout} RealMemory=8000 Features=smt"),
        nodes(4, 7, f"CPUs=4 {layout} RealMemory=8000 Features=cores"),
        nodes(8, 8, f"{layout} RealMemory=64000"),
        EVERYTHING,
    ]
    with asleep(files=site_files(lines)) as rig:
        expect(rig, ["-n8 --hint=nomultithread -C smt"], 2, "n[1-3]")
        expect(rig, ["--exclusive --mem-per-cpu=3000"], 1, "n8")
        expect(rig, ["-C cores"] * 8, 2, "n[4-7]")
        expect(rig, ["-n3 --mem-per-cpu=2500 -C smt"], 2, "n[1-3]")


def gpus_for_tasks_and_named_nodes():
    with asleep() as rig:
        expect(rig, ["-p big -n8 --ntasks-per-gpu=2"], 2, "n[7-8]")
        if release() >= "23.02":
            expect(rig, ["-N1 -w n[1-4]"], 1, "n[1-4]")


def access_islands_and_weights():
    lines = [
        nodes(1, 4, "CPUs=4 RealMemory=8000 Weight=100"),
        nodes(5, 8, "CPUs=4 RealMemory=8000 Weight=1"),
        EVERYTHING,
        "PartitionName=fat Nodes=n[1-2]",
        "PartitionName=owner Nodes=n[5-6] AllowGroups=root",
    ]
    switches = ["SwitchName=s1 Nodes=n[1-2,5-6]", "SwitchName=s2 Nodes=n[3-4,7-8]"]
    with asleep("TopologyPlugin=topology/tree", files=site_files(lines, [], switches)) as rig:
        expect(rig, ["-n1"], 1, "n[5-8]")
        expect(rig, ["-p fat,owner"], 1, "n[1-2]")
        expect(rig, ["-N3 -x n1"], 3, "n[2-8]")


def devices():
    lines = [
        nodes(1, 4, "CPUs=8 RealMemory=32000 Gres=gpu:a100:4,gpumem:no_consume:40G"),
        nodes(5, 6, "CPUs=8 RealMemory=32000"),
        nodes(7, 8, "CPUs=8 RealMemory=32000 Gres=gpu:a100:4,shard:8 Features=shared"),
        EVERYTHING,
        "PartitionName=hungry Nodes=n[1-4] DefMemPerGPU=15000",
    ]
    gres = [
        f"NodeName=n[1-4,7-8] {FOUR_CARDS}",
        "NodeName=n[1-4] Name=gpumem Count=40G Flags=CountOnly",
        "NodeName=n[7-8] Name=shard Count=8",
    ]
    with asleep("GresTypes=gpu,shard,gpumem", files=site_files(lines, gres)) as rig:
        expect(rig, ["--gres=gpu:1,gpumem:30G"] * 4, 1, "n[1-4]")
        expect(rig, ["-p hungry --gres=gpu:1"] * 4, 2, "n[1-4]")
        rig.wait_all_off()
        sharing = [rig.sbatch("-w", "n7", "--gres=shard:2", script="sleep 600") for _ in range(4)]
        rig.wait(lambda: {rig.state(job) for job in sharing} == {"RUNNING"})
        for request in ("--gres=gpu:1 -C shared", "--gres=shard:1"):
            rig.wait(lambda: rig.powered() == {"n7"})
            rig.forget_switches()
            expect(rig, [request], 1, "n8", fresh=False)


def stale_licences():
    with Rig(*BRISK, "Licenses=lic:1") as rig:
        rig.update("n4", "state=drain", "reason=repair")
        holder = rig.sbatch("-p", "big", "-w", "n8", "-L", "lic", script="sleep 600")
        rig.wait(lambda: rig.state(holder) == "RUNNING")
        ahead = rig.sbatch("-H", "-N6")
        waiting = rig.sbatch("-L", "lic", "--nice=100")
        rig.wait(lambda: rig.run("squeue", "-hj", waiting, "-o", "%r").strip() == "Licenses")
        rig.run("scontrol", "release", ahead)
        rig.serve(policy="idle_time = 1s\nstall_time = 1h")
        rig.wait(lambda: rig.powered() == {"n4", "n8"})
        rig.run("scancel", holder)
        rig.wait_done(waiting)
        assert len(rig.switched("on")) == 1


def accounts_and_qos():
    with Rig(*BRISK, *ACCOUNTING, files=FILES) as rig:
        for command in (
            "add account school",
            "add account lab parent=school",
            "add account other",
            "add qos gold",
            "add user nobody account=lab",
        ):
            rig.run("sacctmgr", "-i", *command.split())
        rules = ["allowaccounts=other", "denyaccounts=lab", "allowqos=gold", "denyqos=normal"]
        # From 23.11, what an account may use is open to those below it.
        own = "school" if release() >= "23.11" else "lab"
        create = ("scontrol", "create")
        rig.run(*create, "partitionname=own", "nodes=n6", f"allowaccounts={own}")
        for number, rule in enumerate(rules, 1):
            rig.run(*create, f"partitionname=p{number}", f"nodes=n{number}", rule)
        rig.serve(policy="idle_time = 1s\nstall_time = 1h")
        expect(rig, ["-p own,p1,p2,p3,p4"], 1, "n6")


def a_pass_is_asked_for():
    never = "SchedulerParameters=sched_interval=3600,bf_interval=3600,batch_sched_delay=0"
    with Rig(never) as rig:

        def passes():
            return int(rig.run("sdiag").partition("Total cycles:")[2].split()[0])

        rig.update("n1", "comment=rack 3")
        rig.wait_done(rig.sbatch())
        for _ in range(3):  # more than the passes that may still be due
            before = passes()
            rig.plugin("schedule")
            rig.wait(lambda before=before: passes() > before, 30)
        assert "Comment=rack 3" in rig.run("scontrol", "show", "node", "n1")


SCENARIOS = [
    case(threads_and_memory),
    case(devices),
    case(access_islands_and_weights),
    case(gpus_for_tasks_and_named_nodes),
    case(stale_licences),
    case(a_pass_is_asked_for),
    case(accounts_and_qos, full=True),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_first_guess_starts_the_job(outcome, scenario, require_accounting):
    if scenario.func is accounts_and_qos:
        require_accounting()
    outcome(scenario)


@pytest.fixture(scope="module", autouse=True)
def _slurm(require):
    require(AVAILABLE, NEEDS)
    require(shutil.which("setpriv") and shutil.which("flock"), "setpriv and flock")
