"""The limits on time and on work at once, with the waits cut short."""

import threading
import xmlrpc.client
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from clues.client import Refused
from clues.config import Hook, parse
from clues.daemon import auth, handler, hooks, passwords, web
from clues.daemon.calls import Dispatcher
from clues.daemon.listener import Listener
from clues.daemon.log import Log
from clues.daemon.ration import Ration
from tests.support.raw_http import add_user, answer, exchange, post, send
from tests.support.scripts import eventually, write_script

CONFIG = parse("[manager batch]", "clues.conf")


class Stalled:
    """The HTTP server of a daemon whose work waits until `go` is set."""

    def __init__(self):
        self.config, self.tls, self.lines, self.begun = CONFIG, None, [], []
        self.go, self.ration = threading.Event(), Ration()
        self.log = Log(self.lines.append)
        self.listener = Listener("127.0.0.1", 0, False, self.log)
        self.url = f"http://127.0.0.1:{self.listener.port}"
        self.listener.start(
            handler.HttpServer(self, Dispatcher([self.slow, self.fill], self.log)).serve
        )

    def slow(self, caller, padding):
        self.begun.append(caller)
        return self.go.wait(120)

    def slow_page(self, path, source, viewer):
        self.slow(path, "")
        return 200, {}, b""

    def fill(self, caller, size):
        self.begun.append(caller)
        return bytes(size)


@pytest.fixture
def daemon():
    daemon = Stalled()
    yield daemon
    daemon.go.set()
    daemon.listener.close()
    daemon.log.close()


def call(method, argument):
    return post(xmlrpc.client.dumps((argument,), method).encode())


def test_a_client_that_does_not_take_its_reply_is_cut_off(daemon, monkeypatch):
    monkeypatch.setattr(handler, "REPLY_TIME", 0.1)
    size = 64 * 2**20  # more than the kernel will buffer
    deaf = send(daemon, call("fill", size))
    eventually(lambda: daemon.begun and not daemon.listener.busy)
    with deaf, deaf.makefile("rb") as stream:
        assert len(stream.read()) < size


@pytest.mark.parametrize("what", ["large calls", "pages"])
def test_three_large_calls_or_pages_of_one_caller_are_served_at_once(daemon, monkeypatch, what):
    monkeypatch.setattr(web, "respond", daemon.slow_page)
    monkeypatch.setattr(handler, "_TURN_TIME", 0.5)
    daemon.config = parse("[server]\nauth = off\n[manager batch]", "clues.conf")
    request = call("slow", "x" * 40_000) if what == "large calls" else b"GET / HTTP/1.0\r\n\r\n"
    served = [send(daemon, request) for _ in range(3)]
    eventually(lambda: len(daemon.begun) == 3)
    assert exchange(daemon, request) == (503, f"too many {what} at once; try again\n".encode())
    assert exchange(daemon, call("fill", 1)) == (200, b"\0")
    daemon.go.set()
    assert [answer(each)[0] for each in (*served, send(daemon, request))] == [200] * 4


def test_pages_with_no_login_are_made_one_at_a_time(daemon, monkeypatch):
    monkeypatch.setattr(web, "respond", daemon.slow_page)
    monkeypatch.setattr(handler, "_TURN_TIME", 0.1)
    first = send(daemon, b"GET / HTTP/1.0\r\n\r\n")
    eventually(lambda: daemon.begun)
    status, text = exchange(daemon, b"GET /metrics HTTP/1.0\r\n\r\n")
    assert status == 503 and b"with no login" in text
    daemon.go.set()
    assert answer(first)[0] == 200


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [("_LOGINS_WAITING", 1, "1 logins are already"), ("_LOGIN_TIMEOUT", 1, "too many logins")],
)
def test_logins_queue_only_so_far_and_lock_nobody_out(
    daemon, tmp_path, monkeypatch, limit, value, words
):
    credential = add_user(SimpleNamespace(state_dir=tmp_path), "al")
    server = parse(f"[server]\nstate_dir = {tmp_path}\n[manager batch]", "clues.conf").server
    logins = auth.Auth(lambda: server, {}, daemon.log)
    monkeypatch.setattr(auth, limit, value)
    monkeypatch.setattr(passwords, "matches", daemon.slow)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(logins.check, credential, "127.0.0.1")
        eventually(lambda: daemon.begun)
        with pytest.raises(Refused, match=words) as refusal:
            logins.check(credential, "127.0.0.1")
        daemon.go.set()
    assert refusal.value.code == 503
    assert first.result().user == logins.check(credential, "127.0.0.1").user == "al"
    logins.close()


def hooks_of(daemon, script, wait):
    config = SimpleNamespace(settings=CONFIG.settings, hooks={"POWERON": Hook(str(script), wait)})
    return hooks.Hooks(lambda: config, daemon.log)


def test_a_hook_that_hangs_is_killed_and_logged(daemon, tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "TIME_LIMIT", 0.1)
    hooks_of(daemon, write_script(tmp_path / "hook", "exec sleep 90"), True).run("POWERON", "n1")
    eventually(lambda: daemon.lines)
    assert "hook POWERON for n1" in daemon.lines[0] and "0.1s" in daemon.lines[0]


def test_hooks_past_the_backlog_are_skipped_and_logged(daemon, monkeypatch):
    monkeypatch.setattr(hooks, "_BACKLOG", 2)
    monkeypatch.setattr(hooks, "run_program", lambda argv, *_, **__: daemon.slow(argv[1], ""))
    runner = hooks_of(daemon, "hook", False)
    for node in "abcde":
        runner.run("POWERON", node)
    daemon.go.set()
    eventually(lambda: daemon.lines and not runner.pool.unfinished)
    assert "too many hooks are waiting" in daemon.lines[0]
    assert {"a", "b"} <= set(daemon.begun) and "e" not in daemon.begun
