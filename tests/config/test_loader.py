import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from clues.config import ConfigError, Hook, load, load_for_client, loader, parse
from clues.model.settings import Manager, Settings

SITE = """\
[server]
port = 8100
state_dir = state

[manager slurm]
poll_interval = 0.5s
sleeping = schedulable

[policy]
idle_time = 10m
boot_timeout = 2h
max_nodes = 20
idle_watts = 100.5
power = ipmi
bmc = {node}-bmc
power_off_during = night

[group gpu]
nodes = gpu[01-03]
idle_time = 90
min_nodes = 1
power = redfish

[schedule night]
days = fri-mon
hours = 22:00-06:30
timezone = Europe/Madrid
group = gpu
spare_nodes = 0

[hosts]
vm[1-2] = big1
a[1-2] = b[3-4]

[hooks]
poweron = /opt/hooks/on
fail = hooks/page me &
"""
PATH = "/site/clues.conf"


def test_an_empty_file_gives_the_defaults():
    config = parse("")
    assert config.settings == Settings()
    assert (config.server.port, config.power["default"].power, config.hooks) == (8000, "script", {})


def test_every_kind_of_section():
    config = parse(SITE, PATH)
    settings = config.settings
    assert (config.server.port, config.server.state_dir) == (8100, "/site/state")
    assert settings.managers == (Manager("slurm", poll_interval=0.5, sleeping="schedulable"),)
    (night,) = settings.schedules
    assert (night.days, night.hours) == ({4, 5, 6, 0}, (1320, 390))
    assert (night.timezone, night.group) == (ZoneInfo("Europe/Madrid"), "gpu")
    assert (night.spare_nodes, night.min_nodes) == (0, None)
    assert settings.hosts == {"vm1": "big1", "vm2": "big1", "a1": "b3", "a2": "b4"}
    assert config.hooks == {
        "POWERON": Hook("/opt/hooks/on", wait=True),
        "FAIL": Hook("/site/hooks/page me", wait=False),
    }


def test_a_group_inherits_what_applies_to_each_host_but_no_limit():
    config = parse(SITE, PATH)
    gpu = config.settings.group_of("GPU02.example.org")
    assert (gpu.rules.idle_time, gpu.rules.boot_timeout) == (90, 7200)
    assert (gpu.rules.power_off_during, gpu.watts.idle_watts) == (("night",), 100.5)
    assert (gpu.limits.min_nodes, gpu.limits.max_nodes, gpu.limits.max_booting.most) == (1, 0, 0)
    assert (config.settings.limits.max_nodes, config.settings.limits.max_powering_off) == (20, 32)
    assert (config.power["gpu"].power, config.power["gpu"].bmc) == ("redfish", "{node}-bmc")
    assert config.power["default"].power == "ipmi"


def each_line(change):
    return "".join(change(line) + "\n" for line in SITE.splitlines())


@pytest.mark.parametrize(
    "saved",
    [
        SITE.replace("\n", "\r\n").encode("utf-8-sig"),
        SITE.replace("\n", "\r").encode(),
        ("# Configuración\n" + SITE).encode("cp1252"),
        SITE.rstrip().encode(),
        SITE.replace(" = ", "=").encode(),
        SITE.replace(" = ", ":\t").encode(),
        SITE.replace("[group gpu]", "[ Group  gpu ]").replace("idle_time", "Idle_Time").encode(),
        SITE.replace("= night", "= Night").replace("Europe/Madrid", "europe/madrid").encode(),
        SITE.replace("fri-mon", "Friday \u2013 Sun, Mon").replace("= ipmi", '= "IPMI"').encode(),
        SITE.replace("gpu[01-03]", "gpu01,\n    gpu[02-03]").encode(),
        each_line(lambda line: f"{line}\t; why # not").encode(),
        each_line(lambda line: " " * (len(line) % 5) + line + " \n").encode(),
    ],
    ids=range(12),
)
def test_files_as_people_save_them(tmp_path, saved):
    path = tmp_path / "clues.conf"
    path.write_bytes(saved)
    assert load(path) == parse(SITE, path)


@pytest.mark.parametrize(
    ("path", "cause"), [("/dev/zero", "larger than"), ("/bin/true", "not text"), ("/", "directory")]
)
def test_what_is_no_configuration_at_all(path, cause):
    with pytest.raises(ConfigError, match=cause):
        load(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[policy]\n\nidle_tme = 1", ":3: [policy] idle_tme: unknown key; did you mean idle_time?"),
        ("[server]\nidle_time = 1", "[server] idle_time: unknown key here; it belongs in [policy]"),
        ("[manager m]\ncan_drain = on", "can_drain: unknown key"),
        ("[polcy]", "[polcy]: unknown section; did you mean policy?"),
        ("[manager]", "needs a name"),
        ("[manager ../x]", "needs a name"),
        ("[policy x]", "takes no name"),
        ("port = 1", "before any section"),
        ("[policy]\n[Policy]", "also on line 1"),
        ("[policy]\nmode = fixed\nMODE = fixed", ":3: [policy] mode: this key is also on line 2"),
        ("[policy]\nmode = fixed\n  dry_run", ":3: [policy]: expected KEY = VALUE"),
        ("[policy]\nmode = adaptve", "did you mean adaptive?"),
        ("[policy]\ndry_run = maybe", "dry_run: 'maybe' is neither on nor off"),
        ("[policy]\nidle_time = soon", "[policy] idle_time: "),
        ("[policy]\nspare_nodes = -1", "not a whole number"),
        ("[policy]\nbusy_watts = 1,205", "no comma"),
        ("[policy]\nbusy_watts = nan", "not a number"),
        ("[manager m]\npoll_interval = 0", "poll_interval: must be more than 0"),
        ("[server]\nhost = 0.0.0.0\nauth = off", ":3: [server] auth: "),
        ("[server]\nstate_dir =", "needs a folder"),
        ("[group g]\nnodes = n1\npower = ipmi", "[group g] bmc: "),
        ("[group g]\nnodes = n[1-", "[group g] nodes: "),
        ("[group g]", "a group needs nodes"),
        ("[group default]\nnodes = n1", "name is taken"),
        ("[group a]\nnodes = n[1-3]\n[group b]\nnodes = N3.x", "N3.x is also in [group a]"),
        ("[policy]\nmin_nodes = 3\nmax_nodes = 2", "min_nodes: is more than max_nodes = 2"),
        ("[policy]\nmax_nodes = 2\n[schedule s]\nspare_nodes = 3", "[schedule s] spare_nodes: "),
        ("[policy]\nmax_nodes = 1\n[group g]\nnodes = a,b\nmin_nodes = 2", "the groups keep 2"),
        ("[group g]\nnodes = a\nmin_nodes = 2", "the group's 1 nodes"),
        ("[policy]\nmax_watts = 20", "none could boot"),
        ("[policy]\nidle_watts = 300\nbusy_watts = 200", "idle_watts: is more than busy_watts"),
        ("[policy]\npower_off_during = nihgt\n[schedule night]", "did you mean night?"),
        ("[schedule s]\ngroup = g", "there is no [group g]"),
        ("[schedule s]\ndays = mon-", "is not a day"),
        ("[schedule s]\nhours = 8:00-25:00", "not a period"),
        ("[schedule s]\ntimezone = Europe/Madird", "did you mean Europe/Madrid?"),
        ("[schedule s]\ntimezone = ../etc", "not a time zone"),
        ("[hosts]\na[1-3] = b[1-2]", "3 nodes cannot be paired with 2 hosts"),
        ("[hosts]\na[1-2] = b\na2 = c", "a2 is already on b"),
        ("[hooks]\npowered_on = x", "did you mean poweredon?"),
        ("[manager torque]\nsleeping = schedulable", "only Slurm"),
        ("[policy]\nexcluded_nodes_file = absent", "excluded_nodes_file: cannot read /site/"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ConfigError) as caught:
        parse(text, PATH)
    assert str(caught.value).startswith(PATH)
    assert message in str(caught.value)


def test_a_schedule_follows_the_machines_zone(monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    zone = parse("[schedule s]").settings.schedules[0].timezone
    offsets = [zone.utcoffset(datetime(2026, month, 1)) for month in (1, 7)]
    assert offsets == [timedelta(hours=-5), timedelta(hours=-4)]


def test_the_excluded_nodes_file(tmp_path):
    (tmp_path / "out").write_bytes(b"\xef\xbb\xbfn1\r\n\r\n# racks\r\n n[3-4] # fans\r\nn1 n9\r\n")
    config = parse("[policy]\nexcluded_nodes_file = out", tmp_path / "clues.conf")
    assert config.settings.excluded == ("n1", "n3", "n4", "n9")


def test_the_option_comes_before_the_environment(tmp_path, monkeypatch):
    for port in (1, 2):
        (tmp_path / str(port)).write_text(f"[server]\nport = {port}")
    monkeypatch.setenv("CLUES_CONFIG", str(tmp_path / "1"))
    assert (load(None).server.port, load(tmp_path / "2").server.port) == (1, 2)


def test_a_client_needs_only_the_server_section(tmp_path, monkeypatch):
    (tmp_path / "c").write_text("[server]\nport = 1\n[policy]\ntypo = 1")
    assert load_for_client(tmp_path / "c").server.port == 1
    monkeypatch.delenv("CLUES_CONFIG", raising=False)
    monkeypatch.setattr(loader, "DEFAULT_PATH", tmp_path / "absent")
    assert load_for_client(None).server.port == 8000
    with pytest.raises(ConfigError, match="clues init"):
        load(None)
    with pytest.raises(ConfigError, match="named"):
        load_for_client(tmp_path / "named")


def test_a_damaged_file_gives_a_value_or_our_error(full):
    refused = 0
    runs = 20_000 if full else 500
    for seed in range(runs):
        rng = random.Random(seed)
        text = list(SITE)
        for _ in range(rng.randint(1, 3)):
            text[rng.randrange(len(text))] = rng.choice(["", *'[]=:;#\n ,-9{}~&"é²\udcff'])
        try:
            parse("".join(text), PATH)
        except ConfigError:
            refused += 1
    assert 0 < refused < runs


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("32", "32"),
        ("300/min", "300/min"),
        ("60 / Minute", "60/min"),
        ("5 per min", "5/min"),
        ("0/min", "0"),
    ],
)
def test_max_booting_is_a_count_or_a_rate(text, meaning):
    assert str(parse(f"[policy]\nmax_booting = {text}").settings.limits.max_booting) == meaning


@pytest.mark.parametrize("text", ["5/s", "1.5/min", "/min", "-1", ""])
def test_any_other_max_booting_is_refused(text):
    with pytest.raises(ConfigError, match=r"max_booting.*300/min"):
        parse(f"[policy]\nmax_booting = {text}")


def test_slurm_alone_is_schedulable_by_default_and_only_with_the_shipped_plugin(tmp_path):
    def modes():
        text = f"[server]\nplugin_dir = {tmp_path}\n[manager slurm]\n[manager openpbs]\n"
        return [manager.sleeping for manager in parse(text).settings.managers]

    assert modes() == ["schedulable", "drained"]
    (tmp_path / "slurm").mkdir()
    assert modes() == ["drained", "drained"]
