"""Stand-ins for squeue and scontrol that answer from a capture, and record what they are told.

A capture holds squeue's `columns` and `rows`, and the output of `scontrol show X` under X.
"""

import json
import sys
from pathlib import Path

CAPTURES = Path(__file__).parents[1] / "managers/slurm/captures"


def load(release):
    """A capture that was made without EndTime gets that column, with no time in it."""
    capture = json.loads((CAPTURES / f"{release}.json").read_text())
    if "EndTime" not in capture["columns"]:
        capture["columns"] += "\tEndTime"
        capture["rows"] = [f"{row}\tN/A" for row in capture["rows"]]
    return capture


def answer(capture, program, *arguments):
    if program == "scontrol":
        if arguments[0] in ("update", "requeue", "create", "delete"):
            capture.setdefault("updates", []).append(" ".join(arguments).removeprefix("update "))
            return ""
        return capture.get(" ".join(arguments[arguments.index("show") + 1 :]), "")
    if "-o" in arguments:
        return capture["excluded"]
    layout = [item.split(":") for item in arguments[arguments.index("-O") + 1].split(",")]
    names, rows = capture["columns"].split("\t"), capture["rows"]
    if "--steps" in arguments:
        names, rows = ["JobID", "StepID"], capture.get("steps", [])
    jobs = (dict(zip(names, row.split("\t"))) for row in rows)
    return "".join("".join(job[name] + end for name, end in layout) + "\n" for job in jobs)


def install(capture, folder):
    """Write the two programs into a folder that is put on PATH."""
    (folder / "capture.json").write_text(json.dumps(capture))
    for program in ("squeue", "scontrol"):
        script = folder / program
        script.write_text(f'#!/bin/sh\nexec {sys.executable} -S {__file__} "$0" "$@"\n')
        script.chmod(0o755)


if __name__ == "__main__":
    called = Path(sys.argv[1])
    stored = called.with_name("capture.json")
    state = json.loads(stored.read_text())
    said = answer(state, called.name, *sys.argv[2:])
    sys.stdout.buffer.write(said.encode(errors="surrogateescape"))
    if "updates" in state:
        stored.write_text(json.dumps(state))
