"""Slurm and Kubernetes share hosts under one daemon, in both of Slurm's modes.

To save time, the tests of a mode share their servers. Each finds the hosts asleep.
"""

import signal
import time
from contextlib import contextmanager

import pytest

from tests.support.kubernetes_objects import on, pod, thing
from tests.support.kubernetes_with_slurm import HOSTS, shared_hosts

pytestmark = [pytest.mark.real, pytest.mark.full]

QUIET = 12  # seconds: twice what an idle host takes to go off


@pytest.fixture(scope="module", params=["drained", "schedulable"])
def site(require, request):
    with shared_hosts(require, request.param) as hosts:
        yield hosts


@pytest.fixture
def hosts(site):
    site.settle()
    site.forget_switches()
    yield site
    print(site.diagnosis())  # pytest shows it only for a test that has failed
    assert not site.kubernetes.findings("harmed")


@contextmanager
def running_pod(hosts, name, **options):
    """Yields the pod's host."""
    kubernetes, item = hosts.kubernetes, pod(name, **options)
    kubernetes.create(item)
    try:
        yield hosts.wait(lambda: kubernetes.running(name))[0]
    finally:
        kubernetes.delete(item)
    hosts.wait(lambda: not kubernetes.pods(name))


@contextmanager
def running_job(hosts, *options):
    """Yields the Slurm job's host. The job must then end unharmed."""
    go = hosts.dir / "work/go"
    go.unlink(missing_ok=True)
    job = hosts.sbatch(*options, script="while [ ! -e go ]; do sleep 0.3; done")
    try:
        hosts.wait(lambda: hosts.state(job) == "RUNNING")
        yield hosts.nodes_of(job)
    finally:
        go.touch()
    hosts.wait_done(job)


def assert_open_in_both(hosts, name):
    """The daemon must open it also in the manager that has no work for it."""
    hosts.wait(lambda: not (hosts.is_closed_in_slurm(name) or name in hosts.kubernetes.marked()))
    hosts.settle(name)


def assert_stays_open(hosts, name):
    deadline = time.monotonic() + QUIET
    while time.monotonic() < deadline:
        assert not hosts.is_closed_in_slurm(name) and name not in hosts.kubernetes.marked()
        time.sleep(0.5)
    assert hosts.switched("off") == []


def test_idle_hosts_go_off_and_stay_off(hosts):
    time.sleep(QUIET)
    assert hosts.switched("on") == [] and not hosts.powered()
    assert {name for _, _, name in hosts.kubernetes.power_log()} == set(HOSTS)


def test_a_slurm_job_boots_a_host_for_both_and_keeps_it_on(hosts):
    with running_job(hosts) as name:
        assert_open_in_both(hosts, name)
        with running_pod(hosts, "guest", cpu=1) as chosen:
            assert chosen == name
        assert_stays_open(hosts, name)
    hosts.settle()
    assert hosts.switched("on") == hosts.switched("off") == [name]


@pytest.mark.parametrize("cpu", [1, None])
def test_a_pod_boots_a_host_for_both_and_keeps_it_on(hosts, cpu):
    with running_pod(hosts, "owner", cpu=cpu) as name:
        assert_open_in_both(hosts, name)
        with running_job(hosts) as chosen:
            assert chosen == name
        assert_stays_open(hosts, name)
    hosts.settle()
    assert hosts.switched("on") == hosts.switched("off") == [name]


def test_a_job_and_a_pod_that_need_different_hosts_boot_one_each(hosts):
    with running_job(hosts, "-w", "n3"), running_pod(hosts, "other", nodeSelector=on("n2")):
        hosts.settle("n2", "n3")
    hosts.settle()
    assert sorted(hosts.switched("on")) == sorted(hosts.switched("off")) == ["n2", "n3"]


def test_a_pod_that_binds_during_the_shutdown_keeps_the_host_for_both(hosts):
    kubernetes, late = hosts.kubernetes, pod("late", nodeSelector=on("n2"))
    with running_pod(hosts, "first", nodeSelector=on("n2")):
        assert_open_in_both(hosts, "n2")
        kubernetes.signal("kube-scheduler", signal.SIGSTOP)
        kubernetes.create(late)
    try:
        hosts.wait(lambda: "n2" in kubernetes.marked())
        time.sleep(QUIET)  # long enough for the power-off, had no pod been on its way
        # This is the scheduler's last step, for a choice that it made before the mark.
        binding = thing("v1", "Binding", "late", target={"kind": "Node", "name": "n2"})
        kubernetes.api("POST", "/api/v1/namespaces/default/pods/late/binding", binding)
        kubernetes.signal("kube-scheduler", signal.SIGCONT)
        hosts.wait(lambda: kubernetes.running("late") == ["n2"])
        assert_open_in_both(hosts, "n2")
        with running_job(hosts, "-w", "n2"), running_pod(hosts, "next", nodeSelector=on("n2")):
            assert (hosts.switched("on"), hosts.switched("off")) == (["n2"], [])
    finally:
        kubernetes.signal("kube-scheduler", signal.SIGCONT)
        kubernetes.delete(late)
    hosts.settle()
