"""Wraps a driver, to run the site's `power.d` scripts and turn every failure into a PowerError."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from clues.base.errors import CluesError
from clues.model.nodes import Power
from clues.power.driver import Driver, PowerError, problem_of
from clues.power.script import is_caller, run_script
from clues.process import ProgramError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WrappedDriver:
    method: Driver
    power_d: Optional[Path]  # None around a site's own scripts, which run power.d themselves
    timeout: float
    prepared: bool = False  # the caller runs `prepare` itself, and looks again before the command

    def prepare(self, node: str, on: bool) -> bool:
        """Runs the scripts that come before a command. Returns whether there are any."""
        with _about(node):
            return self._run_power_d(".prepoweron" if on else ".prepoweroff", node)

    def on(self, node: str) -> None:
        if not self.prepared:
            self.prepare(node, True)
        with _about(node):
            self.method.on(node)
            self._run_power_d(".poweron", node)

    def off(self, node: str, force: bool = False) -> None:
        if not self.prepared:
            self.prepare(node, False)
        with _about(node):
            try:
                self.method.off(node, force)
            finally:
                self._run_power_d(".poweroff", node)

    def read(self, node: str) -> Power:
        with _about(node):
            return self.method.read(node)

    def boot_problem(self, node: str) -> str:
        return problem_of(lambda: check_name(node)) or self.method.boot_problem(node)

    def _run_power_d(self, suffix: str, node: str) -> bool:
        found = sorted(self.power_d.glob(f"*{suffix}")) if self.power_d else []
        for script in found:
            if script.is_file() and os.access(script, os.X_OK) and not is_caller(script, node):
                try:
                    run_script(script, node, self.timeout)
                except ProgramError as error:
                    _log.warning("power.d, for %r: %r", node, str(error))
        return bool(found)


def check_name(node: str) -> None:
    if not node or node.startswith("-"):
        raise PowerError(f"{node!r} is not a node's name")


@contextmanager
def _about(node: str) -> Iterator[None]:
    check_name(node)
    try:
        yield
    except PowerError:
        raise
    except (CluesError, OSError) as error:
        raise PowerError(str(error)) from error
