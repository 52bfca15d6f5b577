"""An admin's orders are not lost in silence with the whole state folder."""

import shutil

import pytest

from tests.support.cluster import Cluster
from tests.support.scripts import eventually


@pytest.fixture
def cluster(tmp_path):
    """Its nodes stay on, so none gets our mark."""
    return Cluster(tmp_path)


def start_eagerly(cluster):
    cluster.configure(policy={"idle_time": "0.1s"})
    return cluster


def doubt(cluster):
    """What holds power-offs up, once the nodes are overdue."""

    def reason():
        assert not cluster.calls("poweroff")
        text = cluster.cli("why", "n2").stdout
        return "clues resume" in text and text

    return eventually(reason)


def delete(cluster):
    shutil.rmtree(cluster.state_dir)


def put_back_an_old_copy(cluster):
    delete(cluster)
    shutil.copytree(cluster.folder / "backup", cluster.state_dir)


def name_another_folder(cluster):
    cluster.configure(server={"state_dir": cluster.folder / "new"})
    cluster.state_dir = cluster.folder / "new"


def copy_the_configuration(cluster):
    cluster.config = cluster.folder / "trial.conf"
    cluster.env["CLUES_CONFIG"] = str(cluster.config)
    name_another_folder(cluster)


@pytest.mark.parametrize(
    "lose", [delete, put_back_an_old_copy, name_another_folder, copy_the_configuration]
)
def test_lost_orders_are_named_and_stop_power_offs_until_an_admin_has_looked(cluster, lose):
    with cluster:
        pass
    shutil.copytree(cluster.state_dir, cluster.folder / "backup")
    with cluster:
        assert cluster.cli("disable", "n1").returncode == cluster.cli("pause").returncode == 0
        cluster.kill()
    lose(cluster)
    with start_eagerly(cluster):
        assert "paused, disabled n1" in doubt(cluster)
    delete(cluster)
    with cluster:
        assert "paused, disabled n1" in doubt(cluster)
        cluster.cli("disable", "n1")
        cluster.cli("resume")
        cluster.wait_for(n2="off")
    with cluster:
        assert cluster.call("status", [])["warnings"] == []
    assert cluster.calls("poweroff") == ["n2"]


def test_orders_that_have_ended_hold_nothing_up(cluster):
    with cluster:
        for order in (["disable", "n1"], ["pause"], ["enable", "n1"], ["resume"]):
            assert cluster.cli(*order).returncode == 0
        cluster.kill()
    delete(cluster)
    with start_eagerly(cluster):
        cluster.wait_for(n1="off", n2="off")


def test_an_order_holds_although_its_list_cannot_be_written_and_that_is_said(cluster):
    cluster.configure(server={"recovery_dir": cluster.config / "below a file"})
    assert "change recovery_dir" in cluster.cli("doctor").stdout
    with cluster:
        assert cluster.cli("disable", "n1").returncode == 0
    with start_eagerly(cluster):
        cluster.wait_for(n2="off")
    assert cluster.calls("poweroff") == ["n2"] and "Set recovery_dir" in cluster.log
