"""`--from-slurm`, with stand-ins for Slurm's commands that print what 22.05.8 printed."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from clues.base.errors import CluesError
from clues.simulator.logs.loading import LogOptions
from clues.simulator.sites.asking import Patience
from clues.simulator.sites.cluster_file import read_cluster
from clues.simulator.sites.live import from_slurm
from tests.support.cluster import ROOT
from tests.support.scripts import eventually, write_script

SHOWN = Path(__file__).with_name("scontrol")
HOUR, DAY = 3600, 86400
TOOLS = {name: shutil.which(name) for name in ("awk", "cat", "date", "env", "sleep")}
DENIED = "echo 'slurm_load_node error: Access/permission denied' >&2; exit 1"
# It lists the jobs that reach into the period, as slurmdbd does.
SACCT = r"""
for option; do
    case $option in
        --starttime=*) from=$(date -d "${option#*=}" +%s) ;;
        --endtime=*) to=$(date -d "${option#*=}" +%s) ;;
        --format=*) columns=${option#*=} ;;
    esac
done
. "$here/before-sacct"
exec awk -F'|' -v from="$from" -v to="$to" -v columns="$columns" '
    NR == 1 || ($5 < to && ($7 == "Unknown" || $7 >= from)) {
        print (columns == "NodeList" ? $13 : $0)
    }' "$here/sacct.txt"
"""


class StandIns:
    """The cluster has one job running, on n1, and one that ended every six hours for ten days."""

    def __init__(self, folder):
        self.dir, self.now = folder, int(time.time())
        for name, path in TOOLS.items():
            (folder / name).symlink_to(path)
        for name in ("config", "nodes", "partitions", "sacctmgr"):
            shutil.copy(SHOWN / f"{name}.txt", folder)
        self.heading, self.running, self.ended, _ = (SHOWN / "sacct.txt").read_text().splitlines()
        self.rows = []
        for hours in range(243, 0, -6):
            self.add(hours * HOUR, HOUR)
        self.add(HOUR)
        self.script("scontrol", 'for last; do :; done; cat "$here/$last.txt"')
        self.script("sacct", SACCT)
        self.admin_level("None")
        self.before_sacct("")

    def script(self, name, body):
        write_script(self.dir / name, f"here={self.dir}\n{body}")

    def admin_level(self, level):
        self.script("sacctmgr", f'[ "$2" = config ] && cat "$here/sacctmgr.txt" || echo {level}')

    def before_sacct(self, code):
        (self.dir / "before-sacct").write_text(code)

    def refuse(self, what):
        self.change("config", "PrivateData", what)
        self.script("scontrol", f'[ "$4" != {what} ] || {{ {DENIED}; }}; cat "$here/$4.txt"')

    def change(self, file, key, value):
        """The last line with this key, which in sacctmgr's output is slurmdbd's."""
        path = self.dir / f"{file}.txt"
        before, _, after = path.read_text().rpartition(f"\n{key} ")
        path.write_text(f"{before}\n{key} = {value}\n" + after.partition("\n")[2])

    def add(self, ago, run=None):
        cells = (self.ended if run else self.running).split("|")
        start = self.now - ago
        cells[0], cells[3:6] = str(len(self.rows) + 1), [str(start)] * 3
        cells[7] = f"{(run or ago) // DAY}-{(run or ago) % DAY // HOUR:02}:00:00"
        if run:
            cells[6] = str(start + run)
        self.rows.append("|".join(cells))

    def read(self, days=5, database=60, **options):
        (self.dir / "sacct.txt").write_text("\n".join([self.heading, *self.rows, ""]))
        return from_slurm(days * DAY, LogOptions(**options), None, Patience(60, database, lag=0))

    def refusal(self, **options):
        with pytest.raises(CluesError) as error:
            self.read(**options)
        return str(error.value)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """The tests may run as root, from whom Slurm hides nothing."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "getuid", lambda: pwd.getpwnam("nobody").pw_uid)
    return StandIns(tmp_path)


def test_it_reads_the_nodes_and_each_job_once(slurm):
    slurm.add(4 * DAY + HOUR, 3 * DAY)  # in several slices
    workload = slurm.read()
    assert workload.cluster.nodes == read_cluster(SHOWN / "nodes.txt").nodes
    assert workload.cluster.partitions["batch"].is_default
    assert len(workload.jobs) == 22
    assert workload.start == slurm.now - 117 * HOUR
    assert not workload.skipped
    assert not workload.notes


def test_a_job_that_was_requeued_counts_for_each_run(slurm):
    slurm.rows = ["7|" + row.partition("|")[2] for row in slurm.rows]
    assert len(slurm.read().jobs) == 21


def test_what_sacct_is_asked_does_not_depend_on_the_user(slurm, monkeypatch):
    own = {"SLURM_CLUSTERS": "other", "SACCT_FORMAT": "x", "SLURM_TIME_FORMAT": "relative"}
    for key, value in {**own, "TZ": "XXX-13", "SLURM_CONF": "/opt/slurm.conf"}.items():
        monkeypatch.setenv(key, value)
    slurm.before_sacct('env >"$here/env.txt"; echo "$@" >"$here/options"')
    assert len(slurm.read().jobs) == 21
    env = dict(line.partition("=")[::2] for line in (slurm.dir / "env.txt").read_text().split("\n"))
    assert [env.get(key) for key in (*own, "SLURM_CONF")] == [None, None, "%s", "/opt/slurm.conf"]
    options = (slurm.dir / "options").read_text().split()
    assert {"--allusers", "--allocations", "--duplicates", "--local"} < set(options)


@pytest.mark.parametrize("name", ["scontrol", "sacct"])
def test_a_command_that_is_missing_or_fails(slurm, name):
    slurm.script(name, r"printf 'Connection refused\033[2J' >&2; exit 1")
    assert f"{name} failed: Connection refused\\x1b[2J. Try again" in slurm.refusal()
    (slurm.dir / name).unlink()
    assert f"cannot run {name}: No such file or directory. Use a login node" in slurm.refusal()


def test_a_sacct_that_hangs(slurm):
    slurm.before_sacct("exec sleep 600")
    assert "sacct gave no answer in 0.05s" in slurm.refusal(database=0.05)


@pytest.mark.parametrize(
    ("death", "message"),
    [
        ('cat "$here/sacct.txt"; kill -9 $$', "sacct failed: it ended with status -9"),
        ("printf 'JobID|Us'; exit", "cut short"),
        ("echo 'sacct: error: Getting response to message type: 1444' >&2", "Getting response"),
    ],
)
def test_a_sacct_that_dies_half_way_gives_no_figures(slurm, death, message):
    late = f'[ "$columns" != NodeList ] && [ "$to" -ge {slurm.now} ]'
    slurm.before_sacct(f"if {late}; then {death}; fi")
    assert message in slurm.refusal()


def test_warnings_about_slurm_conf_are_no_failure(slurm):
    slurm.before_sacct("echo 'sacct: error: NodeNames=n9 CPUs=20 match no Sockets' >&2")
    assert len(slurm.read().jobs) == 21


def test_an_interrupt_leaves_no_child(slurm):
    slurm.before_sacct('echo $$ >"$here/pid"; exec sleep 600')
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from clues.simulator.sites.live import *; from_slurm(DAY, LogOptions())"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stderr=subprocess.PIPE) as clues:
        pid = slurm.dir / "pid"
        child = int(eventually(lambda: pid.exists() and pid.read_text()))
        clues.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in clues.communicate(timeout=60)[1]
    eventually(lambda: not os.path.exists(f"/proc/{child}/cwd"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("AccountingStorageType", "accounting_storage/none"),
        ("AccountingStorageType", "(null)"),
        ("AccountingStorageEnforce", "associations,nojobs,nosteps"),
    ],
)
def test_accounting_is_off(slurm, key, value):
    slurm.change("config", key, value)
    assert f"keeps no record of past jobs: {key}" in slurm.refusal()


def test_private_jobs_are_refused_to_all_but_those_who_see_them(slurm, monkeypatch):
    slurm.change("sacctmgr", "PrivateData", "accounts,jobs")
    assert (
        "PrivateData=jobs in slurmdbd.conf hides other users' jobs from nobody" in slurm.refusal()
    )
    slurm.admin_level("Operator")
    assert slurm.read(days=1).jobs
    slurm.admin_level("None")
    slurm.change("sacctmgr", "SlurmUser", f"nobody({os.getuid()})")
    assert slurm.read(days=1).jobs
    monkeypatch.setattr(os, "getuid", lambda: 0)
    assert slurm.read(days=1).jobs


def test_slurm_confs_private_jobs_matter_only_if_slurmdbds_setting_is_unknown(slurm):
    slurm.change("config", "PrivateData", "jobs")
    assert slurm.read(days=1).jobs
    (slurm.dir / "sacctmgr").unlink()
    assert "PrivateData=jobs in slurm.conf" in slurm.refusal()


def test_without_sacctmgr_a_log_of_ones_own_jobs_is_refused(slurm):
    (slurm.dir / "sacctmgr").unlink()
    assert slurm.read(days=1).jobs
    slurm.rows = [row.replace("|root|", "|nobody|") for row in slurm.rows]
    assert "sacct lists only the jobs of nobody" in slurm.refusal(days=1)


def test_busy_nodes_must_have_jobs_in_sacct(slurm):
    slurm.rows.pop()
    assert "scontrol shows jobs on 1 node (n1) that sacct does not list" in slurm.refusal()


def test_slurmdbd_is_given_time_to_hear_of_a_job(slurm):
    slurm.before_sacct('[ -e "$here/asked" ] || { : >"$here/asked"; echo NodeList; exit; }')
    assert slurm.read(days=1).jobs


def test_private_nodes_need_a_cluster_file(slurm):
    slurm.refuse("nodes")
    assert "hides the nodes from nobody. Add --cluster /etc/slurm/slurm.conf" in slurm.refusal()
    cluster = read_cluster(SHOWN / "odd/slurm.conf")
    assert slurm.read(days=1, cluster=cluster).cluster.notes == cluster.notes


def test_private_partitions_are_known_from_their_nodes(slurm):
    slurm.refuse("partitions")
    cluster = slurm.read(days=1).cluster
    assert list(cluster.partitions) == ["batch", "big"]
    assert "PrivateData=partitions" in cluster.notes[0]


def test_slices_shrink_to_what_slurmdbd_allows(slurm):
    refuse = "echo 'sacct: error: Too wide of a date range in query' >&2; exit 95"
    slurm.before_sacct(f"[ $((to - from)) -lt {DAY} ] || {{ {refuse}; }}")
    assert len(slurm.read(days=2).jobs) == 9
    slurm.before_sacct(f"[ $((to - from)) -lt 1000 ] || {{ {refuse}; }}")
    assert "MaxQueryTimeRange" in slurm.refusal()


def test_it_begins_where_the_records_do(slurm):
    slurm.add(40 * DAY, 35 * DAY)  # a long job, which a purge has spared
    workload = slurm.read(days=90)
    assert workload.start == slurm.now - 243 * HOUR
    assert "since sacct lists no job that ended earlier" in workload.notes[-1]


def test_it_asks_for_nothing_that_may_have_been_purged(slurm):
    slurm.change("sacctmgr", "PurgeJobAfter", "4 days")
    workload = slurm.read(days=90)
    assert workload.start == slurm.now - 93 * HOUR
    assert "PurgeJobAfter" in workload.notes[-1]


def test_no_jobs_at_all(slurm):
    slurm.refuse("nodes")
    slurm.rows = []
    assert "no job in this period" in slurm.refusal(cluster=read_cluster(SHOWN / "nodes.txt"))


@pytest.mark.parametrize("days", [0, -1, 1e4, float("inf"), float("nan")])
def test_a_period_past_the_limits(slurm, days):
    assert "at most 20 years" in slurm.refusal(days=days)


def test_gpus_that_accounting_leaves_out(slurm):
    slurm.change("config", "AccountingStorageTRES", "cpu,mem,energy,node")
    assert "which jobs held the GPUs of 2 nodes (n[7-8]), and the saving" in slurm.refusal()
    # It goes by their share of the watts, which is far above their share of the nodes.
    few = read_cluster(SHOWN / "odd/slurm.conf")
    few = few._replace(nodes=[n._replace(gpus=0) if n.name == "gpus" else n for n in few.nodes])
    with pytest.raises(CluesError, match=r"GPUs of 2 nodes"):
        slurm.read(days=1, cluster=few)
    slurm.change("config", "AccountingStorageTRES", "cpu,mem,energy,node,gres/gpu")
    assert slurm.read(days=1, cluster=few).jobs


def test_slurms_own_power_saving_is_noted(slurm):
    slurm.change("config", "SuspendProgram", "/usr/local/bin/off")
    assert not slurm.read(days=1).notes
    slurm.change("config", "SuspendTime", "600 sec")
    assert "counted against nodes that are always on" in slurm.read(days=1).notes[-1]
