import pytest

from clues.managers.kubernetes.ping import ping
from clues.managers.plugin_io import CommandError


def ping_with(site, alive, *names):
    """The kubelets that are alive renew their leases every ten seconds, by a clock that is fast."""

    def lease(name):
        renewed = site.now // 10 * 10 + 3600 if name in alive else 10**12
        return {"metadata": {"name": name}, "spec": {"renewTime": renewed}}

    def listed(kind):
        return map(lease, ("n1", "n2", "n3")) if kind == "Lease" else site.objects[kind]

    def sleep(seconds):
        site.now += seconds

    ping(names, listed, lambda: site.now, sleep)


def test_a_node_that_is_ready_must_renew_its_lease(site):
    site.add_nodes("n1", "n2", "n3")
    ping_with(site, {"n1"}, "n1")
    with pytest.raises(CommandError, match="kubelet of n2 has"):
        ping_with(site, {"n1"}, "n1", "n2")


def test_a_node_that_is_down_or_cordoned_is_not_waited_for(site):
    site.add_nodes("n1", "n2")
    site.set_ready("n1", False)
    site.node("n2")["spec"]["unschedulable"] = True
    began = site.now
    ping_with(site, (), "n1", "n2")
    assert site.now == began
