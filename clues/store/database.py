"""Opens the database, migrates its schema, and turns SQLite's errors into plain messages."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from clues.base.errors import CluesError
from clues.store.migrations import MIGRATIONS

FILE_NAME = "clues.db"
_APPLICATION_ID = int.from_bytes(b"CLUE", "big")
_LOCK_WAIT = 10  # seconds


class StoreError(CluesError):
    """The database cannot be read or written. What was stored before is unharmed."""


class DiskError(StoreError):
    """The file is sound, but the disk is full, failing or locked. Worth trying again."""


class Database:
    """One connection, for one thread at a time.

    `create` makes the folder and the file if need be, checks every page, and migrates.
    Without it, the database must exist and be of this version.
    """

    def __init__(self, state_dir: str | Path, *, create: bool = False) -> None:
        self.path = Path(state_dir).absolute() / FILE_NAME
        self._shared: sqlite3.Connection | None = None
        # A writer must not depend on room in /tmp, and a report's sort must not fill the memory.
        self._scratch = "MEMORY" if create else "FILE"
        with self._translated_errors():
            if create:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                if not create:
                    raise StoreError(f"no database at {self.path}: the daemon has not run there")
                # Touch only a new file: closing any descriptor of a file drops this process's locks
                # on it.
                self.path.touch(mode=0o600)
            if not os.access(self.path, os.R_OK):
                raise StoreError(f"no permission to read {self.path}: run as the daemon's user")
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._shared:
            self._shared.close()
            self._shared = None

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        """A transaction in which every query sees the same snapshot."""
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """When the block ends, all of it is on disk, or none of it and StoreError is raised."""
        return self._transaction("BEGIN IMMEDIATE")

    def damaged(self, detail: object) -> StoreError:
        return StoreError(
            f"{self.path} is damaged ({detail}) and has been left as it is. Restore a backup, "
            "or move it and its -wal file aside to start with no history, users or exclusions"
        )

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._translated_errors(), self._connection() as sql:
            sql.execute(begin)
            try:
                yield sql
                sql.commit()
            finally:
                sql.rollback()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            self._shared = self._shared or self._connect("NORMAL")
        except sqlite3.OperationalError:
            # Shared access needs a -shm file, which cannot be made on a full disk. Until it can,
            # each transaction opens the database exclusively.
            with closing(self._connect("EXCLUSIVE")) as alone:
                yield alone
        else:
            yield self._shared

    def _connect(self, locking: str) -> sqlite3.Connection:
        sql = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=_LOCK_WAIT,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            sql.executescript(
                f"""PRAGMA locking_mode = {locking}; SELECT count(*) FROM sqlite_master;
                PRAGMA synchronous = FULL; PRAGMA temp_store = {self._scratch};
                PRAGMA journal_size_limit = 8388608"""
            )
        except sqlite3.Error:
            sql.close()
            raise
        return sql

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DiskError(f"cannot use {self.path}: {error.strerror}") from error
        except sqlite3.OperationalError as error:
            # SQLite calls some writes to a full disk, or past a quota, I/O errors.
            hint = " (is the disk full?)" if "I/O" in str(error) else ""
            raise DiskError(f"cannot use {self.path}: {error}{hint}") from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise  # a mistake of ours, not of the file
            raise self.damaged(error) from error

    def _prepare(self, create: bool) -> None:
        with self._translated_errors(), self._connection() as sql:
            version = self._version(sql)
            if create and (finding := sql.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self.damaged(" ".join(finding.split()))
            if version == len(MIGRATIONS):
                return
            if not create:
                raise StoreError(f"{self.path} is not of this version yet: start the daemon once")
            # A changed host rewrites its whole page, so small pages spare the disk.
            sql.executescript("PRAGMA page_size = 1024; PRAGMA journal_mode = WAL")
        with self.writing() as sql:
            for migration in MIGRATIONS[self._version(sql) :]:  # another process may be ahead
                for statement in migration:
                    sql.execute(statement)
            sql.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            sql.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self, sql: sqlite3.Connection) -> int:
        owner, version, tables = sql.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner != _APPLICATION_ID and (owner or version or tables):
            raise StoreError(
                f"{self.path} is another program's database and has been left as it is. "
                "One from CLUES 0.89 is read by `clues import`"
            )
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self.path} was written by a newer clues (database version {version}; "
                f"this one reads up to {len(MIGRATIONS)}). Upgrade clues, or restore a backup"
            )
        return int(version)
