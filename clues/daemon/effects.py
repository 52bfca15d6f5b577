"""Hands each of the engine's actions to a worker, and posts the event that answers it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, floor
from pathlib import Path
from typing import Union

from clues.config import Config
from clues.daemon import alert_hook
from clues.daemon.hooks import Hooks
from clues.daemon.log import Log
from clues.daemon.loop import Loop
from clues.daemon.meter_switch import MeterSwitch
from clues.daemon.plugins import ManagerSource
from clues.daemon.prolog_file import PrologFile
from clues.daemon.workers import WorkerPool
from clues.managers.lines import marks_found
from clues.model.actions import (
    Action,
    AskForPass,
    CheckPower,
    CheckReady,
    CheckWayBack,
    Decision,
    Drain,
    NoteAlert,
    Ping,
    PowerOff,
    PowerOn,
    Read,
    Reserve,
    Resume,
    RunHooks,
    SendAlert,
    SetVisibility,
    TellProlog,
)
from clues.model.alerts import AlertCode
from clues.model.events import (
    AlertSent,
    Event,
    HooksDone,
    PowerRead,
    ReadFailed,
    ReadyRead,
    Reserved,
    ScriptDone,
    Switched,
    WayBackRead,
)
from clues.model.nodes import Power
from clues.power import Driver, PowerError
from clues.power.script import start_problem
from clues.process import run_program

_NODES_PER_SCRIPT = 4000  # their names must fit on a command line

_PowerResult = Union[WayBackRead, HooksDone, Switched, PowerRead]


class Effects:
    loop: Loop
    prolog_file: PrologFile

    def __init__(
        self,
        config: Callable[[], Config],
        drivers: Callable[[str], Driver],
        meters: MeterSwitch,
        log: Log,
    ) -> None:
        self.sources: Mapping[str, ManagerSource] = {}  # replaced on the engine's thread only
        self._config = config
        self._drivers = drivers
        self._meters = meters
        self._log = log
        self.hooks = Hooks(config, log)
        # A pool for each kind of work, so that no kind queues behind another.
        self._boots = WorkerPool(256, log.explain)
        self._shutdowns = WorkerPool(128, log.explain)
        self._scripts = WorkerPool(64, log.explain)
        self._reads = WorkerPool(64, log.explain)
        self._power_checks = WorkerPool(128, log.explain)
        self._ready_checks = WorkerPool(256, log.explain)
        self._alerts = WorkerPool(len(AlertCode), log.explain)
        hooks = self.hooks.pool, self._alerts
        self._commands = (self._boots, self._shutdowns, self._scripts, *hooks)
        self._pools = (*self._commands, self._reads, self._power_checks, self._ready_checks)
        self._lock = threading.Lock()
        self._gathered: dict[_PowerResult, list[str]] = {}

    @property
    def commands_running(self) -> bool:
        """Whether a hook, or anything that changes a node, is under way."""
        return any(pool.unfinished for pool in self._commands)

    @property
    def working(self) -> bool:
        return any(pool.unfinished for pool in self._pools)

    def close(self) -> None:
        for pool in self._pools:
            pool.close()

    def perform(self, action: Action) -> None:
        if isinstance(action, Decision):
            self.hooks.follow(action)
        elif isinstance(action, NoteAlert):
            (self._log.info if action.ended else self._log.warning)(alert_hook.log_line(action))
        elif isinstance(action, SendAlert):
            self._alerts.submit(partial(self._send_alert, action))
        elif isinstance(action, Read):
            self._reads.submit(partial(self._read, self.sources[action.manager]))
        elif isinstance(action, (Drain, Resume)):
            verb = "drain" if isinstance(action, Drain) else "resume"
            self._start_scripts(action.manager, verb, action.nodes)
        elif isinstance(action, Ping):
            self._start_scripts(action.manager, "ping", action.nodes)
        elif isinstance(action, AskForPass):
            self._scripts.submit(partial(self._ask_for_pass, self.sources[action.manager]))
        elif isinstance(action, SetVisibility):
            self._start_scripts(action.manager, action.visibility.value, action.nodes)
        elif isinstance(action, Reserve):
            if source := self.sources.get(action.manager):
                self._scripts.submit(partial(self._reserve, source, action))
        elif isinstance(action, TellProlog):
            self.prolog_file.update(action.changes)
        elif isinstance(action, CheckWayBack):
            self._power_checks.submit(partial(self._check_way_back, action.hosts))
        elif isinstance(action, RunHooks):
            pool = self._boots if action.on else self._shutdowns
            _for_each(action.hosts, pool, partial(self._run_hooks, action.on))
        elif isinstance(action, PowerOn):
            self._call_each(action.hosts, self._boots, partial(self._switch, True, False))
        elif isinstance(action, PowerOff):
            switch = partial(self._switch, False, action.force)
            self._call_each(action.hosts, self._shutdowns, switch)
        elif isinstance(action, CheckPower):
            self._call_each(action.hosts, self._power_checks, self._check_power)
        elif isinstance(action, CheckReady):
            _for_each(action.hosts, self._ready_checks, self._check_ready)

    def _call_each(
        self, hosts: Sequence[str], pool: WorkerPool, call: Callable[[str], None]
    ) -> None:
        """For calls to a BMC. No meter is read there until they have ended."""

        def before_readings(host: str) -> None:
            with self._meters.calling(host):
                call(host)

        self._meters.expect_calls(hosts)
        _for_each(hosts, pool, before_readings)

    def _start_scripts(self, manager: str, verb: str, nodes: Sequence[str]) -> None:
        # A reload may have removed the manager while this waited for the disk.
        if source := self.sources.get(manager):
            for first in range(0, len(nodes), _NODES_PER_SCRIPT):
                some = nodes[first : first + _NODES_PER_SCRIPT]
                self._scripts.submit(partial(self._run_script, source, verb, some))

    def _read(self, source: ManagerSource) -> None:
        try:
            self._post_result(source, source.read(self.hooks, self._log))
        except Exception as error:
            self._post_result(source, ReadFailed(source.name, self._log.explain(error)))
        self._meters.follow()

    def _run_script(self, source: ManagerSource, verb: str, nodes: Sequence[str]) -> None:
        try:
            found = marks_found(source.plugin.run(verb, nodes))
            self._post_result(source, ScriptDone(source.name, nodes, found_marks=found))
        except Exception as error:
            self._post_result(source, ScriptDone(source.name, nodes, self._log.explain(error)))

    def _reserve(self, source: ManagerSource, action: Reserve) -> None:
        times = str(floor(action.start)), str(ceil(action.end))
        try:
            source.plugin.run("reserve", [action.name, *times, *action.nodes])
            self._post_result(source, Reserved(source.name, action.name))
        except Exception as error:
            self._post_result(source, Reserved(source.name, action.name, self._log.explain(error)))

    def _ask_for_pass(self, source: ManagerSource) -> None:
        try:
            source.plugin.run("schedule")
        except Exception as error:
            text = f"cannot ask {source.name} for a scheduling pass: {self._log.explain(error)}"
            self._log.warning(text, f"schedule {source.name}")

    def _send_alert(self, notice: SendAlert) -> None:
        try:
            alert_hook.send(self._config(), notice)
            self.loop.post(AlertSent(notice.alert.code))
        except Exception as error:
            self.loop.post(AlertSent(notice.alert.code, self._log.explain(error)))

    def _post_result(self, source: ManagerSource, event: Event) -> None:
        def unless_removed() -> None:
            if self.sources.get(source.name) is source:
                self.loop.handle(event)

        self.loop.post(unless_removed)

    def _check_way_back(self, hosts: Sequence[str]) -> None:
        for host in hosts:
            try:
                problem = self._drivers(host).boot_problem(host)
                check = self._config().settings.group_of(host).rules.ready_check
                if check and not problem and (problem := start_problem(Path(check))):
                    problem = f"the ready_check {problem}"
            except Exception as error:
                problem = self._log.explain(error)
            self._gather(host, WayBackRead((), problem))

    def _run_hooks(self, on: bool, host: str) -> None:
        waited = True
        try:
            waited = self.hooks.run("POWERON" if on else "POWEROFF", host)
            waited |= self._config().driver_for(host).prepare(host, on)
        except Exception as error:
            self._log.warning(f"hooks for {host}: {self._log.explain(error)}")
        self._gather(host, HooksDone((), waited))

    def _switch(self, on: bool, force: bool, host: str) -> None:
        result = Switched((), on)
        try:
            if on:
                self._drivers(host).on(host)
            else:
                self._drivers(host).off(host, force)
        except Exception as error:
            unreachable = isinstance(error, PowerError) and error.unreachable
            result = Switched((), on, self._log.explain(error), unreachable)
        self._gather(host, result)

    def _check_power(self, host: str) -> None:
        try:
            self._gather(host, PowerRead((), self._drivers(host).read(host)))
        except Exception as error:
            self._gather(host, PowerRead((), Power.UNKNOWN, self._log.explain(error)))

    def _check_ready(self, host: str) -> None:
        try:
            rules = self._config().settings.group_of(host).rules
            if rules.ready_check:
                run_program([rules.ready_check, host], rules.boot_timeout, max_output=None)
            self.loop.post(ReadyRead(host))
        except Exception as error:
            self.loop.post(ReadyRead(host, self._log.explain(error)))

    def _gather(self, host: str, result: _PowerResult) -> None:
        """Equal results that arrive while the engine is busy are merged into one event."""
        with self._lock:
            if not self._gathered:
                self.loop.post(self._deliver)
            self._gathered.setdefault(result, []).append(host)

    def _deliver(self) -> None:
        with self._lock:
            gathered, self._gathered = self._gathered, {}
        for result, hosts in gathered.items():
            self.loop.handle(replace(result, hosts=hosts))


def _for_each(hosts: Sequence[str], pool: WorkerPool, work: Callable[[str], None]) -> None:
    for host in hosts:
        pool.submit(partial(work, host))
