"""BMCs on loopback: a Redfish mock with the faults of real ones, and OpenIPMI's simulator."""

import base64
import contextlib
import itertools
import json
import socket
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from clues.power.choice import make_driver
from clues.power.meters.choice import make_meter
from clues.power.settings import PowerSettings
from tests.support.scripts import eventually

PASSWORD = "s3cret-pass"
SYSTEMS = "/redfish/v1/Systems"
# The drivers remember some things by address, so no two mocks of one run may share one.
_ports_used = set()


def driver(folder, **keys):
    return make_driver(PowerSettings(**keys), folder / "bin")


def meter(folder, **keys):
    return make_meter(PowerSettings(**keys), folder / "bin")


def login(folder, password=PASSWORD, user="admin"):
    """The configuration's keys for a login."""
    (folder / "password").write_text(f"{password}\n")
    return {"bmc_user": user, "bmc_password_file": str(folder / "password")}


def bound_socket(kind=socket.SOCK_STREAM):
    """A port of our own, on which nothing answers."""
    while True:
        held = socket.socket(socket.AF_INET, kind)
        held.bind(("127.0.0.1", 0))
        if (port := held.getsockname()[1]) not in _ports_used:
            _ports_used.add(port)
            return held
        held.close()


def address_of(held):
    return "{}:{}".format(*held.getsockname())


class Redfish(ThreadingHTTPServer):
    """One BMC. `intercept(method, path)` may return (status, body[, headers]) to answer instead."""

    def __init__(self, cert, key, state="Off"):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = bound_socket()
        self.socket.listen(64)
        self.address = address_of(self.socket)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(cert, key)
        self.state = state
        self.systems = ["1"]
        self.reset_types = {"ResetType@Redfish.AllowableValues": ["On", "ForceOff"]}
        self.reset_types["ResetType@Redfish.AllowableValues"].append("GracefulShutdown")
        self.requests, self.resets = [], []
        self.sessions = self.refused_logins = 0
        self.intercept = lambda method, path: None
        self.knows_host = lambda host: True
        self.connections = self.given_up = 0
        self.keeps_alive = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client):
        self.connections += 1
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), self.tls.wrap_socket(request, server_side=True) as tls:
            super().finish_request(tls, client)

    def allow(self, *types):
        self.reset_types = {"ResetType@Redfish.AllowableValues": types}

    def apply(self, kind):
        toggled = "On" if self.state == "Off" else "Off"
        self.state = {"On": "On", "ForceOn": "On", "PushPowerButton": toggled}.get(kind, "Off")

    def resource(self, path):
        """Anything more that it serves at this path."""

    def answer(self, method, path, body, authorization):
        self.requests.append((method, path))
        if method == "POST" and path.endswith("/Sessions"):
            self.sessions += 1
            return (201, {}, {"X-Auth-Token": "t"}) if self.sessions <= 8 else (503, {})
        if authorization != "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode():
            self.refused_logins += 1
            return 401, {}
        if method == "POST":
            self.resets.append(json.loads(body)["ResetType"])
        if reply := self.intercept(method, path):
            return reply
        if path == SYSTEMS:
            return 200, {"Members": [{"@odata.id": f"{SYSTEMS}/{s}"} for s in self.systems]}
        for system in (f"{SYSTEMS}/{name}" for name in self.systems):
            reset = {"target": f"{system}/Actions/ComputerSystem.Reset", **self.reset_types}
            if (method, path) == ("GET", system):
                switch = {"PowerState": self.state, "Actions": {"#ComputerSystem.Reset": reset}}
                return 200, switch | (self.resource(path) or {})
            if (method, path) == ("POST", reset["target"]):
                self.apply(self.resets[-1])
                return 204, b""
        if found := self.resource(path):
            return 200, found
        return 404, {"error": {"message": "no such thing"}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.server.knows_host(self.headers["Host"]):
            self.send_error(400)
            return
        login = self.headers["Authorization"]
        status, body, *headers = self.server.answer(self.command, self.path, sent, login)
        if status == "hang up":
            self.close_connection = True
            return
        if status == "wait":  # until the client hangs up
            with contextlib.suppress(OSError):
                self.rfile.read()
            self.server.given_up += 1
            return
        if status == "trickle":
            for byte in itertools.chain(b"HTTP/1.0 200 OK\r\nX: ", itertools.repeat(120, 5000)):
                self.wfile.write(bytes([byte]))
                time.sleep(0.02)
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        if self.server.keeps_alive:
            self.protocol_version, self.close_connection = "HTTP/1.1", False
            headers = [{"Content-Length": len(data), **dict(*headers)}]
        self.send_response(status)
        for name, value in dict(*headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


_LAN = """name "bmc"
set_working_mc 0x20
  startlan 1
    addr 127.0.0.1 {port}
    priv_limit admin
    allowed_auths_admin md5
    guid a123456789abcdefa123456789abcdef
  endlan
  chassis_control "{chassis}"
  user 2 true "admin" "{password}" admin 10 md5
  user 3 true "oper" "{password}" operator 10 md5
"""
_BOARD = """mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_enable 0x20
"""


@contextlib.contextmanager
def ipmi_sim(folder, port, chassis, inside=lambda *argv: argv):
    """`chassis` is run with `get power`, `set power 0`, `set power 1` or `set shutdown 1`."""
    folder.mkdir()
    (folder / "lan").write_text(_LAN.format(port=port, chassis=chassis, password=PASSWORD))
    (folder / "emu").write_text(_BOARD)
    command = inside("ipmi_sim", "-n", "-c", folder / "lan", "-f", folder / "emu", "-s", folder)
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as sim:
        try:
            eventually(
                lambda: f":{port} ".encode() in subprocess.check_output(inside("ss", "-lun"))
            )
            yield
        finally:
            sim.kill()
