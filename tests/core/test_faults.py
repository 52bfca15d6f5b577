"""The seeded fault simulation. `CLUES_SEEDS=4711` replays one seed, and `0-9999` a range."""

import os

import pytest

from clues.core import actions, events
from tests.support.chaos import Chaos
from tests.support.world import Violation


def test_the_safety_rules_hold_and_everything_settles(full):
    first, _, last = os.environ.get("CLUES_SEEDS", "0-1999" if full else "0-249").partition("-")
    for seed in range(int(first), int(last or first) + 1):
        try:
            Chaos(seed).play()
        except Exception as error:
            raise AssertionError(f"replay with CLUES_SEEDS={seed}: {error}") from error


def test_a_seed_replays_exactly():
    assert Chaos(7).play().log == Chaos(7).play().log


class NoSecondRead(Chaos):
    """The read after a drain is replaced by the assumption that the drain changed nothing else."""

    def _on_Read(self, read: actions.Read):
        table = self.engine.cluster.tables[read.manager]
        drained = [n.report._replace(drained=True) for n in table.unsettled if n.marked]
        if drained and self.engine.cluster.draining and not table.error:
            self.later(0, lambda: self.send(events.Reading(read.manager, drained)))
        else:
            super()._on_Read(read)

    def _check_ours(self, machine):
        """Only lost jobs are of interest here."""

    def _check_settled(self):
        return self


def test_without_the_read_after_the_drain_it_finds_a_lost_job():
    with pytest.raises(Violation, match="lost job"):
        for seed in range(20):
            NoSecondRead(seed).play()
