"""Puts the daemon together, starts it, reloads it and stops it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Optional, TypeVar

from clues import __version__
from clues.base.errors import CluesError
from clues.client import ADMIN_TOKEN, HEARTBEAT_TOKEN
from clues.config import Config, load
from clues.core.engine import Engine
from clues.core.status.snapshot import Snapshot
from clues.daemon import access
from clues.daemon.auth import Auth
from clues.daemon.calls import Dispatcher
from clues.daemon.clock import SteadyClock
from clues.daemon.effects import Effects
from clues.daemon.handler import HttpServer
from clues.daemon.hook_choice import HookChoice
from clues.daemon.listener import Listener
from clues.daemon.log import Log, to_standard_error
from clues.daemon.loop import Loop
from clues.daemon.managers import SAVED_AS, Managers
from clues.daemon.meter_switch import MeterSwitch
from clues.daemon.methods import Methods
from clues.daemon.plugins import Plugin
from clues.daemon.prolog_file import PrologFile
from clues.daemon.ration import Ration
from clues.daemon.state_folder import StateFolder
from clues.daemon.systemd import SystemdNotifier
from clues.daemon.writer import Writer
from clues.model.actions import Action, Decision, Reason
from clues.model.events import Event
from clues.model.settings import Manager, Settings
from clues.notify import url_of
from clues.power import Driver
from clues.process import guard_programs, kill_all
from clues.store import Role

if TYPE_CHECKING:
    from clues.daemon.meters import MeterReader

GRACE = 3  # seconds that commands under way get at a stop

T = TypeVar("T")
ExtraMethods = Callable[[Methods], Iterable[Callable[..., object]]]


class Daemon:
    """The whole daemon, apart from signal handling, which is left to the caller.

    `plugins` and `drivers` supply objects to use in place of scripts. `log` is given each line of
    the log, and `watch` is given each Decision, on the engine's thread. `extra_methods` returns
    RPC methods to serve beside the daemon's own.

    Such a driver has a meter if it has `read_meter(node)`. That returns the watts, or a pair of the
    watts and a counter's joules, or raises PowerError.
    """

    def __init__(
        self,
        config: Config,
        *,
        plugins: Optional[Callable[[Manager], Plugin]] = None,
        drivers: Optional[Callable[[str], Driver]] = None,
        log: Callable[[str], object] = to_standard_error,
        watch: Callable[[Decision], object] = lambda decision: None,
        reread: Callable[[Path], Config] = load,
        notifier: Optional[SystemdNotifier] = None,
        extra_methods: ExtraMethods = lambda methods: (),
    ) -> None:
        self.log = Log(log)
        self.ration = Ration()
        self._first_config = config
        self._watch = watch
        self._reread = reread
        self._extra_methods = extra_methods
        self._notifier = notifier or SystemdNotifier({})
        self._clock = SteadyClock()
        self._given_drivers = drivers
        self._meters = MeterSwitch(lambda: self.config, self._start_meters, bool(drivers))
        drivers = drivers or (lambda node: replace(self.config.driver_for(node), prepared=True))
        self._effects = Effects(lambda: self.config, drivers, self._meters, self.log)
        self.managers = Managers(self._effects, plugins, self.log)
        self._reloading = threading.Lock()
        self._undo = ExitStack()

    def __enter__(self) -> Daemon:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def config(self) -> Config:
        return self.managers.config

    @property
    def queue_lag(self) -> float:
        return self.loop.queue_lag

    def lag(self) -> float:
        return self.loop.lag()

    def post(self, event: Event) -> None:
        self.loop.post(event)

    def view(self, look: Callable[[Snapshot], T]) -> T:
        return self.loop.view(look)

    def start(self) -> None:
        """Returns once calls are answered."""
        config = self._first_config
        server = config.server
        guard_programs()
        with ExitStack() as undo:
            undo.callback(self.log.close)
            self.managers.begin(config, ())  # so that a mistake is found before anything is made
            self.tls = access.server_context(config)
            folder = StateFolder(server.state_dir, self.log)
            undo.callback(folder.close)
            self.listener = Listener(server.host, server.port, bool(self.tls), self.log)
            undo.callback(self.listener.close)
            self.url = url_of(server.host, self.listener.port, bool(self.tls))
            self._writer = Writer(config, self._clock.now, self.log, folder)
            # The admin token is renewed at each start. While we were down, another program could
            # have listened on our port and collected the old one.
            tokens = {
                folder.token(ADMIN_TOKEN, "admin", renew=True): Role.ADMIN,
                folder.token(HEARTBEAT_TOKEN, "heartbeat", renew=False): Role.NODE,
            }
            folder.publish(self.url)
            self.auth = Auth(lambda: self.config.server, tokens, self.log)
            undo.callback(self.auth.close)
            self._make_loop()
            self._effects.prolog_file = PrologFile(server.state_dir, self.lag, self.log)
            self._effects.prolog_file.start()
            undo.callback(self._effects.prolog_file.close)
            methods = Methods(self)
            dispatcher = Dispatcher([*methods.public(), *self._extra_methods(methods)], self.log)
            dry_run = " in a dry run" if config.settings.policy.dry_run else ""
            self.log.info(f"clues {__version__}{dry_run} is listening on {self.url}")
            if not self.managers.names:
                self.log.warning(f"{config.path} names no manager, such as [manager slurm]")
            self.loop.start()
            undo.callback(self._shut_down)
            self.listener.start(HttpServer(self, dispatcher).serve)
            self._undo = undo.pop_all()
        self._notifier.notify("READY=1")

    def stop(self) -> None:
        self._undo.close()

    def reload(self, user: str = "") -> list[str]:
        """Read the configuration again, and return warnings. A bad one changes nothing."""
        with self._reloading:
            try:
                config, warnings = _keep_fixed(self._reread(self.config.path), self._first_config)
                _refuse_if_emptied(config, self.managers.written)
                tls = access.server_context(config)
                self.managers.change(config)
            except CluesError as error:
                reason = Reason("reload_failed", f"the old configuration stays: {error}")
                self.loop.record(Decision((), reason, user=user, warning=True))
                raise CluesError(reason.text) from None
            self.tls = tls
            self._writer.retention = config.report.retention
            reason = Reason("reloaded", "; ".join([f"reloaded {config.path}", *warnings]))
            self.loop.record(Decision((), reason, user=user, warning=bool(warnings)))
            # Wait for the engine, so that the new configuration is in force when we return.
            self.view(lambda engine: None)
            self._meters.follow()
            return warnings

    def _make_loop(self) -> None:
        records, values = self._writer.take_state()
        with self._writer.blaming_saved_state():
            self.managers.begin(self._first_config, values.pop(SAVED_AS, ()))
            engine = Engine(self.config.settings, self._clock.now(), records, values)
            self._effects.hooks.choice = HookChoice(records)
        self.loop = self._effects.loop = Loop(
            engine, self._clock, self._writer, self.log, self._notifier, self._perform
        )

    def _start_meters(self) -> MeterReader:
        from clues.daemon.meters import MeterReader, MeterSurroundings

        def hosts() -> list[str]:
            return self.view(lambda now: [h.name for h in now.table.hosts.values() if h.nodes])

        return MeterReader(
            MeterSurroundings(
                self._clock.now,
                hosts,
                self._meters.is_busy,
                self.post,
                self.log,
                self._given_drivers,
            )
        )

    def _perform(self, action: Action) -> None:
        self._effects.perform(action)
        if isinstance(action, Decision):
            if action.after:
                self._meters.note_moves(action.hosts)
            self._watch(action)

    def _shut_down(self) -> None:
        self._notifier.notify("STOPPING=1")
        self.listener.close()
        self._meters.stop()
        # A command that is cut short is sent again at the next start.
        _wait_while(lambda: self.loop.holds_actions or self._effects.commands_running, GRACE)
        self.loop.stop(GRACE)
        _wait_while(lambda: self._effects.commands_running, GRACE / 3)
        self._effects.close()
        _wait_while(lambda: self.listener.busy, GRACE / 3)

        def killing() -> bool:
            # This is repeated, because a worker may be about to start its next script.
            kill_all()
            return self._effects.working or self._meters.runs_programs

        _wait_while(killing, GRACE / 3)
        self.log.info("stopped")


def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(0.01)


def _refuse_if_emptied(new: Config, running: Config) -> None:
    """An editor or a full disk can leave the file empty, or cut short."""
    if running.settings.managers and not new.settings.managers:
        raise CluesError(f"{new.path} names no manager any more: has it been emptied?")
    if new.settings == Settings() != running.settings:
        raise CluesError(f"{new.path} has no settings any more: has it been emptied?")


def _keep_fixed(new: Config, running: Config) -> tuple[Config, list[str]]:
    """The new configuration with the old values of the keys that only a restart can change."""
    keys = ["host", "port", "state_dir", "recovery_dir"]
    if bool(new.server.tls_cert) != bool(running.server.tls_cert):
        keys += ["tls_cert", "tls_key"]
    old = {key: getattr(running.server, key) for key in keys}
    changed = [key for key in keys if getattr(new.server, key) != old[key]]
    settings = new.settings
    if settings.hosts != running.settings.hosts:
        changed.append("[hosts]")
        settings = replace(settings, hosts=running.settings.hosts)
    warnings = [f"the change to {key} needs a restart" for key in changed]
    return replace(new, server=replace(new.server, **old), settings=settings), warnings
