import re
import shlex

import pytest

from clues.managers.lines import marks_found
from clues.managers.plugin_io import MARK
from tests.support.openpbs import capture, mixed_jobs, replay, scheduler, server
from tests.support.pbs import summary
from tests.support.pbs_commands import as_text

IDLE = "01-idle.pbsnodes-av.txt"


@pytest.fixture
def pbs(tmp_path):
    return replay(tmp_path, IDLE)


def test_the_idle_capture(pbs):
    idle = {f"node0{number}": "free 8/8" for number in range(1, 9)}
    assert summary(pbs.nodes()) == {**idle, "node07": "down 1/1"}


def test_the_mixed_capture(tmp_path):
    nodes = replay(tmp_path, jobs=mixed_jobs()).nodes()
    assert summary(nodes) == {
        "node01": "free 8/8",
        "node02": "busy 0/8",
        "node03": "busy 0/8",
        "node04": "offline 5/8",
        "node05": "down 8/8 ours",
        "node06": "down 8/8",
        "node07": "down 1/1",
        "node08": "free 4/8",
    }
    assert dict(nodes["node06"].total) == {"gpus": 2, "mem": 131072, "scratch": 102400}
    assert dict(nodes["node08"].free) == {"mem": 16384}
    assert nodes["node06"].attributes["queues"] == "gpuq"
    assert nodes["node05"].attributes["queues"] == "fastq,limitq,stoppedq,workq"


def test_the_reservation_capture(tmp_path):
    pbs = replay(tmp_path, "06-resv.pbsnodes-av.txt")
    pbs.output("drain", "node01")
    nodes = pbs.nodes()
    assert [name for name, node in nodes.items() if not node.off_when_idle] == ["node01"]
    expected = {"node01": "free 8/8", "node03": "down 8/8 ours", "node04": "offline 8/8"}
    assert expected.items() <= summary(nodes).items()


def test_the_capture_after_a_restart(tmp_path):
    nodes = replay(tmp_path, "07-server-restart.pbsnodes-av.json").nodes()
    up = {name: node.state.value for name, node in nodes.items() if node.state.value != "down"}
    # No comment is left, and the capture has no resource of ours: no drain can be claimed.
    offline = dict.fromkeys(["node03", "node04", "node08"], "offline")
    assert up == {"node01": "busy", "node06": "free", **offline}
    assert (nodes["node01"].last_busy, nodes["node06"].last_busy) == ("", "1798218612")


def test_every_state(pbs):
    meanings = {
        "job-busy": "busy",
        "job-exclusive,resv-exclusive": "busy",
        "busy": "busy",
        "down,provisioning": "busy",
        "wait-provisioning": "busy",
        "job-busy,down": "down",
        "stale": "down",
        "sleep": "offline",
        "maintenance": "offline",
        "down,unresolvable": "offline",
        "offline,job-exclusive": "offline",
        "down,offline": "offline",
        "state-unknown": "unknown",
        "<various>": "unknown",
        "free,new-word": "unknown",
    }
    with pbs.state() as state:
        state["nodes"] = {f"n{n}": {"state": text} for n, text in enumerate(meanings)}
    assert dict(zip(meanings, (node.state.value for node in pbs.nodes().values()))) == meanings


@pytest.mark.parametrize(
    ("state", "host"), [("offline", "offline 8/8"), ("down", "unknown 8/8"), ("stale", "free 4/4")]
)
def test_one_vnode_of_a_host(pbs, state, host):
    pbs.change("node08[1]", state=state)
    assert summary(pbs.nodes())["node08"] == host


def test_a_job_shows_even_if_it_holds_no_cpu(tmp_path):
    pbs = replay(tmp_path, IDLE, mixed_jobs("4").replace("job_state = R", "job_state = S"))
    pbs.change("node01", jobs="9.head/0")
    busy = {name for name, node in pbs.nodes().items() if node.free_slots < node.total_slots}
    assert busy == {"node01", "node04"}


def test_the_keep_alive_resource(pbs):
    pbs.change("node01", **{"resources_available.keep_alive": "False"})
    pbs.change("node08[1]", **{"resources_available.keep_alive": "True"})
    assert [name for name, node in pbs.nodes().items() if not node.off_when_idle] == ["node08"]


def test_drain_and_resume_can_be_repeated_and_leave_no_trace(pbs):
    pbs.change("node02", comment="rack 4")
    with pbs.state() as before:
        hosts = ["node01", "node02", "node07", "node08"]
    assert [marks_found(pbs.output("drain", *hosts, "nosuch")) for _ in range(2)] == [[], hosts]
    assert [name for name, node in pbs.nodes().items() if node.drained] == hosts
    assert pbs.node("node02")["comment"] == f"{MARK} (was: rack 4)"
    for _ in range(2):
        pbs.output("resume", *hosts, "nosuch")
    with pbs.state() as after:
        assert after["nodes"] == before["nodes"]


def test_an_admins_drain_is_left_alone(tmp_path):
    pbs = replay(tmp_path)
    before = pbs.node("node04")
    pbs.output("drain", "node04")
    pbs.output("resume", "node04")
    assert pbs.node("node04") == before and not pbs.calls("qmgr")


def restart_server(pbs):
    with pbs.state() as state:
        for node in state["nodes"].values():
            node.pop("comment", None)


def test_our_drain_outlives_a_restart_of_the_server(pbs):
    pbs.output("drain", "node01")
    restart_server(pbs)
    assert pbs.nodes()["node01"].drained
    pbs.output("resume", "node01")
    assert pbs.node("node01")["state"] == "free"


def test_a_drain_taken_over_stays_the_admins_after_a_restart(pbs):
    pbs.output("drain", "node01")
    pbs.command("pbsnodes", "-o", "-C", "bad disk", "node01")
    assert summary(pbs.nodes())["node01"] == "offline 8/8"
    assert pbs.node("node01")["comment"] == "bad disk"
    restart_server(pbs)
    pbs.output("resume", "node01")
    assert summary(pbs.nodes())["node01"] == "offline 8/8"


def test_our_leftover_comment_does_not_claim_an_admins_next_drain(pbs):
    pbs.output("drain", "node01")
    pbs.command("pbsnodes", "-r", "node01")
    assert not pbs.nodes()["node01"].drained
    pbs.command("pbsnodes", "-o", "node01")
    assert summary(pbs.nodes())["node01"] == "offline 8/8"


@pytest.mark.parametrize(("scheduling", "cycles"), [("True", 1), ("False", 0)])
def test_resume_and_schedule_start_a_cycle_unless_paused(tmp_path, scheduling, cycles):
    pbs = replay(tmp_path)
    pbs.answer("qmgr -c list sched", scheduler(tmp_path, scheduling=scheduling))
    pbs.output("resume", "node05")
    pbs.output("schedule")
    assert len(pbs.calls("qmgr -c set server scheduling=true")) == 2 * cycles


def test_a_long_comment_is_left_as_it_is_and_a_new_one_takes_the_node_over(pbs):
    for name in ("node01", "node02"):
        pbs.change(name, comment="x" * 53)
    pbs.output("drain", "node01", "node02")
    pbs.change("node02", comment="y" * 53)
    assert [name for name, node in pbs.nodes().items() if node.drained] == ["node01"]
    pbs.output("resume", "node01", "node02")
    assert (pbs.node("node01")["state"], pbs.node("node01")["comment"]) == ("free", "x" * 53)
    assert pbs.node("node02")["state"] == "offline"


def test_a_plain_offline_takes_over_our_drain(pbs):
    pbs.output("drain", "node01", "node08")
    pbs.command("pbsnodes", "-o", "node01")
    pbs.output("resume", "node01", "node08")
    assert (pbs.node("node01")["state"], pbs.node("node08")["state"]) == ("offline", "free")


def test_text_that_the_log_only_quotes_neither_takes_a_node_nor_gives_one_back(pbs):
    pbs.output("drain", "node01", "node08")
    pbs.nodes()
    pbs.command("pbsnodes", "-o", "node01")
    (log,) = (pbs.folder / "server_logs").iterdir()
    mark = next(line for line in log.read_text().splitlines() if "node01" in line)
    with log.open("a") as file:
        file.write(f"{mark}\n;;;node;node08;attributes set: state + offline\n")
    pbs.output("resume", "node01", "node08")
    assert (pbs.node("node01")["state"], pbs.node("node08")["state"]) == ("offline", "free")


def test_drained_hosts_sleep_only_under_power_provisioning(pbs):
    pbs.output("drain", "node07")
    assert pbs.nodes()["node07"].drained and "sleep" not in pbs.node("node07")["state"]
    pbs.answer("qstat -Bf", server(power_provisioning="True"))
    pbs.output("drain", "node01")
    assert summary(pbs.nodes())["node01"] == "free 8/8 ours"
    assert all("sleep" in pbs.node(name)["state"] for name in ("node01", "node07"))
    pbs.output("resume", "node01")
    assert pbs.node("node01")["state"] == "free"


@pytest.mark.parametrize(
    ("config", "shared", "any_needed"),
    [("", True, True), ("", False, False), ("preemptive_sched: false ALL\n", True, False)],
)
def test_an_express_queue_keeps_on_all_hosts_of_a_queue_with_which_it_shares_one(
    pbs, config, shared, any_needed
):
    queues = capture("02-mixed.qstat-Qf.txt")
    assert not any(node.needed_on for node in pbs.nodes().values())
    express = {"queue_type": "Execution", "enabled": "True", "started": "True", "Priority": "150"}
    express["default_chunk.cpu_type"] = "rare"
    pbs.answer("qstat -Qf", queues + as_text({"express": express}, "Queue: ", "    "))
    with pbs.state() as state:
        del state["nodes"]["node06"]["queue"]
    pbs.change("node06", **{"resources_available.cpu_type": "rare"})
    (pbs.folder / "sched_config").write_text(config)
    if not shared:
        pbs.change("node06", queue="express")
    needed = {name for name, node in pbs.nodes().items() if node.needed_on}
    assert needed >= {"node01", "node06"} if any_needed else not needed


def test_nothing_is_drained_without_the_lasting_mark(pbs):
    with pbs.state() as state:
        state["failing"] = ["qmgr"]
    assert pbs.script("drain", "node01").returncode == 1
    assert pbs.node("node01")["state"] == "free"


@pytest.mark.parametrize("verb", ["nodeinfo", "jobinfo", "drain", "resume", "schedule"])
def test_a_server_that_is_down_fails_each_script(pbs, verb):
    with pbs.state() as state:
        state["failing"] = [""]
    done = pbs.script(verb, "node01")
    assert (done.returncode, done.stdout) == (1, "") and "cannot connect" in done.stderr


def test_the_replaying_commands_do_what_the_real_ones_did(pbs):
    pbs.command("qmgr", "-c", "create resource power_owner type=string,flag=h")
    checked = 0
    for line in capture("03-drain-transcript.txt").partition("# as an ordinary")[0].splitlines():
        if line.startswith("$ "):
            status = pbs.command(*shlex.split(line[2:])).returncode
        elif line.startswith("   rc="):
            assert status == int(line[6:]), line
        elif seen := re.match(r"   -> (\S+) state=(\S+) comment=(?:'(.*?)'|None)", line):
            node = pbs.node(seen[1])
            assert ("offline" in node["state"], node.get("comment")) == (
                "offline" in seen[2],
                seen[3],
            ), line
            checked += 1
    assert checked > 25
