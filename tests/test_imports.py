"""Imports point inward, stay in the standard library, and leave the core pure."""

import ast
import re
import sys
import sysconfig
from collections import Counter
from graphlib import TopologicalSorter
from importlib.machinery import PathFinder
from pathlib import Path

from tests.support.cluster import ROOT

# From the inside out. A part may import itself and the layers before its own.
LAYERS = (
    "__init__ base keeper",
    "keeper_link model quick_config",
    "core files notify process",
    "power store",
    "report",
    "config",
    "client",
    "managers",
    "daemon",
    "compat demo maintain setup simulator",
    "cli",
    "__main__",
)
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
# What each part of the core, and the simulator, may import of the core.
CORE_PARTS = {
    "__init__": "",
    "clock": "",
    "outbox": "",
    "managers": "outbox",
    "placement": "",
    "fleet": "clock outbox managers placement",
    "policy": "fleet placement",
    "planning": "clock outbox managers placement fleet policy",
    "metering": "",
    "hosts": "outbox managers placement fleet metering",
    "status": "managers placement fleet planning hosts",
    "alerts": "clock outbox managers placement fleet planning hosts status",
    "waits": "managers planning hosts",
    "engine": "waits clock outbox managers fleet planning hosts alerts status",
    "simulator": "clock outbox managers placement fleet policy planning",
}
PURE = """__future__ array bisect collections contextlib dataclasses datetime enum functools heapq
itertools math operator re struct sys typing"""
IMPURE = re.compile(r"open|print|input|eval|exec|__import__|sys\..*|.*\.(today|utcnow|now)")

TREES = {
    str(path.relative_to(ROOT)): ast.parse(path.read_bytes()) for path in ROOT.glob("clues/**/*.py")
}
MODULES = {file[:-3].removesuffix("/__init__").replace("/", "."): file for file in TREES}
CORE = [file for file in TREES if file.split("/")[1] in ("base", "model", "core")]


def imports(tree):
    """Every module that it imports: in functions too, and where it is only for the type checker."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (node.module or "")
            for alias in node.names:
                module = f"{package}.{alias.name}"
                yield module if module in MODULES else package


def in_standard_library(name):
    library = Path(sysconfig.get_path("stdlib"))
    folders = [str(library), *(folder for folder in sys.path if folder.endswith("lib-dynload"))]
    return name in sys.builtin_module_names or bool(name and PathFinder.find_spec(name, folders))


def test_imports_point_inward():
    outward = set()
    for file, tree in TREES.items():
        own = Path(file).with_suffix("").parts[1]
        for name in imports(tree):
            top, part, *_ = *name.split("."), ""
            if top == "clues" and part != own and DEPTH.get(part, 0) >= DEPTH[own]:
                outward.add((file, name))
    assert outward == set()


def test_only_the_command_line_imports_compat():
    users = {file for file in TREES for name in imports(TREES[file]) if "clues.compat" in name}
    assert {file.split("/")[1] for file in users} == {"cli", "compat"}


def test_each_part_of_the_core_imports_only_what_it_may():
    found = set()
    for file, tree in TREES.items():
        package, part, *_ = *Path(file).with_suffix("").parts[1:], ""
        if package in ("core", "simulator"):
            own = part if package == "core" else package
            used = {name.split(".")[2] for name in imports(tree) if name.startswith("clues.core.")}
            found |= {(file, name) for name in used - {own, *CORE_PARTS[own].split()}}
    assert found == set()


def test_there_is_no_circle():
    graph = {name: MODULES.keys() & set(imports(TREES[file])) for name, file in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def nodes_in(folder, kind):
    for file in TREES:
        if file.startswith(folder):
            yield from ((file, node) for node in ast.walk(TREES[file]) if isinstance(node, kind))


def test_only_the_hosts_package_changes_a_host():
    """Hosts are frozen, and `HostTable.update` is the way round that."""
    changers = {"update", "move", "note", "look_at", "look_again", "add_node", "remove_node"}
    calls = [(file, ast.unparse(call.func)) for file, call in nodes_in("clues/core/", ast.Call)]
    on_table = re.compile(rf"(.*\.)?(table|_hosts|hosts)\.({'|'.join(changers)})")
    assert {Path(file).parent.name for file, name in calls if on_table.fullmatch(name)} == {"hosts"}
    loopholes = {file for file, name in calls if name in ("vars", "setattr", "object.__setattr__")}
    assert loopholes == {"clues/core/hosts/table.py", "clues/core/hosts/records.py"}


def test_no_rule_depends_on_a_reason_meant_for_people():
    compared = [(file, ast.unparse(each)) for file, each in nodes_in("clues/core/", ast.Compare)]
    assert [each for each in compared if re.search(r"\.(code|text)\b", each[1])] == []
    assert len(compared) > 100


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in nodes_in("clues/", ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_product_needs_only_the_standard_library():
    scripts = [
        path.read_bytes()
        for path in (*ROOT.glob("bin/*"), *ROOT.glob("plugins/*/*"))
        if path.is_file()
    ]
    launchers = [ast.parse(text) for text in scripts if text.startswith(b"#!/usr/bin/env python3")]
    tops = {name.split(".")[0] for tree in (*TREES.values(), *launchers) for name in imports(tree)}
    assert {top for top in tops if not in_standard_library(top)} == {"clues"}
    assert launchers and not in_standard_library("pytest")


def test_the_core_imports_nothing_that_reaches_outside():
    allowed = tuple(
        f"{name}." for name in ("clues.base", "clues.model", "clues.core", *PURE.split())
    )
    found = [(file, name) for file in CORE for name in imports(TREES[file])]
    assert found
    assert [(file, name) for file, name in found if not f"{name}.".startswith(allowed)] == []


def test_the_core_reads_no_file_and_no_clock():
    impure = [
        f"{file}:{node.lineno}"
        for file in CORE
        for node in ast.walk(TREES[file])
        if isinstance(node, ast.Call) and IMPURE.fullmatch(ast.unparse(node.func))
    ]
    assert impure == []
