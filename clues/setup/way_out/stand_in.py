"""The daemon, run inside the command when none is at work. It is the same engine and workers."""

from __future__ import annotations

import errno
import os
import pwd
import socket
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from clues.base.errors import CluesError, InputError
from clues.config import Config, load
from clues.daemon import wishes
from clues.daemon.log import Log
from clues.daemon.plugins import ScriptPlugin
from clues.daemon.service import Daemon
from clues.daemon.state_folder import FolderLocked, StateFolder
from clues.files import read_text
from clues.model.settings import Mode
from clues.setup.service_checks import enter_service_environment
from clues.setup.way_out.links import OwnEngine
from clues.store import Database, StoreError
from clues.store.disk import FILE_NAME


class StandIn:
    """It runs in the mode `all-on` until it is closed. `say` is given each sentence for the admin.

    A dry run stays one unless `live` is set.
    """

    def __init__(self, config: Config, say: Callable[[str], object], live: bool) -> None:
        self._config, self._say, self._live = config, say, live
        self._undo = ExitStack()
        self.saved = False  # whether a daemon that starts later will leave the nodes on

    def close(self) -> None:
        self._undo.close()

    def take_over(self) -> OwnEngine:
        """Holds the state folder's lock, or raises FolderLocked."""
        become_the_daemon(self._config)
        try:
            engine = self._start(self._config)
            if self.saved:
                return engine
            trouble = f"nothing can be saved in {self._config.server.state_dir}"
        except FolderLocked:
            raise
        except StoreError as error:
            trouble = str(error).partition(" and has been left")[0]
        self.close()
        self._undo.enter_context(closing(StateFolder(self._config.server.state_dir, Log())))
        try:
            engine = self._start_on_copy(self._config.server.recovery_dir)
        except (OSError, StoreError):
            self.close()  # the disk for temporary files is full too, but boots need no disk
            return self._start(self._config)
        self._say(f"Since {trouble}, the state is left as it is, and a temporary one is used.")
        self.saved = self.saved and _lists_all_on(self._config.server.recovery_dir)
        return engine

    def work_beside(self) -> OwnEngine:
        """Beside a daemon in a dry run. That keeps the lock, but switches nothing."""
        become_the_daemon(self._config)
        return self._start_on_copy(recovery_dir="")

    def _start_on_copy(self, recovery_dir: str) -> OwnEngine:
        """Without the records, the engine goes by the managers, as after any loss of its state.

        The list of orders in `recovery_dir` then tells it which nodes are disabled.
        """
        server = self._config.server
        folder = self._undo.enter_context(TemporaryDirectory(prefix="clues-"))
        # Nothing would ever end an alert that began in a state which is then thrown away.
        settings = replace(self._config.settings, has_alert_hook=False)

        def start_in(state_dir: Path) -> OwnEngine:
            moved = replace(server, state_dir=str(state_dir), recovery_dir=recovery_dir)
            return self._start(replace(self._config, server=moved, settings=settings))

        with suppress(StoreError, sqlite3.Error):
            _copy_database(server.state_dir, Path(folder, "copy"))
            return start_in(Path(folder, "copy"))
        return start_in(Path(folder, "empty"))

    def _start(self, config: Config) -> OwnEngine:
        """At the usual address if it can be had, so that other commands and hooks find us."""
        try:
            daemon = self._undo.enter_context(self._daemon(config))
        except StoreError:
            raise
        except CluesError:
            private = replace(config.server, host="127.0.0.1", port=0, tls_cert="", tls_key="")
            daemon = self._undo.enter_context(self._daemon(replace(config, server=private)))
        engine = OwnEngine(daemon)
        self.saved = engine.set_mode(Mode.ALL_ON)
        return engine

    def _daemon(self, config: Config) -> Daemon:
        def as_it_runs(written: Config) -> Config:
            policy = written.settings.policy
            policy = replace(policy, dry_run=policy.dry_run and not self._live)
            return replace(
                written, server=config.server, settings=replace(written.settings, policy=policy)
            )

        return Daemon(
            as_it_runs(config),
            # Plugins keep their own notes in the real state folder, and know the daemon by it.
            plugins=lambda manager: ScriptPlugin(manager, self._config.server),
            reread=lambda path: as_it_runs(load(path)),
            log=lambda line: None,
        )


def _copy_database(state_dir: str, target: Path) -> None:
    target.mkdir()
    copy = sqlite3.connect(target / FILE_NAME)
    with closing(copy), Database(state_dir, any_version=True) as source, source.reading() as sql:
        sql.backup(copy)


def _lists_all_on(recovery_dir: str) -> bool:
    """A daemon whose state lacks an order that is listed there powers nothing off."""
    with suppress(InputError):
        return Mode.ALL_ON.value in read_text(Path(recovery_dir, wishes.FILE_NAME)).split("\n")
    return False


def become_the_daemon(config: Config) -> None:
    """Takes on its variables and its user, or raises CluesError if this is no place for it."""
    folder = Path(config.server.state_dir)
    if url := os.environ.get("CLUES_URL"):
        raise CluesError(f"run this on the machine of the daemon at {url}, without CLUES_URL")
    if not os.path.exists(folder) and not _is_this_machine(config.server.host):
        raise CluesError(f"run this on the daemon's machine, {config.server.host}")
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if os.geteuid() != 0 and not os.access(nearest, os.W_OK):
        raise CluesError(f"run this as root or as the daemon's user, who can write to {folder}")
    _add_service_variables(config.path)
    database = folder / FILE_NAME
    if os.geteuid() == 0 and database.exists() and (owner := database.stat().st_uid):
        # Files that root left in the state folder would be of no use to the daemon.
        with suppress(KeyError):
            user = pwd.getpwuid(owner)
            os.initgroups(user.pw_name, user.pw_gid)
            os.setgid(user.pw_gid)
            os.setuid(owner)
            os.environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)


def _add_service_variables(config: Path) -> None:
    """The shell's stay as a second choice, since the daemon may be dead for want of one."""
    shell = dict(os.environ)
    list(enter_service_environment(config))
    folders = f"{os.environ.get('PATH', os.defpath)}:{shell.get('PATH', os.defpath)}".split(":")
    os.environ.update({**shell, **os.environ}, PATH=":".join(dict.fromkeys(folders)))


def _is_this_machine(host: str) -> bool:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        try:
            probe.bind((host, 0))
        except OSError as error:
            return error.errno != errno.EADDRNOTAVAIL
    return True
