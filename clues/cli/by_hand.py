"""`bootnode`, `poweroff` and `powerstatus`: the drivers by hand, with no daemon."""

from __future__ import annotations

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Union

from clues.base.text import plain
from clues.cli.common import add_nodes, node_names
from clues.cli.program import CommandParser, guarded
from clues.config import Config, load
from clues.model.nodes import Power
from clues.power import PowerError
from clues.power.script import FORCE
from clues.process import kill_all

_AT_ONCE = 32
_PURPOSE = {
    "bootnode": "Switch nodes on, with no daemon.",
    "poweroff": "Shut nodes down, with no daemon. They are not drained, and their jobs are lost.",
    "powerstatus": "Print on or off for each node, with no daemon.",
}


def main(verb: str) -> int:
    parser = CommandParser(prog=verb, description=_PURPOSE[verb])
    parser.add_argument("-c", "--config", metavar="FILE", help="the configuration")
    add_nodes(parser)
    if verb == "poweroff":
        parser.add_argument("--force", action="store_true", help="cut the power")
    return guarded(lambda: _run(verb, parser.parse_args()), verb)


def _run(verb: str, args: argparse.Namespace) -> int:
    config, nodes = load(args.config), node_names(args)
    force = verb == "poweroff" and (args.force or os.environ.get(FORCE) == "1")
    failed = False
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            for node, result in zip(nodes, pool.map(lambda n: _act(config, verb, n, force), nodes)):
                if isinstance(result, PowerError):
                    failed = True
                    print(plain(f"{verb}: {node}: {result}"), file=sys.stderr)
                elif result:
                    print(plain(f"{node}: {result}") if len(nodes) > 1 else result)
        except (KeyboardInterrupt, BrokenPipeError):
            pool.shutdown(wait=False, cancel_futures=True)
            kill_all()
            raise
    return 1 if failed else 0


def _act(config: Config, verb: str, node: str, force: bool) -> Union[str, PowerError]:
    driver = config.driver_for(node)
    try:
        if verb == "bootnode":
            driver.on(node)
        elif verb == "poweroff":
            driver.off(node, force)
        elif (power := driver.read(node)) is Power.UNREADABLE:
            return PowerError("its power cannot be read: that needs a BMC or a powerstatus script")
        else:
            return str(power.value)
    except PowerError as error:
        return error
    return ""
