"""The simulator leaves out the hosts' own steps. That must not change a figure."""

from collections import deque
from dataclasses import replace

import pytest

from clues.base import bitsets
from clues.core.engine import Engine
from clues.core.fleet.plan import Boot, Plan, Stop
from clues.model import actions, events
from clues.model.nodes import Power, Seen
from clues.model.settings import Pace
from clues.simulator.logs.loading import EXAMPLE, LogOptions, load
from clues.simulator.replay import Replay, replay
from clues.simulator.results import assess
from clues.simulator.scenario import Scenario
from clues.simulator.translation import MANAGER
from tests.support.shared_site import write_site
from tests.support.traces import site_log


class WholeEngine(Replay):
    """The daemon's engine drains, reads and switches the replayed nodes. Workers take no time."""

    def __init__(self, jobs, scenario):
        super().__init__(jobs, scenario, None)
        settings = self.site.settings
        self.follows_jobs = self._follows_use = True
        self.empty_nodes = self.site.reports()
        seldom = replace(settings.managers[0], poll_interval=1e9)
        # The ideal fleet is not a new site, whose first shutdowns the others wait for.
        proven = {"shutdown_breakers": {g.name: {"proven": True} for g in settings.all_groups}}
        groups = tuple(
            replace(
                group, nodes=tuple(f"n{n}" for n, g in enumerate(self.site.groups) if g is group)
            )
            for group in settings.groups
        )
        settings = replace(settings, managers=(seldom,), groups=groups)
        self.engine = Engine(settings, self.clock.now, (), proven)
        self.schedulable = scenario.sleeping == "schedulable"
        self.boots = [0] * len(self.empty_nodes)
        self.sets = 0, 0, 0
        self.drained, self.were_off, self.shown = set(), 0, {}

    def step(self, changed_jobs):
        assert self.clock.now < self._end + 1e7, "some job never starts"
        jobs = [job for job in changed_jobs.values() if job]
        ended = [job_id for job_id, job in changed_jobs.items() if not job]
        answers = deque([events.Reading(MANAGER, self.changed_nodes(), (), jobs, ended)])
        now_off, self.were_off = self.fleet.off & ~self.were_off, self.fleet.off
        answers.append(events.PowerRead([f"n{n}" for n in bitsets.members(now_off)], Power.OFF))
        while answers or self.engine.next_wake() <= self.clock.now:
            event = answers.popleft() if answers else events.Tick()
            if isinstance(event, actions.Read):
                event = events.Reading(MANAGER, self.changed_nodes())
            for action in self.engine.handle(event, self.clock.now):
                answers.extend(self.carry_out(action))
        self.were_off = self.fleet.off
        return self.engine.next_wake()

    def carry_out(self, action):
        if isinstance(action, actions.Read):
            yield action
        elif isinstance(action, actions.CheckWayBack):
            yield events.WayBackRead(action.hosts, "")
        elif isinstance(action, actions.RunHooks):
            yield events.HooksDone(action.hosts, False)
        elif isinstance(action, actions.CheckPower):
            for name in action.hosts:
                off = self.fleet.off >> int(name[1:]) & 1
                yield events.PowerRead([name], Power.OFF if off else Power.ON)
        elif isinstance(action, (actions.Drain, actions.Resume)):
            change = set.update if isinstance(action, actions.Drain) else set.difference_update
            change(self.drained, action.nodes)
            yield events.ScriptDone(MANAGER, action.nodes)
        elif isinstance(action, (actions.PowerOn, actions.PowerOff)):
            numbers = [int(name[1:]) for name in action.hosts]
            hosts, on = bitsets.of(numbers), isinstance(action, actions.PowerOn)
            assert hosts & (self.fleet.off if on else self.fleet.on & ~self.fleet.in_use) == hosts
            view = self.fleet.planning_view()
            if on:
                self.fleet.carry_out(Plan([Boot(hosts, None, None)], [], 0, 0), view)
                for number in numbers:
                    self.boots[number] += 1
            else:
                self.fleet.carry_out(Plan([], [Stop(hosts, None, None)], 0, 0), view)
            yield events.Switched(action.hosts, on)

    def changed_nodes(self):
        fleet, room = self.fleet, self.room
        sets = fleet.on, fleet.in_use, bitsets.of(int(name[1:]) for name in self.drained)
        touched = bitsets.union(new ^ old for new, old in zip(sets, self.sets))
        self.sets = sets
        numbers = bitsets.members(touched | fleet.in_use & ~fleet.on | room.shared)
        reports = map(self.report, numbers if self.shown else range(len(self.boots)))
        changed = [report for report in reports if report != self.shown.get(report.name)]
        self.shown.update((report.name, report) for report in changed)
        return changed

    def report(self, number):
        name, fleet = f"n{number}", self.fleet
        on, in_use = fleet.on >> number & 1, fleet.in_use >> number & 1
        wanted = bool(in_use and not on)
        if wanted:
            self.drained.discard(name)
        drained = name in self.drained
        empty = self.empty_nodes[number]
        slots, free = self.site.left_on(number, self.room)
        if in_use and not self.room.shared >> number & 1:
            slots = 0
        shown = empty._replace(free_slots=slots, free=free, drained=drained, wanted=wanted)
        if not on:
            return shown._replace(state=Seen.DOWN, started=self.shown[name].started)
        state = Seen.FREE if slots else Seen.BUSY
        if drained and self.schedulable:
            state = Seen.DOWN
        return shown._replace(state=state, started=f"boot {self.boots[number]}")


SCENARIOS = pytest.mark.parametrize(
    "scenario",
    [
        Scenario(idle_time=300, max_booting=Pace(3), max_powering_off=2),
        Scenario(idle_time=60, spare_nodes=3, max_booting=Pace(4, per_minute=True)),
        Scenario("adaptive"),
    ],
    ids=lambda scenario: scenario.label,
)


def both_ways(jobs, scenario, sleeping):
    scenario = replace(scenario, sleeping=sleeping, boot_time=20, shutdown_time=10)
    always_on = replay(jobs, replace(scenario, policy="always-on"))
    histories = replay(jobs, scenario), WholeEngine(jobs, scenario).run()
    return *histories, *(assess(scenario, jobs, each, always_on).figures for each in histories)


@pytest.mark.parametrize("sleeping", ["schedulable", "drained"])
@SCENARIOS
def test_the_whole_engine_gives_the_figures_of_the_ideal_fleet(scenario, sleeping, full):
    jobs = load(EXAMPLE, LogOptions(most_jobs=300 if full else 100))
    ideal, whole, expected, found = both_ways(jobs, scenario, sleeping)
    assert whole.boots == ideal.boots > 50
    assert list(whole.started_at) == pytest.approx(list(ideal.started_at), abs=1e-6)
    assert list(found) == pytest.approx(list(expected))


@pytest.mark.parametrize("sleeping", ["schedulable", "drained"])
@SCENARIOS
def test_so_it_does_where_jobs_share_nodes(scenario, sleeping, tmp_path, full):
    write_site(tmp_path, jobs=1000 if full else 120, nodes=16, busy=0.02)
    _, _, expected, found = both_ways(site_log(tmp_path), scenario, sleeping)
    assert expected.boots > 10
    # Of like nodes, only the real hosts boot the least worn, and shared jobs then pack differently.
    assert list(found) == pytest.approx(list(expected), rel=0.01)
