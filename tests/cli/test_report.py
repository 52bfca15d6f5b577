"""`report` and `history`."""

import csv
import io
import json
import time
from datetime import datetime

import pytest

from clues.base.errors import InputError
from clues.cli.main import main
from clues.cli.past import parse_time
from clues.model.actions import Decision, Reason
from clues.model.nodes import State
from tests.support.browser import browser  # noqa: F401
from tests.support.cluster import Cluster
from tests.support.history import DAY, HOSTILE, HOSTILE_SHOWN, HOUR, T0, Run
from tests.support.scripts import eventually


@pytest.fixture
def clues(tmp_path, capsys, monkeypatch):
    """Runs a verb on two days of history, with no daemon."""
    with Run(tmp_path) as run:
        run.set(n2="off", n10="busy", g1="off", **{HOSTILE: "idle"}).wait(DAY).set(n2="booting")
        run.add(Decision(["n2"], Reason("a", "asked for"), State.OFF, State.BOOTING, "root"))
        run.add(Decision([HOSTILE], Reason("b", HOSTILE), user=HOSTILE, warning=True))
        run.wait(HOUR).set(n2="busy").wait(23 * HOUR)
    config = tmp_path / "clues.conf"
    config.write_text(
        f"[server]\nstate_dir = {tmp_path}\n[manager slurm]\n[report]\nprice = 2\ncurrency = <b>"
    )
    monkeypatch.delenv("CLUES_URL", raising=False)

    def run_verb(*arguments, status=0):
        assert main([*arguments, "-c", str(config)]) == status
        shown = capsys.readouterr()
        return shown.err if status else shown.out

    return run_verb


def test_text_gives_the_saving_and_says_how_it_is_counted(clues):
    text = clues("report")
    # n2 saves 90 W for a day and loses 100 W for an hour; g1 saves 380 W for two days.
    assert "saved 20.3 kWh" in text
    assert "40.60" in text
    assert "No energy was metered" in text
    assert text.index("\nn2 ") < text.index("\nn10 ")
    assert HOSTILE_SHOWN in text
    assert text.replace("\n", "").isprintable()


def test_a_period_and_nodes_are_picked(clues):
    period = "--since", "2026-01-05", "--until", "2026-01-05 12:00"
    report = json.loads(clues("report", "N2", *period, "--json"))
    assert [(n["name"], n["saved_kwh"]) for n in report["nodes"]] == [("n2", pytest.approx(1.08))]
    assert report["cluster"]["nodes"] == 4
    assert "Nothing was recorded" in clues("report", "--until", "2020-01")
    assert "nothing was recorded of n[7-8]" in clues("report", "n[2,7,8]", status=1)


def test_csv_has_the_figures_of_json_and_no_formula(clues):
    rows = list(csv.DictReader(io.StringIO(clues("report", "--csv"))))
    report = json.loads(clues("report", "--json"))
    accounts = [report["cluster"], *report["groups"], *report["nodes"]]
    assert [row["scope"] for row in rows] == ["cluster", *["group"] * 2, *["node"] * 4]
    for row, account in zip(rows, accounts):
        assert float(row["saved_money"]) == pytest.approx(account["saved_money"])
        assert float(row["seconds_off"]) == account["seconds"]["off"]
    assert rows[3]["name"] == "'" + HOSTILE_SHOWN


@pytest.mark.real
@pytest.mark.parametrize("period", [(), ("--until", "2020-01")])
def test_the_page_stands_alone_in_a_browser(clues, tmp_path, browser, period):  # noqa: F811
    page = tmp_path / "report.html"
    clues("report", "--html", str(page), *period)
    browser.open(page)
    if not period:
        assert "20.3 kWh" in browser.text(".tiles")
        assert "40.60 <b>" in browser.text(".tiles")
        assert HOSTILE_SHOWN in browser.text()
        assert browser.count("svg[role=img]") == 2
    assert browser.count("img, script") == 0
    assert browser.evaluate("getComputedStyle(document.querySelector('main')).display") == "grid"
    assert browser.fits(1280)
    assert browser.fits(360)
    assert browser.problems == []
    assert [url for url in browser.requests if url != "data:,"] == [page.as_uri()]


def test_history_says_what_when_why_and_who(clues):
    first, second = clues("history").splitlines()
    assert first == "2026-01-06 00:00:00  n2 off -> booting: asked for (by root)"
    assert second.count(HOSTILE_SHOWN) == 3
    assert "warning" in second
    assert clues("history", "n[1-3]").splitlines() == [first]
    assert clues("history", "--limit", "1").splitlines() == [second]
    assert json.loads(clues("history", "--since", "2026-01-07", "--json")) == []


def test_mistakes_get_a_message(clues, tmp_path):
    assert "--limit" in clues("history", "--limit", "0", status=2)
    assert "before --until" in clues("report", "--since", "1d", "--until", "2d", status=2)
    assert "nowhere" in clues("report", "--html", str(tmp_path / "nowhere/a.html"), status=1)
    (tmp_path / "clues.db").write_bytes(b"junk" * 999)
    assert "is damaged" in clues("report", status=1)


def test_times_are_local_dates_or_ages():
    for text in ("2026-01-05", " 2026-01-05t00:00 ", "2026-01-05 00:00:00"):
        assert parse_time("--since", text) == T0
    assert parse_time("--since", "2026-02") == datetime(2026, 2, 1).timestamp()
    assert parse_time("--since", "1970-01-02T00:00Z") == DAY
    assert time.time() - 7 * DAY <= parse_time("--since", "7d") <= time.time() - 7 * DAY


@pytest.mark.parametrize("text", ["", "2026", "05-01-2026", "1/5/26", "2026-02-30", "0000-01-01"])
def test_a_time_that_could_mean_two_things_or_none_is_refused(text):
    with pytest.raises(InputError, match=r"--since .* such as 2026-11-01"):
        parse_time("--since", text)


def test_a_real_daemon_is_reported_from_afar_and_after_its_death(tmp_path):
    def report():
        done = cluster.cli("report", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    began = time.time()
    with Cluster(tmp_path, up=["n1"], down=["n2"]) as cluster:
        cluster.wait_for(n2="off")
        cluster.call("power", ["n2"], True)
        eventually(lambda: cluster.call("report", 0, 0)["cluster"]["boots"])
        cluster.env["CLUES_URL"] = cluster.url
        from_afar = report()
        assert "n2 off -> booting" in cluster.cli("history", "n2").stdout
        del cluster.env["CLUES_URL"]
        cluster.kill()
    afterwards = report()
    assert from_afar["recorded_seconds"] <= afterwards["recorded_seconds"] <= time.time() - began
    assert [node["boots"] for node in afterwards["nodes"]] == [0, 1]
    idle = afterwards["nodes"][0]
    assert idle["used_kwh"] == pytest.approx(130.88 * idle["seconds"]["idle"] / 3.6e6)

    for file in cluster.state_dir.glob("clues.db*"):
        file.unlink()
    cluster.env["CLUES_URL"] = cluster.url
    assert f"no daemon answers at {cluster.url}" in cluster.cli("history").stderr
