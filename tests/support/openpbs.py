"""A replay of the OpenPBS captures."""

import json
import re

from clues.managers.plugin_io import MARK
from tests.support.cluster import ROOT
from tests.support.pbs import Replay, flat
from tests.support.pbs_commands import as_text

CAPTURES = ROOT / "tests" / "managers" / "pbs" / "openpbs-captures"


def capture(name):
    return (CAPTURES / name).read_bytes().decode(errors="surrogateescape")


def server(**changes):
    settings = flat(json.loads(capture("02-mixed.qstat-Bf.json"))["Server"]["head"])
    return as_text({"head": {**settings, **changes}}, "Server: ", "    ")


def scheduler(folder, **changes):
    """The stock scheduler, with its sched_config, if any, in `folder`."""
    lines = capture("08-stock.qmgr-list-sched.txt").strip().splitlines()[1:]
    settings = dict(line.strip().split(" = ") for line in lines)
    return as_text({"default": {**settings, "sched_priv": folder, **changes}}, "Sched ", "    ")


def mixed_jobs(*ids):
    """Some jobs of the mixed queue, or all."""
    records = re.split(r"(?m)^(?=Job Id: )", capture("02-mixed.qstat-f-w.txt"))[1:]
    return "".join(text for text in records if not ids or text[8:].partition(".")[0] in ids)


def replay(folder, nodes="02-mixed.pbsnodes-av.txt", jobs=""):
    outputs = {
        "qstat -f -w": jobs,
        "qstat -Qf": capture("02-mixed.qstat-Qf.txt"),
        "qstat -Bf": server(),
        "qmgr -c list sched": scheduler(folder),
        "pbs_rstat -f": capture("06-resv.pbs_rstat-f.txt"),
    }
    return Replay(folder, "openpbs", re.sub(r'powersave: [^"\n]*', MARK, capture(nodes)), outputs)
