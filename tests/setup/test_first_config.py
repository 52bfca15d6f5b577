import socket

import pytest

from clues.cli.main import main
from clues.config import load
from clues.model.watts import Watts
from tests.support import slurm_replay
from tests.support.scripts import write_script
from tests.support.slurm_records import cluster, record


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    """Runs `init` where no manager is installed but those that the test writes."""
    monkeypatch.setenv("PATH", str(tmp_path / "path"))

    def run(*options, nodes=()):
        if nodes:
            body = "\n".join(f"echo '{line}'" for line in nodes)
            write_script(tmp_path / "plugins/batch/batch.nodeinfo", body)
        status = main(["init", "-c", str(tmp_path / "clues.conf"), *options])
        return status, "".join(capsys.readouterr())

    return run


def test_it_writes_a_dry_run_with_a_group_for_each_kind_of_node(init, tmp_path):
    small, big = "total_slots=4;free_slots=4", "total_slots=8;free_slots=8;total_gpus=2"
    status, said = init(nodes=[f"n1;free;{small}", f"n2;down;{small}", f"g1;free;{big}"])
    assert status == 0
    assert "Found batch with 3 nodes" in said
    assert f"clues doctor -c {tmp_path}/clues.conf" in said
    config = load(tmp_path / "clues.conf")
    assert (config.settings.policy.dry_run, config.settings.policy.mode) == (True, "adaptive")
    assert [manager.name for manager in config.settings.managers] == ["batch"]
    groups = {group.name: group.nodes for group in config.settings.groups}
    assert groups == {"4cpu": ("n1", "n2"), "8cpu-2gpu": ("g1",)}
    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"bin", "clues.conf", "clues.env", "plugins"}


def test_the_commented_bmc_keys_work_once_uncommented(init, tmp_path):
    init(nodes=["n1;free"])
    path = tmp_path / "clues.conf"
    path.write_text(path.read_text().replace("\n;bmc", "\nbmc").replace("= script", "= ipmi"))
    assert load(path).power["default"].bmc_password_file == str(tmp_path / "bmc-password")


def test_the_built_in_watts_are_shown_but_not_set(init, tmp_path):
    init(nodes=["n1;free"])
    path = tmp_path / "clues.conf"
    assert not [line for line in path.read_text().splitlines() if "_watts" in line.split(";")[0]]
    path.write_text(
        path.read_text().replace(f";idle_watts = {Watts.idle_watts}", "idle_watts = 90")
    )
    assert load(path).settings.default_group.watts == Watts(idle_watts=90)


def test_it_overwrites_nothing(init, tmp_path):
    (tmp_path / "clues.conf").write_text("mine")
    status, said = init(nodes=["n1;free"])
    assert (status, "exists" in said, (tmp_path / "clues.conf").read_text()) == (1, True, "mine")


def test_the_head_is_excluded_if_it_is_also_a_node(init, tmp_path):
    assert init(nodes=[f"{socket.gethostname()};free", "n1;free"])[0] == 0
    assert load(tmp_path / "clues.conf").settings.excluded == (socket.gethostname(),)


def test_it_opens_with_what_it_found_although_another_manager_is_installed(init, tmp_path):
    write_script(tmp_path / "path/qhost", f"echo {'no qmaster ' * 30} >&2; exit 1")
    status, said = init(nodes=["n1;free"])
    first, second, *_ = said.splitlines()
    assert (status, first) == (0, "Found batch with 1 node: n1")
    assert second.startswith("Left out gridengine") and "qmaster" not in said


def test_with_no_manager_that_answers_it_says_why_and_can_be_told_one(init, tmp_path):
    write_script(tmp_path / "path/scontrol", "echo Unable to contact controller >&2; exit 1")
    status, said = init()
    assert status == 1
    assert "slurm does not answer: slurm.nodeinfo exited with 1" in said
    assert "Unable to contact controller" in said
    assert init("--manager", "slurn")[0] == 2
    assert not (tmp_path / "clues.conf").exists()
    assert init("--manager", "slurm")[0] == 0
    assert load(tmp_path / "clues.conf").settings.managers[0].name == "slurm"


def test_the_idle_times_of_a_slurm_that_saves_power_in_some_partitions_carry_over(init, tmp_path):
    own = {"SuspendProgram": "/bin/false", "ResumeProgram": "/bin/true", "SuspendTime": "INFINITE"}
    own.update(SuspendTimeout="30 sec", ResumeTimeout="1800 sec", SlurmUser="slurm(64030)")
    partitions = (
        "PartitionName=a Nodes=n[1-3] SuspendTime=300\nPartitionName=b Nodes=n3 SuspendTime=3661\n"
    )
    nodes = (record(f"n{number}", "IDLE") for number in range(1, 5))
    (tmp_path / "path").mkdir()
    slurm_replay.install(cluster(*nodes, partitions=partitions, **own), tmp_path / "path")
    assert "take SuspendTime out of the lines of these partitions: a, b" in init()[1]
    settings = load(tmp_path / "clues.conf").settings
    assert [settings.group_of(node).rules.idle_time for node in ("n1", "n3")] == [300, 3661]
    assert settings.policy.mode == "fixed"
    assert settings.excluded == ("n4",) and settings.default_group.rules.boot_timeout == 1800
    assert "-u slurm -- /bin/true" in (tmp_path / "bin/bootnode").read_text()
    assert init()[0] == 1
