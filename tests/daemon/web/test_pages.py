import json
import shutil
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from clues import config
from clues.core.engine import Engine
from clues.core.status import views
from clues.daemon.web import respond
from clues.model.actions import Decision, Reason
from clues.model.events import Exclude, ReadFailed, Reading, Tick
from clues.model.jobs import Job, JobState, Part, Shape, Spec
from clues.model.nodes import NodeReport, Seen
from clues.model.settings import Group, Manager, Settings
from tests.support.browser import browser  # noqa: F401
from tests.support.cluster import Cluster
from tests.support.history import HOSTILE, HOSTILE_SHOWN, HOUR, T0, Run
from tests.support.scripts import eventually

# ruff: noqa: F811

ALERTS = Path(__file__).resolve().parents[3] / "conf/alerts.yml"


def source_of(folder, nodes, name="batch"):
    """A real engine, after an hour of history. `name` is used for all that can be named."""
    with Run(folder) as run:
        run.set(n1="off", n2="booting").wait(90).set(n2="idle")
        run.add(Decision([name], Reason("a", name), user=name)).wait(HOUR - 90)
    groups = (Group(name, (nodes[0].name,)),)
    engine = Engine(Settings((Manager(name), Manager("late")), groups=groups), T0 + HOUR)
    job = Job(name, JobState.QUEUED, Shape((Part(1, Spec(slots=99)),)), T0)
    for event in (
        Tick(),
        Reading(name, nodes, jobs=[job]),
        ReadFailed("late", name),
        Exclude(1, [nodes[0].name], True, name, name),
    ):
        engine.handle(event, T0 + HOUR)
    settings = config.parse(f"[server]\nstate_dir = {folder}\n[manager slurm]")
    return SimpleNamespace(
        config=settings, view=lambda look: look(engine.snapshot()), lag=lambda: 0.0, queue_lag=0.25
    )


@pytest.fixture
def hostile(tmp_path):
    nodes = [NodeReport(HOSTILE, Seen.FREE), NodeReport("n2", Seen.DOWN)]
    return source_of(tmp_path, nodes, HOSTILE)


@pytest.fixture
def serve():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = respond(self.path, server.source)
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def address_of(source):
        server.source = source
        return f"http://127.0.0.1:{server.server_port}/"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield address_of
        server.shutdown()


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


def search(browser, text):
    browser.evaluate(
        f"document.getElementById('find').value = {json.dumps(text)};"
        "document.getElementById('find').dispatchEvent(new Event('input'))"
    )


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
    assert b"No history: no database" in respond("/", hostile)[2]


@pytest.mark.real
def test_promtool_accepts_the_metrics_and_alerts_and_they_fit(hostile, promtool, tmp_path):
    promtool("check", "metrics", stdin=respond("/metrics", hostile)[2])
    promtool("check", "rules", ALERTS)
    troubles = {
        'clues_nodes{state="failed"}': ("2+0x1500", "CluesNodesLost"),
        'clues_boots_total{outcome="failed"}': ("0+1x1500", "CluesBootsFailing"),
        'clues_manager_up{manager="late"}': ("0+0x1500", "CluesManagerUnreadable"),
        'clues_mode{mode="running"}': ("0+0x1500", "CluesNotRunning"),
        "clues_breaker_open": ("1+0x1500", "CluesBreakerOpen"),
        "clues_queue_lag_seconds": ("5+0x1500", "CluesLagging"),
    }
    healthy = {name: f"{value}+0x1500" for name, value in samples(hostile).items()}
    assert set(troubles) <= set(healthy)
    healthy['clues_manager_up{manager="late"}'] = "1+0x1500"

    def case(series, alerts):
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": k, "values": v} for k, v in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "25h", "exp_samples": firing}],
        }

    troubled = {name: values for name, (values, _) in troubles.items()}
    cases = [case(healthy, []), case(troubled, [alert for _, alert in troubles.values()])]
    tests = {"rule_files": [str(ALERTS)], "evaluation_interval": "5m", "tests": cases}
    (tmp_path / "test.yml").write_text(json.dumps(tests))
    promtool("test", "rules", tmp_path / "test.yml")


@pytest.mark.real
def test_hostile_text_stays_text_before_and_after_a_refresh(hostile, serve, browser):
    address = serve(hostile)
    browser.open(address)
    for _ in range(2):
        search(browser, "onerror")
        assert browser.text("#detail").count(HOSTILE_SHOWN) >= 2
        for part in ("#grid", "#alerts", *(f"#panels > :nth-child({n})" for n in (2, 3, 4))):
            assert HOSTILE_SHOWN in browser.text(part), part
        assert browser.count("img") == 0
        browser.evaluate("refresh()")
    assert browser.fits(360)
    assert browser.problems == []
    assert set(browser.requests) <= {address, "data:,"}


@pytest.mark.real
def test_ten_thousand_nodes_can_be_found_and_walked(tmp_path, serve, browser):
    states = (Seen.FREE, Seen.BUSY, Seen.DOWN, Seen.BUSY)
    nodes = [NodeReport(f"n{i}", states[i % 4], free_slots=1 - i % 2) for i in range(10_000)]
    nodes[7777] = NodeReport("n7777", Seen.OFFLINE)
    source = source_of(tmp_path, nodes)
    assert len(respond("/", source)[2]) < 400_000
    browser.open(serve(source))
    assert browser.count("#grid .cell") == 10_000
    assert browser.count("#grid .off") == 2500
    browser.evaluate("document.getElementById('grid').focus()")
    for _ in range(3):
        browser.send("Input.dispatchKeyEvent", type="keyDown", key="ArrowRight")
    assert browser.text("#detail").startswith("n2 (off")
    search(browser, "offline")
    [node] = source.view(lambda snapshot: views.status(snapshot, ["n7777"]))["nodes"]
    assert browser.text("#grid .cell") == "n7777"
    assert node["reason"] in browser.text("#detail")
    assert browser.fits(360)
    assert browser.problems == []


@pytest.mark.real
def test_states_differ_in_shape_as_well_as_colour(hostile, serve, browser):
    browser.open(serve(hostile))
    shapes = browser.evaluate(
        """"busy idle booting draining stopping off failed down offline unknown".split(" ")
        .map(state => {
            const cell = document.body.appendChild(document.createElement("i"));
            cell.className = `cell ${state}`;
            const mark = getComputedStyle(cell, "::before");
            return [mark.clipPath, mark.borderRadius, mark.borderStyle, mark.height].join();
        })"""
    )
    assert len(set(shapes)) == 10


@pytest.mark.real
def test_the_dashboard_follows_a_real_daemon_and_says_when_it_is_gone(tmp_path, browser, promtool):
    with Cluster(tmp_path, up=["n1"], down=["n2"]) as cluster:
        cluster.wait_for(n2="off")
        address = cluster.url.rstrip("/")
        browser.open(address)
        assert browser.text("#grid .off") == "n2"
        cluster.submit(nodes=2)
        eventually(lambda: browser.count("#grid .busy") == 2)
        eventually(lambda: "booting \N{RIGHTWARDS ARROW} on" in browser.text("#panels"))
        assert browser.count("svg[role=img]") == 1
        assert browser.problems == []
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        with fetch(f"{address}/metrics") as metrics, fetch(f"{address}/healthz") as health:
            promtool("check", "metrics", stdin=metrics.read())
            assert health.read() == b"ok\n"
    eventually(lambda: browser.count("#lost:not([hidden])"))
    assert "What you see is old" in browser.text("#lost")
