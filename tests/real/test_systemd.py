"""The packaged units under a real systemd, which is the first process of a container."""

import shutil

import pytest

from clues import __version__
from tests.support import packages
from tests.support.container import Container, can_contain, control_groups
from tests.support.packages import AS_NOBODY, DEB, RPM, nodes_that_are
from tests.support.scripts import eventually, write_script

pytestmark = [pytest.mark.real, pytest.mark.full]

each_format = pytest.mark.parametrize("kind", [DEB, RPM], ids=lambda kind: kind.name)


@pytest.fixture(scope="module")
def releases(require):
    require(can_contain() and control_groups(), "root, overlay mounts and cgroup v2")
    require(all(map(shutil.which, ("systemctl", "dpkg-deb", "rpmbuild"))), "systemd, dpkg and rpm")
    with packages.checkout() as sources:
        yield {kind: packages.old_and_new(sources, kind) for kind in (DEB, RPM)}


@pytest.fixture
def machine(releases):
    with Container(systemd=True) as container:
        yield container
        print(container.run("journalctl -o short-monotonic"))
        assert "Traceback" not in journal(container)


def show(machine, name, unit="clues"):
    return machine.run(f"systemctl show --value -p {name} {unit}")


def journal(machine):
    return machine.run("journalctl --sync; journalctl -o cat")


def go_live(machine, kind, package):
    machine.run(f"{kind.install} {machine.put(package)}")
    for unit in ("clues", "clues-heartbeat"):
        assert show(machine, "ActiveState", unit) == "inactive"
        assert show(machine, "UnitFileState", unit) == "disabled"
    packages.set_up_site(machine)
    # systemd waits for readiness, so the very next command is answered.
    machine.run("systemctl enable --now clues; clues status")
    return show(machine, "MainPID")


def fall_asleep(machine):
    packages.edit(machine, "idle_time = 15m", "idle_time = 1s")
    machine.run("systemctl reload clues")
    packages.wait_until_asleep(machine)


def wait_for_a_restart(machine, pid, seconds=60):
    def restarted():
        return show(machine, "MainPID") not in (pid, "0") and show(machine, "SubState") == "running"

    eventually(restarted, seconds)
    return show(machine, "MainPID")


def test_readiness_reload_a_kill_and_the_watchdog(releases, machine):
    pid = go_live(machine, DEB, releases[DEB][0])
    assert "0 errors" in machine.run("clues doctor")
    fall_asleep(machine)
    packages.edit(machine, "idle_time = 1s", "idle_time = soon")
    assert machine.attempt("systemctl reload clues").returncode != 0
    assert (show(machine, "MainPID"), show(machine, "SubState")) == (pid, "running")
    packages.edit(machine, "idle_time = soon", "idle_time = 1s")

    machine.run(f"kill -KILL {pid}")
    pid = wait_for_a_restart(machine, pid)
    fed = show(machine, "WatchdogTimestampMonotonic")
    eventually(lambda: show(machine, "WatchdogTimestampMonotonic") != fed)

    machine.run(f"kill -STOP {pid}")
    wait_for_a_restart(machine, pid, seconds=100)
    assert "Watchdog timeout" in journal(machine)
    assert not machine.path(f"/proc/{pid}").exists()
    assert show(machine, "NRestarts") == "2"

    packages.wait_until_asleep(machine)
    machine.run("clues resume --all-on --wait")
    assert nodes_that_are("off", machine) == nodes_that_are("drained", machine) == []
    machine.run("systemctl stop clues")
    assert show(machine, "Result") == "success"


def test_a_plain_kill_is_followed_by_a_restart_too(releases, machine):
    pid = go_live(machine, DEB, releases[DEB][0])
    machine.run(f"kill {pid}")
    wait_for_a_restart(machine, pid, seconds=20)


def test_a_bad_configuration_fails_the_start_once(releases, machine):
    go_live(machine, DEB, releases[DEB][0])
    packages.edit(machine, "idle_time = 15m", "idle_time = soon")
    said = machine.run(f"{DEB.install} {machine.put(releases[DEB][1])}")
    assert "clues.service did not start again" in said
    assert (show(machine, "SubState"), show(machine, "NRestarts")) == ("failed", "0")
    assert "'soon'" in journal(machine)


def test_a_boot_in_progress_outlives_a_restart(releases, machine):
    go_live(machine, DEB, releases[DEB][0])
    fall_asleep(machine)
    machine.run("mkfifo /srv/gate; clues pause")
    boot = "(cat /srv/gate; echo booted && rm /srv/$1.off) &"
    once = f"mkdir /srv/booting 2>/dev/null || exit 0; {boot}"
    write_script(machine.path("/etc/clues/bin/bootnode"), once)
    machine.run("clues poweron n1")
    eventually(machine.path("/srv/booting").exists)
    machine.run("systemctl restart clues; timeout 10 sh -c 'echo >/srv/gate'")
    eventually(lambda: nodes_that_are("off", machine) == ["n2"])


@each_format
def test_an_upgrade_while_it_runs_and_then_a_removal(releases, machine, kind):
    old, new = releases[kind]
    pid = go_live(machine, kind, old)
    fall_asleep(machine)

    machine.run(f"{kind.install} {machine.put(new)}")
    assert show(machine, "MainPID") not in (pid, "0")
    assert f"clues {__version__} is listening" in journal(machine)
    assert show(machine, "ActiveState", "clues-heartbeat") == "inactive"
    assert (show(machine, "UnitFileState"), show(machine, "NeedDaemonReload")) == ("enabled", "no")
    packages.wait_until_asleep(machine)
    assert "n[1-2]" in machine.run(f"{AS_NOBODY} clues status", HOME="/tmp")

    pid = show(machine, "MainPID")
    assert "n[1-2]" in packages.refusal(machine, kind.remove)
    assert (show(machine, "MainPID"), show(machine, "UnitFileState")) == (pid, "enabled")
    machine.run(f"clues resume --all-on --wait; {kind.remove}")
    assert nodes_that_are("off", machine) == nodes_that_are("drained", machine) == []
    assert not machine.path(f"/proc/{pid}").exists()
    assert machine.run("find /etc/systemd /usr/share -maxdepth 3 -name 'clues*'") == ""


def edit_unit(machine, *lines):
    folder = machine.path("/etc/systemd/system/clues.service.d")
    folder.mkdir()
    (folder / "override.conf").write_text("\n".join(["[Service]", *lines, ""]))
    machine.run("systemctl daemon-reload")


def test_a_drain_that_begins_as_the_daemon_is_stopped_calls_off_the_removal(releases, machine):
    go_live(machine, DEB, releases[DEB][0])
    edit_unit(machine, "ExecStopPost=/usr/bin/touch /srv/n2.drained /srv/n2.off")
    assert "drained: n2" in packages.refusal(machine, DEB.remove)
    assert (show(machine, "SubState"), show(machine, "UnitFileState")) == ("running", "enabled")


def test_removal_follows_a_daemon_with_its_own_user_and_configuration(releases, machine):
    machine.run(f"{DEB.install} {machine.put(releases[DEB][0])}")
    packages.set_up_site(machine)
    packages.edit(machine, "idle_time = 15m", "idle_time = 1s")
    packages.edit(machine, "/var/lib/clues", "/srv/state")
    write_script(machine.path("/etc/clues/plugins/batch/batch.jobinfo"), "id -un >>/srv/users")
    machine.run("mv /etc/clues /srv/site; chown -R nobody /srv")
    edit_unit(machine, "User=nobody", "Environment=CLUES_CONFIG=/srv/site/clues.conf")
    machine.run("systemctl start clues")
    eventually(lambda: nodes_that_are("off", machine) == ["n1", "n2"])

    hand_back = "clues -c /srv/site/clues.conf resume --all-on --wait"
    assert hand_back in packages.refusal(machine, DEB.remove)
    machine.run(f"{hand_back}; {DEB.remove}")
    assert machine.run("sort -u /srv/users") == "nobody"


def test_the_heartbeat_of_a_node_that_has_no_configuration(releases, machine):
    old, new = releases[DEB]
    go_live(machine, DEB, old)
    # The daemon plays the head node, with its files out of the node's way.
    machine.run(f"""
        systemctl disable --now clues; mv /etc/clues /srv/head; mkdir /etc/clues
        cp -p /var/lib/clues/heartbeat.token /etc/clues/
        echo CLUES_URL=http://127.0.0.1:8000 >/etc/default/clues
        hostname n1; systemctl enable --now clues-heartbeat
        systemd-run --unit head clues serve -c /srv/head/clues.conf
        systemd-run --unit job --setenv SLURM_JOB_ID=77 sleep infinity
        systemctl restart clues-heartbeat
        test ! -e {packages.CONFIG}""")
    why = "clues why n1 -c /srv/head/clues.conf"
    eventually(lambda: "heartbeat" in machine.attempt(why).stdout)

    pid = show(machine, "MainPID", "clues-heartbeat")
    machine.run(f"{DEB.install} {machine.put(new)}")
    assert show(machine, "MainPID", "clues-heartbeat") not in (pid, "0")
    assert show(machine, "ActiveState") == "inactive"
    machine.run(f"systemctl stop head; rm -r /var/lib/clues; {DEB.remove}")
    assert show(machine, "MainPID", "clues-heartbeat") == "0"
