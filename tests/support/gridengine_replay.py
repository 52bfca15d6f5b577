"""Recorded output of Grid Engine 8.1.9 with eight hosts, and ways to vary it.

`02-mixed.answers.json` holds what qconf and qselect said on a cluster with the same settings.
"""

import json
import re
from pathlib import Path

from tests.support.captures import Replay

CAPTURES = Path(__file__).parents[1] / "managers/gridengine/captures"
QHOST, QSTAT = "qhost", "qstat -xml -r"
MARK = "<resourcevalue name='clues_disabled' dominance='hf'>all.q</resourcevalue>"
NO_JOBS = "<job_info><queue_info></queue_info><job_info>{}</job_info></job_info>\n"


def capture(name):
    return (CAPTURES / name).read_text(errors="replace")


def mixed_cluster(monkeypatch, tmp_path):
    node05 = "<host name='node05'>"
    outputs = {
        **json.loads(capture("02-mixed.answers.json")),
        QHOST: capture("02-mixed.qhost-q-j-F.xml").replace(node05, node05 + MARK),
        QSTAT: capture("02-mixed.qstat-r.xml"),
        "qstat -xml -f": capture("07-parallel.qstat-f.xml"),  # its jobs 1 and 2 are the same
        "qstat -xml -j": capture("02-mixed.qstat-j.xml"),
        "qstat -xml -s ha": NO_JOBS.format(
            "<job_list><JB_job_number>11</JB_job_number></job_list>"
        ),
        "qrstat": "<qrstat/>",
        "qconf -srqs": "",
        "timeout 5 qping": None,
    }
    monkeypatch.setenv("SGE_ROOT", str(tmp_path / "absent"))
    return Replay(monkeypatch, tmp_path, outputs)


def edit(cluster, command, old, new):
    assert old in cluster.outputs[command]
    cluster.outputs[command] = cluster.outputs[command].replace(old, new)


def set_states(cluster, host, letters):
    pattern = rf"(<host name='{host}'>.*?'state_string'>)\w*"
    cluster.outputs[QHOST] = re.sub(pattern, rf"\g<1>{letters}", cluster.outputs[QHOST], flags=re.S)
