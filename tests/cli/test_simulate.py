import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from clues import config
from clues.cli.main import main
from clues.simulator.workload import EXAMPLE
from tests.support.browser import browser  # noqa: F401
from tests.support.job_log import as_swf

FEW = ("--jobs", "60")


@pytest.fixture
def simulate(capsys):
    def run(*argv, status=0):
        try:
            ended = main(["simulate", *map(str, argv)])
        except SystemExit as exit:
            ended = exit.code
        shown = capsys.readouterr()
        assert ended == status, shown.err
        return json.loads(shown.out) if "--json" in argv else shown.out + shown.err

    return run


def test_a_newcomer_needs_no_log(simulate):
    assert "A generated example: 60 jobs" in simulate(*FEW)


def test_always_on_is_the_baseline(simulate):
    found = simulate(EXAMPLE, *FEW, "--policy", "always-on", "--json")
    assert found["waste_percent"] == pytest.approx(100)
    zeros = ("saved_percent", "kwh_saved", "boot_delay", "added_wait", "added_wait_p95")
    assert [found[key] for key in (*zeros, "boots_per_node_day")] == [0] * 6


def test_a_longer_idle_time_trades_energy_for_waits(simulate):
    short, long = (simulate(*FEW, "--idle-time", time, "--json") for time in ("60", "2h"))
    assert short["kwh_saved"] > long["kwh_saved"] > 0
    assert short["boot_delay"] > long["boot_delay"] > 0


def test_flags_win_over_the_configuration_and_its_largest_group(simulate, tmp_path):
    site = tmp_path / "clues.conf"
    site.write_text(
        "[manager slurm]\n[policy]\nidle_time = 1h\nspare_nodes = 2\n"
        "[group gpu]\nnodes = g[1-2]\nbusy_watts = 900\n"
        "[group cpu]\nnodes = n[1-28]\nbusy_watts = 300\nidle_time = 5m\n"
    )
    found = simulate(*FEW, "-c", site, "--spare-nodes", 0, "--json")
    keys = ("idle_time", "busy_watts", "spare_nodes", "sleeping")
    assert [found[key] for key in keys] == [300, 300, 0, "schedulable"]


def test_the_recommended_lines_load_and_give_the_figures_shown(simulate, tmp_path):
    best = simulate(*FEW, "--compare", "--json")["recommended"]
    site = tmp_path / "clues.conf"
    site.write_text("\n".join(best["configuration"]))
    assert config.load(str(site)).settings.policy.mode == best["policy"]
    assert simulate(*FEW, "-c", site, "--json")["waste_percent"] == best["waste_percent"]


def test_nothing_is_recommended_where_nothing_can_be_saved(simulate, tmp_path):
    log = tmp_path / "log"
    log.write_text(as_swf([(n * 600, 300, 32, 300, 1) for n in range(5)]))
    shown = simulate(log, "--compare", "--boot-time", "1h")
    assert "always on *" in shown
    assert "No setting saves enough" in shown
    assert "[policy]" not in shown


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (("--nodes", "0"), "not a whole number from 1"),
        (("--wait-weight", "nan"), "not a number"),
        (("--idle-time", "soon"), "not a duration"),
        (("--boot-time", "2d"), "86,400 seconds"),
        (("--idle-watts", "2"), "watts must rise"),
        ((EXAMPLE, "--html", EXAMPLE), "would overwrite the log"),
    ],
)
def test_wrong_usage(simulate, argv, message):
    assert message in simulate(*argv, status=2)


@pytest.mark.parametrize("more", [[], ["--compare"]])
def test_a_terminal_gets_a_progress_bar(more):
    ours, theirs = pty.openpty()
    argv = [sys.executable, Path(__file__).parents[2] / "bin/clues", "simulate"]
    done = subprocess.run(argv + more, stdout=subprocess.PIPE, stderr=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"\r[#" in terminal.read(65536)
    assert b"#" not in done.stdout


@pytest.mark.real
def test_the_page_stands_alone_and_keeps_names_as_text(simulate, tmp_path, browser):  # noqa: F811
    log, page = tmp_path / "<img src=x>.swf", tmp_path / "page.html"
    log.write_bytes(EXAMPLE.read_bytes())
    simulate(log, *FEW, "--compare", "--html", page)
    browser.open(page.as_uri())
    assert browser.evaluate("document.querySelectorAll('figure.chart').length") == 2
    assert log.name in browser.evaluate("document.body.innerText")
    assert not browser.problems
    assert not [url for url in browser.requests if url.startswith("http")]
