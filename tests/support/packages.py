"""Builds the packages as a site would, and sets up a two-node cluster for them in a container."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.cluster import ROOT
from tests.support.container import ENVIRONMENT
from tests.support.scripts import eventually, write_script

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY = " ".join(NOBODY)
CONFIG = "/etc/clues/clues.conf"


class Format(NamedTuple):
    name: str
    builder: str
    install: str
    remove: str


DEB = Format("deb", "dpkg-deb", "dpkg -i", "dpkg -r clues")
# On Debian, rpm's own database does not know of the Python that is installed.
RPM = Format("rpm", "rpmbuild", "rpm -U --nodeps", "rpm -e clues")


@contextmanager
def checkout():
    """A copy of the sources that belongs to an ordinary user, and that no one else may read."""
    with tempfile.TemporaryDirectory(prefix="clues checkout ") as folder:
        unwanted = shutil.ignore_patterns(".*", "tests", "dist", "__pycache__")
        shutil.copytree(ROOT, folder, ignore=unwanted, dirs_exist_ok=True)
        subprocess.run(["chown", "-R", "65534", folder], check=True)
        subprocess.run(["chmod", "-R", "go=", folder], check=True)
        yield Path(folder)


def build(sources, *arguments):
    """As that user, with no network."""
    command = ["unshare", "--net", *NOBODY, sources / "conf/packages/build", *arguments]
    env = {**ENVIRONMENT, "HOME": "/nonexistent"}
    return Path(subprocess.check_output(command, env=env, umask=0o077, text=True).strip())


def old_and_new(sources, kind):
    """Two releases. The old one has a folder of modules more, and another example and version."""
    files = [sources / "conf/clues.conf", sources / "clues/__init__.py"]
    texts = [file.read_text() for file in files]
    for file, text, line in zip(files, texts, ["# An old key.\n", '__version__ += "+old"\n']):
        file.write_text(text + line)
    dropped = sources / "clues/dropped"
    dropped.mkdir()
    (dropped / "__init__.py").touch()
    subprocess.run(["chown", "-R", "65534", dropped], check=True)
    old = build(sources, kind.name, "--release", "1")

    shutil.rmtree(dropped)
    for file, text in zip(files, texts):
        file.write_text(text)
    return old, build(sources, kind.name, "--release", "2")


def refusal(container, removal):
    """What a removal says, which must be refused."""
    done = container.attempt(removal)
    assert done.returncode != 0
    assert "clues was not removed" in done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


# A node is on unless /srv/NODE.off exists.
_SITE = {
    "plugins/batch/batch.nodeinfo": """for n in n1 n2; do
        state=free drained=; [ ! -e /srv/$n.off ] || state=down
        [ ! -e /srv/$n.drained ] || drained=';drained=y'
        echo "$n;$state;total_slots=4;free_slots=4;started=$(cat /srv/$n.boot || echo 0)$drained"
    done 2>/dev/null""",
    "plugins/batch/batch.jobinfo": "",
    "plugins/batch/batch.drain": "for n; do touch /srv/$n.drained; done",
    "plugins/batch/batch.resume": "for n; do rm -f /srv/$n.drained; done",
    "bin/bootnode": "date +%s%N >/srv/$1.boot; rm -f /srv/$1.off",
    "bin/poweroff": "touch /srv/$1.off",
    "bin/powerstatus": "if [ -e /srv/$1.off ]; then echo off; else echo on; fi",
}


def set_up_site(container):
    """Runs `clues init`, and edits what it wrote so that the daemon is live."""
    for name, body in _SITE.items():
        write_script(container.path(f"/etc/clues/{name}"), body)
    container.run("clues init --manager batch")
    edit(container, "dry_run = on", "dry_run = off")
    edit(container, "mode = adaptive", "mode = fixed")
    edit(container, "[manager batch]", "[manager batch]\npoll_interval = 0.5s")


def edit(container, old, new):
    file = container.path(CONFIG)
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def nodes_that_are(state, container):
    """`state` is off or drained."""
    return sorted(file.stem for file in container.path("/srv").glob(f"*.{state}"))


def wait_until_asleep(container):
    eventually(lambda: '"off": 2' in container.attempt("clues status --json").stdout)
    assert nodes_that_are("off", container) == ["n1", "n2"]
