"""Calls the daemon, finding its address, its certificate and a credential."""

from __future__ import annotations

import getpass
import hashlib
import http.client
import json
import os
import sys
import xmlrpc.client
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional, Union
from urllib.parse import urlsplit
from xml.parsers.expat import ExpatError

from clues.base.errors import CluesError, InputError
from clues.base.text import NOT_IN_XML, plain
from clues.files import read_text, replace_text
from clues.notify import ADDRESS_FILE, find_daemon, tls_context, url_of

if TYPE_CHECKING:
    from clues.config import Config

ADMIN_TOKEN = "admin.token"  # in the state folder
HEARTBEAT_TOKEN = "heartbeat.token"
NOT_AUTHORIZED = 401  # the fault code of a bad credential
FORBIDDEN = 403  # and of a good one that lacks the right
BUSY = 503  # and of a call that is worth trying again
OPEN_TO_LOCAL_USERS = frozenset({"status", "why"})  # with an empty credential
JSON_REPLIES = frozenset(
    {"status", "why", "history", "report", "shed", "all_on_progress", "power_progress", "maintain"}
)

File = Union[str, Path]


class Refused(CluesError):
    """A call was turned down, with this fault code."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def password_digest(password: str) -> str:
    """The digest that is sent to the daemon in place of a password."""
    return hashlib.sha1(password.encode(errors="surrogateescape")).hexdigest()


def read_credential(path: File, kind: str = "plain") -> str:
    """A file's first line: a whole credential, or `user:secret` of the given kind."""
    line = read_text(Path(path)).strip().partition("\n")[0].strip()
    return f"{kind}:{line}" if line.count(":") == 1 else line


def keep_login(token_file: Path, token: str) -> None:
    token_file.parent.mkdir(mode=0o700, exist_ok=True)
    replace_text(token_file, token.partition(":")[2] + "\n", 0o600)


def connect(config: Config, token_file: Optional[File] = None, timeout: float = 60) -> Client:
    server = config.server
    url = find_daemon(
        server.host, server.port, bool(server.tls_cert), server.server_names, server.state_dir
    )
    return Client(
        url,
        token_file,
        server.tls_ca,
        timeout,
        certificate=server.tls_cert,
        state_dir=server.state_dir,
    )


def connect_by_default() -> Client:
    """With no configuration to go by: the address that a daemon left in the usual state folder."""
    from clues.config.server import ServerSettings

    usual = ServerSettings()
    try:
        url = read_text(Path(usual.state_dir, ADDRESS_FILE)).strip()
    except InputError:
        url = url_of(usual.host, usual.port, tls=False)
    return Client(os.environ.get("CLUES_URL") or url)


class Client:
    def __init__(
        self,
        url: str,
        token_file: Optional[File] = None,
        ca_file: Optional[File] = None,
        timeout: float = 60,
        *,
        certificate: str = "",
        state_dir: str = "",
    ) -> None:
        self.url = url
        self._token_file = token_file
        self._trust = (str(ca_file or ""), certificate)
        self._timeout = timeout
        self._admin_token = Path(state_dir, ADMIN_TOKEN) if state_dir else None

    def call(self, method: str, *args: object) -> Any:
        """Call a method that takes a credential."""
        # A year of a large cluster at hourly prices takes the better part of a minute.
        timeout = self._timeout * (10 if method == "report" else 1)
        is_open = method in OPEN_TO_LOCAL_USERS
        for credential in self._credentials(skip_unusable=is_open):
            try:
                reply = self.send(method, credential, *args, timeout=timeout)
            except Refused as refusal:
                if refusal.code != NOT_AUTHORIZED and not (is_open and refusal.code == FORBIDDEN):
                    raise
            else:
                return json.loads(reply) if method in JSON_REPLIES else reply
        if self._token_file:
            advice = f"it does not accept {self._token_file}"
        else:
            advice = f"read access to its {self._admin_token or ADMIN_TOKEN} or a login is needed"
        raise Refused(NOT_AUTHORIZED, f"not authorized by the daemon at {self.url}: {advice}")

    def new_job(
        self, manager: str, count: int, whole_cluster: bool, spec: str = "", wait: bool = True
    ) -> int:
        method, timeout = ("new_job", None) if wait else ("announce", self._timeout)
        return int(self.send(method, manager, count, whole_cluster, spec, timeout=timeout))

    def send(self, method: str, *args: Any, timeout: Optional[float] = 60) -> Any:
        """Call a method with exactly these arguments."""
        try:
            body = xmlrpc.client.dumps(args, method, allow_none=True)
        except OverflowError:
            raise CluesError("a number is too large to send") from None
        if unfit := NOT_IN_XML.search(body):
            shown = plain(unfit[0])
            raise InputError(f"an argument holds {shown}, a control character or not UTF-8 text")
        try:
            with closing(self._connection(timeout)) as connection:
                connection.request("POST", "/RPC2", body.encode(), {"Content-Type": "text/xml"})
                response = connection.getresponse()
                data = response.read()
            if response.status != 200:
                said = data[:300].decode(errors="replace").strip()
                raise CluesError(f"{self.url} answered {response.status}: {said}")
            return xmlrpc.client.loads(data)[0][0]
        except xmlrpc.client.Fault as fault:
            raise Refused(fault.faultCode, fault.faultString) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or error
            raise CluesError(f"no daemon answers at {self.url}: {cause}") from None
        except (ExpatError, xmlrpc.client.ResponseError, IndexError):
            raise CluesError(f"what answers at {self.url} is not a clues daemon") from None

    def _connection(self, timeout: Optional[float]) -> http.client.HTTPConnection:
        url = urlsplit(self.url)
        if url.scheme == "http":
            return http.client.HTTPConnection(url.netloc, timeout=timeout)
        if url.scheme != "https":
            raise CluesError(f"{self.url!r} is not an address such as http://127.0.0.1:8000")
        try:
            context = tls_context(*self._trust)
        except OSError as error:
            name = self._trust[0] or self._trust[1]
            raise CluesError(f"cannot load the certificate {name}: {error.strerror}") from None
        return http.client.HTTPSConnection(url.netloc, timeout=timeout, context=context)

    def _credentials(self, skip_unusable: bool) -> Iterator[str]:
        """Each credential worth trying. Files are read anew, as a restart changes the token."""
        if self._token_file:
            yield read_credential(self._token_file)
            return
        home = Path(os.path.expanduser("~/.clues"))
        for path, kind in (
            (self._admin_token, "token"),
            (home / "clues_token", "token"),
            (os.environ.get("CLUES_AUTH") or home / "clues_auth", "plain"),
        ):
            if path and os.path.isfile(path) and os.access(path, os.R_OK):
                try:
                    credential = read_credential(path, kind)
                except InputError:
                    if not skip_unusable:
                        raise
                else:
                    if not (skip_unusable and NOT_IN_XML.search(credential)):
                        yield credential
        yield ""  # enough to look, on the daemon's machine, and for everything where auth is off
        if sys.stdin and sys.stdin.isatty():
            yield self._log_in(home / "clues_token")

    def _log_in(self, token_file: Path) -> str:
        user = getpass.getuser()
        try:
            password = getpass.getpass(f"clues password for {user}: ")
        except EOFError:
            return ""
        accepted, token = self.send("init_session", f"plain:{user}:{password_digest(password)}")
        if accepted:
            try:
                keep_login(token_file, token)
            except OSError as error:
                print(f"clues: cannot keep the login in {token_file}: {error}", file=sys.stderr)
        return str(token)
