from clues.model.actions import Decision, Reason
from clues.model.events import ClockSet
from clues.model.nodes import State
from clues.store.decisions import history
from tests.support.history import HOSTILE, HOSTILE_SHOWN, SETTINGS, T0, Run


def test_history_is_searched_by_node_time_and_number(tmp_path):
    with Run(tmp_path) as run:
        run.add(Decision(["n1", "n10"], Reason("a", "first"), State.OFF, State.BOOTING, "root"))
        run.wait(10).add(Decision([], Reason("b", "second"), warning=True))
        run.wait(10).add(Decision(["n10"], Reason("c", "third"))).wait(0)

        def codes(*arguments, **options):
            return "".join(
                e["code"] for e in history(run.database, SETTINGS, *arguments, **options)
            )

        assert codes() == "abc"
        assert codes(limit=2) == "bc"
        assert codes(since=T0 + 10) == "bc"
        assert codes(["n10"]) == "ac"
        assert codes(["n", "%", "\udc80"]) == ""
        assert codes([f"n{number}" for number in range(50_000)]) == "ac"
        assert history(run.database, SETTINGS, ["N1.example.org"]) == [
            {
                "time": T0,
                "nodes": ["n1"],
                "before": "off",
                "after": "booting",
                "code": "a",
                "reason": "first",
                "user": "root",
                "warning": False,
            }
        ]


def test_decisions_keep_their_order_when_the_clock_is_set_back(tmp_path):
    with Run(tmp_path) as run:
        run.add(Decision([], Reason("a", "")), ClockSet(-500), Decision([], Reason("b", "")))
        entries = history(run.wait(0).database, SETTINGS)
    assert [(e["code"], e["time"]) for e in entries] == [("a", T0), ("b", T0 - 500)]


def test_text_that_is_not_unicode_cannot_stop_the_writer(tmp_path):
    with Run(tmp_path) as run:
        run.add(Decision(["\udc80"], Reason("a", HOSTILE), user="\udc80")).wait(0)
        [entry] = history(run.database, SETTINGS)
    assert (entry["reason"], entry["user"]) == (HOSTILE_SHOWN, "\\udc80")
