"""Stands in for HTCondor's clients, with the captured output of 23.9.6."""

import json
import os
import re
import time
from pathlib import Path

from clues.managers.htcondor.nodes import nodeinfo
from tests.support.captures import Replay, nodes_of

CAPTURES = Path(__file__).parents[1] / "managers/htcondor/captures"
NODE04, NODE06 = "node04.cluster.test", "node06.cluster.test"
ONLY_NODE06_MATCHES = """\
                            Slot  Slot's Req    Job's Req     Both
Name                        Type  Matches Job Matches Slot    Match %
------------------------    ---- ------------ ------------ ----------
slot1@node01.cluster.test   Part            1            0       0.00
slot1@node06.cluster.test   Part            1            1     100.00
"""


def capture(name):
    return json.loads((CAPTURES / name).read_text())


class Pool(Replay):
    """Prints the captured ads in the forms that the plugin asks for."""

    def __init__(self, monkeypatch, folder):
        self.slots = []
        self.jobs = {
            f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in capture("02-mixed.condor_q.json")
        }
        for row in (CAPTURES / "02-mixed.condor_q-af.txt").read_text("utf-8").splitlines():
            name, *cells = row.split("\t")
            self.jobs[name]["RequestMemory"] = int(cells[3])  # as HTCondor evaluates it
        self.settings = {"negotiator": "", "schedd": ""}  # lines that override the stock ones
        outputs = {
            "condor_status -negotiator": "head.cluster.test\n",
            "timeout": self._dump,
            "condor_status -json": lambda _: json.dumps(self.slots) if self.slots else "",
            "condor_status -long": lambda _: self._long(self.slots),
            "condor_status -master": "head.cluster.test\n",
            "condor_status -schedd": "head.cluster.test\n",
            "condor_config_val UPDATE_INTERVAL": "300\n",
            "condor_config_val -negotiator": "MATLAB_LIMIT = 3\nCONCURRENCY_LIMIT_DEFAULT = 9\n",
            "condor_q -allusers -name": self._queue,
            "condor_q -allusers -jobads": ONLY_NODE06_MATCHES,
        }
        super().__init__(monkeypatch, folder, outputs)
        monkeypatch.setattr(os, "fsync", lambda _: None)  # on a busy disk it would take minutes

    @staticmethod
    def captured(name, age=0):
        heard = int(time.time()) - age
        return [{**ad, "LastHeardFrom": heard} for ad in capture(f"{name}.condor_status.json")]

    def see(self, name, reason="powersave: draining", age=0, without=()):
        self.slots = [ad for ad in self.captured(name, age) if ad["Machine"] not in without]
        for ad in self.slots:
            if "DrainReason" in ad:
                ad["DrainReason"] = reason
        nodes = nodes_of(nodeinfo([]))
        self.nodes = nodes
        return {n: (r.state.value, r.free_slots, r.drained) for n, r in nodes.items()}

    def _dump(self, command):
        changes = self.settings["schedd" if "-schedd" in command else "negotiator"]
        stock = (CAPTURES / "06-stock.condor_config_val.txt").read_text()
        return None if changes is None else f"{stock}{changes}\n"

    @staticmethod
    def _long(ads):
        return "\n".join("".join(f"{k} = {json.dumps(v)}\n" for k, v in ad.items()) for ad in ads)

    def _queue(self, command):
        if "-long" in command:
            return self._long([self.jobs[command[-1]]])
        names = re.findall(r"\((\w+)\)", " ".join(command).lower())
        ads = ({key.lower(): json.dumps(ad[key]) for key in ad} for ad in self.jobs.values())
        return "".join("\t".join(ad.get(n, "undefined") for n in names) + "\n" for ad in ads)
