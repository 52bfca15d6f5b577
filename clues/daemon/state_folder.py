"""The lock on the state folder, and the files that give clients the address and the tokens."""

from __future__ import annotations

import fcntl
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from clues.base.errors import CluesError, InputError
from clues.client import read_credential
from clues.daemon.log import Log
from clues.files import replace_text
from clues.notify import ADDRESS_FILE


def new_token(user: str) -> str:
    return f"token:{user}:{secrets.token_hex(20)}"


class StateFolder:
    def __init__(self, path: str, log: Log) -> None:
        self._path = Path(path)
        self._log = log
        self._unwritten: dict[str, tuple[str, int]] = {}
        try:
            # Others may enter, since hooks read the address. Each secret has a mode of its own.
            if not self._path.is_dir():
                self._path.mkdir(mode=0o711, parents=True, exist_ok=True)
                self._path.chmod(0o711)  # whatever our umask
            # The lock is on the folder itself, which needs no room on the disk.
            self._lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise CluesError(f"cannot use the state folder {path}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            taken = isinstance(error, BlockingIOError)
            cause = "another daemon is already running on it" if taken else error.strerror
            raise CluesError(f"cannot lock the state folder {path}: {cause}") from None

    def close(self) -> None:
        os.close(self._lock)

    def token(self, file: str, user: str, renew: bool) -> str:
        """Returns the token in `file`, writing a new one if there is none or `renew` is set.

        If the disk is full, the old token stays valid.
        """
        old = ""
        with suppress(InputError):
            old = read_credential(self._path / file)
        if not re.fullmatch(f"token:{user}:[0-9a-f]{{40}}", old):
            old = ""
        if old and not renew:
            return old
        new = new_token(user)
        if not self._write(file, new, 0o600):
            if old:
                return old
            self._unwritten[file] = new, 0o600
        return new

    def publish(self, url: str) -> None:
        if not self._write(ADDRESS_FILE, url, 0o644):
            self._unwritten[ADDRESS_FILE] = url, 0o644

    def catch_up(self) -> None:
        """Tries again to write the files that could not be written before."""
        for file, (line, mode) in list(self._unwritten.items()):
            with suppress(OSError):
                replace_text(self._path / file, f"{line}\n", mode)
                del self._unwritten[file]

    def _write(self, file: str, line: str, mode: int) -> bool:
        try:
            replace_text(self._path / file, f"{line}\n", mode)
        except OSError as error:
            self._log.warning(f"cannot write {self._path / file}: {error.strerror}")
            return False
        return True
