"""What the daemon's pages are made from: a real engine and database, with no daemon round them."""

from types import SimpleNamespace

import pytest

from clues import config
from clues.core.engine import Engine
from clues.model.actions import Decision, Reason
from clues.model.events import Exclude, ReadFailed, Reading, Tick
from clues.model.jobs import Job, JobState, Part, Shape, Spec
from clues.model.nodes import NodeReport, Seen
from clues.model.settings import Group, Manager, Settings
from tests.support.history import HOSTILE, HOUR, T0, Run


def source_of(folder, nodes, name="batch"):
    """A real engine, after an hour of history. `name` is used for all that can be named."""
    with Run(folder) as run:
        run.set(n1="off", n2="booting").wait(90).set(n2="idle")
        run.add(Decision([name], Reason("a", name), user=name)).wait(HOUR - 90)
    groups = (Group(name, (nodes[0].name,)),)
    engine = Engine(Settings((Manager(name), Manager("late")), groups=groups), T0 + HOUR)
    job = Job(name, JobState.QUEUED, Shape((Part(1, Spec(slots=99)),)), T0)
    for event in (
        Tick(),
        Reading(name, nodes, jobs=[job]),
        ReadFailed("late", name),
        Exclude(1, [nodes[0].name], True, name, name),
    ):
        engine.handle(event, T0 + HOUR)
    settings = config.parse(f"[server]\nstate_dir = {folder}\n[manager slurm]")
    return SimpleNamespace(
        config=settings, view=lambda look: look(engine.snapshot()), lag=lambda: 0.0, queue_lag=0.25
    )


@pytest.fixture
def hostile(tmp_path):
    nodes = [NodeReport(HOSTILE, Seen.FREE), NodeReport("n2", Seen.DOWN)]
    return source_of(tmp_path, nodes, HOSTILE)
