"""Hosts as the first release stored them, each with what that release did and showed on restart."""

import json
from pathlib import Path

import pytest

from clues.core.engine import Engine
from clues.core.hosts import records
from clues.core.status import views
from clues.managers.lines import Reader
from clues.model import actions, events
from clues.model.nodes import Power, State
from clues.model.settings import Group
from tests.support.world import settings

LINES = Path(__file__).with_name("records-1.jsonl").read_text().splitlines()
CASES = pytest.mark.parametrize("case", [json.loads(line) for line in LINES])
COMMANDS = (actions.Drain, actions.Resume, actions.PowerOn, actions.PowerOff)
AT_ONCE = {actions.CheckWayBack: events.WayBackRead, actions.RunHooks: events.HooksDone}


def stored(case):
    name, state, *rest = case["record"]
    return actions.HostRecord(name, State(state), *rest)


@CASES
def test_a_host_goes_on_as_the_first_release_would_have(case):
    engine = Engine(settings("boot_timeout=4m;poweroff_timeout=3m"), case["now"], [stored(case)])
    did = []

    def send(event):
        step = engine.handle(event, case["now"])
        did.extend(sorted(type(action).__name__ for action in step if isinstance(action, COMMANDS)))
        for action in step:
            if type(action) in AT_ONCE:
                send(AT_ONCE[type(action)](action.hosts))
            elif isinstance(action, actions.CheckPower) and "PowerOn" in case["did"]:
                # A boot waits up to 2 s for this answer, which the first release did not ask for.
                send(events.PowerRead(action.hosts, Power.OFF))

    for reports in (Reader("pbs").nodes(case["line"])[0], ()):
        send(events.Tick())
        send(events.Reading("pbs", reports))
    [row] = views.status(engine.snapshot())["nodes"]
    assert (did, {key: row[key] for key in case["shown"]}) == (case["did"], case["shown"])


@CASES
def test_nothing_that_still_has_a_meaning_is_lost_when_it_is_stored_again(case):
    old = stored(case)
    new = records.record(records.restore(old, Group(), records.Downtime(case["now"])), offset=0)
    memory = json.loads(json.dumps(new.memory))
    expected = dict(old.memory)
    memory["nodes"] = {name: stored[:3] for name, stored in memory["nodes"].items()}
    uncancellable = expected.pop("firm", False)
    if old.state in (State.DRAINING, State.STOPPING):
        assert memory["cancellable"] != uncancellable
    if old.state is not State.STOPPING:  # these were left over from an earlier shutdown
        expected.pop("forced", None)
        expected.pop("command_error", None)
    if "reason" not in expected:  # it has never been seen, so it is in no state yet
        del expected["since"]
    if "hold" not in expected:
        expected.pop("hold_until", None)
    assert {key: memory.get(key) for key in expected} == expected
    assert (new.state, new.powered, new.excluded) == (old.state, old.powered, old.excluded)
