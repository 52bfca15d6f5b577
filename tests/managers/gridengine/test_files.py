"""The two files of Grid Engine's that the plugin opens: `messages` and `schedd_runlog`."""

import socket

import pytest

from clues.base.errors import CluesError
from clues.managers.gridengine.nodes import nodeinfo
from clues.managers.gridengine.scheduler import schedule
from tests.support.captures import nodes_of

LINE = "01/01/2027 08:21:05|worker|head|I|{}\n"
AGAIN = 'Queue instance "all.q@node05" is already in the specified state: disabled'


@pytest.fixture
def common(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("SGE_ROOT", str(tmp_path))
    monkeypatch.setenv("SGE_CELL", "cell")
    folder = tmp_path / "cell/common"
    folder.mkdir(parents=True)
    (folder / "bootstrap").write_text(f"qmaster_spool_dir {folder}\n")
    (folder / "act_qmaster").write_text(f"{socket.gethostname()}\n")
    cluster.outputs |= {"qconf -ssconf": "schedule_interval 0:2:0\n", "qconf -tsm": ""}
    return folder


def state():
    return nodes_of(nodeinfo([]))["node05"].state.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LINE.format(AGAIN), "offline"),
        (LINE.format(AGAIN).replace("|worker|", ".123456|  worker|03|"), "offline"),
        (LINE.format('ann@head changed state of "all.q@node05" (enabled)'), "offline"),
        (LINE.format('root@head changed state of "all.q@node05" (disabled)'), "down"),
        (LINE.format(AGAIN.replace("node05", "node050")), "down"),
        (LINE.format(f"job 7 has the name x|a|b|I|{AGAIN}"), "down"),
    ],
)
def test_what_in_the_log_hands_a_drained_host_to_the_admin(common, text, expected):
    log = common / "messages"
    log.write_text(LINE.format(AGAIN))  # from before our time
    assert state() == "down"
    with log.open("a") as file:
        for half in (text[:50], text[50:]):
            file.write(half)
            file.flush()
            found = state()
    assert found == state() == expected


def test_a_rotated_log_is_read_from_its_start(common):
    (common / "messages").write_text(LINE.format("starting up") * 9)
    assert state() == "down"
    (common / "messages").rename(common / "messages.0")
    (common / "messages").write_text(LINE.format(AGAIN) + LINE.format("other") * 20)
    assert state() == "offline"


@pytest.mark.parametrize(("size", "left"), [(1000, 1000), (2**21, 0)])
def test_only_a_large_run_log_is_emptied(cluster, common, size, left):
    (common / "schedd_runlog").write_text("x" * size)
    schedule([])
    assert (common / "schedd_runlog").stat().st_size == left
    assert cluster.commands[-1] == "qconf -tsm"


def test_no_pass_is_asked_for_if_its_log_could_grow_unseen(cluster, common):
    (common / "act_qmaster").write_text("some-other-host\n")
    with pytest.raises(CluesError, match="schedd_runlog"):
        schedule([])
    assert "qconf -tsm" not in cluster.commands


def test_a_scheduler_with_the_stock_interval_is_not_asked(cluster, common):
    cluster.outputs["qconf -ssconf"] = "schedule_interval 0:0:15\n"
    schedule([])
    assert "qconf -tsm" not in cluster.commands
