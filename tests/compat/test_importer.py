import json

import pytest

from clues.cli.main import main
from clues.config import Hook, load
from clues.model.watts import Watts
from tests.support import old_site


@pytest.fixture
def old(tmp_path):
    old_site.build(tmp_path / "old", tmp_path / "world")
    return tmp_path / "old"


@pytest.fixture
def clues(tmp_path, capsys):
    def run(*argv, status=0):
        code = main([*map(str, argv), "-c", str(tmp_path / "etc/clues.conf")])
        printed = "".join(capsys.readouterr())
        assert code == status, printed
        return printed

    return run


@pytest.fixture
def imported(old, clues, tmp_path):
    """Imports with these lines as the last override, and gives the output and the result."""

    def run(overrides=""):
        (old / "config_local.py").write_text(overrides)
        said = clues("import", old, "--state-dir", tmp_path / "state")
        return said, load(tmp_path / "etc/clues.conf")

    return run


def test_settings(imported, old):
    said, config = imported("MAX_WAIT_JOB = 77\nSERVER_PORT = 8123\nNEW_JOB_CALL_ASYNC = True")
    settings, server = config.settings, config.server
    assert (server.port, server.auth, server.new_job_waits) == (8123, True, False)
    assert (server.plugin_dir, server.bin_dir) == (str(old / "plugins"), str(old / "bin"))
    assert [(m.name, m.poll_interval) for m in settings.managers] == [("pbs", 0.3)]
    rules = settings.default_group.rules
    assert (rules.idle_time, rules.boot_timeout, settings.policy.max_wait_job) == (7200, 300, 77)
    assert (settings.default_group.watts, settings.excluded) == (Watts(200, 100, 10, True), ("n3",))
    assert (config.report.base_watts, config.report.price) == (1000, 0.5)
    assert config.hooks["POWEROFF"] == Hook(str(old / "bin/hooks/poweroff.sh"), wait=True)
    assert config.hooks["POWEREDON"].wait is False
    assert "LOGFILE: the daemon logs to standard error" in said
    assert "without pbs.drain" in said
    assert "not a plain assignment" not in said


def test_groups_of_watts(imported):
    watts = "'NODE_OFF_POW': 1, 'NODE_IDLE_POW': 2, 'NODE_USED_POW'"
    said, config = imported(
        f"""POWER_INFO = {{'fat nodes': {{{watts}: 30, 'nodes': ['n1', 'n2']}},
        'default': {{{watts}: 40, 'nodes': ['n3']}},
        'again': {{{watts}: 50, 'nodes': ['n1', 'n4']}}, 'all': {{{watts}: 60}}}}"""
    )
    assert busy_watts(config, "n1", "n3", "n4", "n5") == [30, 40, 50, 60]
    assert "an earlier group has n1" in said


def busy_watts(config, *nodes):
    return [config.settings.group_of(node).watts.busy_watts for node in nodes]


@pytest.mark.parametrize(
    ("nodes", "watts"),
    [
        ("['g%02d' % i for i in range(1, 3)]", 900),
        ("['g0' + str(i) for i in xrange(1, 3)]", 900),
        ("'g01 g02'.split()", 900),
        ("open('gpus').readlines()", Watts().busy_watts),
    ],
)
def test_a_group_never_gets_the_watts_of_another(imported, nodes, watts):
    said, config = imported(
        "del POWER_INFO['all']\n"
        "POWER_INFO['cpu'] = dict(NODE_USED_POW=150, nodes=['n1'])\n"
        f"POWER_INFO['gpu'] = {{'NODE_USED_POW': 900, 'nodes': {nodes}}}"
    )
    assert busy_watts(config, "n1", "g02") == [150, watts]
    assert ("check the watts" in said) == (watts != 900)


def test_a_sole_group_covers_all_nodes(imported):
    _, config = imported("POWER_INFO = {'cpu': {'NODE_USED_POW': 150, 'nodes': ['n1']}}")
    assert busy_watts(config, "n1", "n2") == [150, 150]


@pytest.mark.parametrize(("launch", "booking"), [(45, 45), (1, 30)])
def test_a_launch_time_of_the_sites_own_is_the_booking_time(imported, launch, booking):
    said, config = imported(f"MAX_TIME_LAUNCH = {launch}")
    assert config.settings.policy.booking_time == booking
    assert "MAX_TIME_LAUNCH" not in said


def test_exclusions_that_cannot_be_read_stop_the_import(old, clues, tmp_path):
    (old / "excluded").write_text("n3\nn[1-\n")
    assert "excluded:2" in clues("import", old, "--state-dir", tmp_path / "state", status=2)
    assert not (tmp_path / "etc").exists()


def test_a_second_import_does_not_bring_back_a_deleted_user(imported, clues):
    imported()
    clues("user", "delete", "ana")
    imported()
    assert clues("user", "list") == ""


def test_an_old_program_that_cannot_be_replaced_is_an_error(old, clues, tmp_path):
    (old / "clues_user.py").write_text("print 'old'")
    (old / "clues_user.py.0.89").mkdir()
    said = clues("import", old, "--state-dir", tmp_path / "state", status=1)
    assert "clues_user.py cannot be replaced" in said
    assert (old / "clues_user.py").read_text() == "print 'old'"


@pytest.mark.parametrize(
    ("override", "listed"),
    [
        ("MAX_TIME_IDLE = compute()", "config_local.py:1 is not a plain assignment"),
        ("MAX_TIME_BOOT = -5", "MAX_TIME_BOOT: [policy] boot_timeout: "),
        ("SERVER_HOST = ''\nSECURITY_TOKEN_ENABLED = False", "refused beyond loopback"),
        ("SERVER_HOST = 'head'", "allowed_networks"),
        ("CURRENCY = 'x\\n[server]\\nauth = off'", "CURRENCY: its value cannot be written"),
        ("MANAGERS = ['pbs', 'lsf']", "no plugin for lsf"),
        ("HOOKS = None", "HOOKS is not a dict"),
        ("HOOKS['HOOK_TEA'] = 'tea'", "is not a hook"),
        ("EXCLUDED_NODES_FILE = 'gone'", "EXCLUDED_NODES_FILE: [policy] excluded_nodes_file"),
        ("TIME_TO_EVALUATE = 5\nOUR_OWN = 1", "OUR_OWN: clues has no such setting"),
        ("CLUES_DB = 'gone.db'", "users, exclusions and history: there is no"),
    ],
)
def test_what_cannot_be_carried_over_is_listed(imported, old, override, listed):
    (old / "clues.db").unlink()
    said, config = imported(override)
    assert listed in said.partition("Not carried over")[2]
    assert config.server.auth


def test_twice_is_once_and_the_old_files_are_untouched(imported, old, clues):
    def files():
        return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in old.rglob("*") if p.is_file()}

    (old / "config_local.py").touch()
    before = files()
    first = clues("import", old, "--state-dir", old.parent / "state")
    report = clues("report", "--json")
    second = clues("import", old)
    assert "as admins: ana" in first and "Exclusions added: n2" in first
    assert "as admins: none" in second and "has them already" in second
    assert clues("report", "--json") == report
    assert files() == before
    # 1 h at 100 W, 2 h at 200 W and 7 h at 10 W, against 7 h at 100 W.
    (n1,) = json.loads(report)["nodes"]
    assert (n1["used_kwh"], n1["saved_kwh"]) == pytest.approx((0.57, 0.63))


def test_an_edited_configuration_is_kept(imported, tmp_path):
    _, config = imported()
    config.path.write_text(config.path.read_text().replace("7200", "5m"))
    said, config = imported()
    assert config.settings.default_group.rules.idle_time == 300
    assert "idle_time = 7200" in (tmp_path / "etc/clues.conf.imported").read_text()
    assert "was kept" in said


def test_what_is_no_installation_changes_nothing(old, clues, tmp_path):
    state = ("--state-dir", tmp_path / "state")
    assert "has no config.py" in clues("import", tmp_path / "world", *state, status=2)
    assert not (tmp_path / "state").exists()
    database = (old / "clues.db").read_bytes()
    assert "another program's" in clues("import", old, "--state-dir", old, status=1)
    assert (old / "clues.db").read_bytes() == database
    (old / "clues.db").write_text("rubbish" * 100)
    assert "cannot read" in clues("import", old, *state, status=2)
    assert not (tmp_path / "etc").exists()
