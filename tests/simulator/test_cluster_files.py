"""`--cluster FILE`. The files in scontrol/ were printed by Slurm 22.05.8."""

import json
import re
from pathlib import Path

import pytest

from clues.base.bitsets import members
from clues.base.errors import InputError
from clues.simulator.cluster import MAX_NODES, ClusterNode, Origin
from clues.simulator.sites.cluster_file import read_cluster

SHOWN = Path(__file__).with_name("scontrol")
ODD = SHOWN / "odd"
RELEASES = Path(__file__).parents[1] / "managers/slurm/captures"
NODES = (SHOWN / "nodes.txt").read_text()
ONE_NODE = NODES[: NODES.index("NodeName=n2")]
PLAIN = "NodeName=n[1-4] CPUs=8 RealMemory=4000\nPartitionName=all Nodes=n[1-4] Default=YES\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text, **other_files):
        for name, its_text in {"slurm.conf": text, **other_files}.items():
            (tmp_path / name).write_bytes(its_text.encode())
        return read_cluster(tmp_path / "slurm.conf")

    return read_text


def names(cluster, partition=None):
    places = members(cluster.partitions[partition].nodes if partition else cluster.every_node)
    return [cluster.nodes[place].name for place in places]


def closed(cluster):
    return [node.name for node in cluster.nodes if node.out_of_service]


@pytest.mark.parametrize("shown", ["show.txt", "show-o.txt"])
def test_slurm_conf_is_read_as_slurm_read_it(shown):
    ours, slurms = read_cluster(ODD / "slurm.conf"), read_cluster(ODD / shown)
    assert closed(ours) == ["broken", "listed"]
    assert closed(slurms) == ["broken", "c1", "listed"]  # c1 was drained by hand
    assert [n._replace(out_of_service=False) for n in ours.nodes] == [
        n._replace(out_of_service=False) for n in slurms.nodes
    ]
    assert ours.partitions == slurms.partitions


def test_an_odd_slurm_conf():
    cluster = read_cluster(ODD / "slurm.conf")
    nodes = {node.name: node for node in cluster.nodes}
    assert cluster.origin is Origin.DESCRIBED
    assert [name for name in nodes if re.match("c[0-9]", name)] == [
        "c010",
        "c1",
        "c1b",
        "c9",
        "c10",
    ]
    assert nodes["c9"] == ClusterNode("c9", 6, 4000, 0, frozenset({"old", "ib"}), 20)
    assert nodes["spec-cores"][1:3] == (28, 3000)
    assert nodes["gpus"][3:5] == (9, {"ib", "gpu:a100", "gpu:1g.5gb"})
    assert names(cluster, "whole") == ["broken", "listed", "plain-gpu"]
    assert {name: each[1:] for name, each in cluster.partitions.items()} == {
        "batch": (True, False, False),
        "big": (False, False, False),
        "wide": (False, False, True),
        "whole": (False, True, False),
        "empty": (False, False, True),
    }
    assert sorted(cluster.notes) == [
        "Left out as in no partition: 1 node (login).",
        "Left out as in the cloud (State=CLOUD): 1 node (rented).",
        "Left out as not installed yet (State=FUTURE): 1 node (later).",
    ]


@pytest.mark.parametrize("release", ["22.05", "24.11", "26.05"])
def test_each_release(read, release):
    shown = json.loads((RELEASES / f"{release}.json").read_text())
    cluster = read(shown["node"] + shown["partition"] + shown["config"])
    assert cluster.nodes[7] == ClusterNode("n8", 8, 32000, 2, {"amd", "rack2", "gpu:a100"})
    assert closed(cluster) == ["n2"]  # n1 is drained too, but by clues
    assert names(cluster, "big") == ["n5", "n6", "n7", "n8"]
    assert cluster.partitions["batch"].is_default
    assert not cluster.notes


def test_the_newer_key_for_whole_nodes(read):
    shown = json.loads((RELEASES / "26.05.json").read_text())
    cluster = read(shown["node"] + shown["partition"].replace("Exclusive=NO", "Exclusive=NODE", 1))
    assert [each.whole_nodes for each in cluster.partitions.values()] == [True, False]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: f"Our cluster\n[me@login ~]$ cat file\n\n{text}[me@login ~]$ ",
        lambda text: "".join(f"    {line}  \n" for line in text.splitlines()),
        str.rstrip,
    ],
)
@pytest.mark.parametrize("text", [PLAIN, NODES], ids=["slurm.conf", "scontrol"])
def test_files_as_people_save_them(read, text, saved):
    assert read(saved(text)) == read(text)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.lower(),
        PLAIN.replace("=", " = "),
        PLAIN.replace(" ", " \\  # goes on\n\t"),
        PLAIN.replace("CPUs=8", 'Procs="8" Reason="a \\# b CPUs=1"'),
        PLAIN.replace("Nodes=n[1-4]", "Nodes=all"),
        PLAIN.replace("Nodes=n[1-4]", "Nodes=low,n4") + "NodeSet=low Nodes=n[1-3]",
        "\n".join(reversed(PLAIN.splitlines())),
        f"# NodeName=old CPUTot=4\n{PLAIN}PartitionName=all Nodes=n1",
    ],
)
def test_other_ways_to_write_the_same(read, text):
    assert read(text) == read(PLAIN)


@pytest.mark.parametrize(
    ("gres", "gpus", "types"),
    [
        ("gpu", 1, ""),
        ("gpu:a100", 1, "a100"),
        ("gpu:1080:2", 2, "1080"),
        ("gpu:k20:2(S:0,1),gpu:V100:1(S:0-1)", 3, "k20 v100"),
        ("gpu:t4:no_consume:2", 2, "t4"),
        ("gpu:2,mps:200,shard:a100:8,gpumem:no_consume:80G", 2, ""),
    ],
)
def test_gres(read, gres, gpus, types):
    (node,) = read(f"NodeName=n1 Gres={gres}").nodes
    assert (node.gpus, node.features) == (gpus, {f"gpu:{each}" for each in types.split()})


@pytest.mark.parametrize(
    ("lines", "memory", "whole_nodes", "spreads"),
    [
        ("", 4000, False, False),
        ("SelectType=select/cons_tres", 4000, False, False),
        ("SelectType=select/cons_res\nSelectTypeParameters=CR_Core", 0, False, False),
        (
            "SelectType=select/cons_tres SelectTypeParameters=cr_cpu_memory,cr_lln",
            4000,
            False,
            True,
        ),
        ("SelectType=select/linear", 0, True, False),
        ("SelectType=select/linear\nSelectTypeParameters=CR_Memory", 4000, True, False),
        ("PartitionName=DEFAULT SelectTypeParameters=CR_Socket", 0, False, False),
    ],
)
def test_select_type(read, lines, memory, whole_nodes, spreads):
    cluster = read(f"{lines}\n{PLAIN}")
    assert cluster.nodes[0].memory == memory
    assert (cluster.partitions["all"].whole_nodes, cluster.spreads) == (whole_nodes, spreads)


def test_scontrols_settings_count_too(read):
    config = (SHOWN / "config.txt").read_text().replace("CR_CORE_MEMORY", "CR_CORE,CR_LLN")
    for cluster in read(NODES + config), read(config + NODES):
        assert (cluster.nodes[0].memory, cluster.spreads) == (0, True)
    assert read(NODES).nodes[0].memory == 8000


def test_memory_that_slurm_was_not_told_does_not_count(read):
    assert read("NodeName=n1").nodes[0].memory == 0
    assert read(ONE_NODE.replace("RealMemory=8000", "RealMemory=1")).nodes[0].memory == 0


def test_without_partitions_all_nodes_are_kept(read):
    assert names(read("NodeName=n[1-2]")) == ["n1", "n2"]
    (only,) = read("NodeName=n[1-2]\nSelectType=select/linear").partitions.values()
    assert only == (0b11, True, True, False)


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("PartitionName=debug Nodes=n1 OverSubscribe=FORCE:4", "OverSubscribe=FORCE (debug)"),
        ("PartitionName=debug Nodes=n1 Shared=force", "OverSubscribe=FORCE (debug)"),
        ("PreemptMode=SUSPEND,GANG", "gang scheduling"),
        ("PartitionName=low Nodes=n1 OverSubscribe=FORCE:1 PreemptMode=suspend", "Suspension"),
        ("SlurmctldHost=head", "add SelectType=select/linear"),
    ],
)
def test_what_is_not_replayed_is_noted(read, line, note):
    (only,) = read(PLAIN + line).notes
    assert note in only


@pytest.mark.parametrize(
    ("state", "reason", "out_of_service"),
    [
        ("IDLE+POWERED_DOWN", "", False),
        ("IDLE+NOT_RESPONDING+POWERING_UP", "", False),
        ("IDLE+POWER", "", False),
        ("DOWN+DRAIN+NOT_RESPONDING", "clues: power saving : Not responding", False),
        ("IDLE+DRAIN+POWERED_DOWN", "clues: held back", False),
        ("MIXED+DRAIN+REBOOT_REQUESTED", "Reboot ASAP", False),
        ("DOWN*", "Not responding", True),
        ("DOWN+POWERED_DOWN", "ResumeTimeout reached", True),
        ("MIXED+DRAIN", "see Reason=clues: power saving", True),
    ],
)
def test_states(read, state, reason, out_of_service):
    text = ONE_NODE.replace("State=MIXED", f"State={state}").rstrip()
    text += f"\n   Reason={reason} [root@2027-01-02T12:07:41]\n" if reason else ""
    assert read(text).nodes[0].out_of_service == out_of_service


@pytest.mark.parametrize("key", ["OS", "Reason", "Comment", "Extra"])
@pytest.mark.parametrize("separator", ["\n   ", " "], ids=["lines", "oneliner"])
def test_free_text_is_not_taken_for_fields(read, key, separator):
    text = f"{key}=x Weight=9 State=DOWN MemSpecLimit=5 Comment=y\n"
    record = re.sub("OS=.*\n", text, ONE_NODE) if key == "OS" else f"{ONE_NODE.rstrip()}\n   {text}"
    assert read(record.replace("\n   ", separator)) == read(ONE_NODE)


def test_before_scontrol_showed_effective_cpus(read):
    older = ONE_NODE.replace("CPUEfctv=4 ", "").replace("State=", "CoreSpecCount=1\n   State=")
    assert read(older).nodes[0].cpus == 3


def test_nodes_that_only_a_partition_names_are_noted(read):
    cluster = read(ONE_NODE + (SHOWN / "partitions.txt").read_text())
    assert names(cluster) == ["n1"]
    assert "7 nodes (n[2-8])" in cluster.notes[0]


def test_includes(read, tmp_path):
    (tmp_path / "d").mkdir()
    files = {
        "d/1.conf": "NodeName=DEFAULT CPUs=2\ninclude hpc.conf  # beside slurm.conf",
        "d/2.conf": "NodeName=c",
        "hpc.conf": "NodeName=b",
        "first-hpc": "NodeName=a",
    }
    cluster = read(f'ClusterName=HPC\nInclude "{tmp_path}/first-%c"\nINCLUDE d/*.conf', **files)
    assert [node[:2] for node in cluster.nodes] == [("a", 1), ("b", 2), ("c", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "describes no nodes: give a slurm.conf"),
        ("PARTITION AVAIL NODES\nbatch* up 4", "describes no nodes"),
        (PLAIN.encode("utf-16-le").decode(), "UTF-16"),
        (PLAIN + "Include gpus.conf", "line 3: cannot read .*gpus.conf.* It may define nodes"),
        (PLAIN + "Include nodes/*.conf", "line 3: cannot read .* It may define nodes"),
        ("Include %c.conf", "no ClusterName"),
        ("Include ./slurm.conf", "leads back"),
        (PLAIN + "PartitionName=gpu Nodes=g[1-2]", r"line 3: no NodeName line defines .*g\[1-2\]"),
        (PLAIN + "NodeName=n[4-5]", r"line 3: an earlier line has defined 1 node \(n4\)"),
        ("\nNodeName=n1 \\\n RealMemory=64G", "line 2: RealMemory must be a whole number"),
        ("NodeName=n1 Features=a, b", "expected Key=Value, not 'b'"),
        ('NodeName=n1 Features="a', "expected Key=Value"),
        ("NodeName= CPUs=4", "NodeName has no value"),
        ("NodeName=n[1-", "unmatched"),
        ("NodeName=n1 Gres=gpu:a100:two", "gpu:a100:2 is expected"),
        ("NodeName=n1 CPUs=2 CoreSpecCount=2", "no CPU for jobs"),
        ("NodeName=n1 CPUs=2 CpuSpecList=0][1", "CpuSpecList"),
        ("NodeName=n1 State=CLOUD", "no node that could be switched off.*State=CLOUD"),
        (f"NodeName=a\nNodeName=n[1-{MAX_NODES}]", "at most 100,000 nodes"),
        ("NodeName=n[1-99999999999]", "more than 100000 nodes"),
        ("Include \x1b[2J", r"\\x1b\[2J"),
        (NODES[: NODES.rindex("RealMemory")], "n8: its record is cut short"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_bad_files(read, text, message):
    with pytest.raises(InputError, match=f"slurm.conf.*{message}"):
        read(text)


def test_includes_cannot_multiply_without_end(read):
    files = {f"f{level}": f"Include f{level + 1}\n" * 9 for level in range(9)}
    with pytest.raises(InputError, match="more than 1,000 files"):
        read("Include f0", f9="", **files)


def test_a_file_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*No such file"):
        read_cluster(tmp_path / "slurm.conf")
