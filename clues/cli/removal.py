"""Run by the .deb and the .rpm before their removal. Exits 1 if nodes could be left asleep."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from clues.base.errors import CluesError
from clues.base.nodelist import fold
from clues.cli.program import guarded
from clues.config import DEFAULT_PATH, load, load_for_client
from clues.setup.asleep import find_asleep
from clues.setup.service_checks import service_config
from clues.setup.way_out.stand_in import become_the_daemon
from clues.store.disk import FILE_NAME
from clues.store.state import read_state_without_writing


def nodes_in_our_care(path: Path) -> list[str]:
    server = load_for_client(path).server
    if not any(map(os.path.exists, (server.state_dir, server.recovery_dir))):
        return []  # no daemon has run here, as on a login node that shares the configuration
    config = load(path)
    become_the_daemon(config)
    # find_asleep passes over a damaged database, which may be the only record of a sleeping node.
    read_state_without_writing(Path(server.state_dir, FILE_NAME))
    return find_asleep(config)


def main() -> int:
    os.environ.pop("CLUES_URL", None)  # only this machine's daemon is about to go
    path = service_config()
    try:
        asleep = nodes_in_our_care(path)
    except CluesError as error:
        raise CluesError(f"cannot tell whether nodes are asleep: {error}") from None
    if asleep:
        option = "" if path == DEFAULT_PATH else f"-c {shlex.quote(str(path))} "
        raise CluesError(
            f"without clues, these nodes would stay switched off or drained: {fold(asleep)}\n"
            f"hand them back first with: clues {option}resume --all-on --wait"
        )
    return 0


if __name__ == "__main__":
    sys.exit(guarded(main))
