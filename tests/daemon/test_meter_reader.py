"""Readings on their way from the meters to the engine's queue, judged by what the BMCs saw."""

import subprocess
import sys
import threading
from collections import Counter

import pytest

from clues.client import Client
from clues.config import load
from clues.daemon.service import Daemon
from clues.model.events import Metered
from clues.model.nodes import Power
from clues.power import PowerError
from tests.support.bmcs import PASSWORD, SYSTEMS, login
from tests.support.cluster import ROOT
from tests.support.meters import MeteredRedfish, chassis, metrics, server, system
from tests.support.scripts import eventually
from tests.support.tls import certificate

METERED = server(EnvironmentMetrics=metrics(374, EnergyJoules=5000))


class Site(Daemon):
    """A daemon that is its own plugin, and keeps the readings that it posts."""

    can_drain, can_hide, can_reserve = True, False, False

    def __init__(self, folder, states, driver=None, extra="", **policy):
        self.folder, self.states, self.drained = folder, states, set()
        self.readings, self.lines, self.batches, self.polls = [], [], 0, 0
        super().__init__(
            self.write(extra, **policy),
            plugins=lambda _: self,
            drivers=driver and (lambda _: driver),
            log=self.lines.append,
        )

    def write(self, extra="", **policy):
        keys = "".join(f"{k} = {v}\n" for k, v in {"meter_interval": "0.1s", **policy}.items())
        text = "[server]\nport = 0\nstate_dir = state\nbin_dir = bin\n"
        text += f"[manager m]\npoll_interval = 0.1s\n[policy]\nidle_time = 1h\n{keys}{extra}"
        (self.folder / "clues.conf").write_text(text)
        return load(self.folder / "clues.conf")

    def run(self, verb, nodes=()):
        self.drained.update(nodes)
        if verb != "nodeinfo":
            return ""
        self.polls += 1
        marks = dict.fromkeys(self.drained.copy(), ";drained=y")
        states = self.states.copy().items()
        return "\n".join(f"{n};{state};total_slots=1{marks.get(n, '')}" for n, state in states)

    def post(self, event):
        if isinstance(event, Metered):
            self.batches += 1
            self.readings += event.readings
        super().post(event)

    def call(self, *words):
        return Client(self.url, self.folder / "state/admin.token").call(*words)

    def of(self, host):
        return [reading for reading in self.readings if reading.host == host]

    def wait_for(self, host, more=1):
        """Returns the last of so many more readings."""
        count = len(self.of(host)) + more
        eventually(lambda: len(self.of(host)) >= count)
        return self.of(host)[-1]


class Switch:
    def boot_problem(self, node):
        return ""

    def read(self, node):
        return Power.OFF if node == "off" else Power.ON


class WithMeter(Switch):
    def __init__(self, read_meter):
        self.read_meter = read_meter


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"))


def redfish(folder, tls, password=PASSWORD, **bmcs):
    (folder / "bmcs").write_text("".join(f"{node} {place}\n" for node, place in bmcs.items()))
    return {
        "power": "redfish",
        "bmc_table": "bmcs",
        "bmc_ca_file": tls[0],
        **login(folder, password),
    }


def test_every_host_is_read_in_a_dry_run_and_failures_are_posted(tmp_path):
    values = {"up": 197, "off": (4.5, 9000), "odd": float("nan"), "bad": PowerError("no luck")}

    def read_meter(node):
        if isinstance(values[node], Exception):
            raise values[node]
        return values[node]

    values["bug"] = KeyError("a slip")
    states = dict.fromkeys(values, "free") | {"off": "down"}
    with Site(tmp_path, states, WithMeter(read_meter), dry_run="on") as site:
        site.wait_for("bug", 4)
        eventually(lambda: any("meter cannot be read" in line for line in site.lines))
        now = site.call("status", [])["time"]
    assert [site.wait_for(host, 0)[2:] for host in ("up", "off", "odd", "bad")] == [
        (197, None, ""),
        (4.5, 9000, ""),
        (None, None, "the meter gave nan"),
        (None, None, "no luck"),
    ]
    assert now - 600 < site.of("up")[0].began < site.of("up")[1].began < now
    assert site.batches < len(site.readings)
    for words in ("Traceback", "meter cannot be read"):
        assert sum(words in line for line in site.lines) == 1


def test_new_hosts_and_reloads_are_followed(tmp_path):
    asked = Counter()
    driver = WithMeter(lambda node: asked.update([node]) or 100)
    quiet = "[group g]\nnodes = {}\nmeter_interval = 0\n"
    with Site(tmp_path, {"n1": "free", "n2": "free"}, driver, quiet.format("n2")) as site:
        site.states["n3"] = "free"
        site.wait_for("n3", 2)
        assert asked.keys() == {"n1", "n3"}
        site.write(quiet.format("n1"))
        site.reload()
        site.wait_for("n2", 2)
        before = asked["n1"]
        site.wait_for("n2", 3)
        assert asked["n1"] == before


def test_a_driver_with_no_meter_is_left_alone(tmp_path):
    with Site(tmp_path, {"n1": "free"}, Switch()) as site:
        eventually(lambda: site.polls > 4)
    assert site.readings == [] and not any("Traceback" in line for line in site.lines)


NO_METER = """
import pathlib, sys, threading
from tests.daemon.test_meter_reader import Site
from tests.support.scripts import eventually, write_script
for name in [name for name in sys.modules if name.startswith("clues.power.meters")]:
    del sys.modules[name]  # the tests' own imports
folder = pathlib.Path(sys.argv[1])
with Site(folder, {"n1": "free"}) as site:
    eventually(lambda: site.polls > 2)
    assert not [name for name in sys.modules if name.startswith("clues.power.meters")]
    assert "meters" not in [thread.name for thread in threading.enumerate()]
    write_script(folder / "draft", "echo 0,2 kW").rename(folder / "bin/powerwatts")
    assert site.wait_for("n1").watts == 200
"""


def test_a_site_pays_nothing_until_it_has_a_powerwatts(tmp_path):
    (tmp_path / "bin").mkdir()
    subprocess.run([sys.executable, "-c", NO_METER, tmp_path], cwd=ROOT, check=True, timeout=120)


def test_a_wrong_password_reaches_the_bmc_once_and_a_corrected_one_at_once(tmp_path, tls):
    with MeteredRedfish(*tls, METERED) as bmc:
        keys = redfish(tmp_path, tls, "wrong-one", n1=bmc.address)
        with Site(tmp_path, {"n1": "free"}, **keys) as site:
            assert "refused the login" in site.wait_for("n1", 6).problem
            site.reload()
            site.wait_for("n1", 2)
            assert bmc.refused_logins == 1
            login(tmp_path)
            eventually(lambda: site.readings[-1][2:] == (374, 5000, ""))
    assert "wrong-one" not in repr([site.lines, site.readings])


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_a_command_takes_over_the_only_connection_of_a_bmc(tmp_path, tls, node):
    """n2 is another blade behind the BMC at which the reading of n1 hangs."""
    resources = METERED | system("2", "b2") | chassis("b2", "Blade", systems="2")
    hang, posted, release = threading.Event(), threading.Event(), threading.Event()
    with MeteredRedfish(*tls, resources, state="Off") as bmc:

        def intercept(method, path):
            if method == "POST":
                posted.set()
                release.wait(60)
            elif path.endswith("Metrics") and hang.is_set():
                hang.clear()
                return "wait", b""

        bmc.intercept = intercept
        blades = {f"n{n}": f"{bmc.address}{SYSTEMS}/{n}" for n in (1, 2)}
        keys = redfish(tmp_path, tls, **blades)
        with Site(tmp_path, dict.fromkeys(blades, "down"), **keys) as site:
            eventually(lambda: site.of("n1") and site.call("status", [])["counts"]["off"] == 2)
            hang.set()
            eventually(lambda: not hang.is_set())
            try:
                site.call("power", [node], True)
                assert posted.wait(60)
                eventually(lambda: bmc.given_up == 1)
                asked, polls = bmc.asked_for("EnvironmentMetrics"), site.polls
                eventually(lambda: site.polls > polls + 3)
                assert bmc.asked_for("EnvironmentMetrics") == asked
            finally:
                release.set()
            assert site.wait_for("n1", 2).watts == 374
    assert bmc.resets == ["On"]
    assert not any(reading.problem for reading in site.of("n1"))


def test_hundreds_of_silent_meters_hold_up_neither_the_others_nor_a_stop(tmp_path):
    gate, tries, hanging = threading.Event(), Counter(), []

    def read_meter(node):
        tries[node] += 1
        if node == "well":
            return 100
        if tries[node] > 1:
            hanging.append(node)
        gate.wait(0.5 if tries[node] == 1 else 120)
        raise PowerError("no answer", unreachable=True)

    states = dict.fromkeys([*(f"n{number}" for number in range(250)), "well"], "free")
    try:
        with Site(tmp_path, states, WithMeter(read_meter)) as site:
            eventually(lambda: len(tries) == len(states) and hanging)
            assert site.wait_for("well", 5).watts == 100
        assert len(set(hanging)) == len(hanging) <= 64
    finally:
        gate.set()


def test_a_meter_that_was_given_up_is_asked_as_soon_as_its_host_moves(tmp_path):
    """Time is told by the turns of n2."""
    asked = []

    def read_meter(node):
        asked.append(node)
        return 100 if node == "n2" else None

    states = {"n1": "down", "n2": "free"}
    with Site(tmp_path, states, WithMeter(read_meter), meter_interval="0.02s") as site:
        site.wait_for("n1", 8)  # it now sits out 32 turns, and would then sit out 60
        site.states["n1"] = "free"
        site.wait_for("n1", 3)
    places = [place for place, node in enumerate(asked) if node == "n1"]
    assert places[7] - places[6] > 15
    assert places[10] - places[9] < 30
