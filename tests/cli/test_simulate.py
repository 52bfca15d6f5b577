import argparse
import gzip
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from clues import config
from clues.cli.main import main
from clues.cli.simulate import add_verbs
from clues.simulator.logs.loading import EXAMPLE
from tests.simulator.test_from_slurm import StandIns
from tests.support import shared_site
from tests.support.browser import browser  # noqa: F401
from tests.support.job_log import as_swf
from tests.support.two_nodes import DAY, OLD_AND_NEW, ONE_JOB, PACKED, SPREAD, write_site

CLUES = [sys.executable, Path(__file__).parents[2] / "bin/clues"]
FEW = ("--jobs", "30")
ROUND_WATTS = ("--off-watts", 0, "--idle-watts", 100, "--busy-watts", 200)
LLN = "SelectTypeParameters=CR_Core,CR_LLN"


def about(value):
    """The ten minutes before a node goes off are a ten-thousandth of the period."""
    return pytest.approx(value, rel=1e-3)


def prose(screen):
    return " ".join(screen.split())


def row(screen, label):
    (line,) = (line for line in screen.splitlines() if line.startswith(f"{label}  "))
    return prose(line[len(label) :])


def fits(screen):
    return len(screen.splitlines()) <= 24 and max(map(len, screen.splitlines())) <= 79


@pytest.fixture
def simulate(capsys):
    def run(*argv, status=0):
        try:
            ended = main(["simulate", *map(str, argv)])
        except SystemExit as exit:
            ended = exit.code
        shown = capsys.readouterr()
        assert ended == status, shown.err
        if "--json" in argv:
            return json.loads(shown.out, parse_constant=pytest.fail)
        return shown.out + shown.err

    return run


@pytest.fixture
def two_nodes(simulate, tmp_path):
    def run(placed, *argv, conf="", watts=ROUND_WATTS, status=0, **site):
        log, nodes = write_site(tmp_path, placed, **site)
        (tmp_path / "clues.conf").write_text(conf)
        own = ("-c", tmp_path / "clues.conf") if conf else ()
        return simulate(log, "--cluster", nodes, *watts, *own, *argv, status=status)

    return run


def test_a_newcomer_needs_no_log(simulate):
    assert "A generated example: 30 jobs" in simulate(*FEW)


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


def test_a_year_of_one_empty_node(two_nodes):
    """n1 is half used and draws 150 W. n2 is empty, and its 100 W are 876 kWh a year."""
    found = two_nodes(ONE_JOB, "--json")
    year = {"kwh": about(876), "money": about(876 * 0.091), "co2_kg": about(219), "rough": False}
    assert found["year"] == year
    assert found["period"]["kwh"] == about(876 / 5) == found["kwh_saved"]
    assert found["saved_percent"] == about(40)
    assert found["kwh_unused_parts"] == about(438 / 5)
    assert [found["baseline"][key] for key in ("idle_time", "saved_percent")] == [600, about(40)]
    counted = [found["counted"][key] for key in ("empty_node_hours", "saved_percent")]
    assert counted == [73 * 24, about(40)]
    assert [found["waits"][key] for key in ("log_mean", "replay_mean")] == [50, 0]
    assert [found[key] for key in ("cluster_from", "cores", "advice")] == ["description", None, []]
    assert [(kind["names"], kind["cpus"]) for kind in found["node_kinds"]] == [("n[1-2]", 8)]


def test_the_screen_has_the_whole_answer(two_nodes):
    shown = two_nodes(ONE_JOB)
    assert fits(shown)
    assert row(shown, "Saved a year") == "kWh EUR CO2 Bill Boot delay Added wait"
    assert row(shown, "With clues") == "876 79.7 219 kg 40.0% 0 s 0 s"
    assert row(shown, "Slurm's own, 10m") == row(shown, "With clues")
    for words in (
        "jobs.txt: 3 jobs over 73.0 days kept 2 nodes 25% busy.",
        "from slurm.conf: 2 of 8 CPUs.",
        "Slurm's own power saving does as well as this setting",
        "transitions 0.01, unused parts 438.",
        "empty for 1,752 hours (50%)",
        "Log: mean 50s, p95 2m 30s. Replay: mean 0s",
        "0.091 EUR and 0.25 kg CO2 (default --price, --co2-per-kwh)",
    ):
        assert words in prose(shown)
    assert not [word for word in ("Warning", "guessed", "rough", "Advice") if word in shown]


def test_a_warning_when_the_saving_is_from_nodes_that_may_have_been_down(two_nodes):
    shown = prose(two_nodes(ONE_JOB, last_wait=DAY))
    assert "100% is from nodes that stood empty for over a week" in shown
    assert "Warning" not in two_nodes(ONE_JOB, last_wait=DAY, period=6 * DAY)


def test_a_warning_when_jobs_wait_far_longer_than_they_did(two_nodes):
    (warning,) = two_nodes(["n1", "n1", "n2", "n2", "n2"], "--json")["warnings"]
    assert "wait far longer in the replay" in warning


def test_slurms_own_is_said_to_be_better_only_where_it_is(two_nodes, simulate):
    assert "does better than this setting" in two_nodes(ONE_JOB, "--idle-time", "30d")
    assert "power saving does" not in simulate(*FEW, "--idle-time", "2h")  # it has less delay


def test_a_comparison_keeps_the_setting_that_was_given_in_view(two_nodes):
    shown = two_nodes(ONE_JOB, "--compare", "--idle-time", "36.5d")
    assert row(shown, "As you set it").startswith("438 ")


def test_short_periods_are_rough_or_not_scaled_at_all(two_nodes):
    assert "rough: they are scaled from only 27.0 days" in two_nodes(ONE_JOB, period=27 * DAY)
    assert two_nodes(ONE_JOB, "--json", period=27 * DAY)["year"]["rough"]
    assert not two_nodes(ONE_JOB, "--json", period=28 * DAY)["year"]["rough"]
    at_once = ("--idle-time", "0")
    shown = two_nodes(ONE_JOB, *at_once, "--shutdown-time", "0", period=20 * 3600)
    assert "Saved in 20h" in shown
    assert "a year" not in shown
    assert row(shown, "With clues").startswith("2.00 ")
    assert two_nodes(ONE_JOB, "--json", period=20 * 3600)["year"] is None


def test_prices_and_cooling_come_from_the_configuration(two_nodes):
    conf = "[report]\nprice = 0.2\ncurrency = CHF\nco2_per_kwh = 0.1\npue = 1.5\n"
    found = two_nodes(ONE_JOB, "--json", conf=conf)
    assert [found["year"][key] for key in ("kwh", "money", "co2_kg")] == about([1314, 262.8, 131.4])
    assert [found["kwh_saved"], found["saved_percent"]] == about([876 / 5, 40])
    said = "0.2 CHF and 0.1 kg CO2. Cooling is included, at a PUE of 1.5."
    assert said in prose(two_nodes(ONE_JOB, conf=conf))


def test_a_tariff_is_averaged_and_an_option_wins_over_it(two_nodes):
    conf = "[report]\nprice = 0.3\n[tariff night]\nhours = 00:00-12:00\nprice = 0.1\n"
    conf += "co2_per_kwh = 0.75\n"
    assert two_nodes(ONE_JOB, "--json", conf=conf)["year"]["money"] == about(876 * 0.2)
    shown = two_nodes(ONE_JOB, "--price", "1", "--currency", "USD", conf=conf)
    assert row(shown, "With clues").startswith("876 876 438 kg")
    assert "A kWh is 1 USD and a mean 0.5 kg CO2." in shown
    assert two_nodes(ONE_JOB, "--json", "--co2-per-kwh", "0", conf=conf)["year"]["co2_kg"] == 0


def test_a_saving_is_priced_when_it_is_made(two_nodes):
    """The price doubles in February, and n2 goes off only in that month."""
    conf = "[report]\nprice = 1\n[tariff later]\nfrom = 2026-02-01\nprice = 2\n"
    period = two_nodes(ONE_JOB, "--json", "--idle-time", "40d", conf=conf)["period"]
    assert period["money"] == about(2 * period["kwh"])


def test_guessed_watts_are_called_so(two_nodes):
    assert "Watts are guessed: give --idle-watts" in prose(two_nodes(ONE_JOB, watts=()))
    only_old = OLD_AND_NEW.partition("[group new]")[0]
    assert "guessed for 1 node" in prose(two_nodes(ONE_JOB, watts=(), conf=only_old))


def test_a_warning_when_the_replay_saves_more_than_the_count(two_nodes):
    """Both nodes were really in use. The replay packs the jobs, and saves 100 W of 300."""
    shown = two_nodes(SPREAD)
    assert fits(shown)
    assert "saves 0.0% of the bill; by the replay, 33.3%" in prose(shown)
    assert "far more than the count: your scheduler spreads" in prose(shown)
    assert "Plan on the lower figure: 0.0%, or 0 kWh a year." in prose(shown)


def test_the_lower_answer_leads_where_the_two_disagree(two_nodes, tmp_path):
    page = tmp_path / "page.html"
    shown = two_nodes(SPREAD, "--html", page)
    assert row(shown, "Counted, 10m") == "0 0 0 kg 0.0% - -"
    assert shown.index("Counted, 10m") < shown.index("With clues")
    assert "bill by the count" in page.read_text()
    assert "Counted, 10m" not in two_nodes(ONE_JOB, "--html", page)
    assert "bill by the count" not in page.read_text()


def test_a_warning_when_it_saves_less(two_nodes):
    shown = prose(two_nodes(PACKED, settings=LLN))
    assert "far less than the count, most likely because of limits, reservations" in shown
    assert "Plan on the lower figure: 0.0%" in shown


def test_advice_to_pack(two_nodes):
    found = two_nodes(SPREAD, "--json", settings=LLN)
    assert not found["counted"]["far_from_replay"]
    assert [(each["kind"], each["year"]["kwh"]) for each in found["advice"]] == [
        ("packing", about(876))
    ]


def test_advice_is_given_where_spreading_leaves_nothing_to_switch_off(two_nodes):
    found = two_nodes(SPREAD, "--compare", "--json", settings=LLN)
    assert found["recommended"]["policy"] == "always-on"
    (advice,) = found["advice"]
    assert advice["saved_percent"] == about(100 / 3)
    assert (advice["with"], advice["saved_percent_in_all"]) == ("fixed 10m", about(100 / 3))


def test_a_site_is_found_to_spread_by_its_node_list(simulate, tmp_path):
    log, nodes = write_site(tmp_path, SPREAD)
    nodes.write_text("NodeName=n[1-2] CPUs=8\n")
    found = simulate(log, "--cluster", nodes, *ROUND_WATTS, "--json")
    assert (found["saved_percent"], found["warnings"]) == (pytest.approx(0, abs=0.01), [])
    assert [(each["kind"], each["year"]["kwh"]) for each in found["advice"]] == [
        ("packing", about(876))
    ]


def test_weights_are_advised_beside_the_adaptive_policy_too(two_nodes):
    shown = prose(two_nodes(ONE_JOB, "--policy", "adaptive", watts=(), conf=OLD_AND_NEW))
    assert "With a 10m timeout that saves a further 1,314 kWh" in shown
    assert "Both together save 62.5% of the bill, and adaptive weight 1 alone 25.0%." in shown


def test_a_file_of_watts_alone_leaves_sleeping_nodes_schedulable(simulate, tmp_path):
    (tmp_path / "watts.conf").write_text("[policy]\nidle_watts = 150\n")
    assert simulate(*FEW, "-c", tmp_path / "watts.conf", "--json")["sleeping"] == "schedulable"


def test_advice_to_take_efficient_nodes_first(two_nodes):
    """The job draws 300 W on the old node and would draw 150 W on the new."""
    shown = two_nodes(ONE_JOB, watts=(), conf=OLD_AND_NEW)
    assert "a further 1,314 kWh and 120 EUR a year, 50.0% of the remaining bill" in prose(shown)
    assert shown.endswith("NodeName=n2 Weight=10\nNodeName=n1 Weight=20\n")
    found = two_nodes(ONE_JOB, "--json", watts=(), conf=OLD_AND_NEW)
    assert [found["idle_watts"], found["busy_watts"]] == [150, 300]


def test_long_lists_are_cut_on_the_screen_only(two_nodes, tmp_path):
    names = [f"m{number}" for number in range(1, 80, 2)]
    nodes = "".join(f"NodeName={name} CPUs={9 + size}\n" for size, name in enumerate(names))
    conf = OLD_AND_NEW + f"[group many]\nnodes = {','.join(names)}\n"
    conf += "idle_watts = 100\nbusy_watts = 120\noff_watts = 0\n"
    page = tmp_path / "page.html"
    shown = two_nodes(ONE_JOB, "--html", page, watts=(), conf=conf, settings=nodes)
    (advice,) = two_nodes(ONE_JOB, "--json", watts=(), conf=conf, settings=nodes)["advice"]
    assert fits(shown.partition("Advice")[0])
    assert "other sizes" in shown
    assert f"For the {len(advice['lines'])} lines in full" in shown
    assert advice["lines"][-1] not in shown
    assert "\n".join(advice["lines"]) in page.read_text()


def test_from_slurm_recommends_on_one_screen(simulate, tmp_path, monkeypatch):
    """Ten days of jobs are on record, so the screen also has to say that the year is rough."""
    slurm = StandIns(tmp_path)
    (tmp_path / "sacct.txt").write_text("\n".join([slurm.heading, *slurm.rows, ""]))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CLUES_CONFIG", str(tmp_path / "absent"))
    shown = simulate("--from-slurm", "--since", "2w")
    assert fits(shown)
    for words in ("Slurm's accounting: ", "from scontrol", "rough", "Check", "Notes", "guessed"):
        assert words in shown
    assert simulate("--from-slurm", "--since", "2d", "--json")["days"] == pytest.approx(2, abs=0.25)
    settings = config.parse(shown[shown.index("[policy]") :]).settings
    assert f"tried: {settings.policy.mode}" in shown


@pytest.mark.full
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores, for workers")
def test_a_killed_replay_ends_the_command(tmp_path):
    """As a login node's limit on CPU time does."""
    shared_site.write_site(tmp_path, jobs=3000, nodes=60)
    files = tmp_path / "jobs.txt", "--cluster", tmp_path / "slurm.conf"
    limited = ["sh", "-c", 'ulimit -c 0; ulimit -t 2; exec "$@"', "sh"]
    argv = [*limited, *CLUES, "simulate", *files, "--sleeping=drained", "--compare"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (1, "")
    assert "a replay was killed" in done.stderr


def test_names_stay_text_on_the_terminal(simulate, tmp_path):
    log, nodes = write_site(tmp_path, ONE_JOB)
    log, nodes = log.rename(tmp_path / "a\x1b[2J"), nodes.rename(tmp_path / "b\x1b[2J")
    shown = simulate(log, "--cluster", nodes)
    assert shown.count("\\x1b[2J") == 2
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("text", "days"),
    [
        *(("90d", 90), ("90days", 90), ("90 Days", 90), ("now-90days", 90), ("3 weeks ago", 21)),
        *(("12w", 84), ("6mo", 180), ("3 months", 90), ("1y", 365), ("1d12h", 1.5)),
    ],
)
def test_since_as_people_type_it(text, days):
    parser = argparse.ArgumentParser()
    add_verbs(parser.add_subparsers())
    assert parser.parse_args(["simulate", "--since", text]).since == days * DAY


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (("--nodes", "0"), "not a whole number from 1"),
        (("--wait-weight", "nan"), "not a number"),
        (("--price", "-1"), "not a number"),
        (("--idle-time", "soon"), "not a duration"),
        (("--boot-time", "2d"), "86,400 seconds"),
        ((*FEW, "--idle-watts", "2"), "watts must rise"),
        (("--from-slurm", "--since", "90"), "for days, write 90d"),
        (("--from-slurm", "--since", "3m"), "months or minutes"),
        (("--from-slurm", "--since", "0d"), "not a length of time"),
        (("--from-slurm", "--since", "21y"), "up to 20 years"),
        ((EXAMPLE, "--since", "9d"), "only for --from-slurm"),
        ((EXAMPLE, "--from-slurm"), "not both"),
        ((EXAMPLE, "--cluster", "slurm.conf", "--cores", "4"), "leave out --nodes and --cores"),
        (("--from-slurm", "--nodes", "4"), "leave out --nodes and --cores"),
        (("--cluster", "slurm.conf"), "give a LOG"),
    ],
)
def test_wrong_usage(simulate, argv, message):
    assert message in simulate(*argv, status=2)


@pytest.mark.parametrize("name", ["jobs.txt", "slurm.conf", "clues.conf", "prices.csv"])
def test_the_page_overwrites_no_input(two_nodes, tmp_path, name):
    (tmp_path / "prices.csv").write_text("time,price\n2026-01-05 00:00,0.1\n")
    link = tmp_path / "page.html"
    link.symlink_to(name)
    conf = "[report]\nprices_file = prices.csv\n"
    assert "would overwrite" in two_nodes(ONE_JOB, "--html", link, conf=conf, status=2)
    assert "<html" not in link.read_text()


@pytest.mark.parametrize(("log", "reading"), [(EXAMPLE, b"% reading"), ("-", b" rows read")])
def test_a_terminal_is_shown_the_progress(log, reading):
    ours, theirs = pty.openpty()
    argv, packed = [*CLUES, "simulate", log, *FEW], gzip.compress(EXAMPLE.read_bytes())
    done = subprocess.run(argv, input=packed, stdout=subprocess.PIPE, stderr=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        progress = terminal.read(65536)
    assert reading in progress
    assert b"% replaying" in progress
    assert progress.endswith(b" \r")
    assert b"30 jobs" in done.stdout
    assert b"\r" not in done.stdout


@pytest.mark.real
def test_the_page_stands_alone_and_keeps_names_as_text(simulate, tmp_path, browser):  # noqa: F811
    log, nodes = write_site(tmp_path, ONE_JOB)
    log, nodes = log.rename(tmp_path / "<img src=x>"), nodes.rename(tmp_path / "<img src=y>")
    site, page = tmp_path / "clues.conf", tmp_path / "page.html"
    site.write_text(OLD_AND_NEW)
    simulate(log, "--cluster", nodes, "-c", site, "--compare", "--html", page)
    browser.open(page)
    assert browser.count("figure.chart") == 2
    assert "876 kWh" in browser.text(".tiles")
    for words in (log.name, nodes.name, "Slurm's own, 10m", "NodeName=n2 Weight=10", "1,752"):
        assert words in browser.text()
    assert not browser.problems
    assert not [url for url in browser.requests if url.startswith("http")]
    assert browser.fits(360)
