import pytest

from clues.managers.plugin_io import MARK
from clues.managers.slurm.drains import drain, resume
from clues.managers.slurm.node import HIDDEN
from tests.support.slurm_records import SET_UP, cluster, meaning, read, record
from tests.support.slurm_replay import load


def check(replay, cases, **settings):
    replay(cluster(*(record(f"n{n}", *case) for n, case in enumerate(cases)), **settings))
    assert dict(zip(cases, map(meaning, read().values()))) == cases


@pytest.mark.parametrize("release", ["22.05", "24.11", "26.05"])
def test_every_release(replay, release):
    replay(load(release))
    nodes = read()
    assert [meaning(node) for node in nodes.values()] == [
        "offline" if name == "n2" else "free drained" for name in nodes
    ]
    gpu = nodes["n7"]
    assert (len(nodes), gpu.total_slots, gpu.free_slots) == (8, 8, 7)
    free = {"cores": 7, "sockets": 8, "mem": 31900, "mem_per_thread": 31900}
    assert dict(gpu.free) == {**free, "gpus": 1, "gpus.a100": 1}
    assert nodes["n5"].attributes["queues"] == "batch,big"
    assert nodes["n5"].attributes["keywords"].startswith("amd,bigmem,rack2")


def test_states(replay):
    cases = {
        ("IDLE+PLANNED+DYNAMIC_NORM",): "free",
        ("MIXED",): "free",
        ("IDLE+NOT_RESPONDING",): "down",
        ("IDLE+CLOUD+POWERED_DOWN",): "down",
        ("IDLE+DRAIN", MARK): "free drained",
        ("IDLE+DRAIN", HIDDEN): "free drained",
        ("DOWN+DRAIN", MARK): "free drained",
        ("DOWN+DRAIN", MARK, None): "down drained",
        ("UNKNOWN+DRAIN", MARK, None): "down drained",
        ("DOWN+DRAIN+NOT_RESPONDING", f"{MARK} : Not responding"): "down drained",
        ("DOWN+NOT_RESPONDING", "Not responding"): "down",
        ("DOWN+NOT_RESPONDING", "none : Not responding"): "down",
        ("IDLE+DRAIN", "none"): "offline",
        ("DOWN+NOT_RESPONDING", "Node unexpectedly rebooted"): "down",
        ("DOWN", "Node unexpectedly rebooted"): "offline",
        ("DOWN+NOT_RESPONDING", "dead disk"): "offline",
        ("DOWN+DRAIN+NOT_RESPONDING", "Not responding"): "offline",
        ("IDLE+DRAIN", f"{MARK}, but broken"): "offline",
        ("IDLE+DRAIN", f"repair, was {MARK}"): "offline",
        ("DOWN+DRAIN+INVALID_REG", MARK): "offline",
        ("IDLE+REBOOT_REQUESTED",): "offline",
        ("UNKNOWN", "", None): "unknown",
        ("IDLE", "", None): "unknown",
        ("IDLE+NEVER_SEEN",): "unknown",
    }
    check(replay, cases)


def test_states_when_sleeping_nodes_stay_schedulable(replay, monkeypatch):
    monkeypatch.setenv("CLUES_SLEEPING", "schedulable")
    cases = {
        ("IDLE+POWER_DOWN",): "free",  # it can still be given a job
        ("IDLE+POWERING_DOWN",): "free drained unoffered",
        ("IDLE+DRAIN+NOT_RESPONDING+POWERING_DOWN", HIDDEN): "free drained hidden",
        ("UNKNOWN+POWERED_DOWN",): "down drained unoffered",
        ("IDLE+DRAIN", HIDDEN): "free hidden",
        ("DOWN+POWERED_DOWN", f"{HIDDEN} : ResumeTimeout reached"): "down drained hidden",
        ("IDLE+DRAIN",): "offline",
        ("IDLE+POWERED_DOWN",): "down drained",
        ("MIXED+NOT_RESPONDING+POWERING_UP",): "down wanted",
        ("DOWN+POWERED_DOWN+NOT_RESPONDING", "ResumeTimeout reached"): "down",
        ("DOWN+DRAIN+NOT_RESPONDING", MARK): "down",
        ("IDLE+DRAIN+POWERED_DOWN", "repair"): "offline",
    }
    check(replay, cases, **SET_UP)


def test_any_job_shows(replay):
    capture = cluster(record("n1", "IDLE"), record("n2", "IDLE+COMPLETING"), record("n3", "IDLE"))
    replay({**capture, "rows": ["n1"]})
    assert [node.free_slots for node in read().values()] == [7, 7, 8]


def test_threads_of_one_core_are_not_two_cores(replay):
    replay(cluster(record("n1", "MIXED", more="CPUAlloc=2 ThreadsPerCore=2")))
    node = read()["n1"]
    assert (dict(node.total)["cores"], dict(node.free)["cores"]) == (4, 3)


def test_a_node_under_maintenance_stays_on(replay):
    replay(cluster(record("n1", "IDLE+MAINTENANCE+RESERVED")))
    assert not read()["n1"].off_when_idle


def mixed_owners():
    return cluster(
        record("n1", "IDLE"),
        record("n2", "IDLE+DRAIN", "repair"),
        record("n3", "DOWN+NOT_RESPONDING", "Not responding"),
        record("n4", "IDLE+DRAIN", MARK),
        record("n5", "DOWN+DRAIN", MARK, uptime=1),
        record("n6", "MIXED+DRAIN", MARK, uptime=1),
        record("n7", "IDLE"),
    )


def test_drain_skips_what_is_drained_already(replay):
    updates = replay(mixed_owners())
    assert drain(["n1", "n2", "n3", "n4", "gone"]) == ["-found_mark;n4"]
    assert updates() == [f"nodename=n[1,3] state=drain reason={MARK}"]


def test_resume_lifts_only_our_drain_and_sets_idle_only_what_is_fresh_and_empty(replay):
    updates = replay(mixed_owners())
    resume([f"n{number}" for number in range(1, 8)])
    assert updates() == [
        "nodename=n5 state=idle reason=none",
        "nodename=n[4,6] state=resume reason=none",
    ]


def test_a_node_in_no_partition_stays_on_and_offers_nothing(replay):
    replay(cluster(record("n1", "IDLE"), record("login", "IDLE", partitions="")))
    found = [(meaning(node), node.total_slots, node.off_when_idle) for node in read().values()]
    assert found == [("free", 8, True), ("free", 0, False)]


@pytest.mark.parametrize("release", ["22.05", "24.11", "26.05"])
def test_only_an_idle_node_says_when_it_was_last_busy(replay, release):
    replay(load(release))
    nodes = read()
    assert nodes["n7"].last_busy == ""
    assert float(nodes["n1"].last_busy) > 1.7e9
