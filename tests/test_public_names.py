"""The names that sites and their programs rely on. Later releases may add to these lists only."""

import inspect
import json
import re

import pytest

from clues.cli import manual
from clues.cli.main import build_parser, main
from clues.compat.rpc_089 import methods_089
from clues.config import parse
from clues.config.schema import KINDS, keys_of
from clues.daemon.methods import Methods
from clues.daemon.service import Daemon
from clues.managers.lines import Reader
from clues.managers.plugin import find_plugin
from clues.managers.plugin_io import MARK, NOT_SET_UP
from clues.managers.slurm.node import HIDDEN
from clues.model.alerts import AlertCode
from clues.model.jobs import JobFacts, JobState, Spec
from clues.model.nodes import NodeReport, Seen, State
from clues.model.settings import Manager, Mode
from clues.model.specs import parse_spec
from tests.support.cluster import Cluster
from tests.support.raw_http import add_user, exchange
from tests.support.scripts import eventually, write_script
from tests.support.two_nodes import OLD_AND_NEW, ONE_JOB, write_site

OF_NODES = """spare_nodes min_nodes max_nodes max_watts max_booting max_powering_off boot_block
    idle_time boot_timeout poweroff_timeout min_on_time min_off_time force_off cycle_hung
    ready_check power_off_during busy_watts idle_watts off_watts
    power power_timeout bmc bmc_table bmc_user bmc_password_file bmc_cipher bmc_ca_file bmc_verify
    bmc_old_tls mac mac_table wol_broadcast ssh_login ssh_command meter_interval"""
WHEN = "days hours timezone from until dates"
KEYS = {
    "server": """host port auth state_dir recovery_dir plugin_dir bin_dir allowed_networks
        server_names tls_cert tls_key tls_ca token_life new_job_waits""",
    "manager": "poll_interval command_timeout sleeping",
    "policy": f"""mode wait_weight max_wait_job booking_time stall_time dry_run
        excluded_nodes_file {OF_NODES}""",
    "group": f"nodes {OF_NODES}",
    "schedule": f"{WHEN} group idle_time spare_nodes min_nodes max_nodes max_watts",
    "tariff": f"{WHEN} price co2_per_kwh",
    "report": """price currency co2_per_kwh base_watts retention pue prices_file prices_series
        prices_timezone""",
    "hooks": """poweron poweroff poweredon poweredoff poweredon_unexpected poweredoff_unexpected
        fail enabled disabled monitoring monitored alert""",
    "hosts": "",
}

# Each also takes -h, --help, -c and --config.
VERBS = {
    "": "--version",
    "demo": "--stay",
    "init": "--manager",
    "doctor": "--cycle --json",
    "serve": "",
    "status": "NODES --watch --json",
    "why": "NODE|JOB --json",
    "history": "NODES --since --limit --json",
    "enable": "NODES --json",
    "disable": "NODES --reason --for --json",
    "poweron": "NODES --wait --json",
    "poweroff": "NODES --wait --json",
    "maintain": "NODES --batch --settle --max-failures --start-over --json",
    "test-alert": "",
    "pause": "--json",
    "resume": "--all-on --wait --force --timeout --json",
    "shed": "WATTS --at --for --end --json",
    "reload": "--json",
    "new-job": "MANAGER COUNT SPEC --whole-cluster --no-wait --json",
    "heartbeat": "--url --token-file --ca-file --node --work --every --once",
    "report": "NODES --since --until --json --csv --html",
    "simulate": """LOG --nodes --cores --jobs --policy --idle-time --spare-nodes --wait-weight
        --sleeping --busy-watts --idle-watts --off-watts --boot-time --shutdown-time
        --max-booting --max-powering-off --cluster --from-slurm --since --price --currency
        --co2-per-kwh --compare --html --json""",
    "user": "",
    "user add": "NAME --password-stdin --read-only",
    "user list": "--json",
    "user password": "NAME --password-stdin",
    "user delete": "NAME",
    "import": "DIR --state-dir",
    "files": "NAME",
}

# Arguments are positional, so their order counts. `?` marks one that may be left out.
METHODS = {
    "new_job": "manager count whole_cluster node_spec?",
    "init_session": "credential",
    "node_info": "credential",
    "exclude_node": "credential node exclude?",
    "user_power": "credential node on?",
    "announce": "manager count whole_cluster node_spec?",
    "wake": "manager names",
    "wake_each": "manager names",
    "status": "credential names?",
    "why": "credential subject",
    "history": "credential names since limit",
    "report": "credential start end",
    "exclude": "credential names excluded note? seconds?",
    "power": "credential names on",
    "power_progress": "credential names on",
    "maintain": "credential run step names failure? settle?",
    "set_mode": "credential mode",
    "all_on_progress": "credential",
    "test_alert": "credential",
    "shed": "credential watts start? seconds?",
    "reload": "credential",
    "heartbeat": "credential node sent boot_id jobs",
}

STATES = "off booting on draining stopping failed down offline unknown"
ACTIVITIES = STATES.replace(" on ", " busy idle ")
NODE = """name state since busy group excluded quarantined code reason next next_at watts
    watts_source power maintenance"""
SHED = """name group user start end max_watts max_nodes target active watts nodes met expected_at
    built_in_nodes metered_percent built_in_percent code reason"""
USUAL = "busy idle off boot"
ACCOUNT = """used_kwh always_on_kwh saved_kwh saved_percent used_money saved_money used_co2_kg
    saved_co2_kg seconds power_cycles boots failed_boots mean_boot_seconds longest_boot_seconds
    waits cooling_kwh metered_percent always_on_metered_percent built_in_percent
    would_save_kwh would_save_percent would_save_money would_save_co2_kg would_boots"""
SCOPES = ("cluster", "groups", "nodes")
OUTCOME = {"": "node done code reason"}
# The keys of each object, by the path to it.
JSON = {
    "status": {
        "": """time mode dry_run breaker_open warnings watts always_on_watts counts unknown_names
            managers nodes demand metered_percent built_in_percent sheds trusted hidden alerts""",
        "/sheds": SHED,
        "/counts": STATES,
        "/managers": """name ok failing error read_age queued_jobs waiting_requests waiting_jobs
            booting_jobs""",
        "/nodes": NODE,
        "/demand": "manager first_job jobs code reason kind name ids announced_by start_at start",
    },
    "why n1": {
        "": f"kind managers usual_watts cap_watts meter_problem {NODE}",
        "/usual_watts": USUAL,
        **{f"/usual_watts/{each}": "watts source" for each in USUAL.split()},
        "/managers": "manager node state drained marked hidden free_slots total_slots",
    },
    "why 1": {"": "kind name manager state code reason nodes booting id start_at start"},
    "history": {"": "time nodes before after code reason user warning"},
    "report": {
        "": """start end recorded_seconds dry_run_seconds currency notes cluster groups nodes
            series sheds""",
        "/sheds": """name group start end recorded_seconds max_watts max_nodes mean_watts peak_watts
            peak_nodes met_at seconds_over metered_percent built_in_percent""",
        "/cluster": f"nodes base_kwh jobs_started {ACCOUNT}",
        "/groups": f"name nodes {ACCOUNT}",
        "/nodes": f"name group {ACCOUNT}",
        **{f"/{scope}/seconds": ACTIVITIES for scope in SCOPES},
        **{f"/{scope}/waits": "jobs seconds longest_seconds" for scope in SCOPES},
        "/series": """start end watts always_on_watts nodes metered_percent target_watts
            would_save_watts""",
        "/series/nodes": ACTIVITIES,
    },
    "doctor": {"": "ok findings", "/findings": "level check text mend nodes"},
    "disable n2": OUTCOME,
    "enable n2": OUTCOME,
    "poweroff n2": OUTCOME,
    "poweron n3": OUTCOME,
    "maintain n1 --settle 0": {"": "done returning failed skipped not_reached"},
    "shed 900kW": {"": "done code reason sheds", "/sheds": SHED},
    "reload": {"": "warnings"},
    "new-job batch 0": {"": "code"},
    "user list": {"": "name role"},
}
REPLAYED = """jobs skipped nodes cores days cluster_from node_kinds notes warnings prices
    period year
    baseline advice counted waits"""
RESULT = """policy idle_time spare_nodes wait_weight sleeping busy_watts idle_watts off_watts
    max_booting max_powering_off
    boot_time shutdown_time waste_percent saved_percent kwh_saved kwh_always_on boot_delay
    added_wait added_wait_p95 delayed_percent boots_per_node_day busy_percent
    kwh_empty_nodes kwh_transitions kwh_unused_parts boots powered_node_seconds period year"""
AMOUNTS = "kwh money co2_kg"
OF_A_REPLAY = {
    "/node_kinds": """nodes names cpus memory gpus busy_watts idle_watts off_watts
        watts_are_guessed""",
    "/prices": "price currency co2_per_kwh pue notes",
    "/baseline": RESULT,
    "/advice": """kind text lines kwh_saved saved_percent with saved_percent_in_all boot_delay
        period year""",
    "/counted": """empty_node_hours empty_percent kwh_always_on kwh_empty_nodes kwh_unused_parts
        kwh_saved saved_percent kwh_saved_in_long_gaps empty_percent_in_replay far_from_replay
        period year""",
    "/waits": "log_mean log_median log_p95 replay_mean replay_median replay_p95",
}

ALERTS = """boot_failed quarantined shutdown_failed drain_failed resume_failed node_hung
    node_unknown bmc_lost cannot_boot maintenance_failed job_waiting job_stalled breaker_open
    stale_data not_set_up disk_failing state_lost mistyped_name shed_missed dry_run paused
    hook_failing"""

METRICS = """nodes power_watts always_on_power_watts energy_used_joules_total energy_saved_joules
    power_cycles_total boots_total boot_duration_seconds manager_up read_age_seconds queued_jobs
    waiting_requests queue_lag_seconds mode dry_run breaker_open warnings build_info
    power_metered_ratio power_built_in_ratio energy_metered_joules shed_active shed_over_target
    energy_built_in_ratio shed_target_watts shed_target_nodes alerts"""


def as_sets(table):
    return {name: set(words.split()) for name, words in table.items()}


def keys_in(value, path="", found=None):
    found = {} if found is None else found
    if isinstance(value, list):
        for item in value:
            keys_in(item, path, found)
    elif isinstance(value, dict) and value:
        found.setdefault(path, set()).update(value)
        for key, item in value.items():
            keys_in(item, f"{path}/{key}", found)
    return found


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With a job that waits, a user and some history, so that no list is empty."""
    with Cluster(tmp_path_factory.mktemp("names"), down=["n3"]) as running:
        add_user(running, "ana")
        running.submit(slots=64)
        eventually(lambda: running.call("status", [])["demand"])
        running.call("shed", 900_000)
        eventually(lambda: all(map(running.call("report", 0, 0).get, ("series", "sheds"))))
        yield running


def test_configuration_keys():
    assert {kind: set(keys_of(kind)) for kind in KINDS} == as_sets(KEYS)


def test_verbs_and_flags():
    found = {
        " ".join(name.split()[1:]): {
            word
            for action in manual.arguments(parser)
            for word in action.option_strings or [action.metavar]
        }
        for name, _, parser in manual.commands(build_parser())
    }
    common = {"-h", "--help", "-c", "--config"}
    assert found == {verb: words | common for verb, words in as_sets(VERBS).items()}


def test_rpc_methods(tmp_path):
    config = parse("[server]\nport = 0\nstate_dir = state", tmp_path / "clues.conf")
    with Daemon(config, log=lambda line: None) as daemon:
        own = Methods(daemon)
        served = [*own.public(), *methods_089(own)]
    found = {
        method.__name__: " ".join(
            name + "?" * (each.default is not each.empty)
            for name, each in list(inspect.signature(method).parameters.items())[1:]
        )
        for method in served
    }
    assert found == METHODS


@pytest.mark.parametrize("command", JSON)
def test_json_keys(cluster, capsys, monkeypatch, command):
    monkeypatch.delenv("CLUES_URL", raising=False)
    monkeypatch.setenv("HOME", str(cluster.folder))
    more = ["--", "true"] if command.startswith("maintain") else []
    main(["-c", str(cluster.config), *command.split(), "--json", *more])
    assert keys_in(json.loads(capsys.readouterr().out)) == as_sets(JSON[command])


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        ([], {"": f"{REPLAYED} {RESULT}"}),
        (
            ["--compare"],
            {
                "": f"{REPLAYED} results recommended",
                "/results": RESULT,
                "/recommended": f"{RESULT} configuration",
            },
        ),
    ],
    ids=["one", "compare"],
)
def test_json_keys_of_a_replay(tmp_path, capsys, flags, keys):
    """On a cluster with two kinds of node, so that there is advice."""
    log, nodes = write_site(tmp_path, ONE_JOB)
    site = tmp_path / "clues.conf"
    site.write_text(OLD_AND_NEW)
    main(["simulate", str(log), "--cluster", str(nodes), "-c", str(site), "--json", *flags])
    keys = {**keys, **OF_A_REPLAY}
    for path in [path for path in keys if "year" in keys[path].split()]:
        keys |= {f"{path}/period": AMOUNTS, f"{path}/year": f"{AMOUNTS} rough"}
    assert keys_in(json.loads(capsys.readouterr().out)) == as_sets(keys)


def test_metrics(cluster):
    _, page = exchange(cluster, b"GET /metrics HTTP/1.0\r\n\r\n")
    assert set(re.findall(r"# TYPE clues_(\w+)", page.decode())) == set(METRICS.split())


def test_states_modes_and_the_mark_left_in_managers():
    assert {state.value for state in State} == set(STATES.split())
    assert {mode.value for mode in Mode} == {"running", "paused", "all-on"}
    assert {state.value for state in Seen} == {"free", "busy", "down", "offline", "unknown"}
    assert {state.value for state in JobState} == set("QLBRH")
    assert (MARK, HIDDEN) == ("clues: power saving", "clues: held back")
    assert NOT_SET_UP == "-not_set_up;"


def test_the_codes_of_alerts():
    assert {code.value for code in AlertCode} == set(ALERTS.split())


def test_a_plugins_scripts_and_variables(tmp_path):
    verbs = (
        "nodeinfo",
        "jobinfo",
        "drain",
        "resume",
        "schedule",
        "ping",
        "reserve",
        "hide",
        "show",
        "requeue",
        "cancel",
        "relaunch",
    )
    scripts = [str(write_script(tmp_path / "own" / f"own.{verb}", "true")) for verb in verbs]
    plugin = find_plugin("own", tmp_path)
    assert [plugin.command(verb) for verb in verbs] == [[script] for script in scripts]
    assert plugin.can_drain and plugin.can_hide and plugin.can_reserve
    environment = plugin.environment(Manager("own"), tmp_path)
    assert environment["CLUES_SLEEPING"] == "drained"
    assert environment["CLUES_STATE_DIR"] == str(tmp_path / "plugins/own")


def test_the_fields_of_a_node_line():
    line = (
        "n1;free;total_slots=8;free_slots=6;total_mem=64;free_mem=32;"
        "drained=y;started=a;off_when_idle=n;wanted=y;"
        "held_by=a rule;hidden=y;unoffered=y;unlaunched=y;preempts=y;shutdown_time=9;"
        "needed_on=Preempt=on is set;boot_order=5;"
        "last_busy=7;responding=y;still_in_use=it serves storage;forgets_drain=set X = 1"
    )
    assert Reader("own").nodes(line)[0] == [
        NodeReport(
            "n1",
            Seen.FREE,
            total_slots=8,
            free_slots=6,
            total=(("mem", 64),),
            free=(("mem", 32),),
            attributes={"total_mem": "64"},
            drained=True,
            started="a",
            off_when_idle=False,
            wanted=True,
            held_by="a rule",
            hidden=True,
            unoffered=True,
            unlaunched=True,
            preempts=True,
            shutdown_time=9,
            needed_on="Preempt=on is set",
            boot_order=5,
            last_busy="7",
            responding=True,
            forgets_drain="set X = 1",
            still_in_use="it serves storage",
        )
    ]


def test_the_fields_of_a_job_line():
    line = "own;7;Q;2;True;1700000000;job_user=ana;job_walltime=60;job_count=3;job_nodes=n[1-2]"
    (job,), _, _ = Reader("own").jobs(line)
    assert (job.id, job.state, job.time) == ("7", JobState.QUEUED, 1700000000)
    assert job.shape == (((2, Spec()),), True)
    assert job.facts == JobFacts(user="ana", walltime=60, copies=3, nodes=("n1", "n2"))


@pytest.mark.parametrize(
    ("clause", "meaning"),
    {
        "slots=2": Spec(slots=2),
        "need_mem=2": Spec(needs=(("mem", 2),)),
        "node_need_gpus=2": Spec(node_needs=(("gpus", 2),)),
        "hostname=n[1-2]": Spec(hostnames=frozenset({"n1", "n2"})),
        "job_avoid=n1": Spec(avoided=frozenset({"n1"})),
        "job_exclusive=y": Spec(exclusive=True),
        "job_scatter=y": Spec(scatter=True),
        "job_pack=y": Spec(pack=True),
        "job_min_nodes=2": Spec(min_nodes=2),
        "job_max_nodes=2": Spec(max_nodes=2),
        "job_same=switch": Spec(same="switch"),
        "job_same_keyword=a,b": Spec(same_keyword=("a", "b")),
        "job_not_before=9": Spec(not_before=9),
        "job_reservation=y": Spec(reservation=True),
    }.items(),
)
def test_the_clauses_of_a_spec(clause, meaning):
    assert parse_spec(clause)[0] == meaning


@pytest.mark.parametrize("name", ["keywords", "queues", "hostgroups"])
def test_the_lists_of_a_spec(name):
    (test,) = parse_spec(f"{name}=a")[0].tests
    assert test.passes({name: "a,b"}) and not test.passes({name: "b"})
