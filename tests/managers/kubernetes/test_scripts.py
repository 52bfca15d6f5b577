"""The scripts as the daemon runs them, over a stand-in for kubectl."""

import io
import json
import os
import subprocess

import pytest

from clues.managers.kubernetes.api import split_list
from clues.managers.plugin import find_plugin
from clues.model.settings import Manager
from tests.support.kubernetes_objects import CONTROL_PLANE
from tests.support.scripts import write_script

KUBECTL = """
cd {folder}
echo "$*" >>calls
case "$*" in
patch*) if [ -e conflict ]; then rm conflict; echo 'Error from server (Conflict)' >&2; exit 1; fi ;;
*/nodes/*) cat node ;;
*continue=*) cat more ;;
*) answer=${{3%%[?]*}}; cat "${{answer##*/}}"; exit "$(cat "${{answer##*/}}.status" || echo 0)" ;;
esac
"""


def listing(kind, items, **metadata):
    return json.dumps({"kind": f"{kind}List", "metadata": metadata, "items": items})


@pytest.fixture
def run(site, tmp_path):
    site.add_nodes("n1", taints=["theirs"])
    site.add_nodes("cp", labels={CONTROL_PLANE: ""})
    for node in site.objects["Node"]:
        node["metadata"]["resourceVersion"] = "1"
    for kind in ("Node", "Pod", "DaemonSet"):
        (tmp_path / f"{kind.lower()}s").write_text(listing(kind, site.objects[kind]))
    write_script(tmp_path / "path/kubectl", KUBECTL.format(folder=tmp_path))
    plugin = find_plugin("kubernetes", tmp_path / "none")
    env = plugin.environment(Manager("kubernetes"), tmp_path)
    env["PATH"] = f"{tmp_path}/path:{os.environ['PATH']}"

    def run(verb, *nodes):
        command = [*plugin.command(verb), *nodes]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def calls(tmp_path):
    return (tmp_path / "calls").read_text().splitlines()


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ("", 1),
        ("", 0),
        ("<html>Bad gateway</html>", 0),
        ('{"kind": "Status", "code": 403}', 0),
        ('{"items": []}', 0),
        ('{"kind": "PodList", "items": [{"spec": {}},', 0),
        ('{"kind": "PodList", "items": []', 0),
        (listing("Pod", []), 1),
    ],
)
def test_a_list_of_pods_that_is_not_whole_fails_the_read(run, tmp_path, answer, status):
    (tmp_path / "pods").write_text(answer)
    (tmp_path / "pods.status").write_text(str(status))
    done = run("nodeinfo")
    assert done.returncode and not done.stdout and "Traceback" not in done.stderr


def test_every_page_is_read_and_only_once_for_both_scripts(run, site, tmp_path):
    (tmp_path / "pods").write_text(listing("Pod", [], **{"continue": "a+b"}))
    (tmp_path / "more").write_text(listing("Pod", [site.pod("p", node="n1", owner="ReplicaSet")]))
    assert "free_slots=3.999" in run("nodeinfo").stdout
    assert calls(tmp_path)[2].endswith("continue=a%2Bb")
    (tmp_path / "more").write_text(listing("Pod", None))
    assert run("jobinfo").stdout.startswith("kubernetes;default/p;R;")
    done = run("jobinfo")
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("indent", [None, 2])
def test_items_are_split_wherever_the_pieces_end(indent):
    items = [{"name": f'"items": [ ] é{n}', "text": "x" * n * 997} for n in range(60)]
    text = io.StringIO(json.dumps({"items": items, "kind": "PodList"}, indent=indent))
    assert list(split_list(text.read)) == items


def test_a_drain_keeps_a_taint_that_was_added_meanwhile(run, site, tmp_path):
    newer = site.node("n1")
    newer["metadata"]["resourceVersion"] = "2"
    newer["spec"]["taints"].append({"key": "new", "effect": "PreferNoSchedule"})
    (tmp_path / "node").write_text(json.dumps(newer))
    (tmp_path / "conflict").touch()
    assert run("drain", "n1", "gone").returncode == 0
    patch, _ = json.JSONDecoder().raw_decode(calls(tmp_path)[-1].partition("--patch=")[2])
    assert [t["key"] for t in patch["spec"]["taints"]] == ["theirs", "new", "clues/power-saving"]
    assert patch["metadata"]["resourceVersion"] == "2"


def test_not_even_an_order_closes_the_control_plane(run, tmp_path):
    done = run("drain", "cp", "n1")
    assert done.returncode and "cp: it is never switched off" in done.stderr
    assert [call.split()[2] for call in calls(tmp_path) if call.startswith("patch")] == ["n1"]
