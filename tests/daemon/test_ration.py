"""What users with no login can take of the daemon's time, on a clock that the test moves."""

import pytest

from clues.daemon.ration import Ration


class Asker:
    def __init__(self):
        self.now = 0.0
        self.ration = Ration(lambda: self.now, self.spend)

    def spend(self, seconds):
        self.now += seconds

    def ask(self, cost):
        """How long it waited."""
        asked_at = self.now
        with self.ration.turn("ana", 1):
            waited = self.now - asked_at
            self.spend(cost)
        return waited


@pytest.mark.parametrize("cost", [0.01, 0.3, 0.9])
def test_asking_in_a_loop_gets_a_quarter_of_the_time(cost):
    asker = Asker()
    asker.spend(86400)  # a quiet day is not saved up
    waited = sum(asker.ask(cost) for _ in range(1000))
    assert 1000 * cost / (1000 * cost + waited) == pytest.approx(0.25, abs=0.07)


def test_a_burst_of_questions_does_not_wait():
    asker = Asker()
    assert not any(asker.ask(0.02) for _ in range(100))


def test_an_engine_that_was_stuck_does_not_shut_users_out_afterwards():
    asker = Asker()
    asker.ask(30)
    assert asker.ask(0.01) <= 3
    assert asker.ask(0.01) < 0.1
