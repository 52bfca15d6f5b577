"""The report on paper, and the charts of `simulate` on screens, as a real browser lays them out."""

import base64
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import combinations

import pytest

from clues.cli.main import main
from clues.model.actions import JobsStarted, Save, Waited
from clues.model.events import Reconfigured
from clues.model.settings import Group, Policy, Settings
from clues.model.watts import Watts
from clues.report import figures
from clues.report.document import as_html
from tests.support.browser import browser  # noqa: F401
from tests.support.history import DAY, HOUR, Run, record, report_of
from tests.support.job_log import as_swf, jobs

A4 = {"paperWidth": 8.27, "paperHeight": 11.69}
NODES = [f"compute-{number:03}" for number in range(1, 49)]
SITE = Settings(default_group=Group("accelerated", watts=Watts(9000, 2400, 30)))


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    """Large figures make wide columns. The first week is a dry run."""
    folder = tmp_path_factory.mktemp("year")
    with Run(folder, settings=replace(SITE, policy=Policy(dry_run=True))) as run:
        run.add(Save([record(n, "idle")._replace(memory={"would_be": "off"}) for n in NODES]))
        run.wait(7 * DAY).add(Reconfigured(SITE))
        for activity, seconds in (("stopping", 60), ("off", 200 * DAY), ("booting", 754)):
            run.set(**dict.fromkeys(NODES, activity)).wait(seconds)
        run.set(**dict.fromkeys(NODES, "busy")).add(Waited("batch", "1", 754, NODES))
        run.add(JobsStarted(12_345)).wait(140 * DAY)
    report = report_of(folder)
    (folder / "report.html").write_text(as_html(report), encoding="utf-8")
    return report, folder / "report.html"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_48_nodes_print_whole_and_on_white(browser, require, year, tmp_path, scheme):  # noqa: F811
    require(shutil.which("pdftotext"), "poppler-utils")
    report, page = year
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.send("Emulation.setEmulatedMedia", features=features)
    browser.open(page)
    assert browser.evaluate(f"matchMedia('(prefers-color-scheme: {scheme})').matches")
    pdf = tmp_path / "report.pdf"
    pdf.write_bytes(base64.b64decode(browser.send("Page.printToPDF", **A4)["data"]))

    printed = subprocess.check_output(["pdftotext", "-layout", pdf, "-"], text=True)
    lines = {" ".join(line.split()) for line in printed.splitlines()}
    for table in (figures.accounts_table, figures.dry_run_table):
        for kind, accounts in (("Group", report["groups"]), ("Node", report["nodes"])):
            heads, rows = table(kind, accounts, "EUR")
            assert len(rows) == (48 if kind == "Node" else 1)
            assert {" ".join(row) for row in rows} <= lines
            assert all(word in printed for word in " ".join(heads).split())

    subprocess.check_call(["pdftoppm", "-gray", "-r", "30", pdf, tmp_path / "page"])
    pages = sorted(tmp_path.glob("page*.pgm"))
    assert len(pages) > 1
    for picture in pages:
        pixels = picture.read_bytes().split(b"\n", 3)[3]
        assert pixels.count(255) > 0.5 * len(pixels)
    ink = min(pages[-1].read_bytes().split(b"\n", 3)[3])
    assert ink < 200, "the text is too pale"


_BOXES = """[...document.querySelectorAll('.chart')].map(chart =>
    [...chart.querySelectorAll('text, li, :scope > div .mark')].map(each => {
        const box = each.getBoundingClientRect();
        return [each.textContent, box.left, box.top, box.right, box.bottom];
    }).filter(box => box[3] > box[1]))"""
LOGS = {
    "usual": jobs(seed=2, days=5),
    "few jobs, so that points coincide": jobs(seed=3, days=1)[:3],
    "always full": [(index * HOUR, HOUR, 32, HOUR, 1) for index in range(24)],
    "over two years": [(index * 40 * DAY, HOUR, 8, HOUR, 1) for index in range(20)],
}


def overlap(one, other):
    (_, left, top, right, bottom), (_, *theirs) = one, other
    across, down = (
        min(right, theirs[2]) - max(left, theirs[0]),
        min(bottom, theirs[3]) - max(top, theirs[1]),
    )
    return across > 0.5 and down > 0.5


@pytest.mark.parametrize("log", LOGS)
def test_the_simulate_page_is_readable_and_begins_with_its_advice(browser, tmp_path, log):  # noqa: F811
    (tmp_path / "log.swf").write_text(as_swf(LOGS[log]))
    page = tmp_path / "page.html"
    assert main(["simulate", str(tmp_path / "log.swf"), "--compare", "--html", str(page)]) == 0
    browser.open(page)
    assert re.match(r"Recommendation\s+(Recommended, of|No setting saves)", browser.text("main"))
    assert browser.count(".scatter > div .ring") == 1 and not browser.problems
    for width in (320, 390, 600, 700, 1000, 1100, 1920):
        browser.resize(width)
        charts = browser.evaluate(_BOXES)
        for boxes in charts:
            pairs = (pair for pair in combinations(boxes, 2) if pair[0][0] or pair[1][0])
            assert [pair for pair in pairs if overlap(*pair)] == [], width
        labels = [text for text, *_ in charts[-1]]
        assert labels.count("Recommended") == 2  # in the legend, and at its point
        if log == "usual" and width >= 1100:
            assert {"1m", "5m", "2h", "5m + 4", "30m + 8", "weight 10"} <= {*labels}
