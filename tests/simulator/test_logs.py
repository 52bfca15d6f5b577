import gzip
import io
import os
import random
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from clues.base import bitsets
from clues.base.errors import InputError
from clues.simulator.cluster import Cluster, ClusterNode, Origin, Partition
from clues.simulator.logs import loading, sacct
from clues.simulator.logs.loading import LogOptions
from clues.simulator.workload import Ask
from tests.support import job_log
from tests.support.cluster import ROOT

T0 = int(datetime(2026, 1, 5, 9).timestamp())
HEADING = ["JobID", "User", "Submit", "Start", "End", "Elapsed", "Timelimit", "NNodes", "NCPUS"]
DAY = "2026-01-05T"
EXPORT = f"""\
7|ann|{DAY}09:00:00|{DAY}09:00:05|{DAY}09:10:05|00:10:00|01:00:00|2|8
7.batch||{DAY}09:00:05|{DAY}09:00:05|{DAY}09:10:05|00:10:00||1|4
9_1|bo|{DAY}09:02:00|{DAY}09:02:00|2026-01-06T11:02:00|1-02:00:00|UNLIMITED|1|4
8|bo|{DAY}09:01:00|None|{DAY}09:03:00|00:00:00|Partition_Limit|1|1
10|ann|{DAY}09:03:00|{DAY}09:30:00|Unknown|00:05:00|30:00|1|1
"""
ROWS = [line.split("|") for line in EXPORT.splitlines()]
JOBS = [
    (T0, Ask(2), 600, 3600, "ann"),
    (T0 + 120, Ask(1), 93600, 0, "bo"),
    (T0 + 180, Ask(1, 1), 300, 1800, "ann"),
]
SKIPPED = {"a step of a job": 1, "never started": 1}
ALIKE = {"nodes": 3, "cores": 4}
REAL = Path(__file__).with_name("sacct")
FEATURES = ("intel", "amd", "ib")
LARGE = Cluster(
    [
        ClusterNode(f"n{n}", 64, 2**21, 8, frozenset([FEATURES[n % 3], "gpu:a100"]))
        for n in range(6)
    ],
    Origin.DESCRIBED,
    {"all": Partition(0b111111)},
)


def joined(delimiter, end="", rows=(HEADING, *ROWS)):
    return "".join(delimiter.join(row) + end + "\n" for row in rows)


def columns(rows=ROWS):
    lines = [HEADING, ["-" * 19] * len(HEADING), *rows]
    return "".join(" ".join(cell.rjust(19) for cell in row) + " \n" for row in lines)


def swf(*jobs):
    """Each job is its submit time, run time, processors given and asked for, and time limit."""
    line = "1 {} -1 {} {} -1 -1 {} {} -1 1 3 -1 -1 -1 -1 -1 -1\n"
    return "".join(line.format(*job) for job in jobs)


def load(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return loading.read(io.BytesIO(data), LogOptions(**options))


def jobs_of(workload):
    return [job[:5] for job in workload.jobs]


@pytest.mark.parametrize(
    "text",
    [
        joined("|"),
        joined("|", end="|"),
        joined(","),
        joined(";"),
        joined("\t"),
        joined("^"),
        joined("|#"),
        joined("^|^", end="^|^"),
        joined(" | "),
        joined(",", rows=[[f'"{cell}"' for cell in row] for row in (HEADING, *ROWS)]),
        columns(),
        "\ufeff" + joined("|").replace("\n", "\r\n"),
        "Jobs of January\n\n$ sacct -P -o JobID,User,Submit\n" + joined("|") + "\n||||||||\n",
        joined("|").replace("|".join(HEADING), "|".join(HEADING).upper()),
        joined("|").replace("05T", "05 "),
        joined("|", rows=[row[::-1] for row in (HEADING, *ROWS)]),
        joined("|", rows=[row[1:] for row in (HEADING, *ROWS)]),
        joined(
            "|",
            rows=[
                [row[0], "a\nb|\n\nc" if row != HEADING else "JobName", *row[1:]]
                for row in (HEADING, *ROWS)
            ],
        ),
        joined("|", rows=[["JobName", *HEADING], *(['a|"b|', *row] for row in ROWS)]),
        gzip.compress(joined("|").encode()),
    ],
    ids=range(20),
)
def test_every_way_of_exporting_gives_the_same_jobs(tmp_path, text):
    (tmp_path / "log").write_bytes(text.encode() if isinstance(text, str) else text)
    found = loading.load(tmp_path / "log", LogOptions(**ALIKE))
    assert (jobs_of(found), found.skipped) == (JOBS, SKIPPED)


def test_without_elapsed_a_job_that_still_runs_has_run_until_the_latest_time_in_the_log():
    text = joined("|", rows=[row[:5] + row[6:] for row in (HEADING, *ROWS)])
    found = load(text.replace("|30:00|", "|UNLIMITED|"), **ALIKE)
    assert list(found.jobs.run) == [600, 93600, 93600 - 28 * 60]


@pytest.mark.parametrize("name", ["allocations", "columns", "commas", "named"])
def test_what_slurm_22_05_printed(name):
    found = loading.load(REAL / f"{name}.txt", LogOptions(nodes=4, cores=4))
    ended = [job for job in found.jobs if job.walltime != 3600]
    assert sorted((*job.ask[:2], job.run, job.walltime) for job in ended) == [
        (1, 1, 1, 60),
        (1, 1, 2, 172800),
        (1, 1, 3, 172800),
        (1, 3, 3, 0),
        (2, 1, 3, 300),
    ]
    assert len(found.jobs) == 6


def test_what_slurm_printed_for_the_command_that_we_suggest():
    assert (REAL / "requeued.txt").read_text().startswith(sacct.COLUMNS.replace(",", "|") + "\n")
    found = loading.load(REAL / "requeued.txt")
    names = [node.name for node in found.cluster.nodes]
    assert (names, found.skipped) == (["n1", "n2", "n5", "n6", "n7"], {})
    assert [(job.ask, job.run) for job in found.jobs][:3] == [
        (Ask(1, 3, 300, 0, 0b01111, "batch"), 4),
        (Ask(2, 2, 250, 0, 0b01100, "batch"), 2),
        (Ask(1, 1, 100, 2, 0b10000, "big"), 2),
    ]
    assert found.jobs.ask[-1] == found.jobs.ask[0]  # its second run


@pytest.mark.parametrize("name", ["line_breaks", "line_breaks_aligned"])
def test_what_slurm_printed_for_a_name_with_a_line_break(name):
    found = loading.load(REAL / f"{name}.txt")
    assert sorted(found.jobs.run) == [2, 2, 2, 2, 4, 8, 17]
    assert found.skipped["a step of a job"] == 8


def test_a_line_break_in_the_last_column_does_not_harm_the_next_row():
    rows = [[*HEADING, "SubmitLine"], *([*row, "a\nb" + "|c" * 12] for row in ROWS)]
    assert jobs_of(load(joined("|", rows=rows), **ALIKE)) == JOBS


@pytest.mark.parametrize("cut", [12, 20, 45])
def test_a_cut_last_line_is_skipped(cut):
    found = load(joined("|")[:-cut], **ALIKE)
    assert (jobs_of(found), found.skipped["a cut last line"]) == (JOBS[:2], 1)


def test_a_last_line_that_is_cut_in_its_node_list_is_skipped():
    row = f"{T0}|{T0}|9|2|n[1-2]\n"
    found = load("Submit|Start|ElapsedRaw|NCPUS|NodeList\n" + row + row[:-3])
    assert (len(found.jobs), found.skipped) == (1, {"a cut last line": 1})


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("NodeList|Constraints", "n0|intel|amd"),
        ("Constraints|NodeList", "intel|amd|n0"),
        ("JobName|Constraints|NodeList", "a|intel|amd|n0"),
        ("JobName|NNodes|Constraints|Comment", "a|b|1|intel|amd|"),
    ],
)
def test_constraints_may_hold_the_delimiter(titles, cells):
    text = f"Submit|Start|ElapsedRaw|NCPUS|{titles}\n{T0}|{T0}|9|1|{cells}\n"
    assert load(text, cluster=LARGE).jobs.asks[0].eligible == 0b011011


def test_lists_may_hold_a_comma_that_is_the_delimiter():
    text = "Partition,Submit,Start,ElapsedRaw,NodeList,AllocTRES\n"
    found = load(f"{text}a,b,{T0},{T0},9,n[1,3],x1,cpu=6,node=3\n")
    assert [node[:2] for node in found.cluster.nodes] == [("n1", 2), ("n3", 2), ("x1", 2)]
    assert list(found.cluster.partitions) == ["a", "b"]


def test_a_row_that_cannot_be_split_for_certain_is_skipped():
    text = f"Submit|ElapsedRaw|JobName|NCPUS|Comment\n{T0}|9|a|1|2|b\n{T0}|9|a|b|3|c\n"
    found = load(text, **ALIKE)
    assert (found.jobs.asks, found.skipped) == ([Ask(1, 3)], {"the delimiter is in its text": 1})


def with_cut_ids(first_id, titles, wait=5):
    """Thirty tasks of an array, each with three steps, in aligned columns."""
    rows = [titles, ["-" * 12] * len(titles)]
    for task in range(30):
        for step in ("", "batch", "extern", "0"):
            name = f"{first_id + task}_100" + f".{step}" * bool(step)
            cells = {
                "JobID": name if len(name) <= 12 else name[:11] + "+",
                "Submit": T0 + wait * bool(step),
                "Start": T0 + wait,
                "Account": "physics",
                "Partition": "" if step else "all",
                "JobName": step or "job",
            }
            rows.append([cells.get(title, 1) for title in titles])
    return "".join(" ".join(f"{cell:>12}" for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize("first_id", [1234500, 12345600, 123456700])
@pytest.mark.parametrize("other", ["Account", "Partition", "JobName"])
def test_steps_are_known_though_their_ids_are_cut(first_id, other):
    text = with_cut_ids(first_id, ["JobID", other, "Submit", "Start", "ElapsedRaw", "NCPUS"])
    found = load(text, **ALIKE)
    assert (len(found.jobs), found.skipped) == (30, {"a step of a job": 90})


def test_a_cut_id_that_may_be_a_step_stops_the_replay():
    text = with_cut_ids(123456700, ["JobID", "Submit", "Start", "ElapsedRaw", "NCPUS"], wait=0)
    with pytest.raises(InputError, match=r"line 4: .* may be a job or a step"):
        load(text, **ALIKE)


def test_exports_that_overlap_can_be_concatenated():
    found = load(columns() + columns(ROWS[2:3]), **ALIKE)
    assert (jobs_of(found), found.skipped["listed twice"]) == (JOBS, 1)


def test_a_later_export_has_the_end_of_a_job_that_still_ran():
    later = joined("|").replace("Unknown|00:05:00", f"{DAY}09:50:00|00:20:00")
    found = load(joined("|") + "\ufeff" + later, **ALIKE)
    assert list(found.jobs.run) == [600, 93600, 1200]


def test_a_job_that_slurm_lost_track_of_is_skipped():
    found = load(joined("|").replace("Unknown|00:05:00", "Unknown|400-00:05:00"), **ALIKE)
    assert (jobs_of(found), found.skipped["never ended, long past its time limit"]) == (JOBS[:2], 1)


def test_raw_columns_epoch_times_and_tres():
    heading = "Submit|Eligible|ElapsedRaw|TimelimitRaw|AllocTRES|UID\n"
    row = f"{T0}|{T0 + 9}|190|2|billing=4,cpu=2K,mem=1G,node=1K|500\n"
    found = load(heading + row, nodes=2000, cores=4)
    assert jobs_of(found) == [(T0 + 9, Ask(1024, 2), 120, 120, "500")]


@pytest.mark.parametrize(
    ("title", "cell", "memory", "gpus"),
    [
        ("AllocTRES", "mem=4096K", 2, 0),
        ("AllocTRES", "mem=1.50T,gres/gpu=4", 768 * 1024, 2),
        ("AllocTRES", "gres/gpu:a100=4,gres/gpu=4,mem=2G", 1024, 2),
        ("AllocTRES", "gres/gpu:a100=4,gres/gpu:v100=2", 0, 3),
        ("AllocTRES", "gres/gpumem=80G,gres/gpuutil=100", 0, 0),
        ("ReqMem", "100Mn", 100, 0),
        ("ReqMem", "2Gc", 8192, 0),
        ("ReqMem", "100M", 50, 0),
        ("ReqMem", "0?", 0, 0),
        ("AllocGRES", "gpu:2", 0, 2),
        ("ReqGRES", "mic:1,gpu:a100:4", 0, 4),
        ("ReqGRES", "gpu:2080ti", 0, 1),
    ],
)
def test_memory_and_gpus_are_shared_among_a_jobs_nodes(title, cell, memory, gpus):
    found = load(f"Submit|ElapsedRaw|NNodes|NCPUS|{title}\n{T0}|9|2|8|{cell}\n", cluster=LARGE)
    assert found.jobs.asks == [Ask(2, 4, memory, gpus, partition="all")]


def test_progress_is_told_to_the_end(tmp_path):
    text = "; MaxNodes: 1\n" + swf((0, 1, 1, 1, 1)) * 6000
    (tmp_path / "log").write_text(text)
    shares, lines = [], []
    loading.load(tmp_path / "log", progress=shares.append)
    stream = io.BytesIO(text.encode())
    loading.read(stream, LogOptions(), lines.append)
    assert (0.8 < shares[0] < 0.9, shares[-1], lines) == (True, 1, [5000, 6001])
    assert not stream.closed


def test_swf_follows_its_header_and_counts_what_it_skips():
    header = ";UnixStartTime: 1000\n; MaxNodes: 4\n; MaxProcs: 14\n"
    rows = [(0, 50, 5, 1, 40), (1, 0, 1, 1, 1), (2, 9, -1, -1, 9), (3, 9, 17, 1, 9)]
    found = load(header + swf(*rows, (-1, 9, 1, 1, 9), (4, 9, -1, 16, -1)))
    assert jobs_of(found) == [(1000, Ask(2), 40, 40, "3"), (1004, Ask(4), 9, 0, "3")]
    assert (len(found.cluster.nodes), found.cores) == (4, 4)
    causes = ("no run time", "no processors", "too large for the cluster", "no submit time")
    assert found.skipped == dict.fromkeys(causes, 1)


def test_only_usable_jobs_count_towards_the_limit():
    found = load(swf(*((n, n % 2, 1, 1, 9) for n in range(9))), nodes=1, most_jobs=2)
    assert [job.submit for job in found.jobs] == [1, 3]
    assert found.skipped == {"no run time": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no jobs"),
        ("\nhello\n", "line 2: 'hello' is neither"),
        (joined("|", rows=ROWS), "line 1: .* export with: sacct"),
        (
            (REAL / "default.txt").read_text(),
            "line 1: there is no column Submit",
        ),
        (joined("|").replace(f"{DAY}09:02:00", "05/01/2026 09:02"), "line 4: Submit is '05/01"),
        (joined("|").replace("00:10:00", "10"), "line 2: Elapsed is '10'"),
        (joined("|").replace("|2|8", "|1.234|8"), "line 2: NNodes is '1.234'"),
        (columns().replace("1-02:00:00", "100-02:00+"), "line 5: .* cut it short"),
        (joined("|").replace("|2|8", ""), "line 2: 7 fields, but the heading has 9"),
        (f"Submit|ElapsedRaw|NodeList\n{T0}|9|n[1-9999999]\n", "line 2: NodeList .* more than"),
        (f"Submit|ElapsedRaw|AllocTRES\n{T0}|9|cpu=1,mem=lots\n", "line 2: .* amount of memory"),
        (swf((0, 1, 1, 1, 1)) + "2 5 -1 7\n", "line 2: an SWF job has 18 fields, not 4"),
        (swf((0, 1, 1, 1, 1), (1, "nan", 1, 1, 1)), "line 2: the run time is 'nan'"),
        (swf((0, 1, 1, 1, 1)), "give --nodes"),
        ("; MaxNodes: 1\n" + swf((0, 1, 2, 1, 1)), "no usable job .*too large for the cluster"),
        ("; MaxNodes: 1\n" + swf((0, 1, 1, 1, 1), (9e8, 1, 1, 1, 1)), "more than 20 years"),
        ("; MaxNodes: 999999\n" + swf((0, 1, 1, 1, 1)), "more than 100,000"),
        (gzip.compress(joined("|").encode())[:-20], "line .*: the gzip data is damaged"),
        (joined("|").encode("utf-16"), "line 1: this is not UTF-8"),
        (b"x" * 100_000, "line 1: it is longer than"),
    ],
    ids=range(20),
)
def test_what_cannot_be_read_is_explained(tmp_path, content, message):
    (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=message):
        loading.load(tmp_path / "log")


def test_times_with_no_zone_are_local():
    code = "from clues.simulator.logs.sacct_cells import moment; print(moment('', '1970-01-02'))"
    env = {**os.environ, "TZ": "XYZ-2"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, cwd=ROOT)
    assert float(printed) == 86400 - 2 * 3600


def test_the_example_is_what_its_generator_makes():
    assert loading.EXAMPLE.read_text() == job_log.as_swf(job_log.jobs())


def test_damaged_logs_give_sound_jobs_or_a_message(full):
    samples = [joined("|"), joined(","), columns(), job_log.as_swf(job_log.jobs()[:6])]
    samples += [(REAL / f"{name}.txt").read_text() for name in ("requeued", "line_breaks")]
    scraps = [*'[]&*=|,;"\n\r -+.:_0K\uff19\u00b2\t', "", "-1", "1e309", "9" * 30, "nan", "\n---\n"]
    read = 0
    for seed in range(50_000 if full else 2000):
        chance = random.Random(seed)
        text = chance.choice(samples)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(scraps) + text[at + chance.choice((0, 1, 1, 5, 30)) :]
        try:
            found = load(text, **chance.choice(({}, ALIKE, {"nodes": 4}, {"cluster": LARGE})))
        except InputError:
            continue
        read += 1
        nodes = found.cluster.nodes
        assert found.start < found.end and min(found.jobs.run) > 0, seed
        for ask in found.jobs.asks:
            eligible = bitsets.members(ask.eligible & found.cluster.every_node)
            assert 0 < ask.nodes <= sum(ask.fits_on(nodes[at]) for at in eligible), seed
        for use in found.use or ():
            assert 0 <= use.loaded <= found.end - found.start - sum(use.gaps) + 1e-6, seed
    assert read > 100
