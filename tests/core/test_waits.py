"""To which hosts a job's wait is charged, and how many jobs are counted as started."""

import pytest

from clues.report.document import as_html
from clues.report.tabular import as_text
from tests.support.metering import Metering
from tests.support.sleeping import Sleeping

GPU, GROUP = "keywords=gpu", "[group gpu]\nnodes = g1\n"


class NamesNodes(Metering):
    def jobinfo(self, manager):
        def line(task):
            given = ",".join(name for name, each in self.machines.items() if task.id in each.jobs)
            return f"{task.line()};job_nodes={given}" if given else task.line()

        return "\n".join(map(line, self.tasks.values()))


class ListsOnlyQueuedJobs(Metering):
    def jobinfo(self, manager):
        return "\n".join(task.line() for task in self.tasks.values() if task.state == "Q")


class SleepingAndNamesNodes(NamesNodes, Sleeping):
    pass


class HasOneArray(NamesNodes):
    """As in Slurm, the queued tasks are one entry, with the id that the last of them will have."""

    def jobinfo(self, manager):
        lines = super().jobinfo(manager).splitlines()
        queued = [line for line in lines if ";Q;" in line]
        entry = [f"{line};job_count={len(queued)}" for line in queued[-1:]]
        return "\n".join([*(line for line in lines if line not in queued), *entry])


def cpu_and_gpu_node(kind, folder):
    """Any job fits the GPU node, which comes up last before the next read."""
    world = kind(off="c1,g1", more=GROUP, folder=folder, interval=1e9)
    world["g1"].extra, world["g1"].boot_time = GPU, world["c1"].boot_time + 0.01
    return world.run(130)


def waits_by_name(world):
    report = world.report()
    world.close()
    return {each["name"]: each["waits"]["jobs"] for each in (*report["groups"], *report["nodes"])}


@pytest.mark.parametrize("seconds", [300, 0.001], ids=["seen running", "over between two reads"])
@pytest.mark.parametrize("kind", [NamesNodes, Metering, SleepingAndNamesNodes])
def test_a_cpu_jobs_wait_is_not_charged_to_the_gpu_node_that_booted_with_it(
    tmp_path, kind, seconds
):
    world = cpu_and_gpu_node(kind, tmp_path)
    world.submit(slots=8, spec=GPU)
    world.submit(slots=8, seconds=seconds)
    assert waits_by_name(world.run(200)) == {"default": 1, "gpu": 1, "c1": 1, "g1": 1}


def test_nor_is_that_of_a_caller_of_new_job(tmp_path):
    world = cpu_and_gpu_node(Metering, tmp_path)
    world["g1"].boot_time, world["c1"].boot_time = 60, 60
    world.announce(1, f"slots=8;{GPU}")
    world.announce(1, "slots=8")
    assert waits_by_name(world.run(200)) == {"default": 1, "gpu": 1, "c1": 1, "g1": 1}


def test_a_job_that_runs_elsewhere_than_planned_is_charged_where_it_runs():
    world = NamesNodes(on="n1", off="n2", interval=1e9)
    world.submit(slots=8, seconds=50)
    world.run(5).submit(slots=8)
    assert world.run(200).did("boot") == ["n2"]
    assert [list(each.hosts) for each in world.waits] == [["n1"]]


@pytest.mark.parametrize("kind", [Metering, SleepingAndNamesNodes])
def test_each_start_counts_once_and_the_report_says_how_many_waited_and_how_long(tmp_path, kind):
    world = kind(off="n1", folder=tmp_path, interval=1e9).run(130)
    world.submit(seconds=1000)
    for _ in range(3):
        world.run(100).submit(seconds=1000)
    cancelled = world.submit(blocked=True)
    world.run(30).finish(cancelled.id)
    world.run(30).restart()
    report = world.run(30).report()
    world.close()
    assert (report["cluster"]["waits"]["jobs"], report["cluster"]["jobs_started"]) == (1, 4)
    assert "1 of 4" in as_text(report) and "1 of 4" in as_html(report)
    assert "on average" in as_html(report) and "at most" in as_html(report)


@pytest.mark.parametrize("tasks, waited", [(2, 1), (4, 3), (12, 3)])
def test_the_tasks_of_an_array_count_as_the_same_jobs_would_singly(tmp_path, tasks, waited):
    found = []
    for kind in (NamesNodes, HasOneArray):
        folder = tmp_path / kind.__name__
        world = kind(on="n1", off="n[2-4]", folder=folder, interval=1e9).run(130)
        for _ in range(tasks):
            world.submit(slots=8, seconds=200)
        cluster = world.run(800).report()["cluster"]
        world.close()
        assert (cluster["waits"]["jobs"], cluster["jobs_started"]) == (waited, tasks)
        found.append(cluster["waits"]["seconds"])
    assert found[1] == pytest.approx(found[0], rel=0.1)


def test_where_running_jobs_are_not_listed_a_job_starts_when_it_leaves_the_queue(tmp_path):
    world = ListsOnlyQueuedJobs(on="n1", folder=tmp_path, interval=1e9)
    for _ in range(3):
        world.submit(slots=8, seconds=60)
    assert world.run(200).report()["cluster"]["jobs_started"] == 2  # the first was never listed
    world.close()
