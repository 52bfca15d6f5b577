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


@pytest.mark.parametrize("lose", [delete, put_back_an_old_copy, name_another_folder])
def test_lost_orders_are_restored_or_named_and_an_admin_must_look(cluster, lose):
    with cluster:
        cluster.cli("disable", "n1", "--for", "2s")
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
        cluster.cli("resume")
        cluster.wait_for(n2="off")
    with cluster:
        assert cluster.call("status", [])["warnings"] == []
        assert "disabled: restored" in cluster.cli("why", "n1").stdout
    assert cluster.calls("poweroff") == ["n2"]


def test_a_copy_of_the_configuration_heeds_them_at_its_first_start(cluster):
    with cluster:
        cluster.cli("resume", "--all-on")
    copy_the_configuration(cluster)
    with start_eagerly(cluster):
        assert "(all-on" in doubt(cluster)


def test_a_damaged_list_counts_only_once_the_state_is_lost_too(cluster):
    orders = cluster.folder / "clues-recovery/clues.conf/orders"
    with cluster:
        cluster.cli("disable", "n1")
    orders.write_bytes(bytes(12))
    with cluster:
        assert cluster.call("status", [])["warnings"] == []
    assert orders.read_text() == "disabled n1\n"
    orders.write_bytes(bytes(12))
    delete(cluster)
    with start_eagerly(cluster):
        assert "is damaged" in doubt(cluster)


def test_a_list_that_could_not_be_brought_up_to_date_restores_nothing(cluster):
    with cluster:
        cluster.cli("disable", "n1")
        (cluster.folder / "clues-recovery/clues.conf/orders.new").mkdir()
        cluster.cli("enable", "n1")
        cluster.kill()
    with start_eagerly(cluster):
        cluster.wait_for(n1="off", n2="off")


def test_a_drain_that_finds_our_mark_is_taken_for_a_second_daemon(cluster):
    cluster.script("drain", before='echo "-found_mark;$1"')
    with start_eagerly(cluster):
        eventually(lambda: "another clues daemon" in cluster.cli("status").stdout)


def test_a_plugin_is_given_a_folder_that_outlasts_the_state(cluster):
    cluster.script("nodeinfo", before=f'echo "$CLUES_RECOVERY_DIR" >{cluster.folder}/told')
    with cluster:
        told = eventually((cluster.folder / "told").read_text)
    assert told == f"{cluster.folder}/clues-recovery/clues.conf/plugins/batch\n"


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


def test_a_shed_is_not_lost_in_silence(cluster):
    with cluster:
        assert cluster.cli("shed", "40kW").returncode == 0
    delete(cluster)
    with start_eagerly(cluster):
        assert "shed 40000W" in doubt(cluster)
