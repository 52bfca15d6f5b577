"""Checks of the state folder and of the daemon's address."""

from __future__ import annotations

import errno
import os
import shutil
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Optional

from clues.base.errors import CluesError
from clues.client import ADMIN_TOKEN, Refused, connect
from clues.config import Config
from clues.daemon.access import server_context
from clues.daemon.state_folder import lock_holder
from clues.model.nodes import NodeReport
from clues.setup.asleep import asleep_among
from clues.setup.findings import Finding, error, ok, warning
from clues.setup.service_checks import start_command
from clues.store import Database
from clues.store.database import FILE_NAME
from clues.store.disk import StoreError, refuse_network_folder

_LITTLE_ROOM = 100 * 2**20
_WAY_OUT = "hand the cluster back with `clues resume --all-on --wait`"


def check_state_folder(config: Config) -> Iterator[Finding]:
    folder = Path(config.server.state_dir)
    try:
        refuse_network_folder(folder)
    except StoreError as refusal:
        yield error("state", str(refusal), "change state_dir")
        return
    except OSError:
        pass  # the next check says what is wrong
    nearest = _nearest(folder)
    if not _is_writable(nearest):
        text = f"{nearest} is not a folder that this user can write to"
        yield error("state", text, "run as the daemon's user, or change state_dir")
        return
    recovery = Path(config.server.recovery_dir)
    inside = recovery.resolve().is_relative_to(folder.resolve())
    if inside or not _is_writable(_nearest(recovery)):
        cause = "is inside the state folder" if inside else "cannot be written by this user"
        text = f"{recovery} {cause}, so the loss of {folder} could go unnoticed"
        yield warning("state", text, "change recovery_dir")
    free = shutil.disk_usage(nearest).free
    if free < _LITTLE_ROOM:
        text = f"{nearest} has {free // 2**20} MiB free; on a full disk nothing is powered off"
        yield warning("state", text, "make room, or change state_dir")
    if nearest != folder:
        yield ok("state", f"{folder} will be made at the first start")
        return
    if folder.stat().st_mode & 0o002:
        yield warning("state", f"every user can write to {folder}", f"chmod o-w {folder}")
    if (token := folder / ADMIN_TOKEN).exists() and token.stat().st_mode & 0o004:
        yield warning("state", f"every user can read {token}", f"chmod 600 {token}")
    try:
        if (folder / FILE_NAME).exists():
            with Database(folder, any_version=True) as database, database.reading() as sql:
                verdict = sql.execute("PRAGMA quick_check(1)").fetchone()[0]
                if verdict != "ok":
                    raise database.damaged(" ".join(verdict.split()))
    except CluesError as failure:
        yield error("state", str(failure), "stop the daemon before you move or restore the file")
    else:
        yield ok("state", f"{folder} is usable")


def _nearest(folder: Path) -> Path:
    """The folder, or else the one in which it would be made."""
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))


def _is_writable(folder: Path) -> bool:
    return folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)


def daemon_status(config: Config) -> Optional[dict[str, Any]]:
    """None if no daemon answers. Raises Refused if one does, but not to us."""
    try:
        return dict(connect(config).call("status", []))
    except Refused:
        raise
    except CluesError:
        return None


def check_daemon(config: Config, listed: Mapping[str, Sequence[NodeReport]]) -> Iterator[Finding]:
    """`listed` has each manager's nodes."""
    url = connect(config).url
    try:
        server_context(config)
        status = daemon_status(config)
    except Refused as refusal:
        yield warning("daemon", str(refusal), "run as the daemon's user, or log in")
        return
    except CluesError as failure:
        yield error("daemon", str(failure), "correct tls_cert and tls_key")
        return
    if status is None:
        asleep = asleep_among(config, listed)
        yield from _check_absence(config, url, asleep, _is_stranding(config, listed))
        return
    doing = "in a dry run" if status["dry_run"] else status["mode"]
    yield ok("daemon", f"the daemon at {url} is {doing}")
    is_idle = status["dry_run"] or status["mode"] == "paused"
    if is_idle and (asleep := asleep_among(config, listed)):
        text = f"put to sleep by clues, and the daemon boots no node while it is {doing}"
        cure = "set dry_run = off and reload" if status["dry_run"] else "run `clues resume`"
        # An admin who pauses means to leave the nodes as they are.
        level = error if status["dry_run"] and _is_stranding(config, listed) else warning
        yield level("daemon", text, f"{cure}, or {_WAY_OUT}", asleep)
    if status["dry_run"] != config.settings.policy.dry_run:
        yield warning("daemon", "its dry_run differs from the file's", "run `clues reload`")
    for text in status["warnings"]:
        yield warning("daemon", text, "see `clues status` and the daemon's log")


def _is_stranding(config: Config, listed: Mapping[str, Sequence[NodeReport]]) -> bool:
    """A scheduler that sees sleeping nodes boots them by itself, unless they are hidden from it."""
    return any(
        manager.sleeping == "drained" or any(node.hidden for node in listed.get(manager.name, ()))
        for manager in config.settings.managers
    )


def _check_absence(
    config: Config, url: str, asleep: Sequence[str], stranding: bool
) -> Iterator[Finding]:
    server = config.server
    if pid := lock_holder(server.state_dir):
        text = f"process {pid} has locked {server.state_dir}, but does not answer at {url}"
        fault: Optional[Finding] = error(
            "daemon", text, "if it is a hung daemon, run `systemctl restart clues`"
        )
    else:
        fault = _check_port(server.host, server.port)
    if fault:
        yield fault
    if asleep:
        # At a site that takes over from Slurm's own power saving, nodes sleep before we first run.
        has_run = os.path.exists(Path(server.state_dir, FILE_NAME))
        fate = "so no job can wake them" if stranding else "so only the scheduler boots them"
        text = f"asleep, and no daemon answers at {url}, {fate}"
        live = " with dry_run = off" if config.settings.policy.dry_run else ""
        mend = f"start the daemon{live}, as with `systemctl start clues`, or {_WAY_OUT}"
        yield (error if stranding or has_run else warning)("daemon", text, mend, asleep)
    elif not fault:
        yield ok("daemon", f"no daemon answers at {url}; `{start_command(config.path)}` starts one")


def _check_port(host: str, port: int) -> Optional[Finding]:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except (OSError, TypeError, UnicodeError) as failure:
        if getattr(failure, "errno", None) == errno.EADDRINUSE:
            text = f"port {port} is taken by something that does not answer as a clues daemon"
            return error("daemon", text, "restart a hung daemon, or change port in [server]")
        text = f"cannot listen on {host}, port {port}: {failure}"
        return error("daemon", text, "change host or port in [server]")
    return None
