"""The dashboard of a real daemon in Chromium, judged by what a person would see."""

import base64
import json
import math
import os
import re
import signal
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import pytest

from clues.core.status.privacy import TRUSTED
from clues.daemon.web import respond
from tests.support.browser import DESKTOP, PHONE, browser  # noqa: F401
from tests.support.cluster import Cluster
from tests.support.history import HOSTILE, HOSTILE_SHOWN
from tests.support.pages import hostile  # noqa: F401
from tests.support.raw_http import add_user
from tests.support.scripts import eventually

# ruff: noqa: F811, B023

pytestmark = pytest.mark.real

NOTE = "ticket 4711 </script><img src=x onerror=alert(1)>"
SETTINGS = """
[group gpu]
nodes = gpu[1-2]
"""


def print_always(cluster, **outputs):
    """Have the plugin print these texts, which costs far less than running the pretend cluster."""
    for verb, output in outputs.items():
        (cluster.folder / verb).write_text(output)
        cluster.script(verb, before=f"exec cat {cluster.folder / verb}")


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def window(request):
    return request.param


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Seven like jobs wait for big[1-4], which boot for ever, and an announced one for wide1.

    gpu1 and small1 are on. gpu2 and donor[001-120] are off, and donor120 is disabled with a note.
    The boot of bad1 has failed.
    """
    folder = tmp_path_factory.mktemp("site")
    cluster = Cluster(folder, up=["gpu1", "small1"], down=["gpu2", "bad1"], slots=1, extra=SETTINGS)
    cluster.configure(**{"manager batch": {"poll_interval": "5s"}})
    with cluster.world() as world:
        for number in range(1, 5):
            world.add_node(f"big{number}", up=False, slots=8, boot_time=math.inf)
        world.add_node("wide1", up=False, slots=2, fields="queues=wide", boot_time=math.inf)
        for number in range(1, 121):
            world.add_node(f"donor{number:03}", up=False, slots=1)
    cluster.script("bootnode", before=f"[ $1 != bad1 ] && exec touch {folder}/$1; exit 1")
    # The power is on wherever a node is up or a boot has begun.
    started = f"[ $1 = gpu1 -o $1 = small1 -o -e {folder}/$1 ] && exec echo on; exec echo off"
    cluster.script("powerstatus", before=started)
    for _ in range(7):
        cluster.submit(slots=8)
    with cluster:
        add_user(cluster, "ana")
        cluster.call("exclude", ["donor120"], True, NOTE)
        cluster.call("power", ["bad1"], True)
        cluster.rpc.announce("batch", 1, False, "slots=2;hostname=wide1")
        cluster.wait_for(bad1="failed", big4="booting", wide1="booting")
        with cluster.world() as world:
            print_always(cluster, nodeinfo=world.nodeinfo("batch"), jobinfo=world.jobinfo("batch"))
        yield cluster


@pytest.fixture
def page(browser, site, window):
    browser.open(site.url, *window)
    yield browser
    assert browser.fits(window[0])
    assert {urlsplit(url).netloc for url in browser.requests} <= {urlsplit(site.url).netloc, ""}


def tile(page, label):
    """The figure and the remark of a tile that is in view."""
    seen = (page.seen(f"#headlines > :nth-child({n + 1})") or "" for n in range(6))
    return next(text.split("\n")[1:] for text in seen if text.startswith(label))


def nodes_found(page, words):
    page.type("#find", words)
    return page.text("#grid").split()


def wait_for_a_refresh(page):
    before = page.text("header p")
    eventually(lambda: page.text("header p") != before)


def is_greyed(page):
    return page.evaluate("getComputedStyle(document.getElementById('panels')).opacity") != "1"


def test_each_of_seven_like_jobs_has_its_own_reason(page):
    rows = page.text("#waiting")
    assert re.search(r"4 jobs\nbatch 1, 2, 3, 4 it waits for .* to come up", rows), rows
    assert re.search(r"3 jobs\nbatch 5, 6, 7 every node that suits it is busy", rows), rows
    for words, answer in (
        ("7", r"Job 7 .*every node that suits it is busy"),
        ("job 2", r"Job 2 .*it waits for 1 node to come up.*big\d"),
    ):
        page.type("#find", words)
        page.scroll_to("#find")
        eventually(lambda: re.match(answer, page.seen("#found") or ""))
    page.type("#find", "987654")
    eventually(lambda: page.seen("#tally") == "No node or job matches.")
    assert page.seen("#found") is None
    assert page.problems == []


def test_an_announced_job_is_counted_and_listed_alike(page):
    rows = page.text("#waiting")
    assert tile(page, "Jobs waiting")[0] == "8"
    assert sum(map(int, re.findall(r"^(\d+) jobs?$", rows, re.MULTILINE))) == 8
    assert re.search(r"1 job\nbatch announced by .*to come up", rows), rows


def test_tiles_count_what_is_on_off_and_failed_without_scrolling(page):
    assert tile(page, "Nodes on") == ["2 of 129", "0 busy, 2 idle"]
    assert tile(page, "Nodes off") == ["121", "5 booting, 0 going off"]
    assert tile(page, "Nodes failed")[0] == "1"
    eventually(lambda: (page.seen("#alerts") or "").startswith("Alert: bad1"))
    assert page.text("#alerts").count("bad1") == 1


def test_a_search_finds_what_its_words_mean(page):
    assert nodes_found(page, "on") == ["default", "small1", "gpu", "gpu1"]
    assert nodes_found(page, "gpu on") == nodes_found(page, "ON gpu") == ["gpu", "gpu1"]
    assert nodes_found(page, "gpu off") == ["gpu", "gpu2"]
    assert nodes_found(page, "disabled") == ["default", "donor120"]
    assert nodes_found(page, "bad1,donor[009-010]") == ["default", "bad1", "donor009", "donor010"]
    # No node is busy, and the word in other nodes' reasons does not count.
    assert nodes_found(page, "busy") == nodes_found(page, "donor on") == []
    assert nodes_found(page, "(") == []
    page.scroll_to("#legend")
    page.click("#legend [value=failed]")
    eventually(lambda: page.text("#grid").split() == ["default", "bad1"])
    assert page.problems == []


def test_a_chosen_node_stays_in_view_until_it_is_closed(page, window):
    page.scroll_to("#grid .booting")
    page.click("#grid .booting")
    eventually(lambda: (page.seen("#detail") or "").startswith("big1 (booting"))
    assert page.seen("#grid .chosen") is not None
    page.point_at("#grid .failed")
    wait_for_a_refresh(page)
    for place in ("header", "#decisions", "#grid"):
        page.scroll_to(place)
        assert page.seen("#detail").startswith("big1 (booting")
    page.click("#unpin")
    eventually(lambda: "big1" not in page.text("#detail"))


@pytest.mark.parametrize("window", [DESKTOP], ids=["desktop"])
def test_the_keyboard_reaches_every_node_and_never_one_under_the_description(page):
    page.evaluate("document.getElementById('grid').focus()")
    page.press("ArrowRight")
    assert page.seen("#detail").startswith("bad1 (failed")
    for _ in range(16):
        page.press("ArrowDown")
        assert page.seen("#grid .chosen") is not None
    assert page.seen("#detail").startswith("gpu2 (off")
    page.press("Escape")
    assert "gpu2" not in page.text("#detail")


def test_a_selected_word_stays_selected_while_its_panel_moves_on(page, site):
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#decisions b'))")
    selected = page.text("#decisions b")
    assert selected
    for excluded, word in ((True, "2 disabled"), (False, "1 disabled")):
        before = page.text("#decisions")
        site.call("exclude", ["donor050"], excluded)
        eventually(lambda: word in page.text("#legend"))
        eventually(lambda: page.text("#decisions") != before)
        assert ("donor[050,120]" in page.text("#reasons")) == excluded
        assert page.evaluate("getSelection().toString()") == selected


def test_a_stopped_daemon_is_announced_within_seconds_wherever_one_has_scrolled(page, site):
    page.scroll_to("#decisions")
    eventually(lambda: not is_greyed(page))
    os.kill(site.process.pid, signal.SIGSTOP)
    try:
        eventually(lambda: "does not answer" in (page.seen("#lost") or ""), seconds=15)
        for place in ("header", "#grid", "#decisions"):
            page.scroll_to(place)
            assert "it does not answer. What you see is old" in page.seen("#lost")
        assert is_greyed(page)
    finally:
        os.kill(site.process.pid, signal.SIGCONT)
    eventually(lambda: not page.seen("#lost") and not is_greyed(page))


@pytest.mark.full
def test_a_page_that_is_overdue_is_not_shown_as_live_though_the_daemon_is_healthy(browser, site):
    browser.open(site.url, *DESKTOP)
    browser.send(
        "Fetch.enable", patterns=[{"urlPattern": f"{site.url.rstrip('/')}/"}]
    )  # holds them
    try:
        eventually(lambda: "it is slow" in (browser.seen("#lost") or ""), seconds=20)
        assert is_greyed(browser)
    finally:
        browser.send("Fetch.disable")
    eventually(lambda: not is_greyed(browser))


@pytest.mark.parametrize("window", [PHONE], ids=["phone"])
def test_a_note_is_shown_only_after_a_login_and_only_as_text(page, site, window):
    assert nodes_found(page, "4711") == []
    assert nodes_found(page, "donor120") == ["default", "donor120"]
    assert "disabled" in page.seen("#detail")
    assert "ticket" not in page.evaluate("document.documentElement.outerHTML")
    page.scroll_to("header")
    assert page.seen("#login") == "Log in"

    address = page.evaluate("document.getElementById('login').href")
    page.open(address.replace("//", "//ana:secret@"), *window)
    page.requests.clear()  # the first holds the login
    for _ in range(2):
        assert nodes_found(page, "4711") == ["default", "donor120"]
        assert NOTE in page.seen("#detail")
        assert NOTE in page.text("#reasons")
        assert page.count("img, #login") == 0
        wait_for_a_refresh(page)
    eventually(lambda: not is_greyed(page))

    page.open(site.url, *window)
    assert "ticket" not in page.evaluate("document.documentElement.outerHTML")


def test_states_differ_in_shape_as_well_as_colour(browser, site):
    browser.open(site.url)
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


def test_the_page_follows_a_job_and_then_a_manager_and_a_daemon_that_fail(tmp_path, browser):
    with Cluster(tmp_path, up=["n1"], down=["n2"], manager={"poll_interval": "1s"}) as cluster:
        job = cluster.submit(nodes=2, state="H")
        browser.open(cluster.url, *PHONE)
        browser.type("#find", f"job {job}")
        eventually(lambda: "does not wait for nodes" in browser.text("#found"))
        with cluster.world() as world:
            world.jobs[job].state = "Q"
        eventually(lambda: "it is running" in browser.text("#found"))
        eventually(lambda: "booting \N{RIGHTWARDS ARROW} on" in browser.text("#decisions"))
        assert browser.count("svg[role=img]") == 1
        assert browser.problems == []
        cluster.script("nodeinfo", before="exit 1")
        browser.scroll_to("#decisions")
        eventually(lambda: "Stale data from batch" in (browser.seen("#stale") or ""))
    eventually(lambda: "it cannot be reached" in (browser.seen("#lost") or ""))


@pytest.fixture(scope="module")
def large_site(tmp_path_factory):
    """Of 10,000 nodes a quarter are off, and 100,000 jobs wait for those that are busy."""
    cluster = Cluster(tmp_path_factory.mktemp("large"), up=[], manager={"poll_interval": "1h"})
    kinds = ("free;total_slots=1;free_slots=1", "busy;total_slots=8;free_slots=0")
    kinds += ("down;total_slots=1;free_slots=1", kinds[1])
    nodes = [f"n{number};{kinds[number % 4]}" for number in range(10_000)]
    nodes[7777] = "n7777;offline;total_slots=1;free_slots=1"
    jobs = [f"batch;{number};Q;1;False;{number};slots=8" for number in range(100_001, 200_001)]
    print_always(cluster, nodeinfo="\n".join(nodes), jobinfo="\n".join(jobs))
    (cluster.folder / "bin/powerstatus").unlink()
    with cluster:
        yield cluster


@pytest.mark.parametrize(
    "window", [pytest.param(DESKTOP, marks=pytest.mark.full), PHONE], ids=["desktop", "phone"]
)
def test_ten_thousand_nodes_and_the_last_of_many_jobs_can_be_found(browser, large_site, window):
    browser.open(large_site.url, *window)
    assert browser.evaluate("performance.getEntries()[0].decodedBodySize") < 400_000
    assert browser.count("#grid .cell") == 10_000
    assert browser.count("#grid .off") == 2500
    assert tile(browser, "Jobs waiting")[0] == "100,000"
    browser.scroll_to("#grid .offline")
    browser.click("#grid .offline")
    eventually(lambda: (browser.seen("#detail") or "").startswith("n7777 (offline"))
    browser.type("#find", "200000")
    eventually(lambda: browser.text("#found").startswith("Job 200000"))
    assert browser.fits(window[0])
    assert browser.problems == []

    # The next refresh is up to 10 s away, and the warning does not wait for it.
    os.kill(large_site.process.pid, signal.SIGSTOP)
    try:
        eventually(lambda: browser.seen("#lost"), seconds=12)
    finally:
        os.kill(large_site.process.pid, signal.SIGCONT)


def test_jobs_that_the_manager_hides_are_nowhere_on_the_page_without_a_login(tmp_path, browser):
    cluster = Cluster(tmp_path, up=[], down=["n1", "n2"], boot_time=math.inf)
    cluster.configure(**{"manager batch": {"poll_interval": "1h"}})
    cluster.script("nodeinfo", before="echo '-private;jobs'")
    print_always(cluster, jobinfo="batch;secret77;Q;1;False;1;slots=8;job_user=bertha")
    with cluster:
        add_user(cluster, "ana")
        cluster.wait_for(n1="booting")
        address = cluster.url.rstrip("/")
        browser.open(f"{address}/login".replace("//", "//ana:secret@"), *DESKTOP)
        browser.type("#find", "secret77")
        for part in ("#found", "#detail", "#waiting", "#reasons", "#decisions"):
            eventually(lambda: "secret77" in browser.text(part))

        browser.open(address, *DESKTOP)
        assert "n1 off \N{RIGHTWARDS ARROW} booting" in browser.text("#decisions")
        assert tile(browser, "Jobs waiting")[:2] == ["0", "that you may see"]
        assert "shown only after a login" in browser.text("#waiting")
        browser.type("#find", "secret77")
        eventually(lambda: "shown only after a login" in browser.text("#tally"))
        assert not re.search("secret77|bertha", browser.evaluate("document.body.outerHTML"))


def test_names_and_reasons_stay_text_in_every_part(hostile, browser, tmp_path):
    saved = tmp_path / "page.html"
    saved.write_bytes(respond("/", hostile, TRUSTED)[2])
    browser.open(saved, *PHONE)
    browser.type("#find", "onerror=alert(1)> disabled")
    for part in ("#grid", "#detail", "#stale", "#waiting", "#reasons", "#decisions"):
        assert HOSTILE_SHOWN in browser.text(part), part
    answer = respond(f"/?job={quote(HOSTILE)}", hostile, TRUSTED)[2].decode()
    browser.evaluate(f"document.getElementById('found').innerHTML = {json.dumps(answer)}")
    assert HOSTILE_SHOWN in browser.text("#found")
    assert browser.count("img") == 0
    assert browser.fits(360)


def test_the_login_page_needs_a_password_even_on_loopback_and_is_never_stored(site):
    def get(path, login):
        connection = HTTPConnection(urlsplit(site.url).netloc, timeout=60)
        secret = base64.b64encode(login.encode()).decode()
        with closing(connection):
            connection.request("GET", path, headers={"Authorization": f"Basic {secret}"})
            reply = connection.getresponse()
            return reply.status, reply.headers["Cache-Control"], b"ticket" in reply.read()

    for path in ("/login", "/login?job=7"):
        assert get(path, "") == get(path, "ana:wrong") == (401, None, False)
    assert get("/login", "ana:secret") == (200, "no-store", True)
    # A proxy may pass on a login of its own, which means nothing to the daemon.
    assert get("/", "someone:else") == (200, "no-store", False)
