import pytest

from clues.base.errors import CluesError
from clues.store import Database, Role, User, Users


@pytest.fixture
def both(tmp_path):
    """The daemon's view, and that of `clues user`."""
    with Database(tmp_path, create=True) as one, Database(tmp_path) as other:
        yield Users(one), Users(other)


def test_edits_show_at_once_on_another_connection(both):
    daemon, command = both
    name = "a'; DROP TABLE users; --"
    assert daemon.get(name) is None
    assert command.add(name, Role.READ_ONLY, "hash")
    assert not command.add(name, Role.ADMIN, "other")
    assert daemon.all() == [User(name, Role.READ_ONLY, "hash")]
    command.delete(name)
    assert daemon.get(name) is None


def test_a_new_password_ends_the_token_and_a_login_under_way(both):
    daemon, command = both
    command.add("a", Role.ADMIN, "old")
    user = daemon.get("a")
    assert daemon.set_token(user, "token", 5)
    assert daemon.get("a")[3:] == ("token", 5)
    command.set_password("a", "new")
    assert not daemon.set_token(user, "late", 9)
    assert daemon.get("a").token_hash == ""


def test_an_unknown_user_is_named(both):
    with pytest.raises(CluesError, match="no user 'b'"):
        both[0].delete("b")
    with pytest.raises(CluesError, match="no user 'b'"):
        both[0].set_password("b", "hash")
