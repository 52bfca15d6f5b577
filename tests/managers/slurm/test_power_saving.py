"""What the plugin makes of slurm.conf: its set-up, its exclusions and its preemption."""

import shlex
import socket
from dataclasses import replace

import pytest

from clues.config import load
from clues.managers.lines import Reader
from clues.managers.memory import remembered
from clues.managers.plugin_io import MARK
from clues.managers.slurm.drains import drain
from clues.managers.slurm.hiding import hide
from clues.managers.slurm.node import HIDDEN
from clues.managers.slurm.nodes import NOTES, nodeinfo
from clues.setup.survey import survey
from tests.support import slurm_replay
from tests.support.scripts import write_script
from tests.support.slurm_records import SET_UP, cluster, meaning, read, record

IDLE = [record(f"n{number}", "IDLE") for number in range(1, 5)]


@pytest.fixture(autouse=True)
def _schedulable(replay, monkeypatch):
    monkeypatch.setenv("CLUES_SLEEPING", "schedulable")


def lacking():
    reader = Reader("slurm")
    assert not reader.nodes("\n".join(nodeinfo()))[2]
    return reader.not_set_up


def kept_on():
    return [name for name, node in read().items() if not node.off_when_idle]


def test_what_slurm_conf_lacks_is_named_and_our_old_drains_show_meanwhile(replay):
    replay(cluster(record("n1", "DOWN+DRAIN+NOT_RESPONDING", MARK), SuspendTime="INFINITE"))
    assert "has no SuspendProgram, ResumeProgram, SuspendTime" in lacking()
    assert meaning(read()["n1"]) == "down drained"
    here = {"SlurmctldHost[0]": f"{socket.gethostname()}(127.0.0.1)"}
    replay(cluster(*IDLE, **{**SET_UP, **here, "ResumeProgram": "/gone/ResumeProgram"}))
    assert "/gone/ResumeProgram, is missing" in lacking()


def test_a_wrapper_a_partitions_timer_or_a_controller_elsewhere_will_do(replay, tmp_path):
    wrapper = write_script(tmp_path / "wake up", f'exec python3 {SET_UP["ResumeProgram"]} "$@"')
    for change in (
        {"ResumeProgram": wrapper},
        {"ResumeProgram": "/on/the/controller/ResumeProgram"},
        {"SuspendTime": "INFINITE", "partitions": "PartitionName=p SuspendTime=31536000"},
    ):
        replay(cluster(*IDLE, **{**SET_UP, **change}))
        assert not lacking()


def test_nodes_that_a_sites_own_programs_have_put_to_sleep_are_theirs(replay):
    states = ("IDLE", "IDLE+POWERED_DOWN", "MIXED+POWERING_UP")
    nodes = (record(f"n{number}", state) for number, state in enumerate(states))
    replay(cluster(*nodes, **{**SET_UP, "ResumeProgram": "/bin/true"}))
    assert "does not call clues" in lacking()
    assert [meaning(node) for node in read().values()] == ["free", "offline", "offline"]


def test_a_daemon_that_slurm_does_not_call_leaves_the_nodes_alone(replay, tmp_path, monkeypatch):
    config, states = tmp_path / "it's here.conf", ("IDLE", "IDLE+POWERED_DOWN", "IDLE+POWER_DOWN")
    config.write_text("[server]\nstate_dir = first\n")
    wrapper = write_script(tmp_path / "wake", f"CLUES_CONFIG={shlex.quote(str(config))} wake")
    nodes = [record(f"n{number}", state) for number, state in enumerate(states)]
    nodes += [
        record("n3", "IDLE+DRAIN", HIDDEN),
        record("n4", "DOWN+NOT_RESPONDING", "Not responding"),
    ]
    replay(cluster(*nodes, **{**SET_UP, "ResumeProgram": wrapper}))
    monkeypatch.setenv("CLUES_DAEMON", str(tmp_path / "second"))
    assert not lacking()  # no daemon has run there
    (tmp_path / "first").mkdir()
    (tmp_path / "first/address").touch()
    assert f"calls the clues daemon of {config}" in lacking()
    assert [meaning(node) for node in read().values()] == ["free", *["offline"] * 4]
    (tmp_path / "link").symlink_to("first")
    monkeypatch.setenv("CLUES_DAEMON", str(tmp_path / "link"))
    assert not lacking()


def test_the_doctor_does_not_take_itself_for_a_second_daemon(tmp_path, monkeypatch):
    config = tmp_path / "clues.conf"
    config.write_text("[server]\nstate_dir = state\n[manager slurm]\n")
    (tmp_path / "state").mkdir()
    (tmp_path / "state/address").touch()
    wrapper = write_script(tmp_path / "wake", f"CLUES_CONFIG={config} wake")
    asleep = cluster(record("n1", "IDLE+POWERED_DOWN"), **{**SET_UP, "ResumeProgram": wrapper})
    slurm_replay.install(asleep, tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    site = load(config)
    for folder, expected in (("state", "down drained"), ("another", "offline")):
        server = replace(site.server, state_dir=str(tmp_path / folder))
        assert meaning(*survey(*site.settings.managers, server).nodes) == expected


@pytest.mark.parametrize("index", [0, 1])
def test_so_does_one_beside_a_backup_controller(replay, index):
    hosts = {f"SlurmctldHost[{each}]": "elsewhere(10.0.0.1)" for each in (0, 1)}
    replay(cluster(*IDLE, **{**SET_UP, **hosts, f"SlurmctldHost[{index}]": socket.gethostname()}))
    assert ("Run clues on elsewhere alone" in lacking()) == bool(index)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"SuspendExcNodes": "n[1,3],n4"}, "n1 n3 n4"),
        ({"SuspendExcNodes": "ALL"}, "n1 n2 n3 n4"),
        ({"SuspendExcNodes": "n[2-4]:2,n1"}, "n1 n2 n3"),
        ({"SuspendExcParts": "p,absent", "partitions": "PartitionName=p Nodes=n[2-3]"}, "n2 n3"),
        ({"partitions": "PartitionName=p Nodes=n4 SuspendTime=INFINITE"}, "n4"),
        ({"SuspendExcNodes": "(null)", "SuspendExcStates": "(null)"}, ""),
    ],
)
def test_exclusions(replay, settings, expected):
    replay(cluster(*IDLE, **settings))
    assert kept_on() == expected.split()


@pytest.mark.parametrize(("release", "expected"), [("22.05.8", ["n3", "n4"]), ("24.11.5", ["n3"])])
def test_a_count_is_of_nodes_that_stay_up_as_that_release_counts_them(replay, release, expected):
    nodes = record("n1", "IDLE+DRAIN", MARK), record("n2", "MIXED"), *IDLE[2:]
    replay(cluster(*nodes, SuspendExcNodes="n[1-4]:2", SLURM_VERSION=release))
    assert kept_on() == expected


def test_excluded_states_but_not_those_of_our_own_making(replay):
    nodes = record("n1", "IDLE+PLANNED"), record("n2", "IDLE+DRAIN", MARK), *IDLE[2:]
    replay(cluster(*nodes, SuspendExcStates="drain,Plan"))
    assert kept_on() == ["n1"]


def test_node_sets_are_looked_up_and_if_that_fails_every_node_stays_on(replay, tmp_path):
    conf, nodes = tmp_path / "slurm.conf", [record("n0", "IDLE", more="AvailableFeatures=a,ib")]
    replay(cluster(*nodes, *IDLE, SuspendExcNodes="fast,few,retired", SLURM_CONF=conf))
    assert len(kept_on()) == 5
    conf.write_text("nodeset=fast Feature=ib # Nodes=n1\nInclude more.conf\n")
    (tmp_path / "more.conf").write_text("NodeSet=few \\\n Nodes=n[3-4]\nNodeSet=other Nodes=n2\n")
    assert kept_on() == ["n0", "n3", "n4"]


@pytest.mark.parametrize(
    ("kind", "low_mode", "expected"),
    [
        ("preempt/partition_prio", "REQUEUE", "n2 n3"),
        ("preempt/partition_prio", "OFF", ""),
        ("preempt/qos", "REQUEUE", ""),  # without accounting, no job has a QOS
        ("(null)", "REQUEUE", ""),
    ],
)
def test_the_nodes_for_want_of_which_a_job_could_preempt(replay, kind, low_mode, expected):
    partitions = (
        f"PartitionName=low Nodes=n[1-2] PriorityTier=1 PreemptMode={low_mode}\n"
        "PartitionName=high Nodes=n[2-3] PriorityTier=5 PreemptMode=OFF\n"
        "PartitionName=apart Nodes=n4 PriorityTier=9 PreemptMode=OFF\n"
    )
    replay(cluster(*IDLE, partitions=partitions, PreemptType=kind, **SET_UP))
    assert [name for name, node in read().items() if node.preempts] == expected.split()


def test_hiding_spares_a_node_that_a_job_waits_for_and_closes_the_others_before_their_drain(replay):
    states = ("IDLE+POWERED_DOWN", "MIXED+POWERED_DOWN", "MIXED+POWERING_UP", "MIXED")
    updates = replay(cluster(*(record(f"n{n}", state) for n, state in enumerate(states)), **SET_UP))
    hide(["n0", "n1", "n2", "n3"])
    assert updates() == ["nodename=n0 state=noresp", f"nodename=n[0,3] state=drain reason={HIDDEN}"]


def test_a_drain_whose_reason_a_boot_has_erased_is_not_taken_for_ours(replay):
    for reason, expected in ((HIDDEN, "free hidden"), ("", "offline")):
        replay(cluster(record("n1", "IDLE+DRAIN", reason), **SET_UP))
        assert meaning(read()["n1"]) == expected
    assert "returns it to service" in read()["n1"].held_by


def test_but_it_is_where_slurm_had_given_up_on_a_boot_that_then_ended(replay):
    for state, reason in (("DOWN+DRAIN+POWERED_DOWN", HIDDEN), ("DOWN+DRAIN", "")):
        replay(cluster(record("n1", state, reason), **SET_UP))
        assert read()["n1"].hidden


@pytest.mark.parametrize(("age", "expected"), [(0, "free hidden"), (600, "offline")])
def test_a_node_started_by_hand_is_ours_only_if_it_was_just_seen_asleep(replay, age, expected):
    replay(cluster(record("n1", "IDLE+POWERED_DOWN"), record("n2", "IDLE"), **SET_UP))
    read()
    with remembered(NOTES) as notes:
        notes["asleep"][0] -= age
    replay(
        cluster(*(record(n, "DOWN", "Node unexpectedly rebooted") for n in ("n1", "n2")), **SET_UP)
    )
    assert [meaning(node) for node in read().values()] == [expected, "offline"]


def test_the_drain_and_the_read_after_it_look_at_the_queue_for_themselves(replay):
    updates = replay({**cluster(IDLE[0], **SET_UP), "rows": ["n1"]})
    with remembered(NOTES) as notes:
        notes["suspended"] = []  # as jobinfo saw it before the job on n1 was suspended
    assert read()["n1"].free_slots == 8
    drain(["n1"])
    assert not updates() and read()["n1"].free_slots == 7
