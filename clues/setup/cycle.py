"""`clues doctor --cycle`: one empty node off and on again, by the engine's own safe steps.

A live daemon is asked to do it. Otherwise a private one runs meanwhile, which sees only that node.
"""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Callable

from clues.base.durations import format_duration
from clues.base.errors import CluesError
from clues.client import ADMIN_TOKEN, Client, connect
from clues.config import Config
from clues.config.server import ServerSettings
from clues.daemon.log import Log
from clues.daemon.plugins import ScriptPlugin
from clues.daemon.service import Daemon
from clues.daemon.state_folder import StateFolder
from clues.managers.plugin_io import NOT_SET_UP
from clues.model.nodes import NodeReport
from clues.model.settings import Group, Manager, Settings
from clues.setup.findings import Finding, error, ok, warning
from clues.setup.meter_checks import CycleWatts
from clues.setup.server_checks import daemon_status
from clues.setup.survey import this_machine

_FOREVER = 1e9
_PAUSE = 0.25


def cycle(
    config: Config, node: str, listed: Mapping[str, Sequence[NodeReport]]
) -> Iterator[Finding]:
    key = config.settings.host_key
    managers = [
        manager
        for manager in config.settings.managers
        if any(key(report.name) == key(node) for report in listed[manager.name])
    ]
    if not managers:
        yield error("cycle", "no manager lists it", "name one of the nodes above", [node])
        return
    if this_machine(config.settings, [node]):
        yield error("cycle", "it is the machine that we run on", "name another node", [node])
        return
    try:
        with ExitStack() as stack:
            status = daemon_status(config)
            if status and not status["dry_run"]:
                client = connect(config)
            else:
                if not status and os.path.isdir(config.server.state_dir):
                    # A daemon that runs without answering, or starts now, must not join in.
                    stack.enter_context(closing(StateFolder(config.server.state_dir, Log())))
                client = _private_daemon(stack, config, node, managers)
            yield from _Cycle(config, client, node).run()
    except CluesError as failure:
        yield error("cycle", str(failure), "mend that, and try again", [node])


class _OneNode(ScriptPlugin):
    def __init__(self, manager: Manager, config: Config, node: str) -> None:
        super().__init__(manager, config.server)
        self._key, self._node = config.settings.host_key, node

    def run(self, verb: str, nodes: Sequence[str] = ()) -> str:
        if verb == "jobinfo":
            return ""
        lines = super().run(verb, nodes).removeprefix("\ufeff").split("\n")
        wanted = self._key(self._node)
        own = [x for x in lines if self._key(x.partition(";")[0].strip()) == wanted]
        return "\n".join([*(x for x in lines[:1] if x.startswith(NOT_SET_UP)), *own])


def _private_daemon(
    stack: ExitStack, config: Config, node: str, managers: Sequence[Manager]
) -> Client:
    folder = stack.enter_context(TemporaryDirectory())
    rules = config.settings.group_of(node).rules
    rules = replace(rules, idle_time=_FOREVER, min_on_time=0, min_off_time=0, power_off_during=())
    settings = Settings(
        tuple(managers), default_group=Group(rules=rules), hosts=config.settings.hosts
    )
    server = ServerSettings(port=0, state_dir=folder)
    unmetered = {name: replace(each, meter_interval=0) for name, each in config.power.items()}
    daemon = Daemon(
        replace(config, server=server, settings=settings, power=unmetered),
        plugins=lambda manager: _OneNode(manager, config, node),
        drivers=lambda name: replace(config.driver_for(name), prepared=True),
        log=lambda line: None,
    )
    return Client(stack.enter_context(daemon).url, Path(folder, ADMIN_TOKEN))


class _Cycle:
    def __init__(self, config: Config, client: Client, node: str) -> None:
        self._config, self._client, self._node = config, client, node
        self._rules = config.settings.group_of(node).rules
        self._slack = 4 * max(m.command_timeout + m.poll_interval for m in config.settings.managers)

    def run(self) -> Iterator[Finding]:
        self._wait(lambda status: all(m["read_age"] is not None for m in status["managers"]))
        self._watts = CycleWatts(self._config, self._node)
        stop = yield from self._switch(False, self._rules.poweroff_timeout)
        if stop is None:
            # The power-off was cancelled. Wait for the drain to be lifted, since a private daemon
            # stops when we return.
            if self._why()["state"] == "on":
                yield from self._await_resume()
            return
        yield ok("cycle", f"drained and off in {_lasted(stop)}", [self._node])
        self._watts.read_off(lambda: self._why()["state"] == "off")
        boot = yield from self._switch(True, self._rules.boot_timeout)
        if boot is None or not (yield from self._await_resume()):
            return
        yield ok("cycle", f"booted in {_lasted(boot)}, and back in service", [self._node])
        yield from self._watts.findings()
        for key, took in (("poweroff_timeout", stop), ("boot_timeout", boot)):
            if took > 0.75 * getattr(self._rules, key):
                mend = f"set {key} = {format_duration(round(2 * took))}"
                yield warning("cycle", f"that is close to {key}", mend, [self._node])

    def _switch(self, on: bool, timeout: float) -> Generator[Finding, None, float | None]:
        """How long it took, or None after a finding that says why it did not happen."""
        client, node = self._client, self._node
        if not on:
            self._since = client.call("status", [])["time"]
        (answer,) = client.call("power", [node], on)
        # A live daemon may have booted it already, as a spare or for a job.
        if not answer["done"] and not (on and self._why()["state"] in ("booting", "on")):
            mend = "run `clues poweron` for it later" if on else "name a node that is up and empty"
            yield error("cycle", f"not powered {_word(on)}: {answer['reason']}", mend, [node])
            return None
        passing = ("booting",) if on else ("draining", "stopping")

        def moves() -> list[dict[str, Any]]:
            rows = client.call("history", [node], self._since, 100)
            return [row for row in rows if row["before"] in passing or row["after"] in passing]

        def ending(_: object) -> Any:
            end = next((row for row in moves() if row["after"] not in passing), None)
            if on and not end:
                self._watts.read_boot()
            return end

        end = self._wait(ending, 2 * timeout)
        if end and end["after"] == _word(on):
            return float(end["time"] - moves()[0]["time"])
        why = self._why()
        text = f"it did not go {_word(on)}, and is now {why['state']}: {(end or why)['reason']}"
        mend = "try bin/bootnode and bin/poweroff by hand; a live daemon takes back a drained node"
        yield error("cycle", text, mend, [node])
        return None

    def _await_resume(self) -> Generator[Finding, None, bool]:
        if self._wait(lambda _: not any(m["marked"] for m in self._why()["managers"])):
            return True
        mend = "run the plugin's resume script for it by hand, to see why"
        yield error("cycle", "it is up, but our drain was not lifted", mend, [self._node])
        return False

    def _why(self) -> Any:
        rows = [row for row in self._client.call("why", self._node) if row["kind"] == "node"]
        if not rows:
            raise CluesError("the daemon does not know this node")
        return rows[0]

    def _wait(self, condition: Callable[[Any], Any], seconds: float = 0) -> Any:
        deadline = time.monotonic() + seconds + self._slack
        while not (value := condition(self._client.call("status", []))):
            if time.monotonic() > deadline:
                break
            time.sleep(_PAUSE)
        return value


def _word(on: bool) -> str:
    return "on" if on else "off"


def _lasted(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else format_duration(round(seconds))
