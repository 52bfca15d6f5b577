"""Deletes the reservations for sheds that the engine has no record of, since its state was lost.

The plugin contract has no way to list reservations, and only Slurm's plugin makes any.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from clues.base.errors import CluesError
from clues.config import load
from clues.core.status.hand_back import Obstacle
from clues.managers.plugin import find_plugin
from clues.managers.slurm.commands import slurm
from clues.managers.slurm.site import SlurmSite


def delete_forgotten(config_file: Path) -> Iterator[Obstacle]:
    """Yields those that remain. Call it once the engine has deleted the ones that it knows."""
    try:
        config = load(config_file)
        has_slurm = any(manager.name == "slurm" for manager in config.settings.managers)
        is_here = os.path.isdir(config.server.state_dir) and not os.environ.get("CLUES_URL")
        if not (has_slurm and is_here and find_plugin("slurm", config.server.plugin_dir).shipped):
            return
        names = [each.name for each in SlurmSite().reservations if each.is_ours]
    except CluesError:
        return  # the daemon can read Slurm and we cannot, so we have only its word
    for name in names:
        command = ("scontrol", "delete", f"reservationname={name}")
        try:
            slurm(*command)
        except CluesError as error:
            text = f"slurm still has our reservation {name}: {error}"
            yield Obstacle("reserved", text, f"run `{' '.join(command)}` as root")
