"""Who a credential belongs to. All of this runs on the caller's own thread."""

from __future__ import annotations

import hashlib
import hmac
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple, Optional

from clues.client import BUSY, Refused
from clues.config.server import ServerSettings
from clues.daemon import passwords
from clues.daemon.log import Log
from clues.daemon.state_folder import new_token
from clues.store import Database, Role, StoreError, User, Users

# After a wrong password, the next try has to wait this many seconds.
FAILURE_DELAY = 0.5
_LOGIN_TIMEOUT = 30
_LOGINS_WAITING = 256  # for one caller and user
_LONGEST_CREDENTIAL = 512


class Credential(NamedTuple):
    kind: str
    user: str
    secret: str


class Login(NamedTuple):
    user: str
    role: Role
    token: str = ""


def parse_credential(text: object) -> Optional[Credential]:
    if not isinstance(text, str) or len(text) > _LONGEST_CREDENTIAL:
        return None
    parts = text.split(":")
    return Credential(*parts) if len(parts) == 3 and parts[0] in ("plain", "token") else None


def _fingerprint(text: str) -> str:
    """Tokens are long and random, so a quick hash is enough."""
    return hashlib.sha256(text.encode()).hexdigest()


class Auth:
    def __init__(
        self, server: Callable[[], ServerSettings], own_tokens: Mapping[str, Role], log: Log
    ) -> None:
        self._server = server
        self._own_tokens = own_tokens
        self._log = log
        self._database: Optional[Database] = None
        self._database_lock = threading.Lock()
        # Only one password is hashed at a time, so guessing can use at most one core.
        self._hashing = threading.Lock()
        self._turns = _LoginQueues()
        # Old clients send the password with every call. Only the first pays for the slow hash.
        self._pepper = secrets.token_hex(20)
        self._verified: dict[str, str] = {}

    def check(self, text: object, caller: str, session: Optional[bool] = False) -> Optional[Login]:
        """Returns who the credential belongs to, or None if it is not valid.

        `session` says what a correct password does to the user's login token: True replaces it with
        a new one, False revokes it, and None leaves it alone, as a browser's login should.
        """
        if not self._server().auth:
            return Login("anonymous", Role.ADMIN)
        credential = parse_credential(text)
        if credential is None:
            return None
        if credential.kind == "token":
            return self._by_token(credential)
        user = self._by_password(credential, caller)
        if user is None:
            self._log.warning(f"a login as {credential.user!r} from {caller} failed", "login")
            return None
        token = new_token(user.name) if session else ""
        if token and not self._keep_token(user, _fingerprint(token)):
            return None
        if session is False and user.token_hash:
            with suppress(StoreError):  # a full disk must not lock anyone out
                self._keep_token(user, "")
        return Login(user.name, user.role, token)

    def close(self) -> None:
        if self._database_lock.acquire(timeout=1):
            if self._database:
                self._database.close()
            self._database = None
            self._database_lock.release()

    def _by_token(self, credential: Credential) -> Optional[Login]:
        name = credential.user.lower()
        token = f"token:{name}:{credential.secret}"
        for own, role in self._own_tokens.items():
            if hmac.compare_digest(token.encode(), own.encode()):
                return Login(name, role, token)
        user = self._user(name)
        if user is None or time.time() >= user.token_expires:
            return None
        if not hmac.compare_digest(_fingerprint(token), user.token_hash):
            return None
        life = self._server().token_life
        # The expiry is saved only if it has moved noticeably, so a burst of calls writes once.
        if abs(time.time() + life - user.token_expires) > life / 1000:
            with suppress(StoreError), self._users() as users:
                # Another login may have replaced the token since it was read.
                if (now := users.get(name)) and now.token_hash == user.token_hash:
                    users.set_token(user, user.token_hash, time.time() + life)
        return Login(user.name, user.role, token)

    def _by_password(self, credential: Credential, caller: str) -> Optional[User]:
        name = credential.user.lower()
        # All unknown user names share one queue, so that they cannot crowd out a real user.
        with self._turns.take(caller, name if self._user(name) else ""):
            user = self._user(name)
            stored = user.password_hash if user else ""
            proof = _fingerprint(f"{self._pepper}:{stored}:{credential.secret}")
            if hmac.compare_digest(proof, self._verified.get(name, "")):
                return user
            with _acquired(self._hashing):
                right = passwords.matches(credential.secret, stored)
            if right:
                self._verified[name] = proof
                return user
            time.sleep(FAILURE_DELAY)
            return None

    def _user(self, name: str) -> Optional[User]:
        with self._users() as users:
            return users.get(name)

    def _keep_token(self, user: User, fingerprint: str) -> bool:
        with self._users() as users:
            return users.set_token(user, fingerprint, time.time() + self._server().token_life)

    @contextmanager
    def _users(self) -> Iterator[Users]:
        with _acquired(self._database_lock):
            self._database = self._database or Database(self._server().state_dir)
            yield Users(self._database)


@contextmanager
def _acquired(lock: threading.Lock) -> Iterator[None]:
    if not lock.acquire(timeout=_LOGIN_TIMEOUT):
        raise Refused(BUSY, "too many logins are waiting; try again")
    try:
        yield
    finally:
        lock.release()


class _LoginQueues:
    """One password is tried at a time for each caller and user, so guesses cannot overlap.

    Nothing is remembered afterwards, so nobody is ever locked out.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: Counter[tuple[str, str]] = Counter()
        self._turns: dict[tuple[str, str], threading.Lock] = {}

    @contextmanager
    def take(self, caller: str, user: str) -> Iterator[None]:
        key = caller, user
        with self._lock:
            if self._waiting[key] >= _LOGINS_WAITING:
                raise Refused(BUSY, f"{_LOGINS_WAITING} logins are already waiting; try again")
            self._waiting[key] += 1
            turn = self._turns.setdefault(key, threading.Lock())
        try:
            with _acquired(turn):
                yield
        finally:
            with self._lock:
                self._waiting[key] -= 1
                if not self._waiting[key]:
                    del self._waiting[key], self._turns[key]
