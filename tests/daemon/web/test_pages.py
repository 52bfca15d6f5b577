import json
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest

from clues.core.status.privacy import TRUSTED
from clues.daemon.web import respond
from tests.support.cluster import Cluster
from tests.support.history import HOSTILE_SHOWN, HOUR
from tests.support.pages import hostile  # noqa: F401

# ruff: noqa: F811

ALERTS = Path(__file__).resolve().parents[3] / "conf/alerts.yml"


@pytest.fixture
def promtool(require):
    require(shutil.which("promtool"), "promtool")

    def run(*arguments, stdin=b""):
        done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def samples(source):
    lines = respond("/metrics", source)[2].decode().splitlines()
    return {k: float(v) for k, v in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def test_health_fails_when_the_engine_is_stuck_without_asking_it():
    assert respond("/healthz", SimpleNamespace(lag=lambda: 9))[0] == 200
    assert respond("/healthz", SimpleNamespace(lag=lambda: 11))[0] == 503


@pytest.mark.parametrize("path", ["/dashboard.js", "/../clues.db", "/<b>"])
def test_nothing_else_is_served(path):
    status, _, body = respond(path, None)
    assert status == 404
    assert path.encode() not in body


def test_the_policy_allows_nothing_inline_or_from_elsewhere(hostile):
    policy = respond("/", hostile)[1]["Content-Security-Policy"]
    sources = {word for rule in policy.split(";") for word in rule.split()[1:]}
    assert {s for s in sources if not s.startswith("'sha256-")} == {"'none'", "'self'", "data:"}
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy


def test_metrics_give_the_present_and_the_totals(hostile):
    found = samples(hostile)
    assert found['clues_nodes{state="on"}'] == found['clues_nodes{state="off"}'] == 1
    assert found['clues_nodes{state="failed"}'] == 0
    assert found["clues_power_watts"] == 133.88
    assert found["clues_energy_saved_joules"] == pytest.approx(90 * HOUR - 100 * 90)
    assert found['clues_boots_total{outcome="ok"}'] == 1
    assert found["clues_boot_duration_seconds_sum"] == 90
    assert found["clues_queue_lag_seconds"] == 0.25
    assert found['clues_manager_up{manager="late"}'] == 0
    quoted = HOSTILE_SHOWN.replace("\\", "\\\\").replace('"', '\\"')
    assert found[f'clues_read_age_seconds{{manager="{quoted}"}}'] == 0


def test_pages_go_on_without_the_database(hostile, tmp_path):
    (tmp_path / "clues.db").unlink()
    assert "clues_power_watts" in samples(hostile)
    assert "clues_energy_saved_joules" not in samples(hostile)
    assert b"No history: no database" in respond("/", hostile, TRUSTED)[2]


@pytest.mark.real
def test_promtool_accepts_the_metrics_and_alerts_and_they_fit(hostile, promtool, tmp_path):
    promtool("check", "metrics", stdin=respond("/metrics", hostile)[2])
    promtool("check", "rules", ALERTS)
    troubles = {
        'clues_nodes{state="failed"}': ("2+0x1500", "CluesNodesLost"),
        'clues_boots_total{outcome="failed"}': ("0+1x1500", "CluesBootsFailing"),
        "clues_warnings": ("1+0x1500", "CluesWarning"),
        "clues_queue_lag_seconds": ("5+0x1500", "CluesLagging"),
    }
    healthy = {name: f"{value}+0x1500" for name, value in samples(hostile).items()}
    assert set(troubles) <= set(healthy)
    healthy['up{job="clues"}'], healthy["clues_warnings"] = "1+0x1500", "0+0x1500"
    troubles['up{job="clues"}'] = ("0+0x1500", "CluesDown")

    def case(series, alerts):
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": k, "values": v} for k, v in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": firing}],
        }

    troubled = {name: values for name, (values, _) in troubles.items()}
    cases = [case(healthy, []), case(troubled, [alert for _, alert in troubles.values()])]
    rules = re.findall(r"alert: (\w+)\n +expr: (clues_alerts\S+)", ALERTS.read_text())
    assert {series for _, series in rules} == {s for s in healthy if s.startswith("clues_alerts")}
    for alert, series in rules:  # its own warning must not raise a second alert
        cases.append(case({series: "1+0x30", "clues_warnings": "1+0x30"}, [alert]))
    tests = {"rule_files": [str(ALERTS)], "evaluation_interval": "5m", "tests": cases}
    (tmp_path / "test.yml").write_text(json.dumps(tests))
    promtool("test", "rules", tmp_path / "test.yml")


@pytest.mark.real
def test_every_query_of_the_grafana_dashboard_finds_metrics(hostile, promtool, tmp_path):
    board = json.loads(ALERTS.with_name("grafana-dashboard.json").read_text())
    targets = [target for panel in board["panels"] for target in panel["targets"]]
    # This family has a series only during a shed.
    assert b"# TYPE clues_shed_target_watts " in respond("/metrics", hostile)[2]
    series = []
    for name in [*samples(hostile), 'clues_shed_target_watts{group=""}']:
        family, _, labels = name.partition("{")
        series.append({"series": f'{family}{{instance="head",{labels or "}"}', "values": "1+1x70"})
    checks = []
    for target in targets:
        query = target["expr"].replace("$instance", "head")
        labels = re.findall(r"{{(\w+)}}", target["legendFormat"])
        for label in set(labels) - {"group"}:
            query = f'label_replace({query}, "found", "yes", "{label}", ".+")'
            query = f'{query} and on (found) label_replace(vector(1), "found", "yes", "", "")'
        found = [{"labels": "{}", "value": 1}]
        checks.append({"expr": f"group({query})", "eval_time": "65m", "exp_samples": found})
    case = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [case]}))
    promtool("test", "rules", tmp_path / "test.yml")


@pytest.mark.real
def test_a_real_daemon_serves_metrics_and_health(tmp_path, promtool):
    with Cluster(tmp_path, up=["n1"], down=["n2"]) as cluster:
        address = cluster.url.rstrip("/")
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        with fetch(f"{address}/metrics") as metrics, fetch(f"{address}/healthz") as health:
            promtool("check", "metrics", stdin=metrics.read())
            assert health.read() == b"ok\n"
