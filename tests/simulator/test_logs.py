import gzip
import random
from datetime import datetime, timezone
from pathlib import Path

import pytest

from clues.base.errors import InputError
from clues.simulator import workload
from clues.simulator.workload import LoggedJob
from tests.support import job_log

T0 = int(datetime(2026, 1, 5, 9, tzinfo=timezone.utc).timestamp())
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
JOBS = [LoggedJob(T0, 2, 600, 3600, "ann"), LoggedJob(T0 + 120, 1, 93600, 0, "bo")]
SKIPPED = {"a step of a job": 1, "never started": 1, "still running": 1}


def joined(delimiter, end="", rows=(HEADING, *ROWS)):
    return "".join(delimiter.join(row) + end + "\n" for row in rows)


def columns(rows=ROWS):
    lines = [HEADING, ["-" * 19] * len(HEADING), *rows]
    return "".join(" ".join(cell.rjust(19) for cell in row) + " \n" for row in lines)


def swf(*jobs):
    """Each job is its submit time, run time, processors given and asked for, and time limit."""
    line = "1 {} -1 {} {} -1 -1 {} {} -1 1 3 -1 -1 -1 -1 -1 -1\n"
    return "".join(line.format(*job) for job in jobs)


@pytest.fixture
def load(tmp_path):
    def read(content, **options):
        path = tmp_path / "log"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return workload.load(path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        joined("|"),
        joined("|", end="|"),
        joined(","),
        joined(";"),
        joined("\t"),
        joined("^"),
        joined(" | "),
        joined(",", rows=[[f'"{cell}"' for cell in row] for row in (HEADING, *ROWS)]),
        columns(),
        "\ufeff" + joined("|").replace("\n", "\r\n"),
        "Jobs of January\n\n$ sacct -P -o JobID,User,Submit\n" + joined("|") + "\n||||||||\n",
        joined("|").replace("|".join(HEADING), "|".join(HEADING).upper()),
        joined("|").replace("05T", "05 "),
        joined("|", rows=[row[::-1] for row in (HEADING, *ROWS)]),
        joined("|", rows=[row[1:] for row in (HEADING, *ROWS)]),
        joined("|", rows=[row[:5] + row[6:] for row in (HEADING, *ROWS)]),
        joined("|", rows=[["JobName", *HEADING], *(['a|"b|', *row] for row in ROWS)]),
        gzip.compress(joined("|").encode()),
    ],
    ids=range(18),
)
def test_every_way_of_exporting_gives_the_same_jobs(load, text):
    assert load(text) == (JOBS, 3, 0, SKIPPED)


@pytest.mark.parametrize("name", ["allocations", "columns", "commas", "named"])
def test_what_slurm_22_05_printed(name):
    found = workload.load(Path(__file__).with_name("sacct") / f"{name}.txt")
    assert sorted(job[1:4] for job in found.jobs) == [
        (1, 1, 60),
        (1, 2, 172800),
        (1, 3, 0),
        (1, 3, 172800),
        (2, 3, 300),
    ]


def test_a_row_that_cannot_be_split_for_certain_is_skipped(load):
    rows = [["JobName", *HEADING, "Comment"], ["a|b", *ROWS[0], ""], ["c", *ROWS[2], ""]]
    found = load(joined("|", rows=rows))
    assert (found.jobs, found.skipped) == (JOBS[1:], {"the delimiter is in its text": 1})


def test_exports_that_overlap_can_be_concatenated(load):
    found = load(columns() + columns(ROWS[2:3]))
    assert (found.jobs, found.skipped["listed twice"]) == (JOBS, 1)


def test_raw_columns_epoch_times_and_tres(load):
    heading = "Submit|Eligible|ElapsedRaw|TimelimitRaw|AllocTRES|UID\n"
    found = load(f"{heading}{T0}|{T0 + 9}|90|2|billing=4,cpu=2K,mem=1G,node=1K|500\n", nodes=2000)
    assert found.jobs == [LoggedJob(T0 + 9, 1024, 90, 120, "500")]


def test_one_row_without_a_node_count_does_not_change_the_others(load):
    found = load(joined("|").replace("|2|8", "||8"))
    assert (found.jobs, found.skipped["no node count"]) == (JOBS[1:], 1)


def test_cpus_become_nodes(load):
    text = joined("|", rows=[row[:7] + row[8:] for row in (HEADING, *ROWS)])
    assert [job.nodes for job in load(text, cores=3).jobs] == [3, 2]


def test_swf_follows_its_header_and_counts_what_it_skips(load):
    header = ";UnixStartTime: 1000\n; MaxNodes: 4\n; MaxProcs: 14\n"
    rows = [(0, 50, 5, 1, 40), (1, 0, 1, 1, 1), (2, 9, -1, -1, 9), (3, 9, 17, 1, 9)]
    found = load(header + swf(*rows, (-1, 9, 1, 1, 9), (4, 9, -1, 16, -1)))
    assert found.jobs == [LoggedJob(1000, 2, 40, 40, "3"), LoggedJob(1004, 4, 9, 0, "3")]
    assert (found.nodes, found.cores) == (4, 4)
    causes = ("no run time", "no processors", "wider than the cluster", "no submit time")
    assert found.skipped == dict.fromkeys(causes, 1)


def test_only_usable_jobs_count_towards_the_limit(load):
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
            (Path(__file__).with_name("sacct") / "default.txt").read_text(),
            "line 1: there is no column Submit",
        ),
        (joined("|").replace(f"{DAY}09:02:00", "05/01/2026 09:02"), "line 4: Submit is '05/01"),
        (joined("|").replace("00:10:00", "10"), "line 2: Elapsed is '10'"),
        (joined("|").replace("|2|8", "|1.234|8"), "line 2: NNodes is '1.234'"),
        (columns().replace("1-02:00:00", "100-02:00+"), "line 5: .* cut it short"),
        (joined("|")[:-12], "line 6: 6 fields, but the heading has 9"),
        (swf((0, 1, 1, 1, 1)) + "2 5 -1 7\n", "line 2: an SWF job has 18 fields, not 4"),
        (swf((0, 1, 1, 1, 1), (1, "nan", 1, 1, 1)), "line 2: the run time is 'nan'"),
        (swf((0, 1, 1, 1, 1)), "give --nodes"),
        ("; MaxNodes: 1\n" + swf((0, 1, 2, 1, 1)), "no usable job .*wider than the cluster"),
        ("; MaxNodes: 1\n" + swf((0, 1, 1, 1, 1), (9e8, 1, 1, 1, 1)), "more than 20 years"),
        ("; MaxNodes: 999999\n" + swf((0, 1, 1, 1, 1)), "more than 100,000"),
        (gzip.compress(joined("|").encode())[:-20], "line .*: the gzip data is damaged"),
        (joined("|").encode("utf-16"), "line 1: this is not UTF-8"),
        (b"x" * 100_000, "line 1: it is longer than"),
    ],
    ids=range(18),
)
def test_what_cannot_be_read_is_explained(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_the_example_is_what_its_generator_makes():
    assert workload.EXAMPLE.read_text() == job_log.as_swf(job_log.jobs())


def test_damaged_logs_give_sound_jobs_or_a_message(load, full):
    samples = [joined("|"), joined(","), columns(), job_log.as_swf(job_log.jobs()[:6])]
    scraps = [*'|,;"\n\r -+.:_0K\uff19\u00b2\t', "", "-1", "1e309", "9" * 30, "nan", "\n---\n"]
    read = 0
    for seed in range(50_000 if full else 2000):
        chance = random.Random(seed)
        text = chance.choice(samples)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(scraps) + text[at + chance.choice((0, 1, 1, 5, 30)) :]
        try:
            found = load(text)
        except InputError:
            continue
        read += 1
        assert all(job.run > 0 and 0 < job.nodes <= found.nodes for job in found.jobs), seed
    assert read > 100
