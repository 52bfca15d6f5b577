"""Each manager's checks, over stand-ins for its commands."""

import os

import pytest

from clues.config import parse
from clues.managers.plugin import find_plugin
from clues.model.nodes import NodeReport, Seen
from clues.setup import managers
from clues.setup.managers.site import ManagerSite
from tests.support.scripts import write_script


@pytest.fixture
def check(tmp_path, monkeypatch):
    """The findings that are not fine, for an ordinary user called ana."""
    monkeypatch.setenv("PATH", f"{tmp_path}/path:{os.environ['PATH']}")
    monkeypatch.setenv("PBS_HOME", str(tmp_path))
    (tmp_path / "server_logs").mkdir()
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    monkeypatch.setattr(ManagerSite, "user", "ana")

    def run(name, keys="", **outputs):
        for command, output in outputs.items():
            write_script(tmp_path / "path" / command, f"cat <<'END'\n{output}\nEND")
        config = parse(f"[manager {name}]\n{keys}")
        plugin, nodes = find_plugin(name, tmp_path), [NodeReport("n1", Seen.FREE)]
        found = managers.check(config, config.settings.managers[0], plugin, nodes)
        return [f"{f.level} {f.check}: {f.text}" for f in found if f.level != "ok"]

    return run


@pytest.fixture
def slurm(check, tmp_path):
    prologue = write_script(tmp_path / "prologue", "")
    (tmp_path / "job_submit.lua").write_text(f'local PROLOGUE = "{prologue}"')
    usual = {
        "SlurmUser": "ana(1234)",
        "SLURM_CONF": tmp_path / "slurm.conf",
        "JobSubmitPlugins": "lua",
        "SuspendProgram": "(null)",
        "SuspendTime": "INFINITE",
    }

    def run(keys="sleeping = drained", **changes):
        shown = "\n".join(f"{key:23} = {value}" for key, value in {**usual, **changes}.items())
        return check("slurm", keys, scontrol=shown, sacctmgr=changes.get("Level", "None"))

    return run


def test_the_right_to_drain_in_slurm(slurm):
    assert slurm() == []
    other = {"SlurmUser": "slurm(64030)", "AccountingStorageType": "accounting_storage/slurmdbd"}
    assert slurm(**other, Level="Operator") == ["error drain: ana may not drain nodes in slurm"]
    assert slurm(**other, Level="Administrator") == []


def test_slurms_hook(slurm, tmp_path):
    assert "no submit hook" in slurm(JobSubmitPlugins="(null)")[0]
    (tmp_path / "prologue").unlink()
    assert "which is not an executable file" in slurm()[0]


def test_slurms_own_timer_fights_us_even_in_one_partition(slurm, tmp_path):
    fight = [
        "error manager: Slurm's own power saving is on (SuspendTime=600), and would fight clues"
    ]
    assert slurm(SuspendProgram="/x", SuspendTime="600 sec") == fight
    assert slurm(SuspendProgram="/x") == []
    (tmp_path / "slurm.conf").write_text("PartitionName=p Nodes=n1 SuspendTime=600\n")
    assert slurm(SuspendProgram="/x") == fight


def test_by_default_slurm_needs_our_programs_and_a_sites_own_times_draw_only_warnings(slurm):
    shipped = find_plugin("slurm", "/absent").folder
    right = {key: shipped / key for key in ("SuspendProgram", "ResumeProgram", "PrologSlurmctld")}
    right.update(SuspendTime="31536000 sec", ResumeTimeout="900 sec", JobSubmitPlugins="(null)")

    def levels(keys="", **changes):
        return [line.split()[0] for line in slurm(keys, **{**right, **changes})]

    assert levels() == []
    assert "has no SuspendProgram, ResumeProgram, SuspendTime" in slurm("")[0]
    assert levels(ResumeProgram="/bin/true") == ["error"]
    own_times = {"SuspendTime": "600 sec", "ResumeTimeout": "60 sec", "SuspendTimeout": "900 sec"}
    assert levels(**own_times) == ["warning"] * 3
    checked = "[policy]\nready_check = /bin/true"
    nhc = {"HealthCheckProgram": "/nodes/only/nhc", "HealthCheckInterval": "300 sec"}
    assert levels(**nhc) == ["warning"] and levels(checked, **nhc) == levels(checked)
    assert levels(PrologSlurmctld="/bin/true") == ["warning"]
    assert levels(checked, PrologSlurmctld="/bin/true") == ["error"]


def test_openpbs(check):
    server = "Server head\n    scheduling = True\n    managers = bo@*,\n\tana@head\n enabled = true"
    assert check("openpbs", qmgr=server) == []
    found = check("openpbs", qmgr="Server head\n scheduling = False\n power_provisioning = True")
    assert [line.split(":")[0] for line in found] == [
        *("error drain", "warning manager", "warning manager", "warning hook")
    ]


@pytest.mark.parametrize(
    ("switches_nodes", "found"),
    [("false", []), ("true", ["warning manager: OpenPBS's own power management is on"])],
)
def test_the_power_hook_of_openpbs_fights_us_only_if_it_switches_nodes(
    check, switches_nodes, found
):
    server = "managers = ana@head\n enabled = true\n power_provisioning = True\n"
    config = f'"power_ramp_rate_enable": false,\n"power_on_off_enable": {switches_nodes},'
    assert check("openpbs", qmgr=server + config) == found


def test_it_says_where_an_admins_second_drain_could_not_be_seen(check, tmp_path, monkeypatch):
    def unseen(manager, **outputs):
        return [line for line in check(manager, **outputs) if "will reopen it" in line]

    monkeypatch.setenv("PBS_SERVER_HOME", str(tmp_path / "elsewhere"))
    assert unseen("torque", qmgr="") and not unseen("openpbs", qmgr="")
    monkeypatch.setenv("SGE_ROOT", str(tmp_path))
    monkeypatch.delenv("SGE_CELL", raising=False)
    (tmp_path / "default/common").mkdir(parents=True)
    (tmp_path / "default/common/bootstrap").write_text(f"qmaster_spool_dir {tmp_path}\n")
    assert "cannot be read" in unseen("gridengine", qconf="loglevel log_info")[0]
    (tmp_path / "messages").touch()
    assert not unseen("gridengine", qconf="loglevel log_info")
    assert not unseen("gridengine", qconf="loglevel log_warning")  # the first drain raises it
    lowered_again = "loglevel log_warning\nclues_disabled clues_disabled STRING"
    assert "loglevel" in unseen("gridengine", qconf=lowered_again)[0]


def test_a_ready_check_is_said_to_silence_a_health_check_on_drained_nodes(slurm):
    own = {"HealthCheckProgram": "/nodes/only/check", "HealthCheckInterval": "300 sec"}
    assert slurm(**own) == []
    (found,) = slurm("sleeping = drained\n[policy]\nready_check = /bin/true", **own)
    assert "HealthCheckProgram" in found


def test_torque(check, tmp_path, monkeypatch):
    monkeypatch.setenv("PBS_SERVER_HOME", str(tmp_path))
    server = "Server head\n\toperators = ana@head"
    assert "no submit hook" in check("torque", qmgr=server)[0]
    shipped = find_plugin("torque", tmp_path).folder
    (tmp_path / "torque.cfg").write_text(f"SUBMITFILTER {shipped}/submit_filter\n")
    assert check("torque", qmgr=server) == []


def test_htcondor(check):
    assert check("htcondor", condor_ping="ADMINISTRATOR FS ALLOW", condor_config_val="MASTER") == []
    found = check("htcondor", condor_ping="ADMINISTRATOR FAIL", condor_config_val="MASTER, ROOSTER")
    assert [line.split(":")[0] for line in found] == ["error drain", "error manager"]
