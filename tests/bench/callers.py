"""Clients that cost little, so as to hide little of a server's cost, and a server to compare with.

Run as a program, this is that server: a threaded `xmlrpc.server` whose `new_job` does nothing.
"""

import socket
import socketserver
import time
import xmlrpc.client
import xmlrpc.server
from urllib.parse import urlsplit

GO = b"<int>0</int>"


def new_job(count, spec):
    body = xmlrpc.client.dumps(("batch", count, False, spec), "new_job").encode()
    head = f"POST /RPC2 HTTP/1.0\r\nContent-Type: text/xml\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def send(url, request):
    connection = socket.socket()
    connection.connect(("127.0.0.1", urlsplit(url).port))
    connection.sendall(request)
    return connection


def reply(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(65536), b""))


def call(url, request):
    answer = reply(send(url, request))
    assert GO in answer, answer


def latencies(url, request, seconds, gap=0.02):
    """Of a call every `gap`. One that a slow answer holds back counts from when it was due."""
    times, first = [], time.monotonic()
    for number in range(int(seconds / gap)):
        began = first + number * gap
        if (early := began - time.monotonic()) > 0:
            time.sleep(early)
            began = time.monotonic()
        call(url, request)
        times.append(time.monotonic() - began)
    return times


def calls_until(url, request, end):
    count = 0
    while time.monotonic() < end:
        call(url, request)
        count += 1
    return count


class Bare(socketserver.ThreadingMixIn, xmlrpc.server.SimpleXMLRPCServer):
    request_queue_size = 1024  # with the default of 5, clients would wait on TCP's retries


if __name__ == "__main__":
    with Bare(("127.0.0.1", 0), logRequests=False) as server:
        server.register_function(lambda *arguments: 0, "new_job")
        print(f"http://127.0.0.1:{server.server_address[1]}", flush=True)
        server.serve_forever()
