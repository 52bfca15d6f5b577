"""The .deb and the .rpm, each built by an ordinary user and installed by its own tool."""

import re
import shutil
import subprocess
from pathlib import PurePosixPath

import pytest

from clues import __version__
from tests.support import packages
from tests.support.container import Container, can_contain
from tests.support.packages import AS_NOBODY, CONFIG, DEB, RPM, nodes_that_are
from tests.support.scripts import eventually, write_script

pytestmark = pytest.mark.real

PROGRAM = "/usr/share/clues"


@pytest.fixture(scope="module")
def sources(require):
    require(can_contain(), "root, and overlay mounts")
    require(shutil.which("dpkg-deb") and shutil.which("rpmbuild"), "dpkg and rpm")
    with packages.checkout() as folder:
        yield folder


@pytest.fixture(scope="module")
def releases(sources):
    return {kind: packages.old_and_new(sources, kind) for kind in (DEB, RPM)}


@pytest.fixture
def machine(releases):
    with Container() as container:
        yield container


each_format = pytest.mark.parametrize("kind", [DEB, RPM], ids=lambda kind: kind.name)


def output(*command):
    return subprocess.check_output(command, text=True)


def test_the_demo_runs_from_the_deb_for_an_ordinary_user(releases, machine):
    said = machine.run(f"{DEB.install} {machine.put(releases[DEB][1])}")
    assert "clues init" in said
    assert machine.run("find /etc/systemd/system /var/lib -maxdepth 2 -name 'clues*'") == ""
    assert "kWh" in machine.run(f"cd /tmp; {AS_NOBODY} clues demo", HOME="/tmp")

    # An environment module may have set these for another Python.
    write_script(machine.path("/tmp/module/python3"), "exit 9")
    module = {"PYTHONHOME": "/tmp/module", "PATH": "/tmp/module:/usr/bin:/bin"}
    assert machine.run(f"{AS_NOBODY} clues --version", **module) == f"clues {__version__}"

    listed = machine.run("clues files").splitlines()
    assert {f"{PROGRAM}/conf/alerts.yml", f"{PROGRAM}/bin/prologue"} <= {*listed}
    assert machine.run("clues files clues.service") == machine.run(
        "cat /usr/lib/systemd/system/clues.service"
    )
    assert machine.run("dpkg --verify clues") == ""


def test_both_packages_hold_the_same_files_for_all_to_read(releases):
    listing = output("dpkg-deb", "--contents", releases[DEB][1]).splitlines()
    in_deb = {row[5][1:]: (row[0], row[1]) for row in map(str.split, listing) if row[0][0] != "d"}
    layout = "[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME}/%{FILEGROUPNAME}\n]"
    listing = output("rpm", "-qp", "--queryformat", layout, releases[RPM][1]).splitlines()
    in_rpm = {row[0]: (row[1], row[2]) for row in map(str.split, listing) if row[1][0] != "d"}

    for name in ("changelog.Debian.gz", "copyright"):
        del in_deb[f"/usr/share/doc/clues/{name}"]
    assert in_deb == in_rpm
    modes = ("-rw-r--r--", "-rwxr-xr-x", "lrwxrwxrwx")
    assert {*in_rpm.values()} == {(mode, "root/root") for mode in modes}
    assert in_rpm[f"{PROGRAM}/plugins/slurm/ResumeProgram"][0] == "-rwxr-xr-x"
    assert {
        "/usr/bin/clues",
        "/usr/lib/systemd/system/clues.service",
        "/usr/lib/systemd/system/clues-heartbeat.service",
        "/usr/share/man/man1/clues.1.gz",
        "/usr/share/bash-completion/completions/clues",
        "/usr/share/doc/clues/docs/tasks/install.md",
    } <= in_rpm.keys()
    assert "python3 >= 3.9" in output("rpm", "-qp", "--requires", releases[RPM][1])
    assert output("dpkg-deb", "--field", releases[DEB][1], "Depends") == "python3 (>= 3.9)\n"


@pytest.mark.full
def test_an_rpm_for_another_python_names_it_everywhere(sources, machine):
    package = packages.build(sources, "rpm", "--python", "/usr/bin/python3.99")
    assert "/usr/bin/python3.99" in output("rpm", "-qp", "--requires", package).split()
    # As on EL8, where python3 is too old.
    machine.run("ln -s $(readlink -f /usr/bin/python3) /usr/bin/python3.99; rm /usr/bin/python3")
    assert "compiled" not in machine.run(f"{RPM.install} {machine.put(package)}")
    assert machine.run("clues --version").startswith("clues ")
    search = f"grep -rIlE '^#!.*python3( |$)|exec python3' {PROGRAM}"
    assert machine.attempt(search).stdout == ""
    machine.run(RPM.remove)


def assert_bytecode_is_current(machine):
    names = machine.run(f"{AS_NOBODY} find {PROGRAM}/clues -type f -readable").split()
    paths = [*map(PurePosixPath, names)]
    modules = {path.with_suffix("") for path in paths if path.suffix == ".py"}
    compiled = [
        path.parents[1] / path.name.split(".")[0] for path in paths if path.suffix == ".pyc"
    ]
    assert sorted(compiled) == sorted(modules)
    # Python names each file that it takes code from.
    for program in ("plugins/slurm/ResumeProgram", "plugins/slurm/SuspendProgram", "bin/prologue"):
        said = machine.attempt(f"{AS_NOBODY} /usr/bin/python3 -ISv {PROGRAM}/{program}").stdout
        loaded = re.findall(rf"code object from '?{PROGRAM}/\S+\.(\w+)", said)
        assert {*loaded} == {"pyc"}, said


@each_format
def test_an_upgrade_and_a_removal_leave_what_the_site_has_made(releases, machine, kind):
    old, new = map(machine.put, releases[kind])
    machine.run(f"umask 077; {kind.install} {old}")
    assert_bytecode_is_current(machine)
    packages.set_up_site(machine)
    machine.run("clues init --manager slurm -c /etc/clues/second/clues.conf")
    machine.run("echo secret | clues user add ann --password-stdin")
    machine.run("chown nobody /etc/clues; chmod 775 /etc/clues")
    everything = (
        "find /etc/clues /var/lib/clues ! -name '*.example' -printf '%p %u %m\n' "
        "-type f -exec sha256sum {} + | sort"
    )
    before = machine.run(everything)
    assert CONFIG in before

    said = machine.run(f"umask 077; {kind.install} {new}")
    assert "clues init" not in said
    assert "unable to delete" not in said
    assert machine.run("clues --version") == f"clues {__version__}"
    assert machine.run(everything) == before
    assert not machine.path(f"{PROGRAM}/clues/dropped").exists()
    assert_bytecode_is_current(machine)
    # What slurm.conf names was written before the upgrade. Slurm gives it no variables.
    resume = machine.attempt(f"{AS_NOBODY} env -i /etc/clues/second/slurm/ResumeProgram")
    assert "usage: ResumeProgram NODES" in resume.stdout

    assert "/var/lib/clues is kept" in machine.run(kind.remove)
    if kind is DEB:
        assert "/var/lib/clues is kept" in machine.run("dpkg --purge clues")
    assert machine.run(everything) == before
    assert machine.run("find /usr/bin /usr/share/doc /usr/share -maxdepth 1 -name clues") == ""


@pytest.mark.full
def test_a_new_python_gets_its_own_bytecode(releases, machine):
    machine.run(f"{DEB.install} {machine.put(releases[DEB][1])}")
    machine.run(f"rm -r {PROGRAM}/clues/base/__pycache__")
    machine.run(f"touch {PROGRAM}/clues/__pycache__/client.cpython-38.pyc")
    # dpkg does this when it unpacks that file.
    machine.run("dpkg-trigger --no-await /usr/bin/python3; dpkg --triggers-only clues")
    assert_bytecode_is_current(machine)


@pytest.mark.full
def test_rpm_renews_the_bytecode_when_python_changes(releases, machine):
    machine.run(f"{RPM.install} {machine.put(releases[RPM][1])}")
    machine.run(f"rm -r {PROGRAM}/clues/base/__pycache__")
    machine.path("/tmp/python.spec").write_text(
        "Name: python3\nVersion: 3.99\nRelease: 1\nSummary: -\nLicense: -\n%description\n%files\n"
    )
    machine.run("rpmbuild -bb -D '_rpmdir /tmp' /tmp/python.spec; rpm -i --nodeps /tmp/*/python3-*")
    assert_bytecode_is_current(machine)


def put_nodes_to_sleep_and_kill_the_daemon(machine):
    packages.set_up_site(machine)
    packages.edit(machine, "idle_time = 15m", "idle_time = 0.1s")
    pid = machine.run("clues serve >/tmp/log 2>&1 & echo $!")
    packages.wait_until_asleep(machine)
    machine.run(f"kill -KILL {pid}")
    eventually(lambda: machine.attempt("clues status").returncode)


@pytest.mark.parametrize(
    "kind", [DEB, pytest.param(RPM, marks=pytest.mark.full)], ids=["deb", "rpm"]
)
def test_removal_waits_until_sleeping_nodes_are_handed_back(releases, machine, kind):
    machine.run(f"{kind.install} {machine.put(releases[kind][1])}")
    put_nodes_to_sleep_and_kill_the_daemon(machine)

    refusal = packages.refusal(machine, kind.remove)
    assert "n[1-2]" in refusal
    assert_bytecode_is_current(machine)

    machine.run(re.search(r"clues (-c \S+ )?resume --all-on --wait", refusal)[0])
    assert nodes_that_are("off", machine) == nodes_that_are("drained", machine) == []
    machine.run(kind.remove)
    assert not machine.path(PROGRAM).exists()


@pytest.mark.full
@each_format
def test_removal_can_be_forced_when_nothing_is_known_of_the_nodes(releases, machine, kind):
    machine.run(f"{kind.install} {machine.put(releases[kind][1])}")
    packages.set_up_site(machine)
    machine.run("mkdir /var/lib/clues; yes | head -c 8192 >/var/lib/clues/clues.db")
    refusal = packages.refusal(machine, kind.remove)
    assert "cannot tell whether nodes are asleep" in refusal
    machine.run(kind.remove, **dict([re.search(r"(CLUES_\w+)=(1)", refusal).groups()]))
    assert not machine.path(PROGRAM).exists()


@pytest.mark.full
def test_a_login_node_that_sees_sleeping_nodes_may_remove_it(releases, machine):
    machine.run(f"{DEB.install} {machine.put(releases[DEB][1])}")
    packages.set_up_site(machine)
    machine.run(f"touch /srv/n1.off /srv/n1.drained; {DEB.remove}")


def test_a_pip_install_keeps_its_configuration_and_its_unit(releases, machine):
    unit = (
        "[Service]\nExecStart=/opt/venv/bin/python -m clues serve\n[Install]\nWantedBy=x.target\n"
    )
    machine.path("/etc/systemd/system/clues.service").write_text(unit)
    machine.run(f"systemctl enable clues; mkdir /etc/clues; echo '; ours' >{CONFIG}")
    said = machine.run(f"{DEB.install} {machine.put(releases[DEB][1])}")
    assert "/etc/systemd/system/clues.service still starts another copy" in said
    machine.run("dpkg --purge clues")
    assert machine.run("systemctl is-enabled clues") == "enabled"
    assert machine.path(CONFIG).read_text() == "; ours\n"
