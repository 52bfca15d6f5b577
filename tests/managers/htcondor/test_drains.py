"""Closing a busy machine, and putting an admin's drain back after a boot."""

from pathlib import Path

import pytest

from clues.managers.htcondor.nodes import drain, nodeinfo, resume
from clues.managers.htcondor.ping import ping
from clues.managers.plugin_io import MARK, CommandError
from tests.support.captures import nodes_of
from tests.support.htcondor_replay import NODE04, Pool

BUSY = "node02.cluster.test"


class ObeyingPool(Pool):
    """Its startds answer condor_drain and condor_update_machine_ad as those of 23.9.6 do."""

    def __init__(self, monkeypatch, folder):
        super().__init__(monkeypatch, folder)
        self.outputs["timeout 15 condor_drain"] = self._drain
        self.outputs["timeout 15 condor_update_machine_ad"] = self._update
        monkeypatch.setattr("time.sleep", lambda _: None)

    def ads(self, name):
        return [ad for ad in self.slots if ad["Machine"] == name.rpartition("@")[2]]

    def read(self, name):
        return nodes_of(nodeinfo([]))[name.partition(".")[0]]

    def end_jobs(self):
        self.slots = [ad for ad in self.slots if not ad.get("DynamicSlot")]
        for ad in self.ads(BUSY):
            ad["Cpus"] = 8

    def restart(self, name, capture):
        self.slots = [ad for ad in self.slots if ad["Machine"] != name]
        for ad in filter(lambda ad: ad["Machine"] == name, self.captured(capture)):
            self.slots.append({**ad, "DaemonStartTime": ad["DaemonStartTime"] + 999})

    def _drain(self, command):
        ads = self.ads(command[-1])
        if "-check" in command and any(ad["State"] != "Unclaimed" for ad in ads):
            raise CommandError("Draining check expression is false on slot1_1.")
        for ad in ads:
            ad.update(State="Drained", Draining=True, DrainReason=command[-2], Requirements=False)
        return ""

    def _update(self, command):
        for line in Path(command[-1]).read_text().splitlines():
            name, value = line.split(" = ", 1)
            text = value[1:-1] if value[0] == '"' else f"/Expr({value})/"
            for ad in self.ads(command[-2]):
                ad[name] = False if value == "false" else text
        return ""


@pytest.fixture
def pool(monkeypatch, tmp_path):
    pool = ObeyingPool(monkeypatch, tmp_path)
    pool.see("02-mixed", reason="fan")
    return pool


def values(pool, name, attribute):
    return {ad.get(attribute) for ad in pool.ads(name)}


def test_a_busy_machine_is_withheld_and_is_drained_only_once_it_is_empty(pool):
    assert drain([BUSY]) == []
    assert pool.read(BUSY).drained and values(pool, BUSY, "NegotiatorRequirements") == {False}
    assert True not in values(pool, BUSY, "Draining")
    pool.end_jobs()
    assert pool.read(BUSY).settling
    assert values(pool, BUSY, "DrainReason") == {MARK}
    assert False not in values(pool, BUSY, "NegotiatorRequirements")
    assert pool.read(BUSY).drained and not pool.read(BUSY).settling


def test_a_busy_machine_is_reopened_and_closed_again(pool):
    for change in (drain, resume, drain, resume):
        change([BUSY])
        assert pool.read(BUSY).drained == (change is drain)
        assert (False in values(pool, BUSY, "NegotiatorRequirements")) == (change is drain)


def test_an_admins_drain_takes_over_a_withheld_machine(pool):
    drain([BUSY])
    for ad in pool.ads(BUSY):
        ad.update(Draining=True, DrainReason="disk")
    assert pool.read(BUSY).held_by == "disk"
    assert False not in values(pool, BUSY, "NegotiatorRequirements")


def test_a_sites_own_negotiator_requirements_are_kept(pool):
    for ad in pool.ads(BUSY):
        ad["NegotiatorRequirements"] = "/Expr(CurMatches < 4)/"
    with pytest.raises(CommandError, match="of its own"):
        drain([BUSY])
    assert values(pool, BUSY, "NegotiatorRequirements") == {"/Expr(CurMatches < 4)/"}


@pytest.mark.parametrize("stale_ads_stay", [False, True])
def test_an_admins_drain_is_put_back_before_the_boot_counts_as_done(pool, stale_ads_stay):
    pool.see("02-mixed", "fan", without=[] if stale_ads_stay else [NODE04])
    ping([NODE04])
    pool.outputs["condor_status -master"] = NODE04
    assert stale_ads_stay == pool.read(NODE04).responding
    pool.restart(NODE04, "01-idle")
    back = pool.read(NODE04)
    assert (back.state.value, back.responding) == ("offline", False)
    assert values(pool, NODE04, "DrainReason") == {"fan"}
    assert pool.read(NODE04).responding
    pool.restart(NODE04, "01-idle")  # as after condor_drain -cancel
    assert pool.read(NODE04).state.value == "free"


def test_a_job_that_came_before_the_drain_was_back_goes_on_and_is_the_last(pool):
    pool.see("04-retiring", "fan")
    pool.see("04-retiring", "fan", without=[BUSY])
    ping([BUSY])
    pool.restart(BUSY, "02-mixed")
    pool.read(BUSY)
    assert values(pool, BUSY, "NegotiatorRequirements") == {False}
    assert pool.read(BUSY).held_by == "fan" and pool.read(BUSY).still_in_use
    pool.end_jobs()
    pool.read(BUSY)
    assert values(pool, BUSY, "DrainReason") == {"fan"}


def test_ping_fails_unless_the_startd_itself_answers(pool):
    pool.outputs["timeout 10 condor_status -direct"] = f"slot1@{BUSY}\n"
    ping([BUSY])
    for pool.outputs["timeout 10 condor_status -direct"] in (None, ""):
        with pytest.raises(CommandError, match=f"{BUSY}: its startd"):
            ping([BUSY])
