"""Readings do not lock an account that all BMCs share."""

import pytest

from clues.power.bmc import Address, BmcLogin, LoginPaused, LoginRefused
from clues.power.shared_account import PAUSE, SharedAccount


def refusals_in_a_round(login, accepts):
    """What the directory behind 40 BMCs sees, and how many of them were read."""
    refused = read = 0
    for number in range(40):
        address = Address(f"{login.password_file.parent.name}-{number}", 443)
        try:
            with login.for_reading(address) as password:
                if not accepts(number, password):
                    refused += 1
                    raise LoginRefused(address, login.user, "wrong password")
            read += 1
        except (LoginRefused, LoginPaused):
            pass
    return refused, read


@pytest.fixture
def login(tmp_path):
    (tmp_path / "password").write_text("old")
    return BmcLogin("admin", tmp_path / "password")


@pytest.mark.parametrize("worked_before", [False, True])
def test_a_wrong_password_is_offered_three_times_and_a_new_one_at_once(login, worked_before):
    if worked_before:
        assert refusals_in_a_round(login, lambda *_: True) == (0, 40)
    rounds = [refusals_in_a_round(login, lambda _, given: given == "new") for _ in range(5)]
    assert rounds == [(3, 0), *[(0, 0)] * 4]
    login.password_file.write_text("new")
    assert refusals_in_a_round(login, lambda _, given: given == "new") == (0, 40)


def test_a_rack_with_another_password_holds_the_others_up_only_for_some_rounds(login):
    rounds = [refusals_in_a_round(login, lambda n, _: n not in range(10, 20)) for _ in range(5)]
    assert rounds[-1] == (0, 30) and sum(refused for refused, _ in rounds) == 10


def test_one_is_tried_after_each_pause():
    account = SharedAccount()
    for bmc in range(3):
        account.note_refused(bmc, 0)
    assert [account.admits_reading(bmc, PAUSE + 1) for bmc in (7, 8)] == [True, False]
    account.note_accepted(7)
    assert account.admits_reading(8, PAUSE + 2)
