"""The examples in docs/reference/specs.md and docs/reference/plugins.md do what the pages say."""

import re

from clues.base.errors import InputError
from clues.base.nodelist import expand
from clues.managers.lines import Reader
from clues.model.expressions import parse_expression
from tests.support.cluster import ROOT, Cluster
from tests.support.scripts import eventually, write_script

SPECS = (ROOT / "docs" / "reference" / "specs.md").read_text()
PLUGINS = (ROOT / "docs" / "reference" / "plugins.md").read_text()


def rows(heading):
    table = SPECS.partition(f"| {heading} |")[2].partition("\n\n")[0].replace("\\|", "|")
    found = re.findall(r"(?m)^\| `(.*?)` \| (.*) \|$", table)
    assert found
    return found


def test_the_expressions():
    (node,) = Reader("m").nodes("n;free;" + re.search("For a node with `(.*)`", SPECS)[1])[0]
    for text, said in rows("Expression"):
        try:
            result = "match" if parse_expression(text).passes(node.attributes) else "no match"
        except InputError:
            result = "error"
        assert result == said.partition(":")[0], text


def test_the_node_lists():
    for text, names in rows("List"):
        assert expand(text) == names.split()


def test_the_example_plugin_under_the_real_daemon(tmp_path):
    cluster = Cluster(tmp_path, up=(), managers=[], policy={"idle_time": "0.3s"})
    cluster.configure(**{"manager tiny": {"poll_interval": "0.3s"}})
    for name, body in re.findall(r"`(tiny/\S+)`:\n\n```sh\n#!/bin/sh\n(.*?)```", PLUGINS, re.S):
        write_script(tmp_path / "plugins" / name, body)
    write_script(tmp_path / "bin/bootnode", 'touch "$TINY/nodes/$1/up"')
    write_script(tmp_path / "bin/poweroff", 'rm "$TINY/nodes/$1/up"')
    write_script(tmp_path / "bin/powerstatus", '[ -e "$TINY/nodes/$1/up" ] && echo on || echo off')
    tiny = tmp_path / "tiny"
    cluster.env["TINY"] = str(tiny)
    for node, slots, used in [("small", 2, 0), ("big", 8, 0), ("working", 8, 1), ("broken", 8, 0)]:
        (tiny / "nodes" / node).mkdir(parents=True)
        for name, text in [("slots", slots), ("used", used), ("up", "")]:
            (tiny / "nodes" / node / name).write_text(f"{text}\n")
    (tiny / "nodes/broken/closed").write_text("bad disk\n")
    (tiny / "queue").write_text("1 running 1 1700000000\n2 held 2 1700000000\n")

    with cluster:
        cluster.wait_for(small="off", big="off", working="on", broken="offline")
        with (tiny / "queue").open("a") as queue:
            queue.write("3 waiting 8 1700000000\n")
        cluster.wait_for(big="on")
        eventually(lambda: not (tiny / "nodes/big/closed").exists())
    assert {up.parent.name for up in tiny.glob("nodes/*/up")} == {"big", "working", "broken"}
    assert (tiny / "nodes/broken/closed").read_text() == "bad disk\n"
