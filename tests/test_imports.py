"""Imports point inward, stay in the standard library, and leave the core pure."""

import ast
import re
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path

from tests.support.cluster import ROOT

# From the inside out. A part may import itself and the layers before its own.
LAYERS = (
    "__init__ base",
    "model",
    "core files notify process",
    "power store",
    "report",
    "config",
    "client",
    "managers",
    "daemon",
    "compat demo setup simulator",
    "cli",
    "__main__",
)
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
PURE = """__future__ bisect collections contextlib dataclasses datetime enum functools heapq
itertools math operator re sys typing"""
IMPURE = re.compile(r"open|print|input|eval|exec|__import__|sys\..*|.*\.(today|utcnow|now)")

TREES = {
    str(path.relative_to(ROOT)): ast.parse(path.read_bytes()) for path in ROOT.glob("clues/**/*.py")
}
CORE = [file for file in TREES if file.split("/")[1] in ("base", "model", "core")]


def imports(node):
    """The modules that it imports when run, those inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module == "clues":
        yield from (f"clues.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield "." * node.level + (node.module or "")
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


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
