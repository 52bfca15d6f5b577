"""Each parser, with valid samples and the words of its language. Files go in the current folder."""

import gzip
import math
import xmlrpc.client
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from clues import config
from clues.base.errors import CluesError
from clues.base.nodelist import expand, fold
from clues.config.schema import KINDS, keys_of
from clues.daemon import codec
from clues.managers.lines import Reader
from clues.managers.plugin_io import NOT_SET_UP
from clues.model.slips import slips_in
from clues.model.specs import describe, parse_spec
from clues.power.bmc import parse_address
from clues.power.tables import BMC, MAC, Lookup
from clues.power.wol import WolDriver
from clues.report.tariffs import prices_between
from tests.fuzz.watch import Target

SPECS = [
    "slots=0.5;need_gpus=1;node_need_scratch=10;keywords=gpu,ib;queues=batch;hostname=n[01-04]",
    "job_avoid=n2;job_exclusive=y;job_min_nodes=2;job_max_nodes=3;job_same=switch;job_count=4",
    "job_not_before=1700000000;job_user=ann;job_walltime=1h 30m;job_nodes=n[1-2];job_pack=n",
    "job_nodes=rack1n[1-500];job_same_keyword=a,b",
    'job_walltime=1-00:10:00;16<mem<128 & mem/cpus>=8;arch+"a"<>"x86_64"',
    '!(has("amd") || -big**2//3 != 7/2) && (ver="5" | cpus*1.5-2)',
]
NODE = {"mem": "64", "cpus": "8", "arch": "arm", "ver": '"5"', "big": "1e999", "keywords": "ib"}
NODE_LISTS = ["n[01-16,20],gpu1", "r[1-2]n[1-9/2].lab head", "a[8-11]-ib0,\n10.0.0.[1-4]"]
NODE_LINES = """\
n2;free;total_slots=8;free_slots=6;keywords=ib,gpu;total_mem=64;free_mem=32;hostname=n2
n1;down;total_slots=4;drained=y;started=17;off_when_idle=N;wanted=y;held_by=a=b;boot_order=2
n3;busy;shutdown_time=30;open_at_boot=5;hidden=n;needed_on=why
"""
JOB_LINES = """\
pbs;7;Q;2;False;1700000000;slots=4;job_user=ann;mem>3
pbs;7;Q;1;False;1700000000;hostname=n[1-4];job_not_before=5
pbs;3.head;R;1;True;1700000009
"""
CONFIGURATIONS = [
    """\
[server]
host = 127.0.0.1
port = 8100   ; a comment
state_dir = ~/state
allowed_networks = 10.0.0.0/24, ::1
[manager:Slurm]
poll_interval = 0.5s
[hooks]
fail = hooks/page &
[report]
price = 0.2
retention = 1-00:00:00
""",
    """\
[policy]
mode = adaptive
max_watts = 20kW
max_booting = 60/min
force_off = off
power = ipmi
bmc = {node}-{number:03d}
ssh_login = -i 'a key' {short}
[group gpu]
nodes = "gpu[01-03]",
    gpu9#new
min_nodes = 1
[hosts]
vm[1-2] = big1
""",
    """\
[policy]
excluded_nodes_file = excluded
power_off_during = night
[schedule night]
days = weekdays, sun
hours = 10pm-06:30
timezone = Europe/Madrid
[schedule day]
spare_nodes = 2
""",
    """\
[server]
auth = off
[policy]
max_nodes = 9
max_watts = 5000
[group a]
nodes = n[1-8]
min_nodes = 5
max_nodes = 8
off_watts = 5W
busy_watts = 400
[group b]
nodes = n[9-16]
min_nodes = 4
[schedule work]
group = a
min_nodes = 7
hours = 9am-17:00
""",
    """\
[schedule cut]
max_watts = 2kW
max_nodes = 4
dates = 15 Jan 2027, 2027-08-01 to 31.08.2027
[tariff night]
hours = 22:00-06:00
until = 2026-12-31
price = -0.01
[tariff new]
from = Jan 1, 2027
price = 0.2
co2_per_kwh = 0.1
[tariff holidays]
dates = 25/12/2026 - 26/12/2026
timezone = Europe/Madrid
price = 0.1
[report]
pue = 1.4
""",
]
EXCLUSIONS = ['# fans\nn1\n"n2","n3" n[5-6]#login\r\n', "n1-n2 n3* n1..n4 ndoe3\nn4.example.org"]
HOSTS = expand("n[1-16],node[01-04],c[1-2]-[1-2],login,10.0.0.1")
TABLES = [
    "# rack 1\n10.1.0.1 n1\n10.1.0.2 n2.lab\n",
    "n1 aa:bb:cc:00:11:22\nn2 aabb.cc00.1123\n",
    'Racks\nHostname,Rack,BMC IP,MAC\nn1,"a, b",10.1.0.1,aa-bb-cc-00-11-22\nn2,,n2-bmc,\n',
    "Node\tiLO address\nn1\thttps://n1-ilo:443\n",
    "| node | bmc |\n|---|---|\n| n1 | n1-bmc |\n",
    "Rack #  Host  IP  Console\n#3  n2  10.1.0.2  b2\nA4  n1  [fd00::1]:623  none\n",
    "Rack,Node,IP,Other\n#3,n1,10.1.0.9,\n4,n1,10.1.0.1,10.1.0\n5,n[2-4] (new),b,\n",
]
PRICES = [
    "time,price,co2\n2026-10-25 01:00,0.25,0.1\n2026-10-25 02:00,-0.01,\n",
    """\
"MTU (CET/CEST)","Area","Day-ahead Price (EUR/MWh)","Currency"
"25/10/2026 02:00:00 (CEST) - 25/10/2026 02:00:00 (CET)","BZN|ES","85.5","EUR"
"25/10/2026 02:00:00 (CET) - 25/10/2026 03:00:00","BZN|ES","n/e",""
""",
    "Prices in ct/kWh\nDatum;Anfang;Ende;DE\n29.03.2026;01:00;02:00;1.234,5\n;03:00;04:00;-\nSum;1",
    "Date\tx\n\tgCO2eq/kWh\nFeb 1, 2026\t80\nJan 1, 2026\t(0)\n",
    "day,hour,price\n2026-03-29,1,€1\n2026-03-29,23,2E-1\n",
    "1792890000 0.1\n2026-10-25T02:15+01:00 0.2\n",
]
CALLS = [
    xmlrpc.client.dumps(arguments, method, allow_none=True).replace("\n", "")
    for method, arguments in [
        ("new_job", ("pbs", 2, False, None)),
        ("exclude", (["n1", "<é>"], 1.5, {"a": [{}], "b": 7})),
        ("beat", (b"bytes", xmlrpc.client.DateTime("20260101T00:00:00"))),
    ]
]
TAGS = """methodCall methodName methodResponse params param value array data struct member name
fault string int i8 biginteger bigdecimal double boolean nil ex:nil base64 dateTime.iso8601"""

_reader = Reader("pbs")  # one for the whole run, as in the daemon


def _bytes(text):
    return text.encode(errors="surrogateescape")


def _saved(name, text):
    """Always a new file, since a file system may flush one that is overwritten."""
    file = Path(name).absolute()
    file.unlink(missing_ok=True)
    file.write_bytes(_bytes(text))
    return file


def _spec(text):
    spec, _ = parse_spec(text)
    assert all(test.passes(NODE) in (True, False) for test in spec.tests)
    assert describe(spec).startswith("slots=")


def _node_list(text):
    names = expand(text)
    if len(names) < 2000:
        assert sorted(expand(fold(names))) == sorted(names)


def _plugin_lines(text):
    jobs, _, job_faults = _reader.jobs(text)
    assert all(0 <= job.shape.slots < float("inf") for job in jobs)
    nodes, _, node_faults = _reader.nodes(text)
    assert all(0 <= node.free_slots <= node.total_slots < float("inf") for node in nodes)
    if job_faults and node_faults:
        raise CluesError("neither script would print this")


def _configuration(text):
    _saved("excluded", "n1\n")
    report = config.load(_saved("clues.conf", text)).report
    if not report.prices_file:
        _check_prices(report)


def _prices(text):
    _check_prices(config.parse(f"[report]\nprices_file = {_saved('prices', text)}").report)


def _check_prices(report):
    start, end = 1_767_000_000, 1_800_000_000  # the year 2026, and a little more
    price, co2, notes = prices_between(report, start, end)
    assert math.isfinite(price.mean(start, end)) and min(co2.values) >= 0
    assert all(note.endswith(".") for note in notes)


def _exclusions(text):
    site = config.parse(f"[policy]\nexcluded_nodes_file = {_saved('excluded', text)}")
    # Each name is judged by itself, so more of them would only slow the run.
    settings = replace(site.settings, excluded=site.settings.excluded[:1000])
    assert all(slip.hint for slip in slips_in(settings, HOSTS))


def _table(text):
    file, found = _saved("table", text), []
    with suppress(CluesError):
        found.append(parse_address(Lookup(BMC, "", file).of("n1"), 623).host)
    with suppress(CluesError):
        found.append(WolDriver(Lookup(MAC, "", file), "", "", "", 1).address("n1"))
    if not found:
        raise CluesError("n1 has no address")
    assert all(found)


def _call(text):
    body = _bytes(text)
    packed = gzip.compress(body, 1, mtime=0)
    assert codec.unpack(packed) == body
    with suppress(CluesError):
        codec.unpack(packed[: len(body) % len(packed)] + body[-20:])
    method, _ = codec.decode_call(body)
    xmlrpc.client.loads(codec.encode_reply(method))


TARGETS = {
    "specs": Target(
        _spec, SPECS, [*'()+-*/<>=&|!";,', "**", "//", "has(", "[1-9999]", "need_", "job_", *NODE]
    ),
    "node-lists": Target(_node_list, NODE_LISTS, [*"[],-/n", "[1-9]", "[0-99999]", "[007-8]"]),
    "plugin-lines": Target(
        _plugin_lines,
        [NODE_LINES, JOB_LINES + NODE_LINES, f"{NOT_SET_UP}why\n{NODE_LINES}{JOB_LINES}"],
        [*";=\nQRB", "offline", ";total_x=", ";free_x=", ";need_x=", ";job_count=", "[1-999]"],
    ),
    "configuration": Target(
        _configuration,
        CONFIGURATIONS,
        [*"[]=:\n", " ;", "[1-9999]", *(f"\n[{kind}]\n" for kind in KINDS)]
        + [f"\n{key} = " for kind in KINDS for key in keys_of(kind)],
    ),
    "exclusions": Target(_exclusions, EXCLUSIONS, [*"[].-_*\n", "..", "to", "[1-999]", *HOSTS]),
    "tables": Target(
        _table, TABLES, [*',;|\t"#\n', "n1", "Node", "IP", "BMC", "OOB", "(", "sep=", "10.0.0.9"]
    ),
    "prices": Target(
        _prices,
        PRICES,
        [
            *',;|\t"\n-:/. ',
            " - ",
            "Z",
            "+01:00",
            " (UTC)",
            "End",
            "Hour",
            "24:00",
            "EUR/MWh",
            "co2",
        ],
    ),
    "xml-rpc": Target(
        _call,
        CALLS,
        [form.format(tag) for tag in TAGS.split() for form in ("<{}>", "<{}/>", "<{0}>1</{0}>")]
        + ["<!DOCTYPE a [<!ENTITY b 'c'>]>", "&b;", "&#0;", "<![CDATA[", "]]>", "<!--", "-->"]
        + [f" encoding='{name}'" for name in ("utf-16", "latin-1", "big5", "hex", "idna", "x")],
    ),
}
