"""Secrets are planted in clusters where everything goes wrong, and looked for in every answer."""

import json
import re
from dataclasses import replace

import pytest

from clues.core.engine import Engine
from clues.core.status import views
from clues.core.status.privacy import TRUSTED, Sight, Viewer
from clues.model import events
from clues.model.actions import Reason
from clues.model.nodes import Private
from tests.support.chaos import Chaos
from tests.support.sleeping import Restless
from tests.support.world import World, settings

ANA = Viewer("ana")
JOBS, NODES = frozenset({Private.JOBS}), frozenset({Private.NODES})
OF_ADMINS = {"SECRET_NOTE", "SECRET_DRAIN", "SECRET_ERROR"}
OF_OTHERS = {"SECRET_JOB", "SECRET_USER", "SECRET_NEED", "SECRET_REASON", "SECRET_COURSE"}


def secrets_in(answer):
    return set(re.findall(r"SECRET_[A-Z]+", json.dumps(answer)))


class Planting:
    """Half of the jobs are ana's. All that is not hers, or is an admin's, begins with SECRET."""

    private = frozenset()

    def __init__(self, seed, private):
        self.private, self.seen, self.own_seen, self.looks = private, {}, set(), 0
        super().__init__(seed)

    def send(self, event):
        if isinstance(event, events.Reading):
            event = replace(event, private=self.private)
        elif isinstance(event, events.Exclude):
            event = replace(event, note="SECRET_NOTE")
        elif isinstance(event, events.Announce):
            event = replace(event, caller=self.random.choice(("ana", "SECRET_USER")))
        elif getattr(event, "error", ""):
            event = replace(event, error="SECRET_ERROR")
        super().send(event)

    def enqueue(self, task, job, manager):
        chance, more = self.random, ["job_user=ana"]
        if chance.random() < 0.5:
            job, more = f"SECRET_JOB{job}", ["job_user=SECRET_USER"]
            odd = ("keywords=SECRET_NEED", "job_held_by=SECRET_REASON", "job_known_as=SECRET_JOB_1")
            more += [clause for clause in odd if chance.random() < 0.15]
        task.blocked = chance.random() < 0.2  # so that it stalls, and more nodes are tried
        task.spec = ";".join(filter(None, [task.spec, *more]))
        super().enqueue(task, job, manager)

    def jobinfo(self, manager):
        course = f"{manager};reservation:SECRET_COURSE;Q;1;False;0;hostname=n6;job_reservation=y"
        return f"{super().jobinfo(manager)}\n{course}"

    def node_line(self, machine, manager):
        line = super().node_line(machine, manager)
        return f"{line};held_by=SECRET_DRAIN" if ";offline;" in line else line

    def look(self, viewer):
        snapshot = self.engine.snapshot()
        subjects = [*self.machines, *self.tasks, "SECRET_COURSE"]
        answers = [row for subject in subjects for row in views.why(snapshot, subject, viewer)]
        sight = Sight(snapshot, viewer)
        history = [
            sight.decision(
                {
                    **dict.fromkeys(("time", "before", "after", "warning")),
                    **{"nodes": list(each.hosts), "user": each.user},
                    **{"code": each.reason.code, "reason": each.reason.text},
                }
            )
            for each in self.decisions[self.looks :]
        ]
        self.own_seen |= {row["name"] for row in answers if viewer == ANA and row["kind"] == "job"}
        everything = [views.status(snapshot, None, viewer), answers, history]
        self.seen.setdefault(viewer, set()).update(secrets_in(everything))
        return everything

    def watch(self, seconds):
        for left in range(seconds, 0, -30):
            self.run(30)
            if left == 30:  # chance alone may not have left a note
                self.ask(events.Exclude, list(self.machines)[:1], True)
            for viewer in (ANA, Viewer(), TRUSTED):
                self.look(viewer)
            self.looks = len(self.decisions)
        return self


class PlantedChaos(Planting, Chaos):
    pass


class PlantedRestless(Planting, Restless):
    pass


def check(seeds, private, forbidden):
    shown_to_admins, own = set(), set()
    for seed in seeds:
        world = (PlantedChaos, PlantedRestless)[seed % 2](seed, private).watch(900)
        assert not (world.seen[ANA] | world.seen[Viewer()]) & forbidden, f"seed {seed}"
        shown_to_admins |= world.seen[TRUSTED]
        own |= world.own_seen
    assert shown_to_admins >= forbidden, "some secret was never there to be found"
    assert any(name.startswith("j") for name in own)


HIDING = frozenset({Private.JOBS, Private.RESERVATIONS})


def test_nothing_of_other_people_shows_where_the_manager_hides_it():
    check(range(6), HIDING, OF_ADMINS | OF_OTHERS)


def test_notes_and_errors_never_show_without_a_login():
    check(range(6, 10), frozenset(), OF_ADMINS)


@pytest.mark.full
@pytest.mark.parametrize(
    ("private", "forbidden"), [(HIDING, OF_ADMINS | OF_OTHERS), (frozenset(), OF_ADMINS)]
)
def test_the_same_over_many_seeds(private, forbidden):
    check(range(10, 110), private, forbidden)


class Hiding(World):
    private = frozenset()

    def send(self, event):
        is_read = isinstance(event, events.Reading)
        super().send(replace(event, private=self.private) if is_read else event)


def two_users(private):
    world = Hiding(off="n[1-2]", private=frozenset(private)).run(5)
    hers, his = (world.submit(slots=8, spec=f"job_user={user}") for user in ("ana", "bo"))
    return world.run(20).engine.snapshot(), hers.id, his.id


def test_where_nothing_is_hidden_a_user_sees_every_job():
    snapshot, _, his = two_users(())
    assert views.why(snapshot, his, ANA) == views.why(snapshot, his, TRUSTED) != []
    assert views.status(snapshot, None, ANA)["nodes"] == views.status(snapshot)["nodes"]


def test_a_hidden_job_is_answered_for_as_one_that_does_not_exist():
    snapshot, hers, his = two_users(JOBS)
    assert views.why(snapshot, his, ANA) == views.why(snapshot, "j999", ANA) == []
    assert views.why(snapshot, hers, ANA) == views.why(snapshot, hers, TRUSTED) != []
    status = views.status(snapshot, None, ANA)
    assert [(row["ids"], row["jobs"]) for row in status["demand"]] == [([hers], 1)]
    assert status["managers"][0]["queued_jobs"] == status["managers"][0]["waiting_jobs"] == 1
    assert status["hidden"] == ["jobs"] and not status["trusted"]


def test_a_job_with_no_owner_is_not_that_of_a_caller_with_no_name():
    world = Hiding(off="n1", private=JOBS).run(5)
    job = world.submit()
    assert views.why(world.run(20).engine.snapshot(), job.id, Viewer()) == []


def test_a_namespace_is_not_a_user_of_this_machine():
    snapshot, hers, _ = two_users({Private.JOBS, Private.OWN_JOBS})
    assert views.why(snapshot, hers, ANA) == views.status(snapshot, None, ANA)["demand"] == []


def test_hidden_nodes_are_named_nowhere():
    snapshot, hers, _ = two_users(NODES)
    answers = [views.status(snapshot, None, ANA), views.why(snapshot, hers, ANA)]
    assert answers[1] and not re.search(r"\bn[12\[]", json.dumps(answers))
    assert views.why(snapshot, "n1", ANA) == []
    assert views.status(snapshot, ["n1"], ANA)["unknown_names"] == ["n1"]


def test_a_manager_that_has_not_been_read_hides_everything():
    sight = Sight(Engine(settings(), 0).snapshot(), ANA)
    assert "103" not in sight.word(Reason("job", "job 103 needs it")).text
    assert not sight.sees_nodes


def test_a_code_that_nobody_has_thought_about_shows_nothing():
    snapshot, _, _ = two_users(())
    assert "SECRET" not in Sight(snapshot, ANA).word(Reason("brand_new", "SECRET")).text
