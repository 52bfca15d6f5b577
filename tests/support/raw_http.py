"""Users and raw HTTP requests for a daemon that a test has started."""

import socket
import subprocess
import xmlrpc.client
from urllib.parse import urlsplit

from clues.client import password_digest
from clues.daemon.passwords import hash_digest
from clues.store import Database, Role, Users

NEW_JOB = xmlrpc.client.dumps(("batch", 1, False), "new_job").encode()


def add_user(cluster, name, role=Role.ADMIN):
    """The credential of a new user whose password is `secret`, under a hash that is quick."""
    digest = password_digest("secret")
    with Database(cluster.state_dir, create=True) as database:
        assert Users(database).add(name, role, hash_digest(digest, rounds=1))
    return f"plain:{name}:{digest}"


def connect(cluster):
    return socket.create_connection(("127.0.0.1", urlsplit(cluster.url).port), 60)


def post(body=NEW_JOB, path="/RPC2", **headers):
    headers = {"Content_Type": "text/xml", "Content_Length": len(body), **headers}
    lines = [
        f"{name.replace('_', '-')}: {value}" for name, value in headers.items() if value is not None
    ]
    return "\r\n".join([f"POST {path} HTTP/1.0", *lines, "", ""]).encode() + body


def answer(connection):
    """The status and the body."""
    with connection, connection.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), body


def send(cluster, request):
    connection = connect(cluster)
    connection.sendall(request)
    return connection


def exchange(cluster, request):
    return answer(send(cluster, request))


def has_namespaces():
    return subprocess.run(["unshare", "-rmn", "true"], capture_output=True).returncode == 0
