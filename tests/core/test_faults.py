"""The seeded fault simulation. `CLUES_SEEDS=4711` replays one seed, and `0-9999` a range."""

import os
from dataclasses import replace

import pytest

from clues.core.engine import Engine
from clues.model import events
from clues.model.settings import Limits
from tests.support.chaos import STORM, Chaos
from tests.support.secretive_chaos import SecretiveChaos
from tests.support.world import Violation


@pytest.mark.parametrize(("world", "one_in"), [(Chaos, 1), (SecretiveChaos, 10)])
def test_the_safety_rules_hold_and_everything_settles(world, one_in, full):
    first, _, last = os.environ.get("CLUES_SEEDS", "0-1999" if full else "0-119").partition("-")
    for seed in range(int(first), int(last or first) + 1, one_in):
        try:
            world(seed).play()
        except Exception as error:
            raise AssertionError(f"replay with CLUES_SEEDS={seed}: {error}") from error


def test_a_host_that_makes_way_for_a_turn_is_not_called_back_without_end():
    assert not Chaos(1918).play().tasks


def test_claims_do_not_flip_for_ever_under_a_cap_that_a_hung_host_uses():
    assert not Chaos(1996).play().tasks


def test_a_seed_replays_exactly():
    assert Chaos(7).play().log == Chaos(7).play().log


class NoSecondRead(Chaos):
    """The read after a drain is replaced by the assumption that the drain changed nothing else."""

    def __init__(self, seed):
        self.reports, self.just_drained = {}, {}
        super().__init__(seed)

    def send(self, event):
        if isinstance(event, events.Reading):
            self.reports.update(((event.manager, each.name), each) for each in event.nodes)
        super().send(event)

    def _on_Drain(self, drain):
        running = [name for name in drain.nodes if self[name].alive]
        self.just_drained.setdefault(drain.manager, []).extend(running)
        super()._on_Drain(drain)

    def _on_Read(self, read):
        names = self.just_drained.pop(read.manager, [])
        drained = [self.reports[read.manager, name]._replace(drained=True) for name in names]
        if drained and self._read_ok[read.manager]:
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


class NoLimits(Chaos):
    """The engine counts nothing against the limits by which the machines are judged."""

    def restart(self, lose_state=False):
        super().restart(lose_state)
        unlimited = replace(self.settings, limits=Limits())
        self.engine = Engine(unlimited, self.now, list(self.records.values()), self.values)


class Deaf(Chaos):
    """The admin's wishes never reach the engine."""

    def send(self, event):
        if isinstance(event, (events.Exclude, events.SetMode)):
            self.note_wish(event)
            self.answers[event.ticket] = []
        else:
            super().send(event)


@pytest.mark.parametrize(
    ("broken", "finding"),
    [(NoLimits, "max_nodes"), (NoLimits, "max_booting"), (Deaf, "excluded"), (Deaf, "pause")],
)
def test_it_finds_a_limit_or_a_wish_that_the_engine_ignores(broken, finding):
    def findings():
        for seed in range(100):
            try:
                broken(seed).run(STORM)
            except Violation as error:
                yield str(error)

    assert any(finding in text for text in findings())


class NoWidening(SecretiveChaos):
    def parse(self, policy, more):
        return super().parse(f"{policy};stall_time=100h", more)


class Stricter(SecretiveChaos):
    most_times_its_size = 7


@pytest.mark.parametrize(
    ("broken", "finding"), [(NoWidening, "never ran"), (Stricter, "a job that cannot start")]
)
def test_it_finds_a_job_that_is_not_widened_for_and_one_that_has_too_many_nodes(broken, finding):
    with pytest.raises(Violation, match=finding):
        for seed in range(20):
            broken(seed).play()
