"""How submit hooks call the daemon: quick to start, and harmless whatever happens to it.

This runs at every submission, so it imports neither `xmlrpc` nor the configuration's parser,
which together take several times as long to load as the interpreter does to start.
"""

from __future__ import annotations

import _thread
import os
import socket
import sys

from clues import quick_config

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl
    from collections.abc import Callable, Sequence

ADDRESS_FILE = "address"  # in the state folder, written by the daemon
TIMEOUT = 0.5  # seconds that a stopped or hung daemon may cost a submission


def url_of(host: str, port: int, tls: bool) -> str:
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def find_daemon(host: str, port: int, tls: bool, names: Sequence[str], state_dir: str) -> str:
    """The URL of the daemon that has these [server] settings."""
    if os.environ.get("CLUES_URL"):
        return os.environ["CLUES_URL"]
    if port == 0:
        try:
            with open(os.path.join(state_dir, ADDRESS_FILE)) as file:
                port = int(file.read().rpartition(":")[2])
        except (OSError, ValueError):
            pass  # no daemon has run here, which the failed call will say
    loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host)
    if loopback:
        host = names[0] if tls and names else loopback
    return url_of(host, port, tls)


def tls_context(ca_file: str, own_certificate: str = "") -> ssl.SSLContext:
    """Trusts `ca_file` alone, or else the system's authorities and the daemon's certificate."""
    import ssl

    context = ssl.create_default_context(cafile=ca_file or None)
    if not ca_file and os.access(own_certificate, os.R_OK):
        context.load_verify_locations(own_certificate)
    return context


def poke(manager: str = "") -> None:
    """Have the daemon read this manager's queue now, or with no name every queue."""
    _in_time(lambda: _send(_new_job(manager, 0, "")).close())


def announce(manager: str, count: int, spec: str = "") -> None:
    """Call `new_job`, and wait for its answer for as long as the daemon is healthy."""
    sent: list[socket.socket] = []
    if not _in_time(lambda: sent.append(_send(_new_job(manager, count, spec)))):
        return
    with sent[0] as call:
        pause = 0.1
        while not _answered(call, pause) and _in_time(_check_health):
            pause = 1.0


def main(arguments: Sequence[str]) -> None:
    """`prologue [MANAGER [COUNT [SPEC]]]`."""
    manager, count, spec = [*arguments, "", "", ""][:3]
    if manager in ("-h", "--help"):
        print("usage: prologue [MANAGER [COUNT [SPEC]]]")
    elif count.isdecimal() and len(count) < 10 and int(count):
        announce(manager, int(count), spec)
    else:
        poke(manager)


def _in_time(work: Callable[[], object]) -> bool:
    """Whether `work` succeeded in time. It has a thread, since a name look-up has no timeout."""
    ended = _thread.allocate_lock()
    results = []

    def attempt() -> None:
        try:
            results.append(work())
        except Exception as error:
            if os.environ.get("CLUES_DEBUG"):
                print(f"clues: {error}", file=sys.stderr)
        ended.release()

    ended.acquire()
    try:
        _thread.start_new_thread(attempt, ())
    except RuntimeError:  # the user is at their limit of processes
        return False
    return ended.acquire(timeout=TIMEOUT) and bool(results)


def _answered(call: socket.socket, seconds: float) -> bool:
    call.settimeout(seconds)
    try:
        call.recv(4096)
    except OSError as error:
        return not isinstance(error, socket.timeout)
    return True


def _check_health() -> None:
    with _send(b"GET /healthz HTTP/1.0\r\n\r\n") as probe:
        if b" 200 " not in probe.recv(64):
            raise OSError("the daemon is not healthy")


def _new_job(manager: str, count: int, spec: str) -> bytes:
    name, spec = (
        text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        for text in (manager, spec)
    )
    values = (name, f"<int>{count}</int>", "<boolean>0</boolean>", spec)
    params = "".join(f"<param><value>{value}</value></param>" for value in values)
    call = f"<methodCall><methodName>new_job</methodName><params>{params}</params></methodCall>"
    body = call.encode(errors="replace")
    head = f"POST /RPC2 HTTP/1.0\r\nContent-Type: text/xml\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def _send(request: bytes) -> socket.socket:
    server = quick_config.sections()["server"]
    url = find_daemon(
        server.get("host", "127.0.0.1"),
        int(server.get("port", 8000)),
        bool(server.get("tls_cert")),
        server.get("server_names", "").replace(",", " ").split(),
        server["state_dir"],
    )
    scheme, _, rest = url.partition("://")
    address = rest.partition("/")[0]
    if address.endswith("]") or ":" not in address:
        address += ":443" if scheme == "https" else ":80"
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    # As bytes, the name needs no IDNA codec, which is slow to import.
    call = socket.create_connection((host.encode(), int(port)), TIMEOUT)  # type: ignore[arg-type]
    if scheme == "https":
        context = tls_context(server.get("tls_ca", ""), server.get("tls_cert", ""))
        call = context.wrap_socket(call, server_hostname=host)
    call.sendall(request)
    return call
