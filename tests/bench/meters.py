"""What reading the meters costs: the daemon's own reader, against BMCs in other processes.

python3 -m tests.bench.meters                # 10,000 Redfish nodes over TLS, for three minutes
python3 -m tests.bench.meters --delay 1      # each answer takes a second, as on a slow BMC
python3 -m tests.bench.meters --dying 0.5    # half of the BMCs stop answering after one round
python3 -m tests.bench.meters --curve secp384r1
python3 -m tests.bench.meters --power ipmi   # or script
"""

import argparse
import asyncio
import contextlib
import json
import math
import multiprocessing
import os
import re
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from clues.cli.serve import _size_process
from clues.config import parse
from clues.daemon.log import Log
from clues.daemon.meters import MeterReader, MeterSurroundings
from clues.process import guard_programs, kill_all
from tests.support import meters
from tests.support.bmcs import SYSTEMS, bound_socket, ipmi_sim, login
from tests.support.scripts import write_script

MOST_CORES = 0.5
SERVERS = 4  # processes for the Redfish BMCs


def address(number):
    return f"127.1.{number // 250}.{number % 250 + 1}"


def serve_redfish(listeners, folder, args, dying, deaths_begun):
    """Many BMCs in one process. One that has died takes a connection and then says nothing."""
    pages = meters.server(EnvironmentMetrics=meters.metrics(374, EnergykWh=36.1))
    pages[f"{SYSTEMS}/1"]["PowerState"] = "On"
    pages[SYSTEMS] = {"Members": meters.to(f"{SYSTEMS}/1")}
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "bmc.pem", folder / "bmc.key")
    tls.set_ecdh_curve(args.curve)

    def talk(plain):
        """Yields the seconds to wait, or None to wait for the client."""
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while deaths_begun.value and plain.getsockname()[0] in dying:
            yield
            if not plain.recv(4096):
                return
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        secure = tls.wrap_bio(incoming, outgoing, server_side=True)
        while True:
            yield
            if not incoming.write(plain.recv(4096)):
                return
            with contextlib.suppress(ssl.SSLWantReadError):
                body = json.dumps(pages[secure.read(4096).split()[1].decode()]).encode()
                yield args.delay
                secure.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
            plain.sendall(outgoing.read())

    def advance(plain, conversation):
        loop.remove_reader(plain.fileno())
        try:
            seconds = next(conversation)
        except (StopIteration, OSError):
            return plain.close()
        if seconds is None:
            return loop.add_reader(plain.fileno(), advance, plain, conversation)
        return loop.call_later(seconds, advance, plain, conversation)

    def accept(listener):
        plain = listener.accept()[0]
        advance(plain, talk(plain))

    # asyncio's own TLS would cost more than the reader that is being measured.
    loop = asyncio.new_event_loop()
    for each in listeners:
        loop.add_reader(each.fileno(), accept, each)
    loop.run_forever()


@contextlib.contextmanager
def redfish(folder, names, args, dying, deaths_begun):
    """Each BMC has its own address. They share a pinned RSA certificate, as from a factory."""
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=bmc -out bmc.pem -keyout bmc.key"
    subprocess.run(["openssl", *options.split()], cwd=folder, check=True, capture_output=True)
    listeners = [socket.create_server((address(number), 0)) for number in range(len(names))]
    places = {name: each.getsockname() for name, each in zip(names, listeners)}
    (folder / "bmcs").write_text("".join(f"{n} {ip}:{port}\n" for n, (ip, port) in places.items()))
    rest = (folder, args, {places[name][0] for name in dying}, deaths_begun)
    process = multiprocessing.get_context("fork").Process
    shares = (listeners[first::SERVERS] for first in range(SERVERS))
    servers = [process(target=serve_redfish, args=(share, *rest)) for share in shares]
    for server in servers:
        server.start()
    for each in listeners:
        each.close()
    try:
        time.sleep(3)  # for them to start, and for the files to count as settled
        yield {"bmc_table": "bmcs", "bmc_ca_file": "bmc.pem", **login(folder)}
    finally:
        for server in servers:
            server.kill()
            server.join()


@contextlib.contextmanager
def ipmi(folder, *_):
    """The real ipmitool, with a simulator for each of some turns in a row."""
    with contextlib.ExitStack() as stack:
        chassis, bmcs = write_script(folder / "chassis", "echo power:1"), []
        for number in range(16):
            with bound_socket(socket.SOCK_DGRAM) as free:
                port = free.getsockname()[1]
            stack.enter_context(ipmi_sim(folder / f"sim{number}", port, chassis))
            bmcs.append(stack.enter_context(meters.DcmiProxy(port)).address)
        (folder / "bmcs").write_text("".join(f"n{n} {bmcs[n % 16]}\n" for n in range(10_000)))
        yield {"bmc_table": "bmcs", "bmc_cipher": 1, **login(folder)}


@contextlib.contextmanager
def script(folder, *_):
    write_script(folder / "bin/powerwatts", "echo 197")
    yield {}


def status(key):
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(config, names, healthy, args, deaths_begun):
    """Prints a line for each round, and returns the most cores that one took.

    The first is left out of that, since it also finds each meter and each pinned certificate.
    """
    counts = {"healthy": 0, "failed": 0}

    def post(event):
        for reading in event.readings:
            counts["healthy"] += reading.host in healthy and not reading.problem
            counts["failed"] += bool(reading.problem)

    log, most_cores = Log(print), 0
    config.driver_for(names[0]).boot_problem(names[0])  # a daemon has the table loaded anyway
    resident = status("VmRSS")
    reader = MeterReader(MeterSurroundings(time.time, lambda: names, lambda _: False, post, log))
    reader.follow(config, frozenset(config.power))
    print("round  healthy read  failed  cores  ms each  programs' ms each  threads  added MiB")
    for number in range(1, args.rounds + 1):
        before, most_threads, most_resident = os.times(), 0, 0
        counts.update(healthy=0, failed=0)
        while os.times().elapsed < before.elapsed + args.interval:
            time.sleep(0.25)
            most_threads = max(most_threads, status("Threads"))
            most_resident = max(most_resident, status("VmRSS"))
        user, system, *children, elapsed = (now - then for now, then in zip(os.times(), before))
        tries, cores = max(1, sum(counts.values())), (user + system) / elapsed
        most_cores = max(most_cores, cores) if number > 1 else 0
        print(
            f"{number:5} {counts['healthy']:13} {counts['failed']:7} {cores:6.2f} "
            f"{1000 * (user + system) / tries:8.2f} {1000 * sum(children) / tries:18.1f} "
            f"{most_threads:8} {(most_resident - resident) / 1024:10.1f}",
            flush=True,
        )
        deaths_begun.value = True
    reader.stop()
    kill_all()
    log.close()
    return most_cores


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--power", choices=("redfish", "ipmi", "script"), default="redfish")
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--interval", type=float, default=60)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--delay", type=float, default=0, help="seconds for each Redfish answer")
    parser.add_argument("--dying", type=float, default=0, help="a share of the Redfish BMCs")
    parser.add_argument("--curve", default="prime256v1", help="of the BMCs' key exchange")
    args = parser.parse_args()
    _size_process()
    names = [f"n{number}" for number in range(args.nodes)]
    dying = names[: math.ceil(args.dying * args.nodes)]
    deaths_begun = multiprocessing.RawValue("b", False)
    bmcs = {"redfish": redfish, "ipmi": ipmi, "script": script}[args.power]
    with TemporaryDirectory(prefix="clues-bench-") as temporary:
        folder = Path(temporary)
        with bmcs(folder, names, args, dying, deaths_begun) as keys:
            guard_programs()
            keys |= {"power": args.power, "meter_interval": f"{args.interval}s"}
            text = "[server]\nbin_dir = bin\n[policy]\n"
            text += "".join(f"{key} = {value}\n" for key, value in keys.items())
            config = parse(text, folder / "clues.conf")
            cores = measure(config, names, set(names) - set(dying), args, deaths_begun)
    return int(cores > MOST_CORES)


if __name__ == "__main__":
    sys.exit(main())
