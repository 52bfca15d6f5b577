"""The alert hook under a real daemon."""

import json
import urllib.request

import pytest

from clues.config import ConfigError, Hook, parse
from clues.daemon import alert_hook
from clues.model.actions import SendAlert
from clues.model.alerts import Alert
from clues.process import ProgramTimeout
from tests.support.cluster import Cluster
from tests.support.scripts import eventually, write_script


def hooked(folder, **options):
    """A cluster, and a function that lists what its alert hook has been told."""
    told = folder / "told"
    told.touch()
    hook = write_script(folder / "alert", 'cat >> "$1"')
    cluster = Cluster(folder, extra=f"[hooks]\nalert = {hook} {told}", **options)
    return cluster, lambda: [json.loads(line) for line in told.read_text().splitlines()]


def test_failed_boots_are_told_once_and_so_is_their_end_after_a_restart(tmp_path):
    cluster, told = hooked(tmp_path, up=["n1"], down=["n2", "n3"])
    cluster.script("bootnode", "echo no cable >&2; exit 1")
    with cluster:
        cluster.call("power", ["n2", "n3"], True)
        (begun,) = eventually(told)
        assert (begun["code"], begun["nodes"]) == ("boot_failed", ["n2", "n3"])
        assert "no cable" in begun["reason"] and begun["ended"] is False
        assert "n[2-3] failed to boot" in cluster.cli("status").stdout
        with urllib.request.urlopen(f"{cluster.url}/metrics") as page:
            assert b'\nclues_alerts{code="boot_failed"} 1\n' in page.read()
        cluster.call("reload")
        cluster.kill()
        cluster.script("bootnode")
        cluster.start()
        assert [each["id"] for each in cluster.call("status", [])["alerts"]] == [begun["id"]]
        cluster.call("power", ["n2", "n3"], True)
        eventually(lambda: len(told()) > 1)
        assert cluster.call("status", [])["alerts"] == []
    assert told() == [begun, begun | {"ended": True, "time": told()[1]["time"]}]
    assert cluster.log.count(f"alert {begun['id']} (boot_failed)") == 2


def test_an_admin_can_try_the_hook_even_in_a_dry_run(tmp_path):
    cluster, told = hooked(tmp_path, policy={"dry_run": "on"})
    with cluster:
        assert cluster.cli("test-alert").returncode == 0
        assert [(each["code"], each["ended"]) for each in told()] == [
            *(("test", False), ("test", True))
        ]
        write_script(tmp_path / "alert", "echo no route >&2; exit 3")
        failed = cluster.cli("test-alert")
        assert failed.returncode == 1 and "exited with 3: no route" in failed.stderr
        assert cluster.call("status", [])["alerts"] == []


def test_an_alert_larger_than_a_pipe_reaches_its_hook_or_times_out(tmp_path):
    nodes = [f"compute-{number:05}" for number in range(10_000)]
    notice = SendAlert(Alert("1-1", "boot_failed", "a\nb\x1b", 0, nodes), False, 0)
    config = parse(f"[hooks]\nalert = {tmp_path}/alert")
    write_script(tmp_path / "alert", f"cat > {tmp_path}/told")
    alert_hook.send(config, notice)
    told = json.loads((tmp_path / "told").read_text())
    assert told["nodes"] == nodes and told["reason"].isprintable()
    write_script(tmp_path / "alert", "exec sleep 60")
    with pytest.raises(ProgramTimeout):
        alert_hook.send(config, notice, time_limit=0.1)


def test_the_alert_hook_takes_arguments():
    config = parse("[hooks]\nalert = '/site/page me' --to 'a b'")
    assert config.hooks["ALERT"] == Hook("/site/page me", arguments=("--to", "a b"))
    assert config.settings.has_alert_hook and not parse("[hooks]\nalert =").settings.has_alert_hook
    with pytest.raises(ConfigError, match=r"\[hooks\] alert: .*no closing quotation"):
        parse("[hooks]\nalert = /site/page 'me")
