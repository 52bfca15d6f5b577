"""Preemption, shared cores, rolling reboots and health checks, with `sleeping = drained`."""

import pytest

from clues.managers.memory import remembered
from clues.managers.plugin_io import MARK
from clues.managers.slurm import health_check
from clues.managers.slurm.drains import drain, resume
from clues.managers.slurm.nodes import SLEEPERS
from tests.support.scripts import write_script
from tests.support.slurm_records import cluster, meaning, read, record

IDLE = [record(f"n{number}", "IDLE") for number in range(1, 5)]
BY_TIER = {"PreemptType": "preempt/partition_prio"}
BY_QOS = {"PreemptType": "preempt/qos", "AccountingStorageType": "accounting_storage/slurmdbd"}
CHECKED = {"HealthCheckProgram": "/nodes/only/check", "HealthCheckInterval": "300 sec"}


def needed_on():
    return " ".join(name for name, node in read().items() if node.needed_on)


@pytest.mark.parametrize(
    ("low", "high", "last_node", "expected"),
    [
        ("", "", "Weight=1", "n1 n2 n3 n4"),
        ("", "", "Weight=2", "n1 n2 n3"),
        ("PreemptMode=OFF", "", "Weight=1", ""),
        ("", "State=INACTIVE", "Weight=1", ""),
    ],
)
def test_preemption_by_partition(replay, low, high, last_node, expected):
    nodes = [record(f"n{number}", "IDLE", more="Weight=1") for number in (1, 2, 3)]
    partitions = (
        f"PartitionName=low Nodes=n[1-4] PriorityTier=1 {low}\n"
        f"PartitionName=high Nodes=n[2-3] PriorityTier=5 {high}\n"
    )
    replay(cluster(*nodes, record("n4", "IDLE", more=last_node), partitions=partitions, **BY_TIER))
    assert needed_on() == expected


@pytest.mark.parametrize(
    ("sacctmgr", "expected"),
    [
        ("echo 'normal||cluster'", ""),
        ("echo 'normal||cluster'; echo 'urgent|normal|cluster'", "n1 n2"),
        ("echo 'normal||within,requeue'", "n1 n2 n3 n4"),
        ("exit 1", "n1 n2 n3 n4"),
        ("exec sleep 600", "n1 n2 n3 n4"),
    ],
)
def test_preemption_by_qos(replay, tmp_path, sacctmgr, expected):
    write_script(tmp_path / "sacctmgr", sacctmgr)
    partitions = "PartitionName=a Nodes=n[1-2]\nPartitionName=b Nodes=n[3-4] DenyQos=Urgent\n"
    replay(cluster(*IDLE, partitions=partitions, **BY_QOS))
    assert needed_on() == expected
    # An outage of slurmdbd changes nothing.
    write_script(tmp_path / "sacctmgr", "exit 1")
    with remembered("qos") as known:
        known["asked_at"] = 0
    assert needed_on() == expected


@pytest.mark.parametrize(
    ("rules", "mode", "expected"),
    [
        ({"n[1-2]": "FORCE:2", "n[2-3]": "YES:4", "n4": "FORCE:4"}, "OFF", "n1 n2"),
        ({"n[1-2]": "FORCE:1", "n[2-3]": "NO"}, "OFF", ""),
        ({"n[1-2]": "FORCE:1", "n[2-3]": "FORCE:1"}, "OFF", "n1 n2 n3"),
        ({"n[1-2]": "NO", "n[2-3]": "NO"}, "GANG", "n1 n2 n3"),
        ({"n[1-2]": "NO", "n[3-4]": "NO"}, "GANG", ""),
    ],
)
def test_shared_cores(replay, rules, mode, expected):
    lines = (f"PartitionName={n} Nodes={n} OverSubscribe={rule}\n" for n, rule in rules.items())
    replay(cluster(*IDLE, partitions="".join(lines), PreemptMode=mode))
    assert needed_on() == expected


ASLEEP = ("DOWN+DRAIN+NOT_RESPONDING", MARK)
ISSUED = ("DOWN+DRAIN+REBOOT_ISSUED+NOT_RESPONDING", "kernel : reboot issued")
TIMED_OUT = ("DOWN+NOT_RESPONDING", "kernel : reboot issued : reboot timed out")


def after_polls(replay, *polls, **settings):
    """What the last poll makes of n1, and the updates from then on."""
    for poll in polls:
        updates = replay(cluster(record("n1", *poll), **settings))
        node = read()["n1"]
    return meaning(node), updates


@pytest.fixture
def _still(monkeypatch):
    """So that a node's start time is the same at each poll."""
    monkeypatch.setattr("time.time", lambda: 1_800_000_000.0)


@pytest.mark.usefixtures("_still")
@pytest.mark.parametrize(
    ("polls", "expected"),
    [
        ([ASLEEP, ISSUED, TIMED_OUT], "down"),
        ([("DOWN+NOT_RESPONDING", "Not responding"), ISSUED], "down"),
        ([("IDLE+DRAIN+REBOOT_REQUESTED", MARK)], "down"),
        ([ASLEEP, ISSUED, ("IDLE+DRAIN", ISSUED[1], 1)], "free drained"),
        ([ASLEEP, (*ISSUED, 900, "NextState=DOWN"), TIMED_OUT], "offline"),
        ([ASLEEP, ISSUED, (ISSUED[0], "bad fan")], "offline"),
        ([ASLEEP, (ASLEEP[0], "bad fan"), ISSUED], "offline"),
        ([ASLEEP, ("MIXED+DRAIN+REBOOT_REQUESTED", "kernel", 1)], "offline"),
        ([("IDLE",), ISSUED, TIMED_OUT], "offline"),  # it was up, and its reboot has failed
    ],
)
def test_a_reboot_takes_no_sleeping_node_from_us_but_a_drain_does(replay, polls, expected):
    assert after_polls(replay, *polls)[0] == expected


@pytest.mark.usefixtures("_still")
@pytest.mark.parametrize(("more", "expected"), [("", "offline"), ("NextState=RESUME", "down")])
def test_a_reason_from_while_the_daemon_was_down_may_be_a_drains(replay, more, expected):
    after_polls(replay, ASLEEP)
    with remembered(SLEEPERS) as known:
        known["seen_at"] -= 120
    assert after_polls(replay, (*ISSUED, 900, more))[0] == expected


@pytest.mark.usefixtures("_still")
def test_a_missed_reboot_is_called_off_before_the_boot_and_never_by_a_resume(replay):
    _, updates = after_polls(replay, ASLEEP, ISSUED)
    resume(["n1"])
    assert not updates()
    drain(["n1"])
    assert updates()[:2] == ["nodename=n1 state=resume", f"nodename=n1 state=drain reason={MARK}"]


def test_a_node_whose_reason_nhc_has_written_back_is_handed_to_it(replay):
    settings = {**CHECKED, "HealthCheckProgram": "/nodes/only/nhc"}
    updates = replay(cluster(*IDLE, **settings))
    drain(["n1"])
    reason = updates()[0].partition("reason=")[2]
    rewritten = record("n2", "DOWN+DRAIN", " ".join(reason.split()), uptime=1)
    updates = replay(cluster(record("n1", "DOWN+DRAIN", reason, uptime=1), rewritten, **settings))
    resume(["n1", "n2"])
    handed_over = f"nodename=n2 state=drain reason={health_check.HANDED_TO_NHC}"
    assert updates() == [handed_over, "nodename=n1 state=idle reason=none"]


def test_a_boot_without_our_drain_is_ours_once_and_a_later_reboot_is_not(replay):
    rebooted = ("DOWN", "Node unexpectedly rebooted", 1)
    after_polls(replay, ASLEEP, **CHECKED)
    resume(["n1"])
    assert after_polls(replay, ("IDLE+NOT_RESPONDING",), rebooted, **CHECKED)[0] == "free drained"
    assert after_polls(replay, ("IDLE", "", 1), rebooted, **CHECKED)[0] == "offline"
