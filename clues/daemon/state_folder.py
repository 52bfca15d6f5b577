"""The lock on the state folder, and the files that give clients the address and the tokens."""

from __future__ import annotations

import fcntl
import os
import re
import secrets
import stat
from contextlib import suppress
from pathlib import Path
from typing import Optional

from clues.base.errors import CluesError, InputError
from clues.client import ADMIN_TOKEN, read_credential
from clues.daemon.log import Log
from clues.files import replace_text
from clues.notify import ADDRESS_FILE
from clues.store.disk import FILE_NAME, DiskError, refuse_network_folder

LOCK_FILE = "lock"  # empty, so it needs no room on the disk


class FolderLocked(DiskError):
    """Another process holds the state folder's lock."""


def lock_holder(state_dir: str) -> Optional[int]:
    """The process that holds the lock, if one does and this user may see its files."""
    with suppress(OSError):
        lock = Path(state_dir, LOCK_FILE).stat()
        listed = rf"FLOCK +\w+ +WRITE +(\d+) +\w+:\w+:{lock.st_ino} "
        # Some file systems give another device there than to stat, so each process is checked.
        for pid in re.findall(listed, Path("/proc/locks").read_text()):
            for descriptor in Path("/proc", pid, "fd").iterdir():
                with suppress(FileNotFoundError):
                    if os.path.samestat(descriptor.stat(), lock):
                        return int(pid)
    return None


def new_token(user: str) -> str:
    return f"token:{user}:{secrets.token_hex(20)}"


class StateFolder:
    def __init__(self, path: str, log: Log) -> None:
        self._path = Path(path)
        self._log = log
        self._files: dict[str, tuple[str, int]] = {}  # the line and the mode that each is to have
        self._unwritten: set[str] = set()
        self._lock: Optional[int] = None
        self._stand_in: Optional[int] = None
        try:
            refuse_network_folder(self._path)
            # Others may enter, since hooks read the address. Each secret has a mode of its own.
            if not self._path.is_dir():
                self._path.mkdir(mode=0o711, parents=True, exist_ok=True)
                self._path.chmod(0o711)  # whatever our umask
            self._mode = stat.S_IMODE(self._path.stat().st_mode)
            try:
                self._lock = self._take_lock_file()
            except OSError:
                if os.path.lexists(self._path / LOCK_FILE):
                    raise
                self._stand_in = self._take_lock(self._best_stand_in())
        except OSError as error:
            raise CluesError(f"cannot use the state folder {path}: {error.strerror}") from None

    def close(self) -> None:
        for descriptor in (self._lock, self._stand_in):
            if descriptor is not None:
                os.close(descriptor)
        self._lock = self._stand_in = None

    def keep_lock(self) -> None:
        """Makes the folder and the lock again if they have gone. DiskError forbids any writing."""
        try:
            if self._lock is not None and _is_same_file(self._lock, self._path / LOCK_FILE):
                return
            self._path.mkdir(mode=self._mode, parents=True, exist_ok=True)
            lock = self._take_lock_file()
        except OSError as error:
            raise DiskError(f"cannot write in {self._path}: {error.strerror}") from None
        if self._lock is not None:
            os.close(self._lock)
            self._log.warning(f"{self._path} had lost our lock, so its files are written again")
            self._unwritten.update(self._files)
            with suppress(OSError):  # a plugin's run may have made the folder, by our umask
                self._path.chmod(self._mode)
        self._lock = lock

    def token(self, file: str, user: str, renew: bool) -> str:
        """Returns the token in `file`, writing a new one if there is none or `renew` is set.

        If the disk is full, the old token stays valid.
        """
        old = ""
        with suppress(InputError):
            old = read_credential(self._path / file)
        if not re.fullmatch(f"token:{user}:[0-9a-f]{{40}}", old):
            old = ""
        token = new_token(user) if renew or not old else old
        if token != old and not self._write(file, token, 0o600):
            if old:
                token = old
            else:
                self._unwritten.add(file)
        self._files[file] = token, 0o600
        return token

    def publish(self, url: str) -> None:
        if not self._write(ADDRESS_FILE, url, 0o644):
            self._unwritten.add(ADDRESS_FILE)
        self._files[ADDRESS_FILE] = url, 0o644

    def catch_up(self) -> None:
        """Writes the files that could not be written before, or that have gone."""
        # The heartbeat token is left out: deleting that alone is how an admin revokes it.
        for file in self._files.keys() & {ADMIN_TOKEN, ADDRESS_FILE} - self._unwritten:
            if not os.path.exists(self._path / file):
                self._log.warning(f"{self._path / file} was deleted, and is written again")
                self._unwritten.add(file)
        for file in sorted(self._unwritten):
            line, mode = self._files[file]
            with suppress(OSError):
                replace_text(self._path / file, f"{line}\n", mode)
                self._unwritten.remove(file)

    def _take_lock_file(self) -> int:
        """Whoever can open a file can lock it, so this one is for the folder's owner alone."""
        descriptor = self._take_lock(LOCK_FILE, os.O_CREAT | os.O_NOFOLLOW)
        with suppress(OSError):
            # Root may be running `clues import` in the folder of a daemon that is not root.
            if os.fstat(descriptor).st_nlink == 1:
                os.fchmod(descriptor, 0o600)
                os.fchown(descriptor, self._path.stat().st_uid, -1)
        return descriptor

    def _take_lock(self, file: str, flags: int = 0) -> int:
        descriptor = os.open(self._path / file, os.O_RDONLY | flags, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            failure = f"cannot lock the state folder {self._path}"
            if isinstance(error, BlockingIOError):
                raise FolderLocked(f"{failure}: another daemon is already running on it") from None
            raise DiskError(f"{failure}: {error.strerror}") from None
        return descriptor

    def _best_stand_in(self) -> str:
        """What to lock while no lock file can be made. Nothing is saved meanwhile."""
        files = (file for file in (ADMIN_TOKEN, FILE_NAME) if (self._path / file).exists())
        return next(files, ".")

    def _write(self, file: str, line: str, mode: int) -> bool:
        try:
            replace_text(self._path / file, f"{line}\n", mode)
        except OSError as error:
            self._log.warning(f"cannot write {self._path / file}: {error.strerror}")
            return False
        return True


def _is_same_file(descriptor: int, path: Path) -> bool:
    return path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())
