"""`bootnode`, `poweroff` and `powerstatus`: the drivers by hand, with no daemon."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Optional, Union

from clues.config import Config, load
from clues.core.errors import CluesError
from clues.core.model import Power
from clues.core.nodelist import expand
from clues.power import PowerError, driver_for
from clues.power.script import FORCE
from clues.process import kill_all
from clues.text import plain

_AT_ONCE = 32
_PURPOSE = {
    "bootnode": "Switch nodes on, with no daemon.",
    "poweroff": "Shut nodes down, with no daemon. They are not drained, and their jobs are lost.",
    "powerstatus": "Print on or off for each node, with no daemon.",
}


def main(verb: str, argv: Optional[Sequence[str]] = None) -> int:
    parser = argparse.ArgumentParser(prog=verb, description=_PURPOSE[verb])
    parser.add_argument("-c", "--config", metavar="FILE", help="the configuration")
    parser.add_argument("nodes", nargs="+", metavar="NODES", help="such as n[01-04]")
    if verb == "poweroff":
        parser.add_argument("--force", action="store_true", help="cut the power")
    args = parser.parse_args(argv)
    try:
        config = load(args.config)
        nodes = list(dict.fromkeys(node for text in args.nodes for node in expand(text)))
    except CluesError as error:
        print(f"{verb}: {plain(str(error))}", file=sys.stderr)
        return 2
    if not nodes:
        parser.error("no node is named")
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
            return 1
    return int(failed)


def _act(config: Config, verb: str, node: str, force: bool) -> Union[str, PowerError]:
    driver = driver_for(config, node)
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
