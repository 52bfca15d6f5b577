"""`pbsnodes`, `qstat`, `qmgr` and the three power scripts, over a capture of OpenPBS or Torque.

Nodes follow drains, boots and power-offs. Nothing is scheduled: the queue stays as captured.
"""

import fcntl
import json
import sys
from contextlib import contextmanager
from pathlib import Path


def as_text(records, heading="", indent="     "):
    return "".join(
        f"{heading}{name}\n" + "".join(f"{indent}{k} = {v}\n" for k, v in record.items()) + "\n"
        for name, record in records.items()
    )


def as_xml(records, tag="Node", key="name"):
    def element(name, value):
        inner = "".join(map(element, value, value.values())) if isinstance(value, dict) else value
        return f"<{name}>{inner}</{name}>"

    body = "".join(element(tag, {key: name, **record}) for name, record in records.items())
    return f"<Data>{body}</Data>\n"


def set_state(node, add=(), remove=()):
    states = [state for state in node["state"].split(",") if state not in (*add, *remove, "free")]
    node["state"] = ",".join([*add, *states]) or "free"


@contextmanager
def locked_state(folder):
    stored, draft = Path(folder, "pbs.json"), Path(folder, "pbs.new")
    with open(f"{folder}/pbs.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        state = json.loads(stored.read_text())
        try:
            yield state
        finally:
            draft.write_text(json.dumps(state))
            draft.replace(stored)  # a stopping daemon may kill this command at any point


def _vnodes(state, host):
    nodes = state["nodes"].items()
    return [node for name, node in nodes if node.get("resources_available.host", name) == host]


def _log(state, node, change):
    """As OpenPBS was seen to write it, and as Torque's source does."""
    name = next(name for name, each in state["nodes"].items() if each is node)
    head = ".000;04;PBS_Server.812" if state["manager"] == "torque" else ";0004;Server@head"
    with Path(sys.argv[1], "server_logs", state["day"]).open("a") as log:
        log.write(f"01/01/2027 08:00:00{head};Node;{name};attributes set: {change}\n")


def _pbsnodes(state, arguments):
    torque = state["manager"] == "torque"
    if arguments == ["-x" if torque else "-av"]:
        captured, raw = state["captured"]
        unchanged = raw if state["nodes"] == captured else ""
        return unchanged or (as_xml if torque else as_text)(state["nodes"])
    options, hosts = [], list(arguments)
    while hosts[0].startswith("-"):
        option = hosts.pop(0)
        assert option in (("-o", "-c", "-N") if torque else ("-o", "-r", "-C"))
        options.append((option, hosts.pop(0) if option in ("-N", "-C") else ""))
    if torque:  # it sends the note first
        options.sort(key=lambda option: option[0] != "-N")
    for node in (node for host in hosts for node in _vnodes(state, host)):
        for option, text in options:
            if option == "-o":
                _log(state, node, "state + offline")
                set_state(node, add=["offline"])
            elif option in ("-r", "-c"):
                set_state(node, remove=["offline"])
            elif text:
                _log(state, node, f"{'note' if torque else 'comment'} = {text}")
                node["note" if torque else "comment"] = text if torque else text[:79]
            else:
                node.pop("note" if torque else "comment", None)
    if not all(_vnodes(state, host) for host in hosts):
        sys.exit("Error marking node - Unknown node")
    return ""


def _qmgr(state, arguments):
    verb, kind, name, *rest = arguments[1].split(" ", 3)
    key, _, value = "".join(rest).partition("=")
    if (verb, kind) == ("create", "resource") and name not in state["resources"]:
        state["resources"].append(name)
    elif rest in (["state += sleep"], ["state -= sleep"]):
        set_state(state["nodes"][name], **{"add" if "+" in key else "remove": ["sleep"]})
    elif kind == "node" and key.removeprefix("resources_available.") in (
        *state["resources"],
        "comment",
        "state",
    ):
        node = state["nodes"][name]
        if verb == "unset":
            node.pop(key, None)
        else:
            _log(state, node, f"{key} = {value}")
            node[key] = value
    elif arguments[1] != "set server scheduling=true":
        sys.exit(f"qmgr: cannot {arguments[1]}")
    return ""


def _answer(state, program, arguments):
    line = " ".join([program, *arguments])
    state["calls"].append(line)
    if any(line.startswith(start) for start in state["failing"]):
        sys.exit(f"Connection refused\n{program}: cannot connect to server head, error=15010")
    if line in state["outputs"]:
        return state["outputs"][line]
    if program == "powerstatus":
        return "off" if "down" in _vnodes(state, arguments[0])[0]["state"] else "on"
    if program in ("bootnode", "poweroff"):
        change = {"add": ["down"]} if program == "poweroff" else {}
        for node in _vnodes(state, arguments[0]):
            set_state(node, remove=["down", "state-unknown"], **change)
            if "last_state_change_time" in node:
                node["last_state_change_time"] = str(len(state["calls"]))  # it only has to differ
            if node.get("comment", "").startswith("node down"):
                del node["comment"]
        return ""
    return {"pbsnodes": _pbsnodes, "qmgr": _qmgr}[program](state, arguments)


if __name__ == "__main__":
    with locked_state(sys.argv[1]) as current:
        answer = _answer(current, sys.argv[2], sys.argv[3:])
    sys.stdout.buffer.write(answer.encode(errors="surrogateescape"))
