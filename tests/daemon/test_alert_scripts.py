"""The shipped mail and chat scripts, as an admin copies them, against servers on loopback."""

import base64
import email
import email.policy
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import StreamRequestHandler, TCPServer

import pytest

from tests.support.cluster import ROOT
from tests.support.scripts import write_script
from tests.support.tls import certificate

ALERT = {"code": "boot_failed", "reason": "n[1-2] failed to boot", "nodes": ["n1", "n2"]}
ALERT |= {"ended": False, "id": "1800000000-1", "since": 1_800_000_000, "time": 1_800_000_000}
AWKWARD = "é\r\nBcc: other@example.org\n.\n=?utf-8?q?=0A?= @channel <!here> ``` <http://x|y> &lt;"
SECRET = "T0PSECRET"


@pytest.fixture
def run(tmp_path):
    """Away from the package, and with no way to reach this machine's sendmail or a proxy."""
    write_script(tmp_path / "sendmail", "exit 75")

    def run_script(name, *arguments, alert=ALERT, **env):
        (tmp_path / name).write_bytes((ROOT / "bin" / name).read_bytes())
        return subprocess.run(
            [sys.executable, "-I", tmp_path / name, *arguments],
            input=json.dumps(alert),
            env={"PATH": f"{tmp_path}:{os.defpath}", **env},
            capture_output=True,
            text=True,
            timeout=60,
        )

    return run_script


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def parsed(data):
    return email.message_from_bytes(data, policy=email.policy.default)


def mail_server(said, tls=None):
    class Handler(StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            while line := self.rfile.readline().strip():
                said.append(line)
                self.answer(line.split()[0].upper())

        def answer(self, verb):
            if verb == b"STARTTLS":
                self.wfile.write(b"220 go on\r\n")
                self.request = tls.wrap_socket(self.request, server_side=True)
                self.setup()
                return
            if verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                said.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            offers = b"250-hello\r\n" + b"250-STARTTLS\r\n" * bool(tls) + b"250 AUTH PLAIN"
            answers = {b"EHLO": offers, b"AUTH": b"235 ok", b"QUIT": b"221 bye"}
            self.wfile.write(answers.get(verb, b"250 ok") + b"\r\n")

    return serving(TCPServer(("127.0.0.1", 0), Handler))


def test_mail_by_sendmail_keeps_text_as_text_and_threads_the_end(run, tmp_path):
    write_script(tmp_path / "sendmail", f'echo "$@" > {tmp_path}/argv; cat > {tmp_path}/mail')
    mails = []
    for ended in (False, True):
        alert = ALERT | {"reason": AWKWARD, "nodes": ["n1", "n2\nX-Evil: 1"], "ended": ended}
        assert run("alert-mail", "ops@example.org", alert=alert).returncode == 0
        mails.append(parsed((tmp_path / "mail").read_bytes()))
    begun, over = mails
    assert (tmp_path / "argv").read_text() == "-i -- ops@example.org\n"
    assert (begun["To"], begun["Bcc"], begun["X-Evil"]) == ("ops@example.org", None, None)
    assert "ALERT boot_failed: é Bcc:" in begun["Subject"] and begun["Subject"].isprintable()
    assert "Nodes: n1 n2 X-Evil: 1" in begun.get_content()
    assert "ended boot_failed" in over["Subject"]
    assert over["In-Reply-To"] == begun["Message-ID"] != over["Message-ID"]


def test_mail_by_smtp_with_a_login_needs_a_server_that_is_trusted(run, tmp_path):
    cert, key = certificate(tmp_path)
    tls, said = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(cert, key)
    (tmp_path / "login").write_text(f"clues:{SECRET}\n")
    with mail_server(said, tls) as port:
        options = "a@example.org", "b@example.org", "--smtp", f"127.0.0.1:{port}"
        assert run("alert-mail", *options).returncode == 0
        assert said.count(b"rcpt TO:<b@example.org>") == 1
        assert "n[1-2] failed to boot" in parsed(said[-2]).get_content()
        options += "--login-file", tmp_path / "login"
        refused = run("alert-mail", *options)
        assert refused.returncode == 1 and "certificate" in refused.stderr
        assert not any(line.startswith(b"AUTH") for line in said)
        assert run("alert-mail", *options, SSL_CERT_FILE=str(cert)).returncode == 0
    assert b"AUTH PLAIN " + base64.b64encode(f"\0clues\0{SECRET}".encode()) in said


@pytest.mark.parametrize(("alert", "words"), [(ALERT, "status 75"), ([], "cannot make a mail")])
def test_mail_that_is_not_sent_is_a_failure(run, alert, words):
    done = run("alert-mail", alert=alert)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr


def webhook(posts, status=200):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            posts.append((self.path, self.headers["Content-Type"], json.loads(body)))
            self.send_response_only(status, self.path)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()

    return serving(HTTPServer(("127.0.0.1", 0), Handler))


def test_chat_keeps_text_as_text(run, tmp_path):
    posts = []
    with webhook(posts) as port:
        (tmp_path / "url").write_text(f"http://127.0.0.1:{port}/hooks/{SECRET}\r\n")
        for alert in (ALERT, ALERT | {"reason": AWKWARD, "ended": True}):
            assert run("alert-chat", tmp_path / "url", alert=alert).returncode == 0
    (path, kind, begun), (_, _, over) = posts
    assert (path, kind) == (f"/hooks/{SECRET}", "application/json")
    assert "Alert `boot_failed`" in begun["text"] and ALERT["reason"] in begun["text"]
    title, opening, reason, closing = over["text"].split("\n")
    assert "Ended" in title and opening == closing == "```"
    assert "channel" in reason and not set("@<>`&") & set(reason)


@pytest.mark.parametrize("status", [302, 500])
def test_a_post_that_is_not_taken_is_a_failure_that_keeps_the_url_secret(run, tmp_path, status):
    with webhook([], status) as port:
        (tmp_path / "url").write_text(f"http://127.0.0.1:{port}/{SECRET}")
        done = run("alert-chat", tmp_path / "url")
    assert done.returncode == 1 and str(status) in done.stderr and SECRET not in done.stderr


def test_no_mistake_in_the_url_gives_it_away(run, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        base = f"http://127.0.0.1:{unused.getsockname()[1]}"
        failures = [run("alert-chat", f"{base}/{SECRET}"), run("alert-chat", "url", SECRET)]
        for url in (f"{base}/{SECRET}", f"{base}/\x01{SECRET}", f"{base}{SECRET}", SECRET):
            (tmp_path / "url").write_text(url)
            failures.append(run("alert-chat", tmp_path / "url"))
    for done in failures:
        assert done.returncode and "alert-chat: " in done.stderr
        assert SECRET not in done.stderr + done.stdout and "Traceback" not in done.stderr
