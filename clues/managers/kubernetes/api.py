"""Calls to the API server, through kubectl."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Callable, Generator, Iterator
from typing import Any
from urllib.parse import urlencode

from clues.managers import plugin_io
from clues.managers.plugin_io import CommandError

Json = dict[str, Any]

# Where each kind of object is listed.
PATHS = {
    "Node": "/api/v1/nodes",
    "Pod": "/api/v1/pods",
    "Namespace": "/api/v1/namespaces",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "PersistentVolumeClaim": "/api/v1/persistentvolumeclaims",
    "DaemonSet": "/apis/apps/v1/daemonsets",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "Lease": "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
}
PAGE = 15_000  # objects. Each page costs a start of kubectl, and the server holds a page at once.

_CHUNK = 2**18  # characters
_LARGEST_OBJECT = 2**24  # etcd takes none that comes near this
_ITEMS = re.compile(r'"items"\s*:\s*\[')
_BETWEEN_ITEMS = re.compile(r"[^\s,]")


def listed(kind: str, **query: str) -> Iterator[Json]:
    """Every object of a kind, as of one moment. Raises CommandError unless the list is whole.

    `--raw` spares kubectl from decoding them, which would cost far more than all that we do.
    """
    while True:
        frame = yield from _page(f"{PATHS[kind]}?{urlencode({'limit': PAGE, **query})}")
        if not isinstance(frame, dict) or frame.get("kind") != f"{kind}List":
            raise CommandError(f"the answer to {PATHS[kind]} is not a {kind}List")
        if not (token := (frame.get("metadata") or {}).get("continue")):
            return
        query["continue"] = token


def _page(path: str) -> Generator[Json, None, Any]:
    try:
        kubectl = subprocess.Popen(
            ["kubectl", "get", "--raw", path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise CommandError(f"cannot run kubectl: {error.strerror}") from error
    with kubectl:
        assert kubectl.stdout
        try:
            frame, fault = (yield from split_list(kubectl.stdout.read)), ""
        except (ValueError, RecursionError) as error:
            frame, fault = None, f"cannot read the answer to {path.partition('?')[0]}: {error}"
        _, said = kubectl.communicate()
    if kubectl.returncode:
        fault = f"kubectl exited with {kubectl.returncode}: {said.strip()[-500:]}"
    if fault:
        raise CommandError(fault)
    return frame


def split_list(read: Callable[[int], str]) -> Generator[Json, None, Any]:
    """Yields a list's items one by one, and returns the rest of it.

    Decoded together, 30,000 pods would take over a gigabyte.
    """
    decode = json.JSONDecoder().raw_decode
    text = read(_CHUNK)
    opening = _ITEMS.search(text)
    if not opening:
        return json.loads(text)
    head, position = text[: opening.end()], opening.end()
    while True:
        start = _BETWEEN_ITEMS.search(text, position)
        if start and start[0] == "]":
            return json.loads(head + text[start.start() :] + read(_CHUNK))
        try:
            item, position = decode(text, start.start() if start else position)
        except ValueError:
            more = read(_CHUNK)
            if not more or len(text) - position > _LARGEST_OBJECT:
                raise
            text, position = text[position:] + more, 0
        else:
            yield item


def get_node(name: str) -> Json:
    try:
        node: Json = json.loads(plugin_io.run("kubectl", "get", "--raw", f"{PATHS['Node']}/{name}"))
    except ValueError as error:
        raise CommandError(f"cannot read the node: {error}") from None
    return node


def patch_node(name: str, patch: Json) -> None:
    options = ["--type=merge", "--field-manager=clues", f"--patch={json.dumps(patch)}"]
    if folder := os.environ.get("CLUES_STATE_DIR"):  # a service has no home for kubectl's cache
        options.append(f"--cache-dir={folder}/kubectl")
    plugin_io.run("kubectl", "patch", "node", name, *options)
