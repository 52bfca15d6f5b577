"""The recorded cluster, rewritten in the formats of later versions.

Open Cluster Scheduler's come from its manual and source. Univa's longer table of complexes and its
milliseconds have been seen neither live nor in its manual.
"""

from datetime import datetime
from pathlib import Path

import pytest

from clues.managers.gridengine import marks
from clues.managers.gridengine.jobs import jobinfo
from clues.managers.gridengine.nodes import nodeinfo
from tests.support.captures import booted_for, jobs_of, nodes_of
from tests.support.gridengine_replay import QSTAT, capture, edit

IN_2030 = int(datetime(2030, 1, 1).timestamp())


def host_settings(cluster):
    return next(command for command in cluster.outputs if command.startswith("qconf -se"))


@pytest.mark.parametrize(
    "written", ["2030-01-01T00:00:00.000000", IN_2030, IN_2030 * 1000, IN_2030 * 1000000]
)
def test_a_start_time(cluster, written):
    edit(cluster, "qstat -xml -j", ">1893456000<", f">{written}<")
    assert jobs_of(jobinfo([]))["11"].shape.parts[0].spec.not_before == IN_2030


def test_a_submit_time(cluster):
    before = jobs_of(jobinfo([]))
    edit(cluster, QSTAT, "</JB_submission_time>", ".669137</JAT_submission_time>")
    edit(cluster, QSTAT, "<JB_submission_time>", "<JAT_submission_time>")
    assert jobs_of(jobinfo([])) == before and before["4"].time


@pytest.mark.parametrize(
    "written",
    [
        "2(0 1)",
        "2(0-1)",
        "2(gpu0[device=/dev/nvidia0,memory=80G] \\\n    gpu1[device=/dev/nvidia1,\\\n  slots=1])",
    ],
)
def test_a_resource_map(cluster, written):
    edit(cluster, host_settings(cluster), "gpu=2", f"gpu={written}")
    nodes = nodes_of(nodeinfo([]))
    assert (dict(nodes["node06"].total)["gpu"], nodes["node06"].total_slots) == (2, 8)
    assert nodes["node06"].attributes["cpu_type"] == "epyc"
    assert booted_for(jobs_of(jobinfo([]))["16"], nodes) == {"node06"}


def test_a_consumable_that_is_used_once_on_each_host(cluster):
    rows = [line.split() for line in cluster.outputs["qconf -sc"].splitlines()]
    next(row for row in rows if row[0] == "h_vmem")[5] = "HOST"
    cluster.outputs["qconf -sc"] = "\n".join(map(" ".join, rows))
    (part,) = jobs_of(jobinfo([]))["6"].shape.parts
    assert dict(part.spec.node_needs) == {"h_vmem": 1024} and "h_vmem" not in dict(part.spec.needs)


def test_a_request_for_the_master_task_alone(cluster):
    own = '<master_hard_request name="gpu">2</master_hard_request><requested_pe name="mpi">'
    edit(cluster, QSTAT, '<requested_pe name="mpi">', own)
    cluster.outputs["qselect -l h_rt=3600 -l gpu=2"] = "all.q@node06"
    master, others = jobs_of(jobinfo([]))["6"].shape.parts
    assert (master.vnodes, dict(master.spec.needs)["gpu"]) == (1, 2)
    assert others.vnodes == 39 and "gpu" not in dict(others.spec.needs)


def test_the_hosts_of_a_reservation(cluster):
    cluster.outputs["qrstat -xml -u"] = capture("06-ar.qrstat.xml")
    cluster.outputs["qrstat -xml -ar"] = capture("06-ar.qrstat-ar.xml")
    before = jobs_of(jobinfo([]))["ar.3"]
    old = cluster.outputs["qrstat -xml -ar"].split("<granted_slots ")[1].split("/>")[0]
    new = "<exec_queue><queue_instance>all.q@node01</queue_instance><slots>1</slots></exec_queue>"
    edit(cluster, "qrstat -xml -ar", f"<granted_slots {old}/>", new)
    assert jobs_of(jobinfo([]))["ar.3"] == before


@pytest.mark.parametrize("more", ["", " NO", " NO 0.000000", " NO 0.000000 YES NO"])
def test_the_mark_is_defined_with_as_many_columns_as_the_site_has(cluster, more):
    rows = [line for line in cluster.outputs["qconf -sc"].splitlines() if line[:1] not in "#"]
    cluster.outputs["qconf -sc"] = "".join(f"{r}{more}\n" for r in rows if "clues_" not in r)
    written = []
    cluster.outputs["qconf -Mc"] = lambda words: written.append(Path(words[2]).read_text()) or ""
    cluster.outputs.update({"qconf -mattr": "", "qmod -d": ""})
    marks.drain(["node01"])
    table = [line.split() for line in written[0].splitlines() if line]
    assert table[-1][0] == "clues_disabled"
    assert set(map(len, table)) == {8 + len(more.split())}


def test_a_job_state_that_we_do_not_know_is_demand(cluster):
    edit(cluster, QSTAT, "<state>qw<", "<state>Pq<")
    assert booted_for(jobs_of(jobinfo([]))["4"], nodes_of(nodeinfo([]))) == {"node06"}
