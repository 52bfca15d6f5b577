import threading

from clues.daemon.log import BACKLOG, Log
from clues.model.actions import Decision, Reason
from clues.model.nodes import State
from tests.support.scripts import eventually


def test_a_decision_is_one_plain_line_with_folded_nodes():
    lines = []
    log = Log(lines.append)
    log.decision(
        Decision(["n1", "n2", "n3"], Reason("x", "a\nb\x1b"), State.OFF, State.BOOTING, "ana")
    )
    log.decision(Decision((), Reason("x", "the disk is full"), warning=True))
    log.warning("again", topic="a")
    log.warning("again", topic="a")
    log.close()
    assert lines == [
        "n[1-3]: off -> booting: a\\nb\\x1b (by ana)",
        "warning: the disk is full",
        "warning: again",
    ]


def test_a_blocked_log_holds_up_nobody_and_owns_up_to_what_it_lost():
    lines, unblocked = [], threading.Event()
    log = Log(lambda line: (lines.append(line), unblocked.wait()))
    log.info("first")
    eventually(lambda: lines)
    for _ in range(BACKLOG + 7):
        log.info("more")
    unblocked.set()
    eventually(lambda: len(lines) == BACKLOG + 2)
    assert "7 lines were lost" in lines[-1]
