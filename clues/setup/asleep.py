"""Which nodes clues has switched off or closed to jobs. This only reads, and needs no daemon."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path

from clues.base.errors import CluesError
from clues.config import Config
from clues.model.nodes import NodeReport, Seen
from clues.setup.survey import survey
from clues.store.disk import FILE_NAME
from clues.store.state import read_state_without_writing


def find_asleep(config: Config) -> list[str]:
    """Asks each manager that answers, and the saved state."""
    listed = {}
    for manager in config.settings.managers:
        with suppress(CluesError):
            listed[manager.name] = survey(manager, config.server).nodes
    return asleep_among(config, listed)


def asleep_among(config: Config, listed: Mapping[str, Sequence[NodeReport]]) -> list[str]:
    """`listed` has the nodes of each manager that could be read.

    The saved state adds those for which a manager shows no drain of ours: it cannot be read, or its
    plugin sets none.
    """
    key = config.settings.host_key
    nodes = [node for each in listed.values() for node in each]
    asleep = {key(node.name): node.name for node in nodes if node.drained or node.hidden}
    not_down = {key(node.name) for node in nodes if node.state is not Seen.DOWN}
    for name in _switched_off(config):
        if key(name) not in not_down:
            asleep.setdefault(key(name), name)
    return list(asleep.values())


def _switched_off(config: Config) -> list[str]:
    try:
        records = read_state_without_writing(Path(config.server.state_dir, FILE_NAME)).records
    except CluesError:
        return []
    return [
        record.name
        for record in records
        if not record.powered
        and record.memory.get("off_at", -inf) > record.memory.get("powered_at", -inf)
    ]
